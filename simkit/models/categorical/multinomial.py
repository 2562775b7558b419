"""The baseline-category logit model, log P(Y = c) / P(Y = 0) = x'b_c."""

import numpy as np

from simkit.design.matrices import Design, basis_of
from simkit.inference.estimates import Estimates, Request, Separation, Settings
from simkit.inference.extended_likelihood import (
    Cone,
    Limit,
    Problem,
    Remainder,
    find_limit,
    fit_concave,
    penalise_flat_part,
)
from simkit.models.categorical.categories import categorical_model, category_weights, check_size
from simkit.numerics.algebra import combine, cross_products
from simkit.numerics.arrays import Flags, Floats, Integers
from simkit.numerics.basis import Basis
from simkit.numerics.newton import Likelihood, Sample, Work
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

_SCREENING_ROWS = 6  # rows for each coefficient, which usually suffice to rule out separation


def fit_multinomial(design: Design, settings: Settings, request: Request) -> Estimates:
    """Fit by maximum likelihood."""
    (R, p, _), equations = design.X.shape, design.categories - 1
    K = p * equations
    check_size("multinomial", design.categories, K)
    basis = basis_of(design)
    counts = category_weights(basis, design.categories)
    logs = np.log(counts + (0.01 * basis.count[:, None] + 1e-300) / design.categories)
    start = ((logs[:, 1:] - logs[:, :1])[:, :, None] * basis.projections[:, :1]).reshape(R, K)
    to_terms = np.zeros((R, K, K))
    for first in range(0, K, p):
        to_terms[:, first : first + p, first : first + p] = basis.to_terms
    basis = basis._replace(
        parameters=np.full(R, K),
        to_terms=to_terms,
        units=np.tile(basis.units, equations),
        identified=np.tile(basis.identified, equations),
        mean=np.zeros(R),
    )
    problem = _problem(basis, design.categories)
    terms = multinomial_terms(design.terms, design.categories)
    return fit_concave(
        MULTINOMIAL, problem, _limit(problem, design.categories), start, terms, settings, request
    )


def multinomial_terms(terms: tuple[str, ...], categories: int) -> tuple[str, ...]:
    """Report every column for every category but the reference."""
    return tuple(f"{category}:{term}" for category in range(1, categories) for term in terms)


def _problem(basis: Basis, categories: int) -> Problem:
    size = basis.to_terms.shape[2] * categories * basis.y.shape[1]
    return Problem(basis, lambda which: _cone(basis, categories, which), size)


def _limit(problem: Problem, categories: int) -> Limit:
    """Find what diverges. If the first rows alone keep every coefficient finite, the rest need no search."""
    basis, (R, _, K), N = problem.basis, problem.basis.to_terms.shape, problem.basis.y.shape[1]
    if 2 * (few := _SCREENING_ROWS * K) > N:
        return find_limit(problem)
    first_rows = basis._replace(X=basis.X[:, :, :few], y=basis.y[:, :few], weights=basis.weights[:, :few])
    screened = find_limit(_problem(first_rows, categories))
    unsettled = (screened.separation != Separation.NONE) | screened.basis.extra[:, : K * K].any(axis=1)
    extra = np.concatenate([np.zeros((R, K * K)), np.ones((R, categories * N))], axis=1)
    if len(which := np.flatnonzero(unsettled)):
        whole = find_limit(problem, which)
        extra[which], screened.signs[which] = whole.basis.extra, whole.signs
        screened.separation[which] = whole.separation
    return screened._replace(basis=basis._replace(extra=extra))


def _cone(basis: Basis, categories: int, which: Integers) -> Cone:
    """No category may gain on a row's own. One that can lose for ever leaves that row's choice."""
    (J, p, N), X = basis.X[which].shape, basis.X[which]
    own = basis.y[which, None] == np.arange(categories)[:, None]
    # (J, equation, other category, N)
    contrasts = own[:, 1:, None].astype(np.float64) - np.eye(categories)[1:, :, None]
    rows = (contrasts[:, :, None] * X[:, None, :, None]).reshape(J, p * (categories - 1), categories * N)
    others = (~own & (basis.weights[which, None] > 0)).reshape(J, categories * N)

    def remainder(strict: Flags) -> Remainder:
        possible = np.where(strict, 0.0, 1.0)
        return Remainder(possible, rows * possible[:, None], (others * possible).max(axis=1) > 0)

    return Cone(rows, remainder)


@entry
def _multinomial(sample: Sample, beta: Floats, work: Work, mode: int) -> float:
    p, n, rows = len(sample.X), sample.n, work.rows
    categories = sample.parameters // p + 1
    value = _probabilities(sample, beta, rows, categories)
    variance, residual, block, sums = rows[categories], rows[categories + 1], work.spare[0], work.spare[1, 0]
    for c in range(1, categories):
        for d in range(1, c + 1):
            for i in range(0, n, WIDTH):
                weight, share = load(sample.weights, i), load(rows, (c, i))
                rest = 0.0 - load(rows, (d, i))
                if c == d:  # adding up the other shares, unlike 1 - share, keeps the digits of a small rest
                    rest = spread(0.0)
                    for other in range(categories):
                        if other != c:
                            rest += load(rows, (other, i))
                store(variance, i, weight * share * rest)
                store(
                    residual, i, weight * if_above(magnitude(load(sample.y, i) - c), 0.5, 0.0 - share, rest)
                )
            cross_products(sample.X, p, n, variance, residual, block, sums)
            for a in range(p):
                work.score[(c - 1) * p + a] = sums[a]  # the last, with d = c, is the score
                for b in range(p):
                    work.information[(c - 1) * p + a, (d - 1) * p + b] = block[max(a, b), min(a, b)]
    return value + penalise_flat_part(sample, beta, work)


@routine
def _probabilities(sample: Sample, beta: Floats, rows: Floats, categories: int) -> float:
    """Set the first rows to each category's probability, and give the log-likelihood."""
    p, N = len(sample.X), len(sample.y)
    possible, value = sample.extra[sample.parameters * sample.parameters :], spread(0.0)
    for c in range(categories):
        combine(sample.X, p if c else 0, sample.n, beta[max(c - 1, 0) * p :], sample.offset, rows[c])
    for i in range(0, sample.n, WIDTH):
        highest, own, mass = spread(-1e300), spread(0.0), spread(0.0)
        for c in range(categories):
            eta = if_above(load(possible, c * N + i), 0.5, load(rows, (c, i)), -1e300)
            highest = if_above(eta, highest, eta, highest)
            own = if_above(magnitude(load(sample.y, i) - c), 0.5, own, eta)
            store(rows, (c, i), eta)
        for c in range(categories):
            relative = load(rows, (c, i)) - highest
            store(rows, (c, i), if_above(relative, -300.0, exp(relative), 0.0))
            mass += load(rows, (c, i))
        inverse = 1.0 / mass
        for c in range(categories):
            store(rows, (c, i), load(rows, (c, i)) * inverse)
        value = fma(load(sample.weights, i), own - highest - log(mass), value)
    return total(value)


MULTINOMIAL = Likelihood(_multinomial, lambda basis: (basis.to_terms.shape[2] // basis.X.shape[1] + 3, 2))
MULTINOMIAL_MODEL = categorical_model(
    "multinomial",
    fit_multinomial,
    link="multinomial_logit",
    takes_offset=False,
    reported_terms=multinomial_terms,
)
