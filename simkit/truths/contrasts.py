"""The truth of a contrast, which comes from the data process alone."""

from functools import partial

import numpy as np

from simkit.data.layouts import population_key
from simkit.data.population_cache import remembered
from simkit.estimands.contrasts import CONTRASTS
from simkit.language.expressions import Expression
from simkit.language.formulas import Formula
from simkit.language.functions import numeric
from simkit.numerics.arrays import Floats
from simkit.simulation.plan import Target
from simkit.simulation.populations import source_of
from simkit.study.process import KEEP, Computed, Drawn, Process, Regression
from simkit.study.resolved import Estimand
from simkit.truths import limits
from simkit.truths.independence import is_unrelated
from simkit.truths.integration import (
    Values,
    cells_of,
    expected_outcome,
    is_sampled,
    laid_out,
    to_accuracy,
)
from simkit.truths.refusals import listing_with_zero, must_say, not_known_to_be_zero
from simkit.truths.specification import specification_of
from simkit.truths.terms import Rule


def contrast_rule(process: Process, target: Target) -> Rule:
    formula, estimand = target.analysis.method.formula, target.estimand
    exposure, outcome = estimand.of, formula.outcome
    if estimand.population == "source":
        process = source_of(process)
    elif (
        target.analysis.method.traits.subset or target.analysis.method.traits.sampling_weights
    ) and not estimand.population:
        raise must_say(target, "it selects or weights its rows, and the estimand has no `population`")
    affected = process.descendants(exposure)
    causes = set(process.ancestry(outcome.names))
    if outcome.names & set(process.ancestry(formula.covariates)):
        raise must_say(target, "its covariates are drawn after the outcome, or from it")
    if formula.others:
        if specification_of(process, target.analysis) is None:
            raise must_say(target, "its counts are not drawn as binomial(trials, risk(y))")
        if affected & (formula.others.names - outcome.names) or exposure in formula.others.names:
            raise must_say(target, f"the number of trials depends on {exposure}")
    elif any(_is_misrecorded(process, name) for name in outcome.names):
        raise must_say(target, f"its outcome, {outcome.text}, is made from another outcome")
    if name := min(affected & formula.covariates, default=None):
        raise must_say(
            target, f"its formula holds {name}, which depends on {exposure} but would not move with it"
        )
    for name in sorted(affected & causes):
        if name in process.fixed or isinstance(process.variables[name], Computed):
            raise must_say(
                target, f"{name} lies between {exposure} and the outcome, and cannot be drawn again"
            )
    if affected & causes & set(process.ancestry({KEEP})) - outcome.names:
        raise must_say(target, f"`keep` reads a variable that depends on {exposure}")
    if outcome.names & set(process.ancestry({KEEP})):
        raise must_say(target, "rows are selected by their outcome")
    if exposure not in causes and exposure not in _listed_causes(process, outcome):
        _check_limit_is_zero(target.analysis.population, target)
    on_points = partial(_contrast_on, process, formula, estimand)
    return partial(to_accuracy, on_points, "population", is_sampled(process, {*outcome.names, exposure}))


def converges_to_truth(target: Target) -> bool:
    """Tell a model that is right, and whose rows are those that the contrast is about."""
    process = target.analysis.population
    has_other_rows = process.original or (
        target.estimand.population == "source" and KEEP in process.variables
    )
    return not has_other_rows and _is_right(process, target)


def _is_right(process: Process, target: Target) -> bool:
    """Tell a model whose columns are the generating terms themselves, so that it is right at any exposure."""
    model = specification_of(process, target.analysis)
    if model is None or not limits.is_consistent(process, target.analysis.method):
        return False
    return model.is_right_in_sample and not model.predictors[1].projected


def _listed_causes(process: Process, outcome: Expression) -> list[str]:
    """Name the outcome's causes, with those that a regression on the way lists with 0."""
    wanted = set(outcome.names)
    for name, variable in reversed(list(process.variables.items())):
        if name in wanted:
            wanted |= variable.parents
            if isinstance(variable, Regression):
                wanted = wanted.union(*(each.column.names for each in variable.coefficients))
    return sorted(wanted)


def _check_limit_is_zero(process: Process, target: Target) -> None:
    """An exposure with no stated effect may be confounded, or may be a noisy measure of a cause."""
    analysis, exposure = target.analysis, target.estimand.of
    layout, model = analysis.layout, specification_of(process, analysis)
    terms = [
        term
        for term, column in zip(layout.terms, layout.columns, strict=True)
        if any(exposure in factor.expression.names for factor, _ in column)
    ]
    if _is_right(process, target) or all(is_unrelated(process, layout, term) for term in terms):
        return
    plain = analysis.method.traits.ordinary_model if limits.can_fit_population(process, analysis) else None
    is_zero = limits.is_zero(process, target, plain) if plain else None
    if is_zero:
        return
    # Another link leaves a small limit even where every cause is in the formula.
    if model and not model.left_out and not any(map(model.predictors[1].is_specified, terms)):
        return
    listing = listing_with_zero(process, model.regression, terms[0], [exposure]) if model and terms else ""
    limit = limits.limit(process, target, plain) if plain and is_zero is not None else None
    raise not_known_to_be_zero(target, f"the study gives {exposure} no effect on the outcome", limit, listing)


def _is_misrecorded(process: Process, name: str) -> bool:
    """Tell an outcome that an expression makes from a regression variable, as misclassification does."""
    variable = process.variables[name]
    if not isinstance(variable, Drawn):
        return False
    earlier = set(process.ancestry(variable.parents)) - set(process.ancestry(process.formula.covariates))
    return any(isinstance(process.variables[each], Regression) for each in earlier)


@np.errstate(all="ignore")
def _contrast_on(process: Process, formula: Formula, estimand: Estimand, points: int) -> Values:
    """Compare the population's mean risks with everyone at each value of the exposure."""
    exposure, outcome = estimand.of, formula.outcome
    names = {exposure}.union(*(part.names for part in formula.left_side))

    def mean_risks() -> tuple[list[Floats], float]:
        expected = expected_outcome(process, outcome, frozenset())
        population = laid_out(process, names, outcome, points, expected)
        affected = process.descendants(exposure) & set(process.ancestry(names))
        population.add(name for name in population.names if name not in affected)
        means = []
        for value in estimand.values:
            world = population.with_value(exposure, value, affected).whole()
            sample = world.flat(
                {str(side): numeric(world.value(part)) for side, part in enumerate(formula.left_side)}
            )
            events, *others = ((column * sample.weights).sum(axis=1) for column in sample.columns.values())
            means.append(events / (events + others[0]) if others else events)
        return means, cells_of(population, points)

    key = (formula.left_side, population_key(process, names), exposure, estimand.values, points)
    (reference, exposed), cells = remembered(key, mean_risks)
    contrast = CONTRASTS[estimand.name]
    values = contrast.transform(exposed) - contrast.transform(reference)
    # The least that the error from one observation can be, whatever share is exposed.
    se = sum(
        abs(contrast.slope(risk[0])) * np.sqrt(abs(risk[0] * (1 - risk[0]))) for risk in (reference, exposed)
    )
    return Values(values, se, cells, "" if np.isfinite(values).all() else "the true contrast is not finite")
