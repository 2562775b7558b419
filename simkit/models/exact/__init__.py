"""Exact conditional logistic regression.

For each slope, `slopes` merges the rows into `groups`, and `counting` finds the `distribution` of T. It makes
a `forecast`, lays out a `route` (perhaps with a `fold`), runs a `sweep` from each end and has `join` pair
them. `inference` then solves for the estimate and the limits on the distribution's `tails`.
"""
