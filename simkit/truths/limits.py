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
from simkit.estimands.rows import Inference, Truth
from simkit.inference.estimates import STATUS_NAMES
from simkit.methods.protocol import CovariateSampling, Data, Question
from simkit.models.registry import make_settings
from simkit.simulation.groups import groups_with_terms, redrawn_groups
from simkit.simulation.plan import Analysis, Target
from simkit.study.process import SET, Process
from simkit.study.resolved import Method
from simkit.truths import integration
from simkit.truths.integration import FEWEST_POINTS, SCRAMBLES, Values, is_sampled, refinements
from simkit.truths.population_fits import NoLimit, PopulationModel

_SIZE = 1e8  # the population's weights sum to this, so that small-sample corrections vanish
_ZERO_BELOW = 1e-3  # of the standard error from one observation
_CELLS_UNASKED = 2**19  # a limit that is not the truth must not slow the run
_PLAIN = PopulationModel(make_settings("logistic"))  # stands for any model, where only the steps matter


def is_consistent(process: Process, method: Method) -> bool:
    """Tell a method that converges to the coefficients whenever its model is right."""
    if process.sampling.matched_by and any(SET in each.expression.names for each in method.formula.factors):
        return False  # a parameter for each matched set never settles
    return method.traits.is_consistent and method.estimator.large_sample(_PLAIN) is not None


def can_fit_population(process: Process, analysis: Analysis) -> bool:
    """A population has no strata, matched sets or groups: each of its rows has its own `per` draws."""
    method = analysis.method
    if method.formula.has_strata or process.sampling.matched_by or method.traits.random_intercept:
        return False
    if method.estimator.large_sample(_PLAIN) is None:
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
    traits = target.analysis.method.traits
    return limit_rule(process, target, traits.ordinary_model if traits.is_marginal else traits.limit_model)


def limit(process: Process, target: Target, model: str) -> Truth:
    sampled = is_sampled(process, target.analysis.method.formula.variables)
    return integration.to_accuracy(partial(_limit_on, process, target, model), "limit", sampled)


def limit_if_quick(process: Process, target: Target) -> float:
    """Give a method's limit, or NaN unless a bounded effort finds it to the promised accuracy."""
    analysis, model = target.analysis, target.analysis.method.traits.limit_model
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
    steps = analysis.method.estimator.large_sample(_PLAIN)
    return (
        analysis.method.formula.definition,
        analysis.layout.terms,
        selection,
        population,
        steps and steps.key(),
    )


def weighted_sample(process: Process, analysis: Analysis, points: int) -> tuple[Batch, Population]:
    """Give the population as one weighted data set for each scramble, sampled as the study samples."""
    formula, sampling, names = analysis.method.formula, process.sampling, _names_read(process, analysis)
    expected = (
        "" if formula.others else integration.expected_outcome(process, formula.outcome, formula.covariates)
    )
    population = integration.laid_out(process, names, formula.outcome, points, expected).whole()
    sample = population.flat({name: population.columns[name] for name in names})
    weights = sample.row_weights
    if sampling.cases:
        is_case = process.formula.outcome.evaluate(sample.columns) == 1
        rate, share = sample.total(is_case)[:, None], sampling.cases / (sampling.cases + sampling.controls)
        if process.original:  # cases and controls are sampled before a method takes its subset
            rate = _event_rate(process.original, points)[:, None]
        weights *= np.where(is_case, share / rate, (1 - share) / (1 - rate))
    # scale() divides by n - 1, which in a fixed design never grows.
    fixed = formula.covariates <= process.held and any(factor.coding == "scale" for factor in formula.factors)
    kept: Any = population.kept(population.weights > 0) if fixed else None
    rows = sampling.n * np.average(kept, weights=population.weights) if fixed else 0
    sample.weights = weights * (rows or _SIZE)
    return sample, population


def _event_rate(process: Process, points: int) -> Any:
    outcome = process.formula.outcome
    population = integration.laid_out(process, outcome.names, outcome, points, "").whole()
    sample = population.flat({"is_case": population.value(outcome) == 1})
    return sample.total(sample.columns["is_case"])


def _names_read(process: Process, analysis: Analysis) -> frozenset[str]:
    selecting = process.formula.outcome.names if process.sampling.cases else frozenset()
    return (analysis.method.variables | selecting).intersection(process.variables)


class _Fit(NamedTuple):
    inferences: dict[Question, Inference]
    corners: list[Corner]  # of the covariates' support, where a log-binomial risk is held at 1
    rows: float  # the sum of the weights
    cells: float


def _limit_on(process: Process, target: Target, model: str, points: int) -> Values:
    analysis, question = target.analysis, target.question
    if question.kind == "term":  # one fit serves them all
        questions = tuple(Question.for_term(term) for term in analysis.terms)
    else:
        question = question._replace(terms=(), covariates=CovariateSampling(is_random=False))
        questions = (question,)
    if question not in questions:
        return Values(np.array([]), nan, np.inf, "the plain model has no such term")
    fit = _remembered_fit(process, analysis, model, questions, points)
    if isinstance(fit, str):
        return Values(np.array([]), nan, np.inf, f"the log-binomial model has no limit, because {fit}")
    found = fit.inferences[question]
    failed = not np.isfinite(found.estimate).all()
    note = f"the method's fit to the whole population is {STATUS_NAMES[found.status.max()]}" if failed else ""
    return Values(found.estimate, float(np.nan_to_num(found.se[0])) * np.sqrt(fit.rows), fit.cells, note)


def _remembered_fit(
    process: Process, analysis: Analysis, model: str, questions: tuple[Question, ...], points: int
) -> _Fit | str:
    """Give the fit, or why there is none."""

    def fit() -> _Fit | str:
        sample, population = weighted_sample(process, analysis, points)
        plain = PopulationModel(make_settings(model, interval="none"))
        if model == "log_binomial" and not population.exact:
            if population.base.sampled:
                return "a variable that a function draws has no declared support"
            plain = replace(plain, support=Support(process, analysis.layout, sample.select(slice(1))))
            if points > FEWEST_POINTS:  # the corners that the fewest points found spare a search on many
                with suppress(NothingKept):
                    first = _remembered_fit(process, analysis, model, questions, FEWEST_POINTS)
                    plain.corners.extend(() if isinstance(first, str) else first.corners)
        estimator = analysis.method.estimator.large_sample(plain) or plain
        try:
            # A count's mean may stand for it, so the outcome need not be whole.
            context = replace(analysis, is_one_data_set=True, outcome="continuous")
            answers = estimator.estimate(context, Data(sample), questions)
        except NoLimit as reason:
            return str(reason)
        return _Fit(
            answers.inferences,
            plain.corners,
            float(sample.total(1.0)[0]),
            integration.cells_of(population, points),
        )

    return remembered((model, limit_key(process, analysis), questions, points), fit)
