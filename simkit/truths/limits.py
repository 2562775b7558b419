"""The value to which a method converges: its fit to the whole population."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import nan, prod
from typing import Any, NamedTuple

import numpy as np

from simkit.data.layouts import population_key
from simkit.data.population import NothingKept, Population
from simkit.data.population_cache import remembered
from simkit.data.solving import population_of
from simkit.data.support import Corner, Support
from simkit.design.batch import Batch
from simkit.errors import SimkitError
from simkit.estimands.contrasts import standardised_contrast
from simkit.estimands.rows import Truth
from simkit.inference.estimates import STATUS_NAMES, Estimates, Settings
from simkit.models.registry import MODELS
from simkit.simulation.fitting import at_both_values, term_inference
from simkit.simulation.groups import groups_with_terms, redrawn_groups
from simkit.simulation.plan import Analysis, Target
from simkit.simulation.statsmodels_fits import built_in_twin, fits_the_formula_alone, random_intercept
from simkit.study.process import SET, Process
from simkit.study.resolved import Method, Statsmodels
from simkit.truths import integration
from simkit.truths.integration import FEWEST_POINTS, SCRAMBLES, Values, is_sampled, refinements
from simkit.truths.population_fits import fit_population, fit_within

_SIZE = 1e8  # the population's weights sum to this, so that small-sample corrections vanish
_ZERO_BELOW = 1e-3  # of the standard error from one observation
_CELLS_UNASKED = 2**19  # a limit that is not the truth must not slow the run
_PLAIN_MODELS = frozendict(
    {
        "logit": "logistic",
        "probit": "probit",
        "log": "poisson",
        "identity": "linear",
        "cumulative_logit": "ordinal",
        "multinomial_logit": "multinomial",
    }
)


class _Fit(NamedTuple):
    estimates: Estimates
    corners: list[Corner]  # of the covariates' support, where a log-binomial risk is held at 1
    rows: float  # the sum of the weights
    cells: float


def large_sample_model(method: Method) -> str | None:
    """Name the plain model that has the same limit as a method."""
    estimator = method.estimator
    if isinstance(estimator, Settings):
        if estimator.resolution is not None:
            return None
        return MODELS[estimator.model].large_sample or estimator.model
    return built_in_twin(estimator, method.link) if isinstance(estimator, Statsmodels) else None


def ordinary_model(method: Method) -> str | None:
    """Name the plain model with a method's link, whether or not they have the same limit."""
    estimator = method.estimator
    if not isinstance(estimator, Statsmodels):
        return large_sample_model(method) or _PLAIN_MODELS.get(str(method.link))
    if not fits_the_formula_alone(estimator):
        return None
    independent = replace(estimator, options={**estimator.options, "cov_struct": "independence"})
    return built_in_twin(independent, method.link) or _PLAIN_MODELS.get(str(method.link))


def _is_gee(method: Method) -> bool:
    return isinstance(method.estimator, Statsmodels) and method.estimator.class_name == "gee"


def is_consistent(process: Process, method: Method) -> bool:
    """Tell a method that converges to the coefficients whenever its model is right."""
    if process.sampling.matched_by and any(SET in each.expression.names for each in method.formula.factors):
        return False  # a parameter for each matched set never settles
    estimator = method.estimator
    if isinstance(estimator, Statsmodels):
        for_the_mean = estimator.class_name not in ("quantreg", "rlm")
        return for_the_mean and fits_the_formula_alone(estimator)
    return large_sample_model(method) is not None


def can_fit_population(process: Process, analysis: Analysis) -> bool:
    """A population has no strata, matched sets or groups: each of its rows has its own `per` draws."""
    method = analysis.method
    if method.formula.has_strata or process.sampling.matched_by or random_intercept(method):
        return False
    redrawn = redrawn_groups(process, method.formula.variables)
    return not (redrawn and redrawn & groups_with_terms(process, method.formula))


def limit_rule(process: Process, target: Target, model: str | None) -> Callable[[], Truth]:
    """Refuse now a limit that cannot be computed, and compute it later."""
    if model is None or not can_fit_population(process, target.analysis):
        raise SimkitError(
            f"simkit cannot compute the limit of the method {target.analysis.method.label!r}: it needs a "
            f"built-in model, no matching, and no strata() or terms for groups whose effects are redrawn. "
            f"Give the estimand a `truth` such as {{{target.scale}: 0.5}}, or {{{target.scale}: none}}."
        )
    return partial(limit, process, target, model)


def own_limit_rule(process: Process, target: Target) -> Callable[[], Truth]:
    """A GEE is scored as the ordinary model is, since its working correlation only serves efficiency."""
    method = target.analysis.method
    return limit_rule(
        process, target, ordinary_model(method) if _is_gee(method) else large_sample_model(method)
    )


def limit(process: Process, target: Target, model: str) -> Truth:
    sampled = is_sampled(process, target.analysis.method.formula.variables)
    return integration.to_accuracy(partial(_limit_on, process, target, model), "limit", sampled)


def limit_if_quick(process: Process, target: Target) -> float:
    """Give a method's limit, or NaN unless a bounded effort finds it to the promised accuracy."""
    analysis, model = target.analysis, large_sample_model(target.analysis.method)
    names = _names_read(process, analysis)
    if model is None or not can_fit_population(process, analysis) or is_sampled(process, names):
        return nan
    with suppress(SimkitError):  # as when a term is infinite farther out than any sample reaches
        fewest = population_of(process, names, FEWEST_POINTS, SCRAMBLES)
        if prod(fewest.shape) * (len(fewest.names) + len(analysis.terms)) > 4 * integration.ENOUGH_CELLS:
            return nan
        for found in refinements(partial(_limit_on, process, target, model), _CELLS_UNASKED):
            if found.note or 3 * found.error <= found.promised:
                break
        if not found.note and found.error <= found.promised:
            return integration.without_noise(found)
    return nan


def is_zero(process: Process, target: Target, model: str) -> bool | None:
    """Tell whether a limit is 0 for all practical purposes, or give None if that cannot be decided."""
    for found in refinements(partial(_limit_on, process, target, model), integration.ENOUGH_CELLS):
        if found.note:
            return None
        excess = abs(found.value) - _ZERO_BELOW * found.se
        if abs(excess) > 4 * found.error:
            return bool(excess < 0)
    return bool(excess < 0) if found.error < _ZERO_BELOW * found.se / 3 else None


def limit_key(process: Process, analysis: Analysis) -> tuple[object, ...]:
    """Give all that a fit to the population depends on, but the model."""
    sampling = process.sampling
    selection = (sampling.cases / sampling.controls, process.formula.outcome) if sampling.cases else ()
    population = population_key(process, _names_read(process, analysis))
    return analysis.method.formula.definition, analysis.layout.terms, selection, population


def weighted_sample(process: Process, analysis: Analysis, points: int) -> tuple[Batch, Population]:
    """Give the population as one weighted data set for each scramble, sampled as the study samples."""
    formula, sampling, names = analysis.method.formula, process.sampling, _names_read(process, analysis)
    expected = integration.expected_outcome(process, formula.outcome, formula.covariates)
    population = integration.laid_out(process, names, formula.outcome, points, expected).whole()
    sample = population.flat({name: population.columns[name] for name in names})
    weights = sample.row_weights
    if sampling.cases:
        is_case = process.formula.outcome.evaluate(sample.columns) == 1
        rate, share = sample.total(is_case)[:, None], sampling.cases / (sampling.cases + sampling.controls)
        weights *= np.where(is_case, share / rate, (1 - share) / (1 - rate))
    # scale() divides by n - 1, which in a fixed design never grows.
    fixed = formula.covariates <= process.held and any(factor.coding == "scale" for factor in formula.factors)
    kept: Any = population.kept(population.weights > 0) if fixed else None
    rows = sampling.n * np.average(kept, weights=population.weights) if fixed else 0
    sample.weights = weights * (rows or _SIZE)
    return sample, population


def _names_read(process: Process, analysis: Analysis) -> frozenset[str]:
    selecting = process.formula.outcome.names if process.sampling.cases else frozenset()
    return (analysis.method.formula.variables | selecting).intersection(process.variables)


def _limit_on(process: Process, target: Target, model: str, points: int) -> Values:
    analysis, estimand = target.analysis, target.estimand
    fit = _remembered_fit(process, analysis, model, points)
    if isinstance(fit, str):
        return Values(np.array([]), nan, np.inf, f"the log-binomial model has no limit, because {fit}")
    if estimand.kind == "term":
        found = term_inference(fit.estimates, target.terms[0])
    else:
        sample = weighted_sample(process, analysis, points)[0]
        design, link = analysis.layout.design(sample), MODELS[model].link
        reference, exposed = at_both_values(analysis.layout, sample, estimand, design.y)
        found = standardised_contrast(estimand.name, link, fit.estimates, design, reference, exposed, False)
    failed = not np.isfinite(found.estimate).all()
    note = f"the method's fit to the whole population is {STATUS_NAMES[found.status.max()]}" if failed else ""
    return Values(found.estimate, float(np.nan_to_num(found.se[0])) * np.sqrt(fit.rows), fit.cells, note)


def _remembered_fit(process: Process, analysis: Analysis, model: str, points: int) -> _Fit | str:
    key = (model, limit_key(process, analysis), points)
    return remembered(key, partial(_fit, process, analysis, model, points))


def _fit(process: Process, analysis: Analysis, model: str, points: int) -> _Fit | str:
    """Give the fit, or why there is none."""
    sample, population = weighted_sample(process, analysis, points)
    design = analysis.layout.design(sample, categories=analysis.categories)
    size = float(sample.total(1.0)[0]), integration.cells_of(population, points)
    if model != "log_binomial" or population.exact:
        return _Fit(fit_population(design, model, []), [], *size)
    if population.base.sampled:
        return "a variable that a function draws has no declared support"
    support = Support(process, analysis.layout, sample.select(slice(1)))
    found = fit_within(support, design, _first_corners(process, analysis, points))
    return _Fit(*found, *size) if found else "the covariates are unbounded towards rising risk"


def _first_corners(process: Process, analysis: Analysis, points: int) -> list[Corner]:
    """Give the corners that the fewest points found, which spare a search on many."""
    if points > FEWEST_POINTS:
        with suppress(NothingKept):
            first = _remembered_fit(process, analysis, "log_binomial", FEWEST_POINTS)
            return [] if isinstance(first, str) else first.corners
    return []
