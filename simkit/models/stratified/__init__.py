"""Odds ratios within strata."""
