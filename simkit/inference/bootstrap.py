"""Errors, intervals and tests from bootstrap estimates (Davison and Hinkley, 1997, chapter 5)."""

from math import inf, nan

import numpy as np
from scipy.special import ndtr, ndtri

from simkit.numerics.arrays import Flags, Floats

_TIE = 1e-9  # in standard errors: estimates that only rounding parts, as with discrete data


def bootstrap_inference(
    estimate: float, values: Floats, kind: str, level: float, skew: float
) -> tuple[float, float, float, float]:
    """Give the error, the limits, and the p-value at which that `kind` of interval would reach 0.

    An infinite value keeps its rank, since leaving out the extremes would narrow the interval.
    """
    finite, ranked = values[np.isfinite(values)], np.sort(values[~np.isnan(values)])
    if len(finite) < max(2, len(values) / 2):
        return nan, nan, nan, nan
    se, z = float(finite.std(ddof=1)), float(ndtri((1 - level) / 2))
    if se <= 1e-12 * max(abs(estimate), abs(finite[0])):  # resamples that do not vary support no inference
        return 0.0, nan, nan, nan
    if could_fill_a_tail(np.isfinite(values) if kind == "normal" else ~np.isnan(values), level):
        return se, nan, nan, nan
    if kind == "normal":
        centre = 2 * estimate - finite.mean()
        return se, centre + z * se, centre - z * se, 2 * ndtr(-abs(centre) / se)
    ranked[np.abs(ranked) < _TIE * se] = 0.0
    bias = 0.0
    if kind == "bca":
        bias = ndtri(np.mean([ranked < estimate - _TIE * se, ranked <= estimate + _TIE * se]))
        if not np.isfinite(bias + skew):
            return se, nan, nan, nan
    lower, above = _lower_side(ranked, z, bias, skew)
    upper, below = _lower_side(-ranked[::-1], z, -bias, -skew)
    return se, lower, 0.0 - upper, min(1.0, 2 * above, 2 * below)


def could_fill_a_tail(usable: Flags, level: float) -> bool:
    """Tell whether so many resamples are lost that a limit may lie among them. They tend to be extremes."""
    return bool(1 - usable.mean() > (1 - level) / 2)


@np.errstate(invalid="ignore", divide="ignore")
def acceleration(estimates: Floats, jackknives: Floats, shares: Floats) -> Floats:
    """Give BCa's correction for skewness, from the estimates (samples, q) with units left out in turn."""
    influence = shares[:, None] * (estimates - jackknives)
    influence = np.ascontiguousarray(np.where(np.isfinite(influence), influence, 0.0).T)
    return (influence**3).sum(axis=1) / (6 * (influence**2).sum(axis=1) ** 1.5)


def _lower_side(ranked: Floats, z: float, bias: float, skew: float) -> tuple[float, float]:
    """Give the lower limit at the normal quantile `z`, and the tail at which that limit would be 0."""
    count, stretch = len(ranked), 1 - skew * (bias + z)
    adjusted = bias + (bias + z) / stretch if stretch > 0 else np.copysign(inf, bias + z)
    rank = min(max(round((count + 1) * ndtr(adjusted), 9), 1), count)
    limit = ranked[int(rank) - 1]
    if rank % 1:  # interpolate between two order statistics on the normal scale
        start, end, wanted = ndtri(np.array([int(rank), int(rank) + 1, rank]) / (count + 1))
        share, following = (wanted - start) / (end - start), ranked[int(rank)]
        limit = limit if limit == -inf else (1 - share) * limit + share * following

    reached = int(np.searchsorted(ranked, 0.0, side="right"))
    if reached in (0, count):
        return limit, 1.0 if reached else 1 / (count + 1)
    start, end = ndtri(np.array([reached, reached + 1]) / (count + 1))
    last, following = ranked[reached - 1 : reached + 1]
    at_zero = start + (end - start) * (1.0 if last == -inf else last / (last - following)) - bias
    stretch = 1 + skew * at_zero
    return limit, ndtr(at_zero / stretch - bias) if stretch > 0 else float(at_zero > 0)
