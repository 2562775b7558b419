"""Set the regression that made the outcome beside the formula that is fitted to it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from simkit.data.layouts import population_key, population_sample
from simkit.data.memory import remembered
from simkit.language.expressions import Expression
from simkit.language.functions import numeric
from simkit.language.layout import Layout
from simkit.language.terms import factors_of, product_key
from simkit.language.tree import Call, Name, Node
from simkit.study.process import SET, Coefficient, Drawn, Process, Regression

_PREFIXES = frozendict({"ordinal": "cumulative_", "multinomial": "multinomial_"})


class Parts(NamedTuple):
    """A column's true coefficient, in the parts that `prevalence` and `auc` treat differently."""

    slopes: float  # from the listed slopes
    intercept: float  # for each unit of the intercept
    offset: float


@dataclass
class GeneratingModel:
    """A formula holds a generating term if it has that column, or columns that add up to it.

    So the truth of `x` under a generating `I(x - 60)` is that term's coefficient, and not 0.
    """

    process: Process
    regression: Regression
    layout: Layout

    @property
    def link(self) -> str:
        """Name the link as the models do."""
        return _PREFIXES.get(self.regression.family, "") + self.regression.link

    @cached_property
    def omitted(self) -> list[Expression]:
        """Give the generating terms that the formula does not hold. Strata hold every term of theirs."""
        stratified = {part.root.name for part in self.layout.formula.strata if isinstance(part.root, Name)}
        columns = [each.column for each in self.regression.generating if each.key]
        if self.regression.prevalence or len(columns) < len(self.regression.generating):
            columns.append(Expression(1.0, "the intercept"))
        return [
            column
            for column in [*columns, *self._offset_left]
            if self._shares(column) is None and not (stratified and column.names <= stratified)
        ]

    def parts(self, term: str, category: int) -> Parts:
        """Give the true coefficient of one of the formula's columns."""

        def share(column: Expression) -> float:
            return (self._shares(column) or {}).get(term, 0.0)

        slopes = [each for each in self.regression.generating if each.key and each.category == category]
        return Parts(
            sum((each.value * share(each.column) for each in slopes), 0.0),
            share(Expression(1.0)),
            sum(map(share, self._offset_left), 0.0),
        )

    def depends_on_scaling(self, term: str) -> bool:
        """Tell whether a column's true coefficient moves with the means and SDs that scale() uses."""
        scaled = {
            name
            for name, column in zip(self.layout.terms, self.layout.columns, strict=True)
            if any(factor.coding == "scale" for factor, _ in column)
        }
        columns = [*(each.column for each in self.regression.generating), *self._offset_left]
        spreads = [self._shares(column) or {} for column in columns]
        return any(term in shares and scaled & shares.keys() for shares in spreads)

    def doubt(self, term: str) -> str:
        """Say why a column that the regression does not list may not have the truth 0; nothing if it has."""
        parts = self._columns[term]
        names, process = Expression(tuple(parts)).names, self.process
        if self.regression.name in process.ancestry(names):
            return f"{term} is drawn from the outcome"
        if any(self._is_listed(each, term) for each in self.regression.coefficients):
            return ""
        outside = {name for column in self.omitted for name in column.names} - self.layout.formula.covariates
        for column in self.omitted:
            is_product, is_plain = (
                all(isinstance(part, Name) for part in each) for each in (factors_of(column.root), parts)
            )
            if column.names & names and (
                column.names & outside or not is_product or (column.names == names and not is_plain)
            ):
                return f"its formula has {term} in place of the generating term {column.text}"
        for name in sorted(outside):
            if not process.variables[name].draws and names & set(process.ancestry([name])):
                return f"{term} acts through {name}, which its formula lacks"
        if cause := stand_in_for(process, names, outside):
            return f"{term} stands in for {cause} (if its effect is really 0, list it with that coefficient)"
        return ""

    def _is_listed(self, coefficient: Coefficient, term: str) -> bool:
        return coefficient.key == product_key(self._columns[term]) or (
            coefficient.value != 0 and term in (self._shares(coefficient.column) or {})
        )

    @cached_property
    def _offset_left(self) -> list[Expression]:
        """Give the generating offset less the formula's, unless they are the same."""
        own, fitted = self.regression.offset, self.layout.formula.offsets
        if fitted == ((own,) if own else ()):
            return []
        node: Node = own.root if own else 0.0
        for part in fitted:
            node = Call("-", (node, part.root))
        return [Expression(node, "the offset")]

    def _shares(self, column: Expression) -> dict[str, float] | None:
        """Write a generating column as a sum of the formula's columns, if it is one."""
        key = product_key([column.root]) if column.root != 1.0 else ()
        if key in self._terms_by_key:
            return {self._terms_by_key[key]: 1.0}
        process, formula = self.process, self.layout.formula
        unseen = (
            set(process.ancestry(column.names)) - set(process.ancestry(formula.covariates)) - process.held
        )
        if any(process.variables[name].draws for name in unseen):
            return None
        names = formula.covariates | column.names
        memo = (formula, self.layout.terms, column, population_key(process, names))
        return remembered(memo, partial(self._project, column, names))

    @np.errstate(all="ignore")
    def _project(self, column: Expression, names: frozenset[str]) -> dict[str, float] | None:
        sample = population_sample(self.process, names & self.process.variables.keys())
        sample.columns.setdefault(SET, np.ones(sample.shape))
        sample.weights = sample.row_weights * 1e8
        X = self.layout.matrix(sample)[0].T
        values: Any = np.broadcast_to(numeric(column.evaluate(sample.columns)), sample.shape)[0]
        sizes, size = np.abs(X).max(axis=0), np.abs(values).max()
        if not (np.isfinite(X).all() and np.isfinite(size)):
            return None
        X = X / np.where(sizes > 0, sizes, 1)
        # A column that repeats earlier ones is left out, as the models leave it out.
        triangle: Any = np.linalg.qr(X, mode="r")
        used: list[int] = []
        for place in np.flatnonzero(sizes):
            if np.linalg.matrix_rank(triangle[:, [*used, place]], rtol=1e-10) > len(used):
                used.append(int(place))
        shares = np.zeros(len(sizes))
        shares[used] = np.linalg.lstsq(X[:, used], values)[0]
        if np.abs(X @ shares - values).max() > 1e-9 * size:
            return None
        found = zip(self.layout.terms, shares, sizes, strict=True)
        return {
            term: float(f"{share / unit:.11g}") for term, share, unit in found if abs(share) > 1e-9 * size
        }

    @cached_property
    def _terms_by_key(self) -> dict[tuple[str, ...], str]:
        return {product_key(parts): term for term, parts in self._columns.items()}

    @cached_property
    def _columns(self) -> dict[str, list[Node]]:
        """Write each of the formula's columns as a product, in the form that generating terms have."""
        columns = {}
        for term, column in zip(self.layout.terms, self.layout.columns, strict=True):
            parts: list[Node] = []
            for factor, level in column:
                root = factor.expression.root
                root = root if level is None else Call("==", (root, level))
                parts += [Call("scale", (root,))] if factor.coding == "scale" else factors_of(root)
            columns[term] = parts
        return columns


def stand_in_for(process: Process, names: Iterable[str], causes: Collection[str]) -> str:
    """Find a cause of which one of `names` is a copy, such as a mismeasured one.

    An exposure that is assigned by a regression on a cause is merely confounded.
    """
    for name in sorted(names):
        variable = process.variables.get(name)
        parents = variable.parents if isinstance(variable, Drawn) and not _is_assigned(variable) else ()
        if found := min(set(parents) & set(causes), default="") or stand_in_for(process, parents, causes):
            return found
    return ""


def _is_assigned(variable: Drawn) -> bool:
    match variable.expression.root:
        case Call("bernoulli", (Call("expit", _),)):
            return True
    return False
