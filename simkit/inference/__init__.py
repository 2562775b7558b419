"""Intervals and tests, the sandwich, separation and infinite estimates."""
