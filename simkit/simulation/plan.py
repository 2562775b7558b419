"""Match a scenario's methods with its estimands, and refuse what cannot work before anything runs."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

from simkit.data import enumeration, streams
from simkit.data.layouts import OutcomeKind, check_levels, layout_of, may_be_text, outcome_of, values_of
from simkit.data.samples import expected_rows
from simkit.design.batch import is_hidden
from simkit.design.layout import level_name
from simkit.design.matrices import Outcome
from simkit.errors import SimkitError, unknown
from simkit.estimands.contrasts import CONTRASTS
from simkit.estimands.metrics import METRICS
from simkit.estimands.tests_of_fit import check_test
from simkit.language.expressions import Expression
from simkit.language.terms import find_term, split_term
from simkit.language.tree import Name
from simkit.methods.protocol import Context, Question
from simkit.methods.single_fit import category_and_column
from simkit.methods.step import steps_of
from simkit.simulation.groups import covariate_sampling, how_sampled
from simkit.simulation.populations import analysed_by
from simkit.study.process import SET, Process, Regression, check_cells
from simkit.study.resolved import Estimand, Method, Scenario
from simkit.study.source import in_scenario, placed

Pair = tuple[str, str]  # the labels of a method and an estimand
_MOST_BATCHED = 256  # enough to make Python's cost small, and few enough for a short run to waste


@dataclass(frozen=True, eq=False, kw_only=True)
class Analysis(Context):
    """A method, as it applies to one scenario's data."""

    method: Method
    population: Process  # of the rows that it analyses
    terms: tuple[str, ...] = ()  # those that it reports

    def column_of(self, term: str) -> tuple[int, str]:
        """Give a reported term's category, and its column of the design."""
        return category_and_column(term, self.method.traits.link)


@dataclass(frozen=True, eq=False)
class Target:
    """An estimand, as one method is asked for it."""

    analysis: Analysis
    estimand: Estimand
    question: Question

    @property
    def terms(self) -> tuple[str, ...]:
        return self.question.terms

    @property
    def scale(self) -> str:
        if self.estimand.kind == "contrast":
            return CONTRASTS[self.estimand.name].scale
        return self.analysis.method.traits.scale if self.estimand.kind == "term" else self.estimand.kind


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


def drawn_together(scenario: Scenario) -> int:
    if scenario.replicates is None:
        return block_size(scenario)
    return min(block_size(scenario), 8 * streams.block_size(int(expected_rows(scenario.process)[0])))


def _batched_together(scenario: Scenario) -> int:
    """Give the replicates in a batched function's block, which no other method or estimand may change."""
    return min(_MOST_BATCHED, drawn_together(scenario), streams.block_size(scenario.process.validation or 1))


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
    if process.formula.others or kind != "binary" and not (kind == "count" and process.sampling.events):
        raise SimkitError("sampling by outcome needs an outcome that is 0 or 1.")
    if process.formula.outcome.names & set(process.sampling.matched_by):
        raise SimkitError("cases and controls cannot be matched on the outcome.")
    expected_rows(process)


def _analysis(scenario: Scenario, method: Method) -> Analysis:
    process, formula = scenario.process, method.formula
    with placed(method.place):
        population = analysed_by(process, method)
        layout = layout_of(population, formula)
        outcome, categories = (
            OutcomeKind("binary", 2) if formula.others else outcome_of(population, formula.outcome)
        )
        check_cells(max(process.sampling.n, process.validation), len(layout.terms))
        if scenario.replicates is None and formula.left_side != process.formula.left_side:
            raise SimkitError("under enumeration, every method must have the outcome of the study's formula.")
        suitable = method.traits.outcomes
        if outcome not in suitable and categories:  # a few whole numbers can be read either way
            other: Outcome = "categories" if outcome == "count" else "count"
            scores = outcome == "count" or "continuous" in suitable
            outcome = other if scores and other in suitable else outcome
        made = {SET} if process.sampling.matched_by else set()
        if strangers := method.traits.variables - process.variables.keys() - made:
            raise SimkitError(unknown("variable", min(strangers), process.variables))
        # Random numbers may depend only on what a fit's key holds. A function's holds every variable.
        shared = _stream(process, formula.outcome.names)
        stream = _stream(process, process.variables) if method.traits.is_own_code else shared
        analysis = Analysis(
            method=method, layout=layout, outcome=outcome, categories=categories or 2,
            seed=process.seed, stream=stream, shared_stream=shared,
            levels=_levels(process, method), factors=scenario.factors,
            block=_batched_together(scenario) if method.traits.is_batched else 1,
            population=population, is_enumerated=scenario.replicates is None,
            sampled=how_sampled(process, formula) if steps_of(method.estimator) else None,
        )  # fmt: skip
        return replace(analysis, terms=method.estimator.check(analysis))


def _stream(process: Process, names: Iterable[str]) -> tuple[object, ...]:
    return astuple(process.sampling), tuple(sorted(process.stream_keys[name] for name in names))


def _levels(process: Process, method: Method) -> Mapping[str, Sequence[Any]]:
    """Code that gets many replicates needs the levels of all text, lest they depend on which it gets."""
    if not (method.traits.r_versions or method.traits.is_batched):
        return process.levels
    texts = [
        name
        for name in process.variables
        if not is_hidden(name) and may_be_text(process, Expression(Name(name)))
    ]
    values = {name: values_of(process, name)[0] for name in texts if name not in process.levels}
    return process.levels | {name: each for name, each in values.items() if isinstance(each[0], str)}


def _default_terms(analyses: Sequence[Analysis], own_terms: tuple[str, ...]) -> list[str]:
    """Give the formula's terms but the intercept, with a category in front for a multinomial model."""
    slopes = [term for term in own_terms if term != "Intercept"]
    labels: dict[str, None] = {}
    for analysis in analyses:
        for term in analysis.terms:
            category, column = analysis.column_of(term)
            if (place := find_term(column, slopes)) is not None:
                labels[slopes[place] if column == term else f"{category}:{slopes[place]}"] = None
    return list(labels)


def _target(
    process: Process, analysis: Analysis, estimand: Estimand, own_terms: tuple[str, ...]
) -> Target | None:
    method = analysis.method
    if estimand.kind == "term":
        if estimand.name in process.blocks:
            raise SimkitError(
                f"{estimand.name!r} is a block. Name one of its terms, such as {estimand.name}1."
            )
        if (place := find_term(estimand.name, analysis.terms)) is not None:
            return Target(analysis, estimand, Question.for_term(analysis.terms[place]))
        # A user's function may report terms of its own invention.
        invented = method.traits.is_own_code and find_term(estimand.name, own_terms) is None
        return Target(analysis, estimand, Question.for_term(estimand.name)) if invented else None
    if estimand.kind == "detail":
        question = Question("detail", estimand.name)
        return Target(analysis, estimand, question) if estimand.name in method.traits.details else None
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
    terms = _joint_terms(process, analysis, estimand, own_terms) if estimand.name == "joint" else ()
    if estimand.kind == "contrast" and method.traits.is_own_code:
        if find_term(estimand.label, analysis.terms) is not None:
            raise SimkitError(
                f"a function returns a contrast under the estimand's label, and {estimand.label!r} is also a "
                "term. Give the estimand another label."
            )
        terms = (estimand.label,)
    question = Question(estimand.kind, estimand.name, terms, estimand.of, estimand.values, estimand.groups)
    if not method.estimator.can_answer(question):
        model = f"{method.model}, with its steps" if steps_of(method.estimator) else method.model
        raise SimkitError(
            f"the method {method.label!r} ({model}) cannot give {estimand.name}. "
            "List those that should under this estimand's `methods`."
        )
    if estimand.kind == "contrast":
        question = question._replace(
            covariates=covariate_sampling(analysis.population, method.formula, estimand.of)
        )
    return Target(analysis, estimand, question) if terms or estimand.name != "joint" else None


def _check_contrast(process: Process, analysis: Analysis, estimand: Estimand) -> None:
    method = analysis.method
    traits = method.traits
    if process.sampling.cases and not traits.sampling_weights:
        raise SimkitError(
            "risks cannot be estimated from a case-control sample, so neither can a contrast. Use a `term`, "
            "or ask only methods with `sampling_weights`."
        )
    if (traits.subset or traits.sampling_weights) and estimand.population is None and estimand.truth is None:
        raise SimkitError(
            f"the method {method.label!r} selects or weights its rows, so say whom the contrast is about: "
            "`population: all` for the rows that pass `keep`, or `source` for those before it. For the "
            "contrast in the method's own rows, give `truth: limit` or a number."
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
    columns = [analysis.column_of(term)[1] for term in analysis.terms]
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
            cause = unknown("term", (estimand.terms or [estimand.name])[0], terms)
            if estimand.kind == "detail":
                details = {name: None for each in analyses for name in each.method.traits.details}
                cause = unknown("detail", estimand.name, details) if details else "only steps give details."
            raise SimkitError(f"{estimand.place}: no method has it: {cause}")
    for analysis in analyses:
        if not any(label == analysis.method.label for label, _ in found):
            raise SimkitError(
                f"{analysis.method.place}: it is asked for no estimand. "
                f"Its terms are {', '.join(analysis.terms[:20])}. "
                "Add an estimand for it, or limit it with `where`."
            )
