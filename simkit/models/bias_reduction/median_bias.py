"""Median bias reduction in logistic regression (Kenne Pagui, Salvan and Sartori, 2017).

The adjusted score is the gradient of nothing, so `newton` has no function to maximise. The iteration
instead integrates d(beta)/dt = quasi-Fisher step from Firth's estimate to a fixed point. With about as many
columns as rows it may diverge, and then there is no estimate.
"""

import math

import numpy as np

from simkit.design.matrices import Design, basis_of
from simkit.inference.estimates import Estimates, Request, Settings, Status
from simkit.inference.intervals import add_wald, report
from simkit.inference.likelihoods import LOGISTIC
from simkit.models.bias_reduction.firth import fit_firth
from simkit.models.bias_reduction.firth_variants import on_basis, solve_terms
from simkit.models.bias_reduction.jeffreys import (
    PENALISED,
    ROOT,
    SKEW,
    SPARE,
    SPREAD,
    VARIANCE,
    penalised_rows,
)
from simkit.models.contract import Model
from simkit.numerics.algebra import combine, copy, dot, inner, times_covariance
from simkit.numerics.arrays import Flags, Floats
from simkit.numerics.basis import Basis
from simkit.numerics.newton import Maxima, Sample, Work, examine, sample_of
from simkit.numerics.vectors import WIDTH, entry, fma, load, routine, spread, store, total

_ITERATIONS = 500
_TOLERANCE = 1e-9  # on the step, in standard errors
_DIVERGED_STEP = 1e3  # so many times the first step's length: from there on it grows exponentially
_DIVERGED_SE = 10  # so many times Firth's standard errors
_NOISE = 1e-6  # a step that is this small and will not shrink is rounding error


def fit_median_bias_reduced(design: Design, settings: Settings, request: Request) -> Estimates:
    """Solve the adjusted score equations. Standard errors come from the information at the estimate."""
    firth = fit_firth(design, Settings("firth", "none", "wald"), Request(terms=frozenset()))
    basis = basis_of(design)
    start = on_basis(basis, firth)
    (R, p), beta, converged = start.shape, start.copy(), np.zeros(len(start), dtype=np.bool_)
    _solve_batch(basis, PENALISED.work(basis), np.zeros((8, p)), np.zeros((2, p, p + 1)), beta, converged)
    value, root, *_ = examine(LOGISTIC, basis, np.arange(R), beta)
    estimates = report(design.terms, basis, Maxima(beta, value, converged), root, request)
    # Where the iteration diverges, the information vanishes. Any other lack of convergence is a failure.
    failed = np.flatnonzero(~converged)
    before = examine(LOGISTIC, basis, failed, start[failed]).root
    which = failed[np.abs(root[failed]).max(axis=(1, 2)) > _DIVERGED_SE * np.abs(before).max(axis=(1, 2))]
    estimates.status[which] = np.where(basis.identified[which], Status.DEGENERATE, Status.NOT_IDENTIFIED)
    estimates.separation = firth.separation
    add_wald(estimates, settings, request)
    return estimates


@entry
def _solve_batch(
    basis: Basis, work: Work, vectors: Floats, matrices: Floats, beta: Floats, converged: Flags
) -> None:
    for r in range(len(beta)):
        sample, terms = sample_of(basis, r), (basis.to_terms[r], basis.identified[r])
        converged[r] = _iterate(sample, terms, beta[r], work, vectors, matrices[0], matrices[1])


@routine
def _iterate(
    sample: Sample,
    terms: tuple[Floats, Flags],
    beta: Floats,
    work: Work,
    vectors: Floats,
    jacobian: Floats,
    system: Floats,
) -> bool:
    """Take plain steps while they shrink fast, and otherwise implicit Euler steps that grow into Newton's."""
    k, step, move, trial, trial_step = sample.columns, vectors[0], vectors[1], vectors[2], vectors[3]
    length = _adjusted_step(sample, terms, beta, work, vectors[4:], step)
    plain, stale, time, longest = True, True, 1.0, _DIVERGED_STEP * (1 + length)
    for _ in range(_ITERATIONS):
        if length < _TOLERANCE:
            return True
        if length > longest:
            return False
        if not plain and stale:
            for b in range(k):
                copy(beta, trial, k)
                trial[b] += 1e-6
                _adjusted_step(sample, terms, trial, work, vectors[4:], trial_step)
                for a in range(k):
                    jacobian[a, b] = (trial_step[a] - step[a]) / 1e-6
        if plain:
            copy(step, move, k)
        while not plain and not _implicit_move(jacobian, step, time, k, system, move) and time > 1e-12:
            time /= 2
        for a in range(k):
            trial[a] = beta[a] + move[a]
        new_length = _adjusted_step(sample, terms, trial, work, vectors[4:], trial_step)
        # An implicit step assumes that d(beta)/dt at its end is move / time. Its error is the gap from that.
        error = 0.0
        for a in range(k):
            error += (trial_step[a] - (0.0 if plain else move[a] / time)) ** 2
        error = math.sqrt(error / dot(step, step, k)) if new_length < math.inf else math.inf
        accepted = error < 0.5 and (plain or new_length < length or dot(move, step, k) > 0)
        if not accepted and not plain and length < _NOISE:
            return True
        time *= 1.0 if plain else 0.25 if not accepted else 1.0 if error > 0.25 else 4.0
        stale = plain or (accepted and error > 0.05) or (not accepted and not stale)
        plain &= error < 0.3
        if accepted:
            copy(trial, beta, k)
            copy(trial_step, step, k)
            length = new_length
    return False


@routine
def _adjusted_step(
    sample: Sample, terms: tuple[Floats, Flags], beta: Floats, work: Work, vectors: Floats, step: Floats
) -> float:
    """Set the quasi-Fisher step, and give its length in standard errors.

    It is Firth's step, less sum(w (1 - 2 risk) c^3) / (3 var) for each term, where c is the covariance of a
    row's linear predictor with that term (Kosmidis, Kenne Pagui and Sartori, 2020).
    """
    k, n, rows, root = sample.columns, sample.n, work.rows, work.spare[ROOT]
    to_terms, identified = terms
    whitened, loading, shifts = vectors[0], vectors[1], vectors[2]
    if not penalised_rows(sample, beta, work, np.bool_(False)) > -math.inf:
        return math.inf
    for i in range(0, n, WIDTH):
        skewness = load(rows, (VARIANCE, i)) * load(rows, (SKEW, i))
        store(rows, (SKEW, i), skewness)
        store(rows, (SPARE, i), 0.5 * skewness * load(rows, (SPREAD, i)))
        store(rows, (SPREAD, i), spread(0.0))
    for a in range(k):
        work.score[a] += inner(sample.X, a, n, rows[SPARE])
    for term in range(len(identified)):
        variance = times_covariance(root, k, to_terms[term], whitened, loading)
        combine(sample.X, k, n, loading, rows[SPREAD], rows[SPARE])
        cubes = spread(0.0)
        for i in range(0, n, WIDTH):
            covariance = load(rows, (SPARE, i))
            cubes = fma(covariance * covariance, covariance * load(rows, (SKEW, i)), cubes)
        shifts[term] = -total(cubes) / (3 * variance)
    solve_terms(to_terms, identified, k, shifts, step)
    times_covariance(root, k, work.score, whitened, loading)
    square = 0.0
    for a in range(k):
        step[a] += loading[a]
        square += step[a] * (work.information[a, a] * step[a] + 2 * dot(work.information[a], step, a))
    return math.sqrt(abs(square) + 1e-4 * dot(step, step, k))  # where information fades, no step looks short


@routine
def _implicit_move(jacobian: Floats, step: Floats, time: float, k: int, system: Floats, move: Floats) -> bool:
    """Solve (I / time - jacobian) move = step, by elimination with partial pivoting.

    Say whether the determinant is positive. If not, the time is so long that the move opposes the step.
    """
    positive = True
    for a in range(k):
        for b in range(k):
            system[a, b] = (1 / time if a == b else 0.0) - jacobian[a, b]
        system[a, k] = step[a]
    for a in range(k):
        pivot = a
        for b in range(a + 1, k):
            pivot = b if abs(system[b, a]) > abs(system[pivot, a]) else pivot
        for c in range(a, k + 1):
            system[a, c], system[pivot, c] = system[pivot, c], system[a, c]
        positive ^= (pivot != a) ^ (system[a, a] < 0)
        for b in range(k):
            factor = system[b, a] / system[a, a] if b != a else 0.0
            for c in range(a, k + 1):
                system[b, c] -= factor * system[a, c]
    for a in range(k):
        move[a] = system[a, k] / system[a, a]
    return positive


MEDIAN_BIAS_REDUCED_MODEL = Model(
    "median_bias_reduced", fit_median_bias_reduced, scale="log_odds", link="logit", large_sample="logistic"
)
