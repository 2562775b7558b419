"""The truth of a coefficient, by the rules in docs/truths.md."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import inf, isclose, nan

import numpy as np

from simkit.data.projection import held_groups, project
from simkit.data.regression import UNSOLVED, Solution
from simkit.estimands.rows import Truth
from simkit.language.tree import Call
from simkit.simulation.plan import Target
from simkit.study.process import KEEP, SET, Computed, Process
from simkit.truths import limits
from simkit.truths.generating import CONSTANT, TruePredictor
from simkit.truths.independence import is_unrelated
from simkit.truths.integration import FEWEST_POINTS, Values, cells_of, is_sampled, to_accuracy
from simkit.truths.refusals import listing_with_zero, must_say, not_known_to_be_zero
from simkit.truths.specification import Specification, specification_of

# Finding a rule is quick, and refuses what the study must state. Following it may take longer.
type Rule = Callable[[], Truth]

_ZERO = Truth(0.0, 0.0, "generating")


def term_rule(process: Process, target: Target) -> Rule:
    model = specification_of(process, target.analysis)
    if model is None:
        outcome = target.analysis.method.formula.outcome.text
        raise must_say(target, f"its outcome, {outcome}, is not drawn from a regression")
    column = target.analysis.column_of(target.terms[0])[1]
    if column not in target.analysis.layout.terms and target.terms[0] not in target.analysis.terms:
        raise must_say(target, f"{column} is no term of the regression that made the outcome")
    if _averages_over_groups(model, target):
        return _population_averaged(model, target)
    return _generating(model, target) if model.has_generating_link else _on_another_link(model, target)


def coefficient_as_limit(process: Process, target: Target) -> float:
    """Give the limit of a term in a model that is right, which needs no integration; otherwise NaN."""
    model, method = specification_of(process, target.analysis), target.analysis.method
    if model is None or not limits.is_consistent(process, method) or not model.is_right_in_sample:
        return nan
    category, column = target.analysis.column_of(target.terms[0])
    predictor = model.predictors[category]
    if column not in target.analysis.layout.terms or _why_no_coefficient(model, predictor, column):
        return nan
    if (process.sampling.cases or _has_uncentred_effects(model)) and predictor.holds_intercept(column):
        return nan
    return _coefficient(model, predictor, column).value


def _generating(model: Specification, target: Target) -> Rule:
    category, column = target.analysis.column_of(target.terms[0])
    if category not in model.predictors:
        raise must_say(target, f"the regression that made the outcome has no category {category}")
    predictor, is_cutpoint = model.predictors[category], column not in target.analysis.layout.terms
    if not is_cutpoint and (reason := _why_no_coefficient(model, predictor, column)):
        return lambda: Truth(nan, 0.0, "none", reason)
    _check_intercept(model, target)
    if is_cutpoint:
        return _cutpoint(model, target, column)
    if predictor.is_specified(column):
        return partial(_coefficient, model, predictor, column)
    if not model.is_right_in_sample:
        _check_limit_is_zero(model, target, column)
    return lambda: _ZERO


def _on_another_link(model: Specification, target: Target) -> Rule:
    if model.left_out:
        raise must_say(target, f"it has another link, and its formula lacks {model.left_out_text}")
    if model.is_selected_by_outcome:
        raise must_say(target, "it has another link, and rows are selected by their outcome")
    return limits.own_limit_rule(model.process, target)


def _averages_over_groups(model: Specification, target: Target) -> bool:
    """Tell a model that leaves out only group effects, which are independent of its covariates."""
    process, method = model.process, target.analysis.method
    effects = model.group_effects_left_out
    if not effects or model.space.strata or set(model.space.implicit) - {CONSTANT}:
        return False
    names = ", ".join(sorted(effects))
    if method.traits.is_own_code:
        raise must_say(
            target,
            f"its formula leaves out the group effect {names}, so the function may estimate a conditional "
            "or a population-averaged coefficient",
        )
    behind = set(process.ancestry(method.formula.covariates))
    for name in sorted(behind):
        if isinstance(process.variables[name], Computed) and effects & process.variables[name].parents:
            raise must_say(
                target, f"the function that draws {name} may or may not read the group effect {names}"
            )
    effects -= behind
    if not model.is_selected_by_outcome:
        effects -= set(process.ancestry({KEEP}))
    if behind & process.held:  # a few held effects are associated with held covariates by chance
        effects -= process.held
    columns = [part.column for predictor in model.predictors.values() for part in predictor.projected]
    if not effects or process.sampling.matched_by or held_groups(model.space, columns):
        return False
    return model.leaves_out_only(effects)


def _population_averaged(model: Specification, target: Target) -> Rule:
    process, method = model.process, target.analysis.method
    by_keep = model.regression.name in process.ancestry({KEEP})
    if by_keep or (process.sampling.cases and method.traits.link != "logit"):
        raise must_say(target, "it averages over group effects, and rows are selected by their outcome")
    _check_intercept(model, target)
    limit = limits.limit_rule(process, target, method.traits.ordinary_model)
    column = target.analysis.column_of(target.terms[0])[1]

    def truth() -> Truth:
        layout = target.analysis.layout
        found = _ZERO if column in layout.terms and is_unrelated(process, layout, column) else limit()
        return found if found.source == "none" else replace(found, source="population_averaged")

    return truth


def _has_uncentred_effects(model: Specification) -> bool:
    """Tell a random intercept whose mean, which the fixed intercept takes in, is not plainly 0."""
    for effect in model.random_effects:
        match effect.expression.root:
            case Call("normal", (0.0, _, lower, upper)) if (lower, upper) == (-inf, inf):
                continue
        return True
    return False


def _check_intercept(model: Specification, target: Target) -> None:
    if _has_uncentred_effects(model) and model.predictors[1].holds_intercept(target.terms[0]):
        raise must_say(target, "its intercept takes in the mean of the group effects")
    if model.is_selected_by_outcome:
        column = target.analysis.column_of(target.terms[0])[1]
        if column not in target.analysis.layout.terms or model.predictors[1].holds_intercept(column):
            raise must_say(target, "rows are selected by their outcome, which moves the intercept")


def _check_limit_is_zero(model: Specification, target: Target, column: str) -> None:
    """Refuse a term that the regression says nothing of, unless the method converges to 0 for it."""
    process, analysis, outcome = model.process, target.analysis, model.regression.name
    if is_unrelated(process, analysis.layout, column):
        return
    plain = analysis.method.traits.ordinary_model if limits.can_fit_population(process, analysis) else None
    is_zero = limits.is_zero(process, target, plain) if plain else None
    if is_zero:
        return
    reason = f"{column} is not among the coefficients of {outcome}"
    if model.left_out:
        reason += f", its formula leaves out {model.left_out_text}"
    factors = [factor for factor, _ in analysis.layout.columns[analysis.layout.terms.index(column)]]
    names = {name for factor in factors for name in factor.expression.names}
    if outcome in process.ancestry(names):
        reason = f"{column} is drawn from the outcome"
    recoded = any(factor.coding == "scale" or factor.levels or factor.reference != () for factor in factors)
    every_level = "[" in column.replace("[T.", "")
    listing = "" if recoded or every_level else listing_with_zero(process, model.regression, column, names)
    limit = limits.limit(process, target, plain) if plain and is_zero is not None else None
    raise not_known_to_be_zero(target, reason, limit, listing)


def _why_no_coefficient(model: Specification, predictor: TruePredictor, column: str) -> str:
    layout = model.analysis.layout
    factors = [factor for factor, _ in layout.columns[layout.terms.index(column)]]
    if model.process.sampling.matched_by and any(SET in factor.expression.names for factor in factors):
        return "a term belongs to a matched set, which is another one in each replicate"
    if predictor.is_aliased(column):
        return "a term is a combination of the formula's other terms and strata"
    columns = [part.column for part in predictor.projected]
    if columns and held_groups(model.space, columns):
        other = predictor.coefficient(column, UNSOLVED, project(model.space, columns, mirrored=True))
        if not isclose(other, predictor.coefficient(column, UNSOLVED), rel_tol=1e-8):
            return "a term holds group effects, which are drawn anew in each replicate"
    return ""


def _coefficient(model: Specification, predictor: TruePredictor, column: str) -> Truth:
    regression, analysis = model.regression, model.analysis
    needs_solving = regression.auc or (regression.prevalence and predictor.holds_intercept(column))
    solution = predictor.solution() if needs_solving else UNSOLVED
    value = predictor.coefficient(column, solution)
    if not predictor.projected or all(factor.coding != "scale" for factor in analysis.method.formula.factors):
        return Truth(value, 0.0, "generating")
    on_points = partial(_at_population_scale, model, predictor, column, solution)
    if np.allclose(on_points(FEWEST_POINTS).values, value, rtol=1e-9, atol=0):
        return Truth(value, 0.0, "generating")  # scale() has no bearing on this term
    source = "limit" if model.is_right_in_sample else "population"
    return to_accuracy(on_points, source, is_sampled(model.process, model.space.names))


def _at_population_scale(
    model: Specification, predictor: TruePredictor, column: str, solution: Solution, points: int
) -> Values:
    """Give the coefficient where scale() uses the population's means and standard deviations."""
    sample, population = limits.weighted_sample(model.process, model.analysis, points)
    columns = [part.column for part in predictor.projected]
    scrambles = [sample.select(slice(index, index + 1)) for index in range(len(sample.n_rows))]
    projections = [project(model.space, columns, reference=scramble) for scramble in scrambles]
    values = [predictor.coefficient(column, solution, projection) for projection in projections]
    se = projections[0].errors[model.space.terms.index(column)]
    return Values(np.array(values), se, cells_of(population, points))


def _cutpoint(model: Specification, target: Target, column: str) -> Rule:
    """A cutpoint takes in the intercept, with the other sign."""
    analysis, regression, predictor = target.analysis, model.regression, model.predictors[1]
    cutpoints = [term for term in analysis.terms if term not in analysis.layout.terms]
    if len(cutpoints) != len(regression.cutpoints) or predictor.is_aliased(CONSTANT.text):
        raise must_say(target, f"{column} is no term of the regression that made the outcome")

    def truth() -> Truth:
        shift = _coefficient(model, predictor, CONSTANT.text)
        return replace(shift, value=regression.cutpoints[cutpoints.index(column)] - shift.value)

    return truth
