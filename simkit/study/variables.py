"""Resolve `data.variables` for one scenario: blocks written out, factors filled in, names checked."""

import re
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any

import numpy as np

from simkit.design.batch import is_hidden
from simkit.errors import SimkitError, unknown
from simkit.language.distributions import DISTRIBUTIONS
from simkit.language.expressions import Expression
from simkit.language.parsing import WORD
from simkit.language.tree import Call, Name, Node, spell
from simkit.language.wilkinson import for_member
from simkit.numerics.random_streams import digest
from simkit.study.covariate_table import CovariateTable
from simkit.study.labels import is_band, refuse_if_dated
from simkit.study.process import KEEP, Column, Computed, Drawn, Regression, Variable, check_cells
from simkit.study.regressions import resolve_regression
from simkit.study.schema import DataEntry, DrawEntry, RegressionEntry, is_function
from simkit.study.scope import Scope, finite, whole

MAX_VARIABLES = 2_000
_SPECIAL = frozenset({*DISTRIBUTIONS, "groups", "risk", "quantile"})


@dataclass
class Variables:
    """The variables defined so far."""

    scope: Scope
    declared: tuple[str, ...]
    defined: dict[str, Variable] = field(default_factory=dict)
    blocks: dict[str, tuple[str, ...]] = field(default_factory=dict)
    lengths: dict[str, int] = field(default_factory=dict)  # of the variables that fix the number of rows

    def members(self, names: list[str]) -> tuple[str, ...]:
        """Write out the blocks among `names`."""
        found = tuple(member for name in names for member in self.blocks.get(name, (name,)))
        self.check_names(found)
        return found

    def check_names(self, names: Any) -> None:
        for name in sorted(set(names) - self.defined.keys()):
            if name in self.blocks:
                raise SimkitError(f"{name!r} is a block. Name one of its columns, such as {name}1.")
            if name in self.declared:
                raise SimkitError(f"{name!r} is used before it is defined. Variables are drawn in order.")
            known = [
                each for each in (*self.defined, *self.blocks, *self.scope.factors) if not is_hidden(each)
            ]
            raise SimkitError(
                unknown("variable", name, [*known, "Intercept"][: len(known) + (name.lower() == "intercept")])
            )

    def add(self, variable: Variable) -> None:
        name = variable.name
        if name in self.defined or name in self.blocks:
            raise SimkitError(f"the variable {name!r} is defined twice.")
        if name in self.scope.factors:
            raise SimkitError(f"{name!r} names both a factor and a variable. Rename one.")
        if len(self.defined) >= MAX_VARIABLES:
            raise SimkitError(f"there are more than {MAX_VARIABLES:,} variables, which is the limit.")
        self.check_names(variable.parents)
        self.defined[name] = variable

    def add_expression(self, name: str, place: str, given: Any, per: str | None = None) -> None:
        if (
            isinstance(given, list)
            and given
            and (any(map(is_band, given)) or all(map(self._is_label, given)))
        ):
            labels = list(map(str, given))
            self.add_column(Column(name, place, np.array(labels, dtype=object), digest(labels)))
            return
        if isinstance(given, list):
            for item in given:
                refuse_if_dated(item)
        expression = self.scope.expression(given, _SPECIAL)
        if _is_column(expression.root) and not per:
            self.add_column(_column(name, place, expression.root))
            return
        expression = Expression(self._without_columns(expression.root, place), expression.text)
        variable = Drawn(name, place, expression, per)
        self.add(variable)
        if per and not variable.draws:
            raise SimkitError("`per` needs a draw, such as normal(0, 1).")
        for call in expression.special_calls:
            self._check_call(call)

    def add_column(self, column: Column) -> None:
        self.add(column)
        self.lengths[column.name] = len(column.values)

    def _without_columns(self, node: Node, place: str) -> Node:
        """Make each list or groups() inside an expression a hidden variable of its own."""
        if _is_column(node):
            name = f"({spell(node)[:40]} {digest(spell(node))[:8]})"
            if name not in self.defined:
                self.add_column(_column(name, place, node))
            return Name(name)
        if not isinstance(node, Call):
            return node
        inner = 1 if node.function == "in" else len(node.arguments)
        changed = tuple(self._without_columns(argument, place) for argument in node.arguments[:inner])
        return Call(node.function, changed + node.arguments[inner:])

    def add_block(self, name: str, place: str, entry: DrawEntry) -> None:
        with self.scope.source.at("data", "variables", name, "count"):
            count = self.scope.count(entry.count, least=0)
            if count > MAX_VARIABLES:
                raise SimkitError(f"a block of {count:,} is over the limit of {MAX_VARIABLES:,} variables.")
        members = tuple(f"{name}{index}" for index in range(1, count + 1))
        if entry.draw is None:
            for member in members:
                if not isinstance(self.defined.get(member), Column):
                    raise SimkitError(
                        f"it has no `draw`, and the table has no column {member!r} with values."
                    )
        else:
            texts = for_member(entry.draw, self.blocks) if isinstance(entry.draw, str) else [entry.draw]
            if texts != [entry.draw] and len(texts) != count:
                raise SimkitError(f"it has {count} columns, but is drawn from a block of {len(texts)}.")
            for member, text in zip(members, texts * count, strict=False):
                self.add_expression(member, place, text, entry.per)
        if name in self.defined or name in self.scope.factors:
            raise SimkitError(f"{name!r} names both a block and a factor or variable. Rename one.")
        self.blocks[name] = members

    def _is_label(self, item: Any) -> bool:
        return (
            isinstance(item, str)
            and bool(re.fullmatch(rf"{WORD}( \w+)*", item))
            and item not in self.scope.factors
        )

    def _check_call(self, call: Call) -> None:
        match call:
            case Call("risk", (argument,)):
                variable = self.defined[argument.name] if isinstance(argument, Name) else None
                if not isinstance(variable, Regression) or variable.family not in ("binomial", "poisson"):
                    raise SimkitError("risk() takes the name of a binomial or Poisson regression variable.")
            case Call("quantile", (argument, q)):
                if not isinstance(q, float) or not 0 <= q <= 1:
                    raise SimkitError("the q of quantile() must be a number from 0 to 1.")
                if any(inner.function != "risk" for inner in Expression(argument).special_calls):
                    raise SimkitError("quantile() takes earlier variables and their risks, and no draw.")
            case Call(name, arguments) if name in DISTRIBUTIONS and all(
                isinstance(each, float) for each in arguments
            ):
                if fault := DISTRIBUTIONS[name].fault(name, arguments):
                    raise SimkitError(fault)


def resolve_variables(data: DataEntry, scope: Scope, table: CovariateTable | None) -> Variables:
    """Define the table's columns, then each variable in turn, then `keep`."""
    source = scope.source
    variables = Variables(scope, tuple(data.variables))
    if table:
        with source.at("data", "table"):
            for column in table.columns(scope.factors):
                if column.name not in data.variables:  # such as the observed outcome, which is drawn afresh
                    variables.add_column(column)
    for name, entry in data.variables.items():
        with source.at("data", "variables", name):
            _define(variables, name, source.where("data", "variables", name), entry)
    if data.keep is not None:
        with source.at("data", "keep"):
            variables.add_expression(KEEP, source.where("data", "keep"), data.keep)
    return variables


def _define(variables: Variables, name: str, place: str, entry: Any) -> None:
    if name in ("Intercept", "") or is_hidden(name) or "`" in name:
        raise SimkitError(f"{name!r} cannot name a variable.")
    if is_function(entry):
        entry = DrawEntry(function=entry)
    if isinstance(entry, RegressionEntry):
        variables.add(
            resolve_regression(name, place, entry, variables.scope, variables.blocks, variables.check_names)
        )
    elif not isinstance(entry, DrawEntry):
        variables.add_expression(name, place, entry)
    elif entry.function is not None:
        if entry.model_fields_set - {"function", "options"}:
            raise SimkitError("a `function` takes `options`, and no `draw`, `count` or `per`.")
        function = variables.scope.function(entry.function, entry.options)
        variables.add(
            Computed(name, place, function, tuple(each for each in variables.defined if not is_hidden(each)))
        )
    elif entry.options:
        raise SimkitError("`options` belong to a `function`.")
    elif entry.count is not None:
        variables.add_block(name, place, entry)
    elif entry.draw is None:
        raise SimkitError("the key 'draw' is missing.")
    else:
        variables.add_expression(name, place, entry.draw, entry.per)


def _is_column(node: Node) -> bool:
    return isinstance(node, tuple) or (isinstance(node, Call) and node.function in ("groups", "equal_groups"))


def _column(name: str, place: str, node: Node) -> Column:
    """Write out a literal column or a fixed allocation."""
    values: Any
    match node:
        case Call("groups", given):
            sizes = [_size(size, 0) for size in given]
            check_cells(sum(sizes), 1)
            values = np.repeat(np.arange(float(len(sizes))), sizes)
        case Call("equal_groups", (size, count)):
            check_cells(float(_size(size, 1)) * _size(count, 1), 1)
            values = np.repeat(np.arange(float(_size(count, 1))), _size(size, 1))
        case tuple() if node and all(isinstance(item, str) for item in node):
            return Column(name, place, np.array(node, dtype=object), digest(list(node)))
        case _:
            if not isinstance(node, tuple) or not all(isinstance(item, float) for item in node):
                raise SimkitError("a list that stands for a column holds only numbers, or only labels.")
            values = np.array([finite(item, "an entry") for item in node])
    return Column(name, place, values, blake2b(values + 0.0).hexdigest())


def _size(node: Node, least: int) -> int:
    try:
        return whole(node, least)
    except SimkitError as error:
        raise SimkitError(f"groups() {error}") from None
