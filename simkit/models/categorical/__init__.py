"""Ordinal and multinomial regression."""
