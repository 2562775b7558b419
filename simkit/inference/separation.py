"""Prove whether maximum likelihood estimates are finite, and find what is left of a fit when they are not.

A binary likelihood rises for ever along d if x'd >= 0 for every event and x'd <= 0 for every other row
(Albert and Anderson, 1984). Under a log link, a row with an event needs x'd = 0. Rows with x'd != 0 for some
such d are fitted perfectly in the limit, and the rest have an ordinary, finite fit.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba.extending import register_jitable
from scipy.special import logit

from simkit.design.matrices import Design, basis_of, without_rows
from simkit.inference.estimates import Separation
from simkit.inference.likelihoods import LOGISTIC
from simkit.numerics.algebra import combine, dot, maximum
from simkit.numerics.arrays import Codes, Flags, Floats, Integers
from simkit.numerics.basis import Basis, flat_start, residual_df
from simkit.numerics.cones import recession
from simkit.numerics.newton import Curvature, Maxima, examine, maximise
from simkit.numerics.vectors import WIDTH, aligned, entry, load, magnitude, store

_TRIAL_ITERATIONS = 14  # nearly every finite fit needs fewer
_WELL_CONDITIONED = 1e-9
_MOST_EXPLAINED = 0.7  # share of the outcome's variance; near 1, the discriminant function has no limit


class Trial(NamedTuple):
    """A short logistic fit to every binary replicate, which settles most of them."""

    maxima: Maxima
    curvature: Curvature
    overlap: Flags  # (R,): the fit proves that there is no separation
    precise: Flags  # (R,): the fit is also precise enough to be near any penalised estimate


class Part(NamedTuple):
    """Some of a batch's replicates, as their likelihoods approach the supremum."""

    terms: tuple[str, ...]
    replicates: Integers  # (J,)
    basis: Basis  # without the separated rows
    signs: Codes  # (J, p), as in `cones`
    inflation: Floats  # (J,): n / (n - rank) with the separated rows counted, or NaN
    trial: Trial | None = None  # if it was fitted to this same basis


def separation_of(design: Design) -> Codes:
    """Classify each replicate as in `Separation`. One whose outcome is not all 0 or 1 is NOT_APPLICABLE."""
    if "separation" not in design.shared:
        basis, separated = basis_of(design), parts_of(design, log_link=False)[1]
        codes = np.where(basis.binary, np.int8(Separation.NONE), np.int8(Separation.NOT_APPLICABLE))
        if len(separated.replicates):
            codes[separated.replicates] = np.where(
                separated.basis.rows, Separation.QUASI, Separation.COMPLETE
            )
        design.shared["separation"] = codes
    return design.shared["separation"].copy()


def parts_of(design: Design, log_link: bool) -> tuple[Part, Part]:
    """Find the separated rows and diverging terms, under a log link or under one that maps onto (0, 1).

    Give the whole batch, in which the separated replicates are empty, and then those replicates.
    """
    key = "log parts" if log_link else "parts"
    if key not in design.shared:
        basis, trial = basis_of(design), trial_of(design)
        if log_link:  # its cone lies inside the other
            which, guess = np.flatnonzero(separation_of(design) != Separation.NONE), None
        else:
            which = (basis.binary & ~trial.overlap).nonzero()[0]
            guess = trial.maxima.beta[which]
        strict, signs = np.zeros((0, 1), np.bool_), np.zeros((0, len(design.terms)), np.int8)
        if len(which):
            rows = _cone_rows(basis, which, log_link)
            strict, signs = recession(rows, basis.noise[which], basis.to_terms[which], guess)
        design.shared[key] = _split(design, which, strict[:, : basis.y.shape[1]], signs)
    return design.shared[key]


def held_basis(design: Design, which: Integers, term: int, log_link: bool) -> Basis:
    """Give the replicates `which` without the rows that stay separated while an infinite term is held."""
    basis = basis_of(design)
    held = basis.to_terms[which, term, :, None]
    rows = np.concatenate([_cone_rows(basis, which, log_link), held, -held], axis=2)
    strict = recession(rows, basis.noise[which]).strict
    return without_rows(design, basis, which, strict[:, : basis.y.shape[1]])


def trial_of(design: Design) -> Trial:
    """Try to prove overlap without solving any inequality.

    For a Newton step s, the numbers residual - variance * x's are orthogonal to every column. If |x's| < 1
    in every row they keep the residuals' signs, and by Stiemke's theorem no separating direction exists.
    """
    if "trial" not in design.shared:
        basis = basis_of(design)
        if not basis.binary.all():
            basis = basis._replace(rows=basis.rows * basis.binary)
        every = np.arange(len(basis.rows))
        start, rows = np.empty(basis.identified.shape), aligned(2, basis.y.shape[1])
        _discriminant_start(basis, start)
        maxima = maximise(LOGISTIC, basis, every, start, _TRIAL_ITERATIONS)
        curvature = examine(LOGISTIC, basis, every, maxima.beta)
        overlap, precise = np.empty((2, len(every)), np.bool_)
        rows[0] = 0
        _judge(basis, curvature, rows, overlap, precise)
        design.shared["trial"] = Trial(maxima, curvature, overlap, precise)
    return design.shared["trial"]


def smoothed_risk(basis: Basis) -> Floats:
    """Give each replicate's share of events, kept off 0 and 1."""
    return _smoothed(basis.mean, basis.count, basis.rows)


@register_jitable
def _smoothed(mean: Any, count: Any, rows: Any) -> Any:
    margin = 0.5 / (np.maximum(count, rows) + 1)
    return np.minimum(np.maximum(mean, margin), 1 - margin)


def logistic_start(basis: Basis) -> Floats:
    """Give every row about the same risk."""
    return flat_start(basis, logit(smoothed_risk(basis)))


@entry
def _discriminant_start(basis: Basis, start: Floats) -> None:
    """Give the linear discriminant function, which rescales the least-squares fit that the basis holds."""
    for r in range(len(start)):
        constant, offset, fitted = basis.projections[r, 0], basis.projections[r, 1], basis.projections[r, 2]
        risk, squares = _smoothed(basis.mean[r], basis.count[r], basis.rows[r]), 0.0
        for j in range(len(constant)):
            start[r, j] = fitted[j] * basis.binary[r] - risk * constant[j]
            squares += start[r, j] * start[r, j]
        explained = min(squares / (risk * (1 - risk)), _MOST_EXPLAINED)
        within = risk * (1 - risk) * (1 - explained)
        intercept = math.log(risk / (1 - risk)) - explained * (0.5 - risk) / within
        for j in range(len(constant)):
            start[r, j] = intercept * constant[j] - offset[j] + start[r, j] / within


def _cone_rows(basis: Basis, which: Integers, log_link: bool) -> Floats:
    """Give the inequalities (J, p, M) for `recession`. The first N stand for the basis's rows."""
    X, events = basis.X[which], basis.y[which, None] > 0
    return np.concatenate([-X, X * events], axis=2) if log_link else np.where(events, X, -X)


def _split(design: Design, which: Integers, strict: Flags, signs: Codes) -> tuple[Part, Part]:
    overlapping = rest = basis = basis_of(design)
    any_strict, inflation = strict.any(axis=1), basis.count / residual_df(basis)
    separated = which[any_strict]
    if len(separated):
        kept = np.ones(len(inflation), dtype=np.bool_)
        kept[separated] = False
        columns, identified = basis.columns * kept, basis.identified & kept[:, None]
        overlapping = basis._replace(
            rows=basis.rows * kept, columns=columns, parameters=columns, identified=identified
        )
        rest = without_rows(design, basis, separated, strict[any_strict])
    finite = np.zeros(basis.identified.shape, dtype=np.int8)
    return (
        Part(design.terms, np.arange(len(inflation)), overlapping, finite, inflation, trial_of(design)),
        Part(design.terms, separated, rest, signs[any_strict], inflation[separated]),
    )


@entry
def _judge(basis: Basis, curvature: Curvature, rows: Floats, overlap: Flags, precise: Flags) -> None:
    k = basis.X.shape[1]
    for r in range(len(overlap)):
        n = (basis.rows[r] + WIDTH - 1) & -WIDTH
        combine(basis.X[r], k, n, curvature.step[r], rows[0], rows[1])
        for i in range(0, n, WIDTH):
            store(rows, (1, i), magnitude(load(rows, (1, i))))
        # An overlap no wider than the noise proves nothing, and leaves about that much information.
        is_clear = curvature.conditioning[r] > max(_WELL_CONDITIONED, 1e3 * basis.noise[r])
        overlap[r], variance = is_clear and maximum(rows[1], n) < 0.5, 0.0
        for j in range(k):
            variance += dot(curvature.root[r, j], curvature.root[r, j], k)
        precise[r] = overlap[r] and variance < 2
