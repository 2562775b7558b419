"""Turn uniform numbers or normal scores into draws, by a distribution's quantile function."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev
from scipy.special import ndtr

from simkit.language.distributions import Distribution
from simkit.numerics.arrays import Floats
from simkit.numerics.compilation import kernel

# The gamma, beta and t quantiles take a search for each value. As functions of the score they are smooth,
# so a polynomial on each narrow panel gives the same to within rounding error.
_REACH, _PANELS, _DEGREE = 3.5, 112, 8
_AGREEMENT = 1e-13  # relative; a panel that falls short of it is not used


def from_scores(distribution: Distribution, scores: Floats, arguments: Sequence[Any]) -> Any:
    """Turn standard normal scores into draws, in the same order."""
    parameters, limits = distribution.split(arguments)
    if distribution.from_score and not limits:
        return distribution.from_score(scores, *parameters)
    if not distribution.cdf or any(map(np.ndim, arguments)):
        return from_uniforms(distribution, ndtr(scores), arguments)
    polynomials = _polynomials(distribution, tuple(map(float, arguments)))
    values = _interpolate(polynomials, scores.flatten()).reshape(scores.shape)
    if (left := np.isnan(values)).any():
        values[left] = from_uniforms(distribution, ndtr(scores[left]), arguments)
    return values


def from_uniforms(distribution: Distribution, uniforms: Floats, arguments: Sequence[Any]) -> Any:
    """Turn uniform numbers into draws, in the same order."""
    parameters, limits = distribution.split(arguments)
    if not (limits and distribution.cdf):
        uniforms = np.broadcast_to(uniforms, np.broadcast_shapes(uniforms.shape, *map(np.shape, parameters)))
        return distribution.quantile(uniforms, *parameters)
    low, high = (distribution.cdf(limit, *parameters) for limit in limits)
    return np.clip(distribution.quantile(low + (high - low) * uniforms, *parameters), *limits)


@lru_cache(maxsize=256)
def _polynomials(distribution: Distribution, arguments: tuple[float, ...]) -> Floats:
    """Give each panel's Chebyshev coefficients, or NaN where they miss the quantiles between their nodes."""
    nodes, checks = chebyshev.chebpts1(_DEGREE + 1), chebyshev.chebpts2(_DEGREE + 2)
    places = np.arange(_PANELS)[:, None] + (np.concatenate([nodes, checks]) + 1) / 2
    scores = (places / _PANELS * 2 - 1) * _REACH
    known, expected = np.hsplit(from_uniforms(distribution, ndtr(scores), arguments), [len(nodes)])
    terms = chebyshev.chebvander(nodes, _DEGREE) * (2 - (np.arange(_DEGREE + 1) == 0)) / len(nodes)
    coefficients = (known[:, :, None] * terms).sum(axis=1)
    errors = np.abs(chebyshev.chebval(checks, coefficients.T) - expected)
    # Where the values crowd against a limit, their distance from it must keep its digits too.
    agrees = errors < _AGREEMENT * np.minimum(np.abs(expected), 1e3 * np.ptp(expected, axis=1, keepdims=True))
    return np.where(agrees.all(axis=1)[:, None], coefficients, np.nan)


@kernel
def _interpolate(coefficients: Floats, scores: Floats) -> Floats:
    """Replace each score by its panel's polynomial (Clenshaw's sum), or by NaN beyond the panels."""
    for i in range(len(scores)):
        place = (scores[i] / _REACH + 1) / 2 * _PANELS
        if not 0 <= place < _PANELS:
            scores[i] = np.nan
            continue
        own, u = coefficients[int(place)], 2 * (place - int(place)) - 1
        later = last = 0.0
        for degree in range(_DEGREE, 0, -1):
            later, last = own[degree] + 2 * u * later - last, later
        scores[i] = own[0] + u * later - last
    return scores
