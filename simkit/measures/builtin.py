"""The built-in performance measures: one function each, and one line in MEASURES."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from simkit.inference.estimates import STATUS_NAMES, Status
from simkit.measures.cell import Cell, Quantity, has_interval, has_test, model_variance
from simkit.measures.statistics import MISSING, Measured, allowing_for_truth, root, total


def measure_cell(cell: Cell) -> dict[str, Any]:
    """Give a cell's denominators, its count of each status, and every measure with its error."""
    statuses: Any = sum(np.bincount(rows.status, minlength=len(Status)) for rows in cell.every.parts())
    row: dict[str, Any] = {"replicates": cell.every.n}
    row |= {name: cell.scored.count(condition) for name, condition in DENOMINATORS.items()}
    row.update(zip(STATUS_COUNTS, statuses.tolist(), strict=True))
    for name, measure in MEASURES.items():
        value, mcse = measure.function(cell)
        row[name], row[f"{name}_mcse"] = float(value), float(mcse)
    return row


def failure_rate(cell: Cell) -> Measured:
    return cell.every.share(lambda rows: ~np.isfinite(rows.estimate))


def nonconvergence_rate(cell: Cell) -> Measured:
    return cell.every.share(lambda rows: _UNCONVERGED.take(rows.status))


def separation_rate(cell: Cell) -> Measured:
    return cell.every.share(lambda rows: rows.separation > 0, among=lambda rows: rows.separation >= 0)


def boundary_rate(cell: Cell) -> Measured:
    return cell.every.share(lambda rows: rows.status == Status.BOUNDARY.value)


def mean(cell: Cell) -> Measured:
    return _without_noise(cell.estimates.mean(), cell)


def median(cell: Cell) -> Measured:
    return _without_noise(cell.median, cell)


def bias(cell: Cell) -> Measured:
    return _less_truth(mean(cell), cell)


def relative_bias(cell: Cell) -> Measured:
    # A computed truth of 0 arrives as numerical noise, and dividing by that would mean nothing.
    noise = 4 * cell.truth_se + 1e-10 * cell.estimates.m2**0.5 if cell.truth_is_computed else 0
    if not abs(cell.truth) > noise:
        return MISSING
    value, mcse = mean(cell)
    ratio = value / cell.truth
    return Measured(ratio - 1, (mcse**2 + (ratio * cell.truth_se) ** 2) ** 0.5 / abs(cell.truth))


def median_bias(cell: Cell) -> Measured:
    return _less_truth(cell.median, cell)


def empirical_se(cell: Cell) -> Measured:
    return root(variance(cell))


def variance(cell: Cell) -> Measured:
    return cell.estimates.spread(cell.normal)


def mse(cell: Cell) -> Measured:
    return allowing_for_truth(cell.estimates.mean_square_about, cell.truth, cell.truth_se)


def rmse(cell: Cell) -> Measured:
    return root(mse(cell))


def model_se(cell: Cell) -> Measured:
    return root(cell.model_variances.mean())


def model_se_error(cell: Cell) -> Measured:
    model, empirical = cell.model_variances.mean(), variance(cell)
    if not (empirical.value > 0 and model.value > 0):
        return MISSING
    # The delta method on the logarithm of the ratio of the two variances.
    log_variance = (model.mcse / model.value) ** 2 + (empirical.mcse / empirical.value) ** 2
    if not cell.normal and not cell.scored.enumerated:
        log_variance -= 2 * _covariance_of_variances(cell) / (model.value * empirical.value)
    ratio = (model.value / empirical.value) ** 0.5
    return Measured(100 * (ratio - 1), 50 * ratio * abs(log_variance) ** 0.5)


def coverage(cell: Cell) -> Measured:
    return allowing_for_truth(lambda truth: cell.covering(truth, has_interval), cell.truth, cell.truth_se)


def overall_coverage(cell: Cell) -> Measured:
    if cell.never_gives(has_interval):
        return MISSING
    return allowing_for_truth(lambda truth: cell.covering(truth, None), cell.truth, cell.truth_se)


def bias_eliminated_coverage(cell: Cell) -> Measured:
    return cell.covering(cell.estimates.centre, has_interval)


def interval_width(cell: Cell) -> Measured:
    return cell.scored.median(lambda rows: rows.upper - rows.lower)


def rejection_rate(cell: Cell) -> Measured:
    return MISSING if cell.never_gives(has_test) else cell.scored.share(cell.rejects)


def conditional_rejection_rate(cell: Cell) -> Measured:
    return cell.scored.share(cell.rejects, among=has_test)


def _less_truth(centre: Measured, cell: Cell) -> Measured:
    if cell.truth != cell.truth:
        return MISSING
    return _without_noise(
        Measured(centre.value - cell.truth, (centre.mcse**2 + cell.truth_se**2) ** 0.5), cell
    )


def _without_noise(measured: Measured, cell: Cell) -> Measured:
    """Give 0 for what an enumeration leaves of it by rounding, which no Monte Carlo error would hide."""
    is_noise = cell.scored.enumerated and abs(measured.value) < 1e-12 * cell.estimates.m2**0.5 < np.inf
    return measured._replace(value=0.0) if is_noise else measured


def _covariance_of_variances(cell: Cell) -> float:
    """Give the covariance of mean se^2 and the empirical variance: wild estimates have large errors."""
    model, estimates = cell.model_variances, cell.estimates
    products = 0.0
    for rows in cell.scored.parts():
        squares = model_variance(rows)
        used = np.isfinite(squares)
        products += total((rows.estimate[used] - estimates.centre) ** 2 * (squares[used] - model.centre))
    return products / (model.n * estimates.n)


class Measure(NamedTuple):
    function: Callable[[Cell], Measured]
    title: str
    meaning: str
    denominator: str  # the summary column that counts the replicates on which it rests
    unit: Literal["share", "estimate", "other"]  # `estimate` is tied to the method's scale
    ideal: float | Literal["level", "truth"] | None = None  # where figures draw a line


MEASURES: frozendict[str, Measure] = frozendict({
    "failure_rate": Measure(failure_rate, "Failure rate",
        "The share of replicates with no finite estimate.", "replicates", "share"),
    "nonconvergence_rate": Measure(nonconvergence_rate, "Non-convergence rate",
        "The share of fits that ran out of iterations, or stopped short of the maximum.",
        "replicates", "share"),
    "separation_rate": Measure(separation_rate, "Separation rate",
        "The share of data sets that are separated, given the method's formula.", "replicates", "share"),
    "boundary_rate": Measure(boundary_rate, "Boundary rate",
        "The share of fits whose maximum lies on the boundary of the parameter space.",
        "replicates", "share"),
    "mean": Measure(mean, "Mean",
        "The mean of the finite estimates.", "n_estimates", "estimate", "truth"),
    "median": Measure(median, "Median",
        "The median of the estimates, infinite ones included.", "n_ranked", "estimate", "truth"),
    "bias": Measure(bias, "Bias",
        "The mean of the finite estimates, less the truth.", "n_estimates", "estimate", 0),
    "relative_bias": Measure(relative_bias, "Relative bias",
        "The bias as a proportion of the truth.", "n_estimates", "other", 0),
    "median_bias": Measure(median_bias, "Median bias",
        "The median of the estimates, infinite ones included, less the truth.", "n_ranked", "estimate", 0),
    "empirical_se": Measure(empirical_se, "Empirical SE",
        "The standard deviation of the finite estimates.", "n_estimates", "estimate"),
    "variance": Measure(variance, "Variance",
        "The variance of the finite estimates.", "n_estimates", "estimate"),
    "mse": Measure(mse, "MSE",
        "The mean squared distance of the finite estimates from the truth.", "n_estimates", "estimate"),
    "rmse": Measure(rmse, "RMSE",
        "The square root of the MSE.", "n_estimates", "estimate"),
    "model_se": Measure(model_se, "Model SE",
        "The root mean square of the method's own standard errors.", "n_standard_errors", "estimate"),
    "model_se_error": Measure(model_se_error, "Error of model SE (%)",
        "The percentage by which the model SE exceeds the empirical SE.", "n_standard_errors", "other", 0),
    "coverage": Measure(coverage, "Coverage",
        "The share of intervals that hold the truth.", "n_intervals", "share", "level"),
    "overall_coverage": Measure(overall_coverage, "Overall coverage",
        "Coverage, with a missing interval counted as a miss.", "replicates", "share", "level"),
    "bias_eliminated_coverage": Measure(bias_eliminated_coverage, "Bias-eliminated coverage",
        "The share of intervals that hold the mean estimate.", "n_intervals", "share", "level"),
    "interval_width": Measure(interval_width, "Median interval width",
        "The median width of the intervals.", "n_intervals", "estimate"),
    "rejection_rate": Measure(rejection_rate, "Rejection rate",
        "Power or size, with a missing test counted as no rejection.", "replicates", "share"),
    "conditional_rejection_rate": Measure(conditional_rejection_rate, "Conditional rejection rate",
        "The share of rejections among the tests that exist.", "n_tests", "share"),
})  # fmt: skip

# Each count of the summary on which a measure can rest, with the replicates that it counts.
DENOMINATORS: frozendict[str, Quantity] = frozendict(
    {
        "n_estimates": lambda rows: np.isfinite(rows.estimate),
        "n_intervals": has_interval,
        "n_tests": has_test,
        "n_ranked": lambda rows: ~np.isnan(rows.estimate),
        "n_standard_errors": lambda rows: np.isfinite(model_variance(rows)),
    }
)
STATUS_COUNTS = tuple(f"n_{name}" for name in STATUS_NAMES)
_UNCONVERGED = np.isin(list(Status), [Status.NOT_CONVERGED, Status.ITERATION_LIMIT, Status.FALSE_CONVERGENCE])
