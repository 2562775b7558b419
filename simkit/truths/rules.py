"""The value that each method is scored against, and the one to which it converges, on its own scale."""

from collections.abc import Iterable
from dataclasses import replace
from math import isnan, nan

from simkit.data.layouts import population_key
from simkit.errors import SimkitError, unknown
from simkit.estimands.rows import Truth
from simkit.inference.links import SCALES
from simkit.simulation.plan import Pair, Target, targets
from simkit.study.process import Process, Regression
from simkit.study.resolved import GivenTruth, Scenario
from simkit.study.source import in_scenario, placed
from simkit.truths import limits
from simkit.truths.contrasts import contrast_rule, converges_to_truth
from simkit.truths.specification import specification_of
from simkit.truths.terms import Rule, coefficient_as_limit, term_rule


def truths(scenario: Scenario, pairs: Iterable[Pair]) -> dict[Pair, Truth]:
    found = {}
    with in_scenario(scenario.label):
        for pair in pairs:
            target = targets(scenario)[pair]
            with placed(target.estimand.place):
                found[pair] = _described(_rule(scenario, pair)(), target.analysis.population, target)
    return found


def check_truths(scenario: Scenario, pairs: Iterable[Pair]) -> None:
    """Refuse a truth that the study must state, computing no more than that takes."""
    with in_scenario(scenario.label):
        for pair in pairs:
            with placed(targets(scenario)[pair].estimand.place):
                _rule(scenario, pair)


def truth_inputs(scenario: Scenario, pair: Pair) -> object:
    """Give all that a truth depends on. Nothing computed is among it, as its last bits vary by processor."""
    target = targets(scenario)[pair]
    process, method, estimand = target.analysis.population, target.analysis.method, target.estimand
    given = _given(scenario, pair)
    if estimand.kind not in ("term", "contrast"):
        return given
    asked = (
        estimand.kind == "contrast" and estimand.name,
        target.terms,
        estimand.of,
        estimand.values,
        estimand.population,
    )
    outcomes = [process.variables[name] for name in sorted(method.formula.outcome.names)]
    listed = [
        [(each.category, each.column.text) for each in outcome.coefficients]
        for outcome in outcomes
        if isinstance(outcome, Regression)
    ]
    estimator = replace(
        method.traits,
        level=0.0,
        variables=frozenset(),
        expressions=(),
        is_random=False,
        details=(),
        r_versions=(),
    )
    selection = (process.sampling.matched_by, population_key(process, process.selectors))
    return given, asked, listed, estimator, selection, limits.limit_key(process, target.analysis)


def _rule(scenario: Scenario, pair: Pair) -> Rule:
    target, given = targets(scenario)[pair], _given(scenario, pair)
    process, kind = target.analysis.population, target.estimand.kind
    if isinstance(given, float):
        return lambda: Truth(given, 0.0, "given")
    if given == "none":
        return lambda: Truth(nan, 0.0, "none", "the study says `truth: none`")
    if kind not in ("term", "contrast"):
        if given:
            raise SimkitError(f"a {kind} has no limit here. Give a number, or leave `truth` out.")
        return lambda: Truth(nan, 0.0, "none")
    if given == "limit":
        return limits.own_limit_rule(process, target)
    return term_rule(process, target) if kind == "term" else contrast_rule(scenario.process, target)


def _described(truth: Truth, process: Process, target: Target) -> Truth:
    """Add the limit and what is left out. A study that states its truth is never refused over these."""
    try:
        model = specification_of(process, target.analysis) if target.estimand.kind == "term" else None
        return replace(
            truth, limit=_limit(process, target, truth), left_out=model.left_out_text if model else ""
        )
    except SimkitError:
        return truth


def _limit(process: Process, target: Target, truth: Truth) -> float:
    """Give what the method converges to, or NaN. Where its model is right, nothing need be integrated."""
    kind = target.estimand.kind
    if kind not in ("term", "contrast"):
        return nan
    if truth.source in ("limit", "population_averaged") and target.analysis.method.traits.limit_model:
        return truth.value
    if kind == "contrast" and truth.source == "population" and converges_to_truth(target):
        return truth.value
    if kind == "term" and not isnan(coefficient := coefficient_as_limit(process, target)):
        return coefficient
    return limits.limit_if_quick(process, target)


def _given(scenario: Scenario, pair: Pair) -> GivenTruth | None:
    planned = targets(scenario)
    given = planned[pair].estimand.truth
    if given is None or isinstance(given, str):
        return given
    scales = {target.scale for (_, label), target in planned.items() if label == pair[1]}
    if isinstance(given, float):
        if len(scales) > 1:
            example = ", ".join(f"{scale}: ..." for scale in sorted(scales))
            raise SimkitError(
                f"its methods are on different scales, so `truth` must be a mapping: {{{example}}}."
            )
        return given
    if extra := given.keys() - scales - set(SCALES.values()):
        raise SimkitError(unknown("scale", min(extra), scales))
    return given.get(planned[pair].scale)
