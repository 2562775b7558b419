"""Fisher scoring as R's glm.fit does it, faults included: its start, clamped links, halving and stopping."""

import math
from typing import NamedTuple

import numpy as np

from simkit.design.matrices import Design
from simkit.numerics.algebra import combine, copy, inner
from simkit.numerics.arrays import Codes, Flags, Floats, Integers
from simkit.numerics.basis import Basis
from simkit.numerics.vectors import (
    WIDTH,
    aligned,
    entry,
    exp,
    fma,
    if_above,
    load,
    log,
    magnitude,
    routine,
    spread,
    store,
    total,
)

LOGIT, PROBIT, LOG_BINOMIAL, POISSON = range(4)
CONVERGED, EXHAUSTED, FAILED = range(3)  # FAILED is where R stops with an error

_ITERATIONS, _TOLERANCE, _ALIASED = 25, 1e-8, 1e-11
_EPSILON = 2.0**-52
_PROBIT_EDGE = 8.125890664701906  # the normal quantile at which the tail is _EPSILON
_STARTS = (math.log(3), 0.6744897501960817)  # the logit and the probit of 3/4
# Rows of scratch: R's eta, mu, mu.eta and variance, and the root of the last working weights.
_ETA, _MEAN, _SLOPE, _VARIANCE, _ROOT = range(5)


class Fits(NamedTuple):
    """Where R ends on each replicate. Coefficients are in the basis's units."""

    beta: Floats  # (R, p)
    covariance: Floats  # (R, p, p): from the weights that the last iteration started with, as in R
    kept: Flags  # (R, p): not aliased in the last iteration
    deviance: Floats  # (R,)
    score: Floats  # (R,): Rao's statistic for the column left out
    ending: Codes  # (R,)


class _Rows(NamedTuple):
    X: Floats  # (p, N)
    y: Floats
    weights: Floats
    offset: Floats
    real: int
    n: int  # `real`, rounded up to whole vectors
    family: int


def score_batch(
    design: Design, basis: Basis, family: int, power: int = -1, without: int = -1, score_test: bool = False
) -> Fits:
    """Fit each replicate, perhaps `without` one column. A `power` of 0 to 2 asks for HC0, HC2 or HC3."""
    R, p, N = basis.X.shape
    fits = Fits(
        np.zeros((R, p)),
        np.zeros((R, p, p)),
        np.zeros((R, p), dtype=np.bool_),
        np.full(R, np.nan),
        np.full(R, np.nan),
        np.empty(R, dtype=np.int8),
    )
    X, Q, rows = aligned(p, N), aligned(p + 1, N), aligned(5, N)
    rows[:] = 0
    centred = design.has_intercept and without != 0
    room = X, Q, rows, np.zeros((3, p + 1, p + 1)), np.zeros(p, dtype=np.bool_)
    _score_batch(design.X, basis, family, power, without, score_test, centred, *room, fits)
    return fits


@entry
def _score_batch(
    columns: Floats,
    basis: Basis,
    family: int,
    power: int,
    without: int,
    score_test: bool,
    centred: bool,
    X: Floats,
    Q: Floats,
    rows: Floats,
    matrices: Floats,
    spare: Flags,
    fits: Fits,
) -> None:
    for r in range(len(columns)):
        real = basis.rows[r]
        data = _Rows(
            X, basis.y[r], basis.weights[r], basis.offset[r], real, (real + WIDTH - 1) & -WIDTH, family
        )
        for j in range(len(X)):
            _gather(columns[r, j], basis.source[r], 0.0 if j == without else basis.units[r, j], data, X[j])
        ending, deviance = _iterate(data, Q, rows, matrices[0], matrices[1, 0], fits.beta[r], fits.kept[r])
        fits.ending[r] = ending
        if ending == FAILED:
            continue
        fits.deviance[r] = deviance
        if without < 0:
            _covariance(data, Q, rows, matrices, fits.kept[r], power, fits.covariance[r])
        elif score_test:
            _gather(columns[r, without], basis.source[r], basis.units[r, without], data, X[without])
            fits.score[r] = _rao(data, Q, rows, matrices[0], spare, centred)


@routine
def _gather(column: Floats, source: Integers, unit: float, data: _Rows, out: Floats) -> None:
    for i in range(data.n):
        out[i] = column[source[i]] * unit if i < data.real else 0.0


@routine
def _iterate(
    data: _Rows, Q: Floats, rows: Floats, R: Floats, previous: Floats, beta: Floats, kept: Flags
) -> tuple[int, float]:
    """Give how the iteration ended, and the deviance."""
    p = len(beta)
    for i in range(data.n):
        if data.family >= LOG_BINOMIAL:
            rows[_ETA, i] = math.log(data.y[i] + 0.1 if data.family == POISSON else 0.25 + data.y[i] / 2)
        else:
            rows[_ETA, i] = (2 * data.y[i] - 1) * _STARTS[data.family]
    deviance = _deviance(data, rows)
    for iteration in range(_ITERATIONS):
        for i in range(data.n):
            rows[_ROOT, i] = math.sqrt(
                data.weights[i] * rows[_SLOPE, i] * rows[_SLOPE, i] / rows[_VARIANCE, i]
            )
        for i in range(0, data.n, WIDTH):
            residual = (load(data.y, i) - load(rows, (_MEAN, i))) / load(rows, (_SLOPE, i))
            store(
                Q, (p, i), (load(rows, (_ETA, i)) - load(data.offset, i) + residual) * load(rows, (_ROOT, i))
            )
        _decompose(data, rows, Q, R, kept)
        for a in range(p - 1, -1, -1):
            rest = R[a, p]
            for b in range(a + 1, p):
                rest -= R[a, b] * beta[b]
            beta[a] = rest / R[a, a] if kept[a] else 0.0
        before = deviance
        for halving in range(_ITERATIONS + 1):
            combine(data.X, p, data.n, beta, data.offset, rows[_ETA])
            deviance = _deviance(data, rows)
            if math.isfinite(deviance):
                break
            if iteration == 0 or halving == _ITERATIONS:
                return FAILED, deviance
            for a in range(p):
                beta[a] = (beta[a] + previous[a]) / 2
        if abs(deviance - before) / (0.1 + abs(deviance)) < _TOLERANCE:
            return CONVERGED, deviance
        copy(beta, previous, p)
    return EXHAUSTED, deviance


@routine
def _deviance(data: _Rows, rows: Floats) -> float:
    """Set the means, slopes and variances from eta. Give the deviance, or NaN if a mean is not valid."""
    if data.family == PROBIT:
        for i in range(data.n):
            eta = rows[_ETA, i]
            rows[_MEAN, i] = 0.5 * math.erfc(-max(-_PROBIT_EDGE, min(eta, _PROBIT_EDGE)) / math.sqrt(2))
            rows[_SLOPE, i] = max(math.exp(-0.5 * eta * eta) / math.sqrt(2 * math.pi), _EPSILON)
    deviance = invalid = spread(0.0)
    for i in range(0, data.n, WIDTH):
        weight, y = load(data.weights, i), load(data.y, i)
        eta = if_above(weight, 0.0, load(rows, (_ETA, i)), -1.0)
        mean, slope = load(rows, (_MEAN, i)), load(rows, (_SLOPE, i))
        if data.family == LOGIT:
            odds = if_above(eta, 30.0, 1 / _EPSILON, if_above(-30.0, eta, _EPSILON, exp(eta)))
            mean = odds / (1.0 + odds)
            slope = if_above(magnitude(eta), 30.0, _EPSILON, odds / ((1.0 + odds) * (1.0 + odds)))
        elif data.family != PROBIT:
            mean = slope = if_above(exp(eta), _EPSILON, exp(eta), _EPSILON)
        if data.family == POISSON:
            variance = mean
            unit = y * (log(if_above(y, 0.0, y, 1.0)) - log(mean)) - (y - mean)
            invalid += if_above(709.78, eta, 0.0, 1.0)
        else:
            variance = mean * (1.0 - mean)
            unit = 0.0 - log(if_above(y, 0.5, mean, 1.0 - mean))
            invalid += if_above(variance, 0.0, 0.0, 1.0)
        store(rows, (_MEAN, i), mean)
        store(rows, (_SLOPE, i), slope)
        store(rows, (_VARIANCE, i), variance)
        deviance = fma(weight, unit, deviance)
    return math.nan if total(invalid) else 2 * total(deviance)


@routine
def _decompose(data: _Rows, rows: Floats, Q: Floats, R: Floats, kept: Flags) -> None:
    """Factor the weighted columns by modified Gram-Schmidt. The last row of Q holds the response."""
    p, n = len(kept), data.n
    for a in range(p + 1):
        if a < p:
            for i in range(0, n, WIDTH):
                store(Q, (a, i), load(data.X, (a, i)) * load(rows, (_ROOT, i)))
        whole = inner(Q, a, n, Q[a])
        for b in range(a):
            R[b, a] = part = inner(Q, b, n, Q[a])
            for i in range(0, n, WIDTH):
                store(Q, (a, i), fma(load(Q, (b, i)), -part, load(Q, (a, i))))
        if a < p:
            R[a, a] = math.sqrt(inner(Q, a, n, Q[a]))
            kept[a] = R[a, a] > _ALIASED * math.sqrt(whole)
            factor = 1 / R[a, a] if kept[a] else 0.0
            for i in range(0, n, WIDTH):
                store(Q, (a, i), load(Q, (a, i)) * factor)


@routine
def _covariance(
    data: _Rows, Q: Floats, rows: Floats, matrices: Floats, kept: Flags, power: int, out: Floats
) -> None:
    """Set the covariance that summary.glm gives, or if `power` >= 0 the one that sandwich::vcovHC gives."""
    p, R, inverse, influence = len(kept), matrices[0], matrices[1], matrices[2, 0]
    for b in range(p):
        for a in range(p - 1, -1, -1):
            rest = 1.0 if a == b else 0.0
            for c in range(a + 1, b + 1):
                rest -= R[a, c] * inverse[c, b]
            inverse[a, b] = rest / R[a, a] if kept[a] and kept[b] else 0.0
    # Either covariance is a sum of outer products, which rounding cannot make negative.
    for i in range(data.real if power >= 0 else p):
        leverage = 0.0
        for a in range(p):
            influence[a] = inverse[a, i] if power < 0 else 0.0
            if power >= 0:
                leverage += Q[a, i] * Q[a, i] / data.weights[i]
                for b in range(a, p):
                    influence[a] += inverse[a, b] * Q[b, i]
        square = 1.0
        if power >= 0:
            residual = rows[_ROOT, i] * (data.y[i] - rows[_MEAN, i]) / rows[_SLOPE, i]
            square = residual * residual / data.weights[i]
        for _ in range(power):  # a row with leverage 1 has no residual, and adds nothing
            square = square / (1 - leverage) if leverage < 1 - 1e-9 else 0.0
        for a in range(p):
            for b in range(p):
                out[a, b] += square * (influence[a] * influence[b])


@routine
def _rao(data: _Rows, Q: Floats, rows: Floats, R: Floats, kept: Flags, centred: bool) -> float:
    """Regress the smaller model's working residuals on every column. Give the sum of squares explained."""
    p = len(kept)
    for i in range(0, data.n, WIDTH):
        residual = (load(data.y, i) - load(rows, (_MEAN, i))) / load(rows, (_SLOPE, i))
        store(Q, (p, i), residual * load(rows, (_ROOT, i)))
    _decompose(data, rows, Q, R, kept)
    explained = 0.0
    for a in range(int(centred), p):
        explained += R[a, p] * R[a, p]
    return explained
