"""What a fit predicts for each row."""

from dataclasses import replace

import numpy as np

from simkit.design.matrices import Design, basis_of
from simkit.estimands.sums import row_weights
from simkit.inference.estimates import Estimates, Status
from simkit.inference.links import inverse_link
from simkit.models.stratified.strata import real_rows, sort_strata, stratified_problem
from simkit.numerics.arrays import Codes, Flags, Floats, Integers
from simkit.numerics.compilation import kernel

# A mean this close to 0 or 1 is on the boundary, as far as a constrained or least-squares fit can tell.
ROUNDING = 1e-9


def fitted_means(
    link: str, estimates: Estimates, design: Design, fitted_on: Design | None = None
) -> tuple[Floats, Codes]:
    """Give each row's mean (R, N) and the fit's status (R,). Without finite coefficients the means are NaN.

    Given the design that was `fitted_on`, aliased columns are left out wherever that changes no mean.
    """
    if fitted_on is not None:
        estimates = without_aliases(estimates, fitted_on, design)
    return inverse_link(link, linear_predictor(estimates, design)), overall_status(estimates.status)


def linear_predictor(estimates: Estimates, design: Design) -> Floats:
    """Give each row's linear predictor (R, N), offset included; NaN without finite coefficients."""
    eta = _product(design.X, np.ascontiguousarray(estimates.estimate), design.n_rows)
    if design.offset is not None:
        eta += design.offset
    eta[overall_status(estimates.status) >= Status.INFINITE] = np.nan
    return eta


def overall_status(status: Codes) -> Codes:
    """Reduce the terms' statuses (R, q) to the one that says most about each fit."""
    infinite = (status == Status.INFINITE).any(axis=1)
    return np.where(infinite, Status.INFINITE, status.max(axis=1)).astype(np.int8)


def without_aliases(estimates: Estimates, fitted_on: Design, *targets: Design) -> Estimates:
    """Set aliased coefficients to 0, in the replicates whose target rows obey the same linear relations.

    There every solution predicts alike. Elsewhere the prediction is not identified, and nothing changes.
    """
    aliased = estimates.status == Status.NOT_IDENTIFIED
    aliased[aliased.all(axis=1)] = False
    if not aliased.any():
        return estimates
    weights = row_weights(fitted_on)
    for target in targets:
        if target is not fitted_on:
            aliased &= _estimable(fitted_on.X, weights, fitted_on.n_rows, aliased, target.X, target.n_rows)
    covariance = estimates.covariance
    if covariance is not None:
        covariance = np.where(aliased[:, :, None] | aliased[:, None, :], 0.0, covariance)
    return replace(
        estimates,
        estimate=np.where(aliased, 0.0, estimates.estimate),
        status=np.where(aliased, Status.OK, estimates.status).astype(np.int8),
        covariance=covariance,
    )


def is_estimable(design: Design, term: str) -> Flags:
    """Flag the replicates (R,) in which a column is not aliased, nor takes up the effect of one that is.

    Where a factor's reference level is absent, say, the other levels are compared with the last instead.
    """
    if design.strata is None:
        identified = basis_of(design).identified
    else:
        identified = stratified_problem(design).basis.identified
    if identified.all() or (design.strata is not None and term == "Intercept"):
        return np.ones(len(identified), dtype=np.bool_)
    design = design if design.strata is None else sort_strata(design)
    place, weights = design.terms.index(term), row_weights(design)
    # A coefficient is estimable if a row that holds its column alone could be predicted.
    alone = np.zeros((*identified.shape, 1))
    alone[:, place, 0] = np.abs(np.where(real_rows(design), design.X[:, place], 0.0)).max(axis=1)
    estimable = _estimable(design.X, weights, design.n_rows, ~identified, alone, np.ones_like(design.n_rows))
    return identified[:, place] & estimable[:, 0]


# No fast-math: equal rows must get equal bits wherever they stand, or ties in the AUC would break.
@kernel
def _product(X: Floats, beta: Floats, n_rows: Integers) -> Floats:
    eta = np.zeros((X.shape[0], X.shape[2]))
    for r in range(X.shape[0]):
        for j in range(X.shape[1]):
            coefficient = beta[r, j]
            for i in range(n_rows[r]):
                eta[r, i] += coefficient * X[r, j, i]
    return eta


@kernel
def _estimable(
    X: Floats, weights: Floats, n_rows: Integers, aliased: Flags, new: Floats, n_new: Integers
) -> Flags:
    """Sweep the kept columns out of the aliased ones by Gram-Schmidt, carrying the new rows along."""
    estimable = np.ones((len(X), 1), np.bool_)
    for r in range(len(X)):
        if not aliased[r].any():
            continue
        old, carried, n = X[r].copy(), new[r].copy(), n_rows[r]
        for k in range(len(old)):
            for j in range(len(old)):
                if aliased[r, k] or not (aliased[r, j] or j > k):
                    continue
                cross, square = 0.0, 0.0
                for i in range(n):
                    cross += weights[r, i] * old[k, i] * old[j, i]
                    square += weights[r, i] * old[k, i] * old[k, i]
                for i in range(n):
                    old[j, i] -= cross / square * old[k, i]
                for i in range(n_new[r]):
                    carried[j, i] -= cross / square * carried[k, i]
        for j in range(len(old)):
            largest = 0.0
            for i in range(n):
                largest = max(largest, abs(X[r, j, i]))
            for i in range(n_new[r]):
                if aliased[r, j] and not abs(carried[j, i]) <= 1e-7 * largest:
                    estimable[r, 0] = False
    return estimable
