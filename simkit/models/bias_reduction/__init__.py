"""Firth's method and its relatives."""
