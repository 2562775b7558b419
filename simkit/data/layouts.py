"""What a formula comes to in a scenario: its columns, and the kind of its outcome.

Both come from the population, never from a sample, where a rare level may be absent.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from simkit.data.population import Population, is_poisson
from simkit.data.population_cache import remembered
from simkit.data.solving import population_of, solve
from simkit.design.batch import Batch
from simkit.design.layout import Layout, level_name, make_layout, numeric_layout
from simkit.design.matrices import Outcome
from simkit.errors import SimkitError, unknown
from simkit.language.expressions import Expression
from simkit.language.formulas import Formula
from simkit.language.functions import is_label
from simkit.language.terms import factors_of
from simkit.language.tree import Call, Name, walk
from simkit.study.process import KEEP, SET, Column, Computed, Drawn, Process, Regression
from simkit.study.source import placed

_POINTS = 2**14
_FAMILY_OUTCOMES: frozendict[str, Outcome] = frozendict({"binomial": "binary", "poisson": "count"})


class OutcomeKind(NamedTuple):
    kind: Outcome  # the narrowest that fits
    categories: int  # 0 if its values are not a few whole numbers from 0


def layout_of(process: Process, formula: Formula) -> Layout:
    """Give the columns that a formula has in every replicate."""
    if not any(factor.coding == "C" or may_be_text(process, factor.expression) for factor in formula.factors):
        return numeric_layout(formula, formula.text, tuple(factor.name for factor in formula.factors))
    names = frozenset().union(*(factor.expression.names for factor in formula.factors))
    sets = process.sampling.cases if SET in names and process.sampling.matched_by else 0
    key = (formula, formula.text, sets, population_key(process, names))
    return remembered(key, partial(_layout, process, formula, names, sets))


def outcome_of(process: Process, outcome: Expression) -> OutcomeKind:
    """Tell what values an expression can take."""
    variable = process.variables.get(outcome.root.name) if isinstance(outcome.root, Name) else None
    if variable and is_poisson(variable):
        return OutcomeKind("count", 0)
    if isinstance(variable, Regression):
        return OutcomeKind(_FAMILY_OUTCOMES.get(variable.family, "categories"), variable.categories)
    match variable.expression.root if isinstance(variable, Drawn) else outcome.root:
        case Call("bernoulli", _):
            return OutcomeKind("binary", 2)
        case Call("categorical", probabilities) if len(probabilities) > 2:
            return OutcomeKind("categories", len(probabilities))
    return remembered(
        (outcome, population_key(process, outcome.names)), partial(_seen_kind, process, outcome)
    )


def values_of(process: Process, name: str) -> tuple[tuple[Any, ...], bool]:
    """Give a variable's values in order, and True; or, if they are many numbers, some from end to end."""

    def find() -> tuple[tuple[Any, ...], bool]:
        sample = population_sample(process, {name})
        seen = set(sample.columns[name][sample.row_weights > 0].tolist())
        values = [level for level in process.levels.get(name) or sorted(seen) if level in seen]
        is_few = len(values) <= 100 or isinstance(values[0], str)
        return tuple(values if is_few else np.quantile(values, [0, 0.5, 1]).tolist()), is_few

    return remembered(("values", name, population_key(process, {name})), find)


def population_key(process: Process, names: Any) -> tuple[str, ...]:
    """Key the joint distribution of these variables among the rows that are kept."""
    return tuple(sorted(process.identities[name] for name in {*names, KEEP} if name in process.variables))


def population_sample(process: Process, names: Any) -> Batch:
    """Give weighted points that show which values these variables take."""
    population = population_of(process, names, _POINTS).whole()
    return population.flat({name: population.columns[name] for name in names})


def check_levels(process: Process, regression: Regression) -> None:
    """Refuse a generating term for a level that never occurs, or for text with no level."""
    for column in (each.column for each in regression.generating):
        if "[T." in column.text or may_be_text(process, column):
            key = ("level", column, *sorted(process.identities[name] for name in column.names))
            with placed(f"{regression.place}.coefficients"):
                remembered(key, partial(_check_level, process, column))


def _check_level(process: Process, column: Expression) -> None:
    population = Population(process, solve(process, column.names), column.names, _POINTS).whole()
    points = population.flat({name: population.columns[name] for name in column.names})
    values = column.evaluate(points.columns)
    if is_label(values):
        raise SimkitError(f"{column.text} is text, so name a level, as in {column.text}[T.{values.flat[0]}].")
    for part in factors_of(column.root):
        if (
            isinstance(part, Call)
            and part.function == "=="
            and not Expression(part).evaluate(points.columns).any()
        ):
            seen = sorted(set(np.ravel(Expression(part.arguments[0]).evaluate(points.columns)).tolist()))
            raise SimkitError(
                f"in {column.text}: {unknown('level', level_name(part.arguments[1]), map(level_name, seen))}"
            )


def _layout(process: Process, formula: Formula, names: frozenset[str], sets: int) -> Layout:
    sample = population_sample(process, names & process.variables.keys())
    levels = {}
    for name in names & process.levels.keys():
        kept = set(sample.columns[name][sample.row_weights > 0].tolist())
        levels[name] = [level for level in process.levels[name] if level in kept]
    if sets:
        sample.columns[SET] = np.ones(sample.shape)
        if any(factor.coding == "C" and factor.expression.root == Name(SET) for factor in formula.factors):
            levels[SET] = np.arange(1.0, sets + 1).tolist()
    return make_layout(formula, sample, levels)


def may_be_text(process: Process, expression: Expression) -> bool:
    for node in walk(expression.root):
        variable = process.variables.get(node.name) if isinstance(node, Name) else None
        if isinstance(node, str) or isinstance(variable, Computed):
            return True
        if isinstance(variable, Column) and (variable.values.dtype == object or variable.levels):
            return True
        if isinstance(variable, Drawn):
            key = ("text", process.identities[variable.name])
            if remembered(key, partial(may_be_text, process, variable.expression)):
                return True
    return False


def _seen_kind(process: Process, outcome: Expression) -> OutcomeKind:
    if not outcome.names <= process.variables.keys():
        raise SimkitError(f"the column `{SET}` cannot be an outcome.")
    values = outcome.evaluate(population_sample(process, outcome.names).columns)
    if is_label(values):
        raise SimkitError(
            f'the outcome is text. Say which label is the event, as in I({outcome.text} == "yes").'
        )
    if not np.all((values >= 0) & (values == np.floor(values))):
        return OutcomeKind("continuous", 0)
    largest = np.max(values)
    return (
        OutcomeKind("binary", 2)
        if largest <= 1
        else OutcomeKind("count", int(largest) + 1 if largest < 20 else 0)
    )
