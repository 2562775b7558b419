"""The logistic, probit, Poisson and normal log-likelihoods, as `newton` calls them."""

import math

from simkit.numerics.algebra import combine, cross_products
from simkit.numerics.arrays import Floats
from simkit.numerics.newton import REPORTED, Likelihood, Sample, Work
from simkit.numerics.vectors import (
    WIDTH,
    entry,
    exp,
    fma,
    if_above,
    inline,
    load,
    log,
    magnitude,
    spread,
    store,
    total,
)

_RUN = 512 * WIDTH  # so many rows' factors, each at most 2, cannot overflow a lane


@inline
def logistic_rows(sample: Sample, beta: Floats, rows: Floats) -> float:
    """Give the log-likelihood. Set `rows` to 1 - 2 risk, the weighted variance and the weighted residual."""
    n, y, weights = sample.n, sample.y, sample.weights
    combine(sample.X, sample.columns, n, beta, sample.offset, rows[0])
    loss = spread(0.0)
    for start in range(0, n, _RUN):
        product = spread(1.0)
        for i in range(start, min(start + _RUN, n), WIDTH):
            eta, weight, sign = load(rows, (0, i)), load(weights, i), fma(load(y, i), 2.0, -1.0)
            # The smaller probability is never found by subtraction, so the tails keep their digits.
            odds = exp(0.0 - magnitude(eta))
            larger = 1.0 / (1.0 + odds)
            smaller = odds * larger
            margin = sign * eta
            store(rows, (0, i), if_above(eta, 0.0, smaller - larger, larger - smaller))
            store(rows, (1, i), weight * smaller * larger)
            store(rows, (2, i), weight * sign * if_above(margin, 0.0, smaller, larger))
            loss = fma(weight, if_above(margin, 0.0, 0.0, 0.0 - margin), loss)
            if sample.unweighted:
                product *= fma(weight, odds, 1.0)
            else:
                loss = fma(weight, log(1.0 + odds), loss)
        loss += log(product)
    return -total(loss)


@entry
def _logistic(sample: Sample, beta: Floats, work: Work, mode: int) -> float:
    rows = work.rows
    value = logistic_rows(sample, beta, rows)
    cross_products(sample.X, sample.columns, sample.n, rows[1], rows[2], work.information, work.score)
    return value


@entry
def _poisson(sample: Sample, beta: Floats, work: Work, mode: int) -> float:
    """Leave out the factorials, which do not depend on beta."""
    rows, value = work.rows, spread(0.0)
    combine(sample.X, sample.columns, sample.n, beta, sample.offset, rows[0])
    for i in range(0, sample.n, WIDTH):
        eta, weight, y = load(rows, (0, i)), load(sample.weights, i), load(sample.y, i)
        mean = exp(eta)
        store(rows, (1, i), weight * mean)
        store(rows, (2, i), weight * (y - mean))
        value = fma(weight, y * eta - mean, value)
    cross_products(sample.X, sample.columns, sample.n, rows[1], rows[2], work.information, work.score)
    return total(value)


@entry
def _probit(sample: Sample, beta: Floats, work: Work, mode: int) -> float:
    """Climb by the observed information, but report the expected one, as R does."""
    rows, value = work.rows, 0.0
    combine(sample.X, sample.columns, sample.n, beta, sample.offset, rows[0])
    for i in range(sample.n):
        weight, sign = sample.weights[i], 2 * sample.y[i] - 1
        margin = sign * rows[0, i]
        z = abs(margin)
        density = math.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)
        tail = 0.5 * math.erfc(z / math.sqrt(2))
        # Each ratio is the density over a probability. The far tail underflows, so it takes Mills' series.
        u = 1 / (z * z)
        excess = density / tail - z if z < 37 else (1 - u * (2 - u * (10 - u * (74 - 706 * u)))) / z
        tail_ratio, body_ratio = z + excess, density / (1 - tail)
        if margin > 0:
            value += weight * math.log1p(-tail)
            ratio, curvature = body_ratio, body_ratio * (body_ratio + z)
        else:
            value -= weight * (0.5 * z * z + math.log(tail_ratio * math.sqrt(2 * math.pi)))
            ratio, curvature = tail_ratio, tail_ratio * excess
        rows[1, i] = weight * (tail_ratio * body_ratio if mode == REPORTED else curvature)
        rows[2, i] = weight * sign * ratio
    cross_products(sample.X, sample.columns, sample.n, rows[1], rows[2], work.information, work.score)
    return value


@entry
def _normal(sample: Sample, beta: Floats, work: Work, mode: int) -> float:
    """Take the variance to be 1, since a sandwich does not depend on it."""
    rows, value = work.rows, spread(0.0)
    combine(sample.X, sample.columns, sample.n, beta, sample.offset, rows[0])
    for i in range(0, sample.n, WIDTH):
        weight, residual = load(sample.weights, i), load(sample.y, i) - load(rows, (0, i))
        store(rows, (1, i), weight)
        store(rows, (2, i), weight * residual)
        value = fma(weight * residual, residual, value)
    cross_products(sample.X, sample.columns, sample.n, rows[1], rows[2], work.information, work.score)
    return -0.5 * total(value)


NORMAL = Likelihood(_normal)
LOGISTIC = Likelihood(_logistic)
POISSON = Likelihood(_poisson)
PROBIT = Likelihood(_probit)
