"""The log odds ratio of x, shrunk towards 0 by z^2 / (1 + z^2), where z is its Wald statistic."""

import simkit


def shrunken(data, rng, formula):
    """Take one replicate, as a data frame. This way is the easiest."""
    fit = simkit.fit(formula, data).table.loc["x"]
    return {"x": {"estimate": _shrink(fit["estimate"], fit["se"])}}


@simkit.batched
def shrunken_batched(data, rng, formula):
    """Take many replicates, where data["x"] is replicates by rows. This way is the fastest."""
    fit = simkit.fit(formula, data)["x"]
    return {"x": {"estimate": _shrink(fit["estimate"], fit["se"])}}


def _shrink(estimate, se):
    return estimate * estimate**2 / (estimate**2 + se**2)
