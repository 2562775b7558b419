"""Generating coefficients, limits and the truths of contrasts."""
