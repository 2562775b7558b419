"""Batches of replicates, and their model matrices."""
