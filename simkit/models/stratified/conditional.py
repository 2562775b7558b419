"""Conditional logistic regression: the exact likelihood of each stratum's outcomes, given their total.

The usual recursion costs rows times events for each stratum, and overflows. Here the outcomes are first made
independent, with an intercept that gives the observed total on average. The chance of that total, and the
moments given it, then follow from the total's characteristic function, of which some 30 values matter.
"""

import math

import numpy as np

from simkit.design.matrices import Design
from simkit.inference.estimates import Estimates, Request, Settings
from simkit.inference.extended_likelihood import fit_concave, penalise_flat_part
from simkit.models.contract import Model, require_slope
from simkit.models.stratified.strata import slope_terms, stratified_limit, stratified_problem
from simkit.numerics.algebra import combine, cross_products
from simkit.numerics.arrays import Floats
from simkit.numerics.newton import Likelihood, Sample, Work, clear_triangle
from simkit.numerics.vectors import (
    WIDTH,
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

# Rows of scratch. The information is X' diag(SPREAD) X plus, for each stratum, a matrix of low rank.
_ETA, _SPREAD, _RESIDUAL, _WEIGHT, _OWN, _RISK, _SAFETY, _REAL, _IMAGINARY, _PART = range(10)


def fit_conditional(design: Design, settings: Settings, request: Request) -> Estimates:
    """Fit by maximum conditional likelihood."""
    problem, terms = stratified_problem(design), slope_terms(design.terms)
    start = np.zeros((len(design.y), len(terms)))
    return fit_concave(CONDITIONAL, problem, stratified_limit(design), start, terms, settings, request)


@entry
def _conditional(sample: Sample, beta: Floats, work: Work, mode: int) -> float:
    k, rows = sample.parameters, work.rows
    strata, low_rank = sample.extra[k * k :], work.spare[0]
    combine(sample.X, k, sample.n, beta, sample.offset, rows[_ETA])
    for i in range(sample.n):
        rows[_WEIGHT, i] = sample.weights[i] if strata[i] >= 0 else 0.0
        rows[_SPREAD, i] = rows[_RESIDUAL, i] = 0.0
    clear_triangle(low_rank, k)
    value, start = 0.0, np.int64(0)
    while start < sample.n:
        end, events, others, whole = start, 0.0, 0.0, True
        while end < sample.n and (strata[end] == strata[start] or strata[end] < 0):
            weight = rows[_WEIGHT, end]
            events, others = events + weight * sample.y[end], others + weight * (1 - sample.y[end])
            whole &= weight == math.floor(weight)
            end += 1
        if whole and min(events, others) == 1:
            value += _one_of_many(sample, work, start, end, 1.0 if events == 1 else -1.0)
        elif events > 0 and others > 0:
            independent, variance = _tilt(sample, rows, start, end, events, others)
            if whole:
                value += independent - _given_total(sample, work, start, end, events, others, variance)
            else:  # weights that are no counts describe a population, where conditioning equals profiling
                value += independent
                _profile_out(sample, work, start, end, variance)
        start = end
    cross_products(sample.X, k, sample.n, rows[_SPREAD], rows[_RESIDUAL], work.information, work.score)
    for a in range(k):
        for b in range(a + 1):
            work.information[a, b] += low_rank[a, b]
    return value + penalise_flat_part(sample, beta, work)


@routine
def _one_of_many(sample: Sample, work: Work, start: int, end: int, sign: float) -> float:
    """Handle a matched set with one event, or if `sign` is -1 with one non-event."""
    rows, largest, single = work.rows, -math.inf, start
    for i in range(start, end):
        if rows[_WEIGHT, i]:
            largest = max(largest, sign * rows[_ETA, i])
            single = i if sign * (sample.y[i] - 0.5) > 0 else single
    rest = 0.0
    for i in range(start, end):
        rows[_RISK, i] = rows[_WEIGHT, i] * math.exp(min(sign * rows[_ETA, i] - largest, 0.0))
        rest += rows[_RISK, i] if i != single else 0.0
    mass = rest + rows[_RISK, single]
    # Measuring x from the single row's keeps a nearly certain outcome's information from cancelling away.
    mean, change, low_rank = work.spare[1, 0], work.spare[2, 0], work.spare[0]
    for a in range(sample.parameters):
        mean[a] = 0.0
    for i in range(start, end):
        share = rows[_RISK, i] / mass
        rows[_RESIDUAL, i] = sign * (rest / mass if i == single else -share)
        if i != single:
            for a in range(sample.parameters):
                change[a] = sample.X[a, i] - sample.X[a, single]
                mean[a] += share * change[a]
                for b in range(a + 1):
                    low_rank[a, b] += share * change[a] * change[b]
    _add_product(low_rank, sample.parameters, -1.0, mean, mean)
    return sign * rows[_ETA, single] - largest - math.log(mass)


@routine
def _tilt(
    sample: Sample, rows: Floats, start: int, end: int, events: float, others: float
) -> tuple[float, float]:
    """Solve for the intercept and set the risks. Give the log-likelihood and the total's variance.

    From here on a stratum is read in whole vectors, in which its neighbours' rows have an _OWN weight of 0.
    """
    low, high, first = math.inf, -math.inf, start & -WIDTH
    store(rows, (_OWN, first), spread(0.0))
    store(rows, (_OWN, (end - 1) & -WIDTH), spread(0.0))
    for i in range(start, end):
        rows[_OWN, i] = rows[_WEIGHT, i]
        if rows[_WEIGHT, i]:
            low, high = min(low, -rows[_ETA, i]), max(high, -rows[_ETA, i])
    low, high = low + math.log(events / others), high + math.log(events / others)
    intercept, variance = (low + high) / 2, 0.0
    for attempt in range(200):
        residuals = variances = spread(0.0)
        for i in range(first, end, WIDTH):
            eta, weight = load(rows, (_ETA, i)) + intercept, load(rows, (_OWN, i))
            odds = exp(0.0 - magnitude(eta))
            larger = 1.0 / (1.0 + odds)
            risk = if_above(weight, 0.0, if_above(eta, 0.0, larger, odds * larger), 0.0)
            safety = if_above(weight, 0.0, if_above(eta, 0.0, odds * larger, larger), 1.0)
            store(rows, (_RISK, i), risk)
            store(rows, (_SAFETY, i), safety)
            residuals = fma(weight, if_above(load(sample.y, i), 0.5, safety, 0.0 - risk), residuals)
            variances = fma(weight * risk, safety, variances)
        variance = total(variances)
        step = total(residuals) / variance
        low, high = (intercept, high) if step > 0 else (low, intercept)
        if not (abs(step) > 1e-12 and high - low > 1e-15 * abs(intercept)) or attempt == 199:
            break
        intercept = intercept + step if low < intercept + step < high else (low + high) / 2
    value = spread(0.0)
    for i in range(first, end, WIDTH):
        margin = fma(load(sample.y, i), 2.0, -1.0) * (load(rows, (_ETA, i)) + intercept)
        risk, safety = load(rows, (_RISK, i)), load(rows, (_SAFETY, i))
        own = if_above(margin, 0.0, 0.0, margin) + log(if_above(risk, safety, risk, safety))
        value = fma(load(rows, (_OWN, i)), own, value)
    return total(value), variance


@routine
def _given_total(
    sample: Sample, work: Work, start: int, end: int, events: float, others: float, variance: float
) -> float:
    """Set the conditional residuals and information, and give the log of the chance of the observed total."""
    k, rows, spare = sample.parameters, work.rows, work.spare
    real, imaginary, products, mean = spare[1, 0], spare[2, 0], spare[3], spare[4, 0]
    # A discrete transform confuses totals that differ by its length. By Bernstein's inequality, those this
    # far off have a chance below 1e-18. An odd length keeps each row's factor away from zero.
    length = int(min(max(events, others) + 1, 28 + 9.2 * math.sqrt(variance))) | 1
    for a in range(k):
        mean[a] = 0.0
    clear_triangle(products, k)
    chance = 0.0
    for node in range(length // 2 + 1):
        angle = 2 * math.pi * node / length
        cosine, sine = math.cos(angle), math.sin(angle)
        if variance * (1 - cosine) > 45:  # this bounds minus the logarithm of every later term
            break
        term = complex(math.cos(angle * events), -math.sin(angle * events)) * (2.0 if node else 1.0)
        term *= _transform(sample, rows, start, end, cosine, sine, spare)
        chance += term.real
        for i in range(start & -WIDTH, end, WIDTH):
            for sums, parts in ((_RESIDUAL, _REAL), (_SPREAD, _PART)):
                added = term.real * load(rows, (parts, i)) - term.imag * load(rows, (parts + 1, i))
                store(rows, (sums, i), load(rows, (sums, i)) + added)
        _sum_columns(sample, rows[_REAL], start, end, real)
        _sum_columns(sample, rows[_IMAGINARY], start, end, imaginary)
        for a in range(k):
            along = term * complex(real[a], imaginary[a])
            mean[a] += along.real
            for b in range(a + 1):
                products[a, b] += along.real * real[b] - along.imag * imaginary[b]
    for i in range(start, end):
        rows[_RESIDUAL, i] /= chance
        rows[_SPREAD, i] /= chance
    for a in range(k):
        for b in range(a + 1):
            spare[0, a, b] += (products[a, b] - mean[a] * mean[b] / chance) / chance
    return math.log(chance / length)


@routine
def _transform(
    sample: Sample, rows: Floats, start: int, end: int, cosine: float, sine: float, room: Floats
) -> complex:
    """Give the total's characteristic function at one angle. Set each row's complex residual and variance."""
    real, imaginary = spread(1.0), spread(0.0)
    for i in range(start & -WIDTH, end, WIDTH):
        weight, risk, safety = load(rows, (_OWN, i)), load(rows, (_RISK, i)), load(rows, (_SAFETY, i))
        # The row's factor is u + iv. Its complex risk and safety add up to 1.
        u, v = fma(risk, cosine, safety), risk * sine
        inverse = 1.0 / fma(u, u, v * v)
        risky, safe, turned = (
            risk * fma(safety, cosine, risk) * inverse,
            safety * u * inverse,
            safety * v * inverse,
        )
        store(rows, (_REAL, i), weight * if_above(load(sample.y, i), 0.5, safe, 0.0 - risky))
        store(rows, (_IMAGINARY, i), 0.0 - weight * turned)
        store(rows, (_PART, i), weight * fma(risky, safe, turned * turned))
        store(rows, (_PART + 1, i), weight * turned * (safe - risky))
        real, imaginary = real * u - imaginary * v, real * v + imaginary * u
    store(room, (1, 0, 0), real)
    store(room, (2, 0, 0), imaginary)
    product = complex(1.0, 0.0)
    for lane in range(WIDTH):
        product *= complex(room[1, 0, lane], room[2, 0, lane])
    if not sample.unweighted:
        for i in range(start, end):
            if rows[_OWN, i] > 1:  # the further copies of a row
                factor = complex(rows[_SAFETY, i] + rows[_RISK, i] * cosine, rows[_RISK, i] * sine)
                product *= _power(factor, rows[_OWN, i] - 1)
    return product


@routine
def _profile_out(sample: Sample, work: Work, start: int, end: int, variance: float) -> None:
    rows, mean = work.rows, work.spare[1, 0]
    for i in range(start, end):
        rows[_RESIDUAL, i] = rows[_WEIGHT, i] * (rows[_SAFETY, i] if sample.y[i] else -rows[_RISK, i])
        rows[_SPREAD, i] = rows[_OWN, i] = rows[_WEIGHT, i] * rows[_RISK, i] * rows[_SAFETY, i]
    _sum_columns(sample, rows[_OWN], start, end, mean)
    _add_product(work.spare[0], sample.parameters, -1 / variance, mean, mean)


@routine
def _power(base: complex, exponent: float) -> complex:
    size = math.exp(exponent * math.log(base.real * base.real + base.imag * base.imag) / 2)
    angle = exponent * math.atan2(base.imag, base.real)
    return complex(size * math.cos(angle), size * math.sin(angle))


@routine
def _sum_columns(sample: Sample, factors: Floats, start: int, end: int, sums: Floats) -> None:
    for a in range(sample.parameters):
        products = spread(0.0)
        for i in range(start & -WIDTH, end, WIDTH):
            products = fma(load(factors, i), load(sample.X, (a, i)), products)
        sums[a] = total(products)


@routine
def _add_product(matrix: Floats, k: int, factor: float, left: Floats, right: Floats) -> None:
    for a in range(k):
        for b in range(a + 1):
            matrix[a, b] += factor * left[a] * right[b]


CONDITIONAL = Likelihood(_conditional, lambda basis: (11, 5))
CONDITIONAL_MODEL = Model(
    "conditional_logistic",
    fit_conditional,
    scale="log_odds",
    link="logit",
    intervals=("wald", "profile"),
    tests=("wald", "likelihood_ratio", "score"),
    strata="required",
    predicts=False,
    reported_terms=slope_terms,
    check_terms=require_slope,
)
