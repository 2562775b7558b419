"""Match a scenario's methods with its estimands, and refuse what cannot work before anything runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

from simkit.data import enumeration, streams
from simkit.data.layouts import check_levels, layout_of, may_be_text, outcome_of, values_of
from simkit.data.samples import expected_rows
from simkit.design.layout import Layout, level_name
from simkit.design.matrices import Outcome
from simkit.errors import SimkitError, unknown
from simkit.estimands.contrasts import CONTRASTS
from simkit.estimands.metrics import METRICS
from simkit.estimands.tests_of_fit import check_test
from simkit.inference.estimates import Settings
from simkit.inference.links import LINKS
from simkit.language.expressions import Expression
from simkit.language.terms import find_term, split_term
from simkit.language.tree import Name
from simkit.language.user_code import UserFunction
from simkit.models.registry import MODELS, check_design
from simkit.simulation import statsmodels_fits
from simkit.study.process import Process, Regression, check_cells
from simkit.study.resolved import Estimand, Method, Scenario, Statsmodels
from simkit.study.source import in_scenario, placed

Pair = tuple[str, str]  # the labels of a method and an estimand


@dataclass(frozen=True, eq=False)
class Analysis:
    """A method, as it applies to one scenario's data."""

    method: Method
    layout: Layout
    outcome: Outcome
    categories: int
    terms: tuple[str, ...]  # those that it reports


@dataclass(frozen=True, eq=False)
class Target:
    """An estimand, as one method is asked for it."""

    analysis: Analysis
    estimand: Estimand
    terms: tuple[str, ...] = field(
        default=()
    )  # the method's names for the term, or for those of a joint test

    @property
    def scale(self) -> str:
        if self.estimand.kind == "contrast":
            return CONTRASTS[self.estimand.name].scale
        return self.analysis.method.scale if self.estimand.kind == "term" else self.estimand.kind


_PLANS: WeakKeyDictionary[Scenario, dict[Pair, Target]] = WeakKeyDictionary()


def targets(scenario: Scenario) -> dict[Pair, Target]:
    """Give what each method is asked for. A term that a method's formula lacks is not asked of it."""
    if scenario not in _PLANS:
        with in_scenario(scenario.label):
            _PLANS[scenario] = _plan(scenario)
    return _PLANS[scenario]


def pairs(scenario: Scenario) -> list[Pair]:
    return list(targets(scenario))


def scale_of(scenario: Scenario, pair: Pair) -> str:
    return targets(scenario)[pair].scale


def replicate_count(scenario: Scenario) -> int:
    """Count the replicates or, under enumeration, the outcomes."""
    with in_scenario(scenario.label):
        return scenario.replicates or enumeration.enumeration_of(scenario.process).count


def block_size(scenario: Scenario) -> int:
    """Give the replicates in a block. A range that starts at a multiple of it wastes no draws."""
    if scenario.replicates is None:
        return enumeration.BLOCK
    return streams.block_size(streams.candidate_rows(scenario.process.sampling))


def rows_per_replicate(scenario: Scenario) -> float:
    """Give a rough measure of one replicate's work."""
    with in_scenario(scenario.label):
        if scenario.replicates is None:
            return 2.0 * len(enumeration.enumeration_of(scenario.process).sizes)
        return expected_rows(scenario.process)[1] + scenario.process.validation


def _plan(scenario: Scenario) -> dict[Pair, Target]:
    process = scenario.process
    with placed(process.places["formula"]):
        own_terms = layout_of(process, process.formula).terms
        if process.sampling.by_outcome:
            _check_sampled_outcome(process)
    for variable in process.variables.values():
        if isinstance(variable, Regression):
            check_levels(process, variable)
    found: dict[Pair, Target] = {}
    analyses = [_analysis(scenario, method) for method in scenario.methods]
    estimands = scenario.estimands or tuple(map(scenario.estimand, _default_terms(analyses, own_terms)))
    for analysis in analyses:
        for estimand in estimands:
            if estimand.methods is None or analysis.method.label in estimand.methods:
                with placed(estimand.place):
                    if target := _target(process, analysis, estimand, own_terms):
                        found[analysis.method.label, estimand.label] = target
    _check_all_used(found, analyses, estimands)
    return found


def _check_sampled_outcome(process: Process) -> None:
    kind = outcome_of(process, process.formula.outcome).kind
    if kind != "binary" and not (kind == "count" and process.sampling.events):
        raise SimkitError("sampling by outcome needs an outcome that is 0 or 1.")
    if process.formula.outcome.names & set(process.sampling.matched_by):
        raise SimkitError("cases and controls cannot be matched on the outcome.")
    expected_rows(process)


def _analysis(scenario: Scenario, method: Method) -> Analysis:
    process, formula, estimator = scenario.process, method.formula, method.estimator
    with placed(method.place):
        layout = layout_of(process, formula)
        outcome, categories = outcome_of(process, formula.outcome)
        check_cells(max(process.sampling.n, process.validation), len(layout.terms))
        if scenario.replicates is None and formula.outcome != process.formula.outcome:
            raise SimkitError("under enumeration, every method must have the outcome of the study's formula.")
        terms = layout.terms
        if isinstance(estimator, Settings):
            model = MODELS[estimator.model]
            if outcome not in model.outcomes and categories:  # a few whole numbers can be read either way
                other: Outcome = "categories" if outcome == "count" else "count"
                scores = outcome == "count" or "continuous" in model.outcomes
                outcome = other if scores and other in model.outcomes else outcome
            check_design(
                estimator,
                terms=terms,
                outcome=outcome,
                has_strata=formula.has_strata,
                has_offset=formula.has_offset,
            )
            terms = model.reported_terms(terms, categories)
        elif isinstance(estimator, Statsmodels):
            terms = statsmodels_fits.check(estimator, layout, categories, process)
    return Analysis(method, layout, outcome, categories or 2, terms)


def _default_terms(analyses: Sequence[Analysis], own_terms: tuple[str, ...]) -> list[str]:
    """Give the formula's terms but the intercept, with a category in front for a multinomial model."""
    slopes = [term for term in own_terms if term != "Intercept"]
    labels: dict[str, None] = {}
    for analysis in analyses:
        for term in analysis.terms:
            category, column = category_and_column(term, analysis)
            if (place := find_term(column, slopes)) is not None:
                labels[slopes[place] if column == term else f"{category}:{slopes[place]}"] = None
    return list(labels)


def category_and_column(term: str, analysis: Analysis) -> tuple[int, str]:
    """Split a multinomial model's `2:x`. Any other term is its own column."""
    if analysis.method.link != "multinomial_logit":
        return 1, term
    category, _, column = term.partition(":")
    return int(category), column


def _target(
    process: Process, analysis: Analysis, estimand: Estimand, own_terms: tuple[str, ...]
) -> Target | None:
    method = analysis.method
    own_code = isinstance(method.estimator, UserFunction)
    if estimand.kind == "term":
        if estimand.name in process.blocks:
            raise SimkitError(
                f"{estimand.name!r} is a block. Name one of its terms, such as {estimand.name}1."
            )
        if (place := find_term(estimand.name, analysis.terms)) is not None:
            return Target(analysis, estimand, (analysis.terms[place],))
        # A user's function may report terms of its own invention.
        invented = own_code and find_term(estimand.name, own_terms) is None
        return Target(analysis, estimand, (estimand.name,)) if invented else None
    if estimand.kind == "test":
        check_test(
            estimand.name, analysis.layout.terms, method.formula.has_strata, analysis.outcome, estimand.groups
        )
    elif estimand.name not in (known := CONTRASTS if estimand.kind == "contrast" else METRICS):
        raise SimkitError(unknown(estimand.kind, estimand.name, known))
    elif analysis.outcome != "binary" and (
        estimand.kind == "metric" or analysis.outcome == "categories" or estimand.name == "odds_ratio"
    ):
        raise SimkitError(f"{estimand.name} needs an outcome that is 0 or 1.")
    if estimand.kind == "contrast":
        _check_contrast(process, analysis, estimand)
        estimand = replace(
            estimand, values=estimand.values or _default_values(process, analysis, estimand.of)
        )
    if not _can_give(method, estimand):
        raise SimkitError(
            f"the method {method.label!r} ({method.model}) cannot give {estimand.name}. "
            "List those that should under this estimand's `methods`."
        )
    if estimand.name == "joint":
        terms = _joint_terms(process, analysis, estimand, own_terms)
        return Target(analysis, estimand, terms) if terms else None
    return Target(analysis, estimand)


def _can_give(method: Method, estimand: Estimand) -> bool:
    """Tell whether a method has what a contrast, metric or test needs."""
    estimator = method.estimator
    if isinstance(estimator, UserFunction):
        return estimand.kind == "metric"
    if estimand.name in ("joint", "breslow_day"):
        return True
    if isinstance(estimator, Settings):
        predicts = MODELS[estimator.model].predicts
    elif estimand.kind == "test":  # it takes the variance to be binomial or Poisson
        predicts = statsmodels_fits.built_in_twin(estimator, method.link) is not None
    else:
        predicts = statsmodels_fits.fits_the_formula_alone(estimator)
    return predicts and method.link in LINKS and not method.formula.has_strata


def _check_contrast(process: Process, analysis: Analysis, estimand: Estimand) -> None:
    method = analysis.method
    if process.sampling.cases:
        raise SimkitError(
            "risks cannot be estimated from a case-control sample, so neither can a contrast. Use a `term`."
        )
    if estimand.of not in method.formula.covariates:
        raise SimkitError(
            f"in the formula of {method.label!r}: "
            f"{unknown('exposure', estimand.of, method.formula.covariates)}"
        )
    known = [
        each for factor, each in analysis.layout.levels.items() if factor.expression.root == Name(estimand.of)
    ]
    for value in estimand.values:
        if known and value not in known[0]:
            raise SimkitError(
                f"`values` must be two levels of {estimand.of}: "
                f"{unknown('level', level_name(value), map(level_name, known[0]))}"
            )
        if isinstance(value, str) and not may_be_text(process, Expression(Name(estimand.of))):
            raise SimkitError(f"`values` must be numbers or expressions over factors, but one is {value!r}.")


def _default_values(process: Process, analysis: Analysis, exposure: str) -> tuple[Any, ...]:
    """Compare an exposure's two values, as `simkit.fit` does, or else 0 and 1 if it reaches both."""
    values, is_all = values_of(process, exposure)
    coded = [
        each for factor, each in analysis.layout.levels.items() if factor.expression.root == Name(exposure)
    ]
    if len(values) == 2 and (values == (0, 1) or all(levels == values for levels in coded)):
        return values
    if is_all and {0.0, 1.0} <= set(values):
        return 0.0, 1.0
    if not is_all and values[0] <= 0.01 and values[-1] >= 0.99:  # a uniform(0, 1) never quite gets there
        return 0.0, 1.0
    first, last = (f"{each:.4g}" if isinstance(each, float) else each for each in (values[0], values[-1]))
    raise SimkitError(
        f"{exposure} takes values from {first} to {last}, so say which two to compare, as "
        "`values: [reference, exposed]`."
    )


def _joint_terms(
    process: Process, analysis: Analysis, estimand: Estimand, own_terms: tuple[str, ...]
) -> tuple[str, ...]:
    """Write out blocks and factors. Give nothing if the method lacks a term of the study's formula."""
    layout, found = analysis.layout, []
    columns = [category_and_column(term, analysis)[1] for term in analysis.terms]
    for name in (member for given in estimand.terms for member in process.blocks.get(given, (given,))):
        whole = [term for term in layout.term_columns if sorted(split_term(term)) == sorted(split_term(name))]
        wanted = [layout.terms[place] for place in layout.term_columns[whole[0]]] if whole else [name]
        matches = [
            term
            for term, column in zip(analysis.terms, columns, strict=True)
            if find_term(term, wanted) is not None or find_term(column, wanted) is not None
        ]
        if not matches:
            if find_term(name, [*own_terms, *layout_of(process, process.formula).term_columns]) is not None:
                return ()
            raise SimkitError(unknown("term", name, analysis.terms))
        found += matches
    return tuple(dict.fromkeys(found))


def _check_all_used(
    found: dict[Pair, Target], analyses: Sequence[Analysis], estimands: Sequence[Estimand]
) -> None:
    labels = {analysis.method.label for analysis in analyses}
    for estimand in estimands:
        if labels.intersection(estimand.methods or labels) and not any(
            label == estimand.label for _, label in found
        ):
            terms = dict.fromkeys(term for analysis in analyses for term in analysis.terms)
            raise SimkitError(
                f"{estimand.place}: no method has it: "
                f"{unknown('term', (estimand.terms or [estimand.name])[0], terms)}"
            )
    for analysis in analyses:
        if not any(label == analysis.method.label for label, _ in found):
            raise SimkitError(
                f"{analysis.method.place}: it is asked for no estimand. "
                f"Its terms are {', '.join(analysis.terms[:20])}. "
                "Add an estimand for it, or limit it with `where`."
            )
