"""From a formula to design matrices, with columns that stay the same in every replicate."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import product
from typing import Any

import numpy as np

from simkit.design.batch import CODED_OUTCOME, Batch
from simkit.design.matrices import Design
from simkit.errors import SimkitError, unknown
from simkit.language.expressions import Expression
from simkit.language.formulas import Factor, Formula
from simkit.language.functions import is_label, is_missing, numeric
from simkit.language.tree import Name
from simkit.language.wilkinson import MAX_TERMS
from simkit.numerics.arrays import Floats, Integers

# A column is a product of parts: a factor with the level that it indicates, or with None if it is numeric.
Column = tuple[tuple[Factor, Any], ...]
# How a term is coded: for each of its factors that takes part, whether its reference level is left out.
Coding = dict[Factor, bool]


@dataclass(frozen=True, eq=False)
class Layout:
    """A formula's columns, with names such as `x:arm[T.drug]`."""

    formula: Formula
    terms: tuple[str, ...]
    term_columns: Mapping[str, tuple[int, ...]]  # each term of the formula, with the places of its columns
    columns: tuple[Column, ...]
    levels: Mapping[Factor, tuple[Any, ...]]  # the reference first

    @np.errstate(all="ignore")
    def design(
        self, batch: Batch, reference: Batch | None = None, y: Floats | None = None, categories: int = 2
    ) -> Design:
        """Build the design. scale() uses the means and SDs of `reference`; `y` stands in for the outcome."""
        formula, shape = self.formula, batch.shape
        X = self.matrix(batch, reference)
        if not math.isfinite(X.sum()):
            for place in range(len(self.terms)):
                X[:, place] = _finite(X[:, place], batch, f"the term {self.terms[place]}")
        y = batch.columns.get(CODED_OUTCOME) if y is None else y
        outcome = _numbers(formula.outcome, batch) if y is None else y
        offset = None
        if formula.offsets:
            offset = _finite(sum(_numbers(part, batch) for part in formula.offsets), batch, "the offset")
        weights = (
            None if batch.weights is None else np.array(np.broadcast_to(batch.weights, shape), order="C")
        )
        if batch.sampling_weights is not None:
            weights *= batch.sampling_weights
        return Design(
            self.terms,
            X,
            _finite(outcome, batch, "the outcome"),
            np.array(batch.n_rows, dtype=np.int64),
            weights,
            offset,
            _strata(formula.strata, batch) if formula.strata else None,
            categories,
            batch.sampling_weights,
        )

    def matrix(self, batch: Batch, reference: Batch | None = None) -> Floats:
        """Give X, as (R, p, N), finite or not."""
        values = {factor: self._values(factor, batch, reference or batch) for factor in self.formula.factors}
        X = np.empty((batch.shape[0], len(self.terms), batch.shape[1]))
        for place, column in enumerate(self.columns):
            parts = [values[factor] if level is None else values[factor][level] for factor, level in column]
            X[:, place] = reduce(np.multiply, parts) if parts else 1.0
        return X

    def _values(self, factor: Factor, batch: Batch, reference: Batch) -> Any:
        if factor in self.levels:
            return _indicators(factor, self.levels[factor], batch)
        values = _numbers(factor.expression, batch)
        if factor.coding != "scale":
            return values
        known = _numbers(factor.expression, reference)
        first = np.broadcast_to(known, reference.shape)[:, :1]  # so that a constant column gives exactly 0
        n = reference.total(1.0)[:, None]
        mean = first + reference.total(known - first)[:, None] / n
        sd = np.sqrt(reference.total((known - mean) ** 2)[:, None] / (n - 1))
        return (values - mean) / np.where(sd > 0, sd, 1.0)


def make_layout(formula: Formula, sample: Batch, levels: Mapping[str, Sequence[Any]] | None = None) -> Layout:
    """Fix the columns. A factor's levels are those in `sample`, sorted, unless `levels` gives their order."""
    found = {factor: _levels(factor, sample, levels or {}) for factor in formula.factors}
    known = {factor: each for factor, each in found.items() if each is not None}
    return (
        _layout(formula, known)
        if known
        else numeric_layout(formula, formula.text, tuple(each.name for each in found))
    )


@lru_cache(maxsize=1024)
def numeric_layout(formula: Formula, *spelling: object) -> Layout:
    """Give the layout of a formula without levels, which is the same for all data."""
    return _layout(formula, {})


def _layout(formula: Formula, known: Mapping[Factor, tuple[Any, ...]]) -> Layout:
    columns: list[Column] = [()] if formula.has_intercept else []
    names = ["Intercept"] if formula.has_intercept else []
    term_columns: dict[str, tuple[int, ...]] = {"Intercept": (0,)} if formula.has_intercept else {}
    spanned = {frozenset[Factor]()} if formula.has_intercept else set()
    for term in formula.terms:
        first = len(columns)
        for coding in _codings(term, known, spanned):
            choices = [
                known[factor][int(reduced) :] if factor in known else (None,)
                for factor, reduced in coding.items()
            ]
            if len(columns) + np.prod([float(len(each)) for each in choices]) > MAX_TERMS:
                raise SimkitError(
                    f"the formula {formula.text!r} makes over {MAX_TERMS:,} columns, which is the limit."
                )
            for chosen in product(*reversed(choices)):
                columns.append(tuple(zip(coding, reversed(chosen), strict=True)))
                names.append(":".join(_name(factor, level, coding[factor]) for factor, level in columns[-1]))
        term_columns[":".join(factor.name for factor in term)] = tuple(range(first, len(columns)))
    _check_margins(formula, known, spanned)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise SimkitError(f"two columns of the model would be named {repeated[0]!r}. Rename the variable.")
    return Layout(formula, tuple(names), term_columns, tuple(columns), known)


def level_name(level: Any) -> str:
    """Write a level as it appears in a term's name."""
    return level if isinstance(level, str) else f"{level + 0.0:.15g}"


def in_alphabetical_order(labels: Iterable[str]) -> list[str]:
    """Sort labels as R does, where letter case only breaks ties."""
    return sorted(labels, key=lambda label: (label.casefold(), label.swapcase()))


def _name(factor: Factor, level: Any, reduced: bool) -> str:
    return factor.name if level is None else f"{factor.name}[{'T.' if reduced else ''}{level_name(level)}]"


def _codings(
    term: tuple[Factor, ...], levels: Mapping[Factor, Any], spanned: set[frozenset[Factor]]
) -> list[Coding]:
    """Code the part of a term that earlier terms do not span, so that the columns are of full rank."""
    if sum(factor in levels for factor in term) > 10:
        raise SimkitError("an interaction of more than 10 categorical factors has too many columns.")
    subsets = [
        [factor for factor, used in zip(term, uses, strict=True) if used]
        for uses in product(*[(True, False) if factor in levels else (True,) for factor in term])
    ]
    fresh = [subset for subset in subsets if frozenset(subset) not in spanned]
    spanned.update(map(frozenset, fresh))
    return _merged([{factor: factor in levels for factor in subset} for subset in fresh])


def _check_margins(formula: Formula, levels: Mapping[Factor, Any], spanned: set[frozenset[Factor]]) -> None:
    """Refuse a formula to which R gives fewer columns than its terms span.

    R leaves out a factor's reference level whenever the rest of its term lies within an earlier term. In
    `x:z + x:g`, that takes the slope of x away from the first level of g alone.
    """
    if not levels:
        return
    terms = [frozenset(term) for term in formula.terms]
    in_r = {frozenset[Factor]()}
    for place, term in enumerate(terms):
        subsets = {term}
        for factor in term & levels.keys():
            if not any(term - {factor} <= earlier for earlier in terms[:place]):
                subsets |= {subset - {factor} for subset in subsets}
        in_r |= subsets
    if not formula.has_intercept:  # R then keeps every level of the first factor
        first = next(term for term in terms if term & levels.keys())
        in_r |= {first - {factor} for factor in first & levels.keys()}
    if lacking := sorted(":".join(sorted(factor.name for factor in term)) for term in spanned - in_r):
        raise SimkitError(
            f"the formula {formula.text!r} has an interaction without its margin {lacking[0]}, and R would "
            f"fit a model that depends on the reference level. Add {' + '.join(lacking)}."
        )


def _merged(codings: list[Coding]) -> list[Coding]:
    """Where one coding is another times a reduced factor, keep it alone, with all that factor's levels."""
    kept: list[Coding] = []
    for coding in sorted(codings, key=len):
        for other in kept:
            extra = coding.items() - other.items()
            if len(coding) == len(other) + 1 and len(extra) == 1 and (part := extra.pop())[1]:
                kept = _merged([each for each in kept if each is not other] + [coding | {part[0]: False}])
                break
        else:
            kept.append(coding)
    return kept


def _levels(factor: Factor, sample: Batch, ordered: Mapping[str, Sequence[Any]]) -> tuple[Any, ...] | None:
    root = factor.expression.root
    given = factor.levels or (tuple(ordered.get(root.name, ())) if isinstance(root, Name) else ())
    if factor.coding == "scale":
        return None
    if not given:
        values = _evaluate(factor.expression, sample)
        if factor.coding != "C" and not is_label(values):
            return None
        seen = np.broadcast_to(values, sample.shape)[sample.row_weights > 0]
        if is_label(values) and is_missing(seen).any():
            raise SimkitError(f"{factor.name} is missing in some rows.")
        given = tuple(sorted(set(seen.tolist())) if is_label(values) else np.unique(seen).tolist())
    if len(given) > MAX_TERMS:
        raise SimkitError(f"{factor.name} has over {MAX_TERMS:,} levels. Is it a continuous variable?")
    if len(given) < 2:
        raise SimkitError(f"{factor.name} has fewer than two levels, so it has no effect to estimate.")
    if factor.reference == ():
        return given
    if factor.reference not in given:
        raise SimkitError(f"in {factor.name}: {unknown('level', factor.reference, map(level_name, given))}")
    return (factor.reference, *(level for level in given if level != factor.reference))


def _indicators(factor: Factor, levels: tuple[Any, ...], batch: Batch) -> dict[Any, Any]:
    values = np.broadcast_to(_evaluate(factor.expression, batch), batch.shape)
    indicators = {level: values == level for level in levels}
    strange = ~reduce(np.logical_or, indicators.values()) & batch.present
    if strange.any():
        if is_missing(values[strange]).any():
            raise SimkitError(f"{factor.name} is missing in some rows.")
        raise SimkitError(
            f"{factor.name} takes the value {level_name(values[strange][0])!r}, which is none of its levels "
            f"({', '.join(map(level_name, levels[:20]))}). Give them all, as in C(g, levels=[0, 1, 2])."
        )
    return indicators


def _strata(parts: Sequence[Expression], batch: Batch) -> Integers:
    """Number the strata in sorted order, which does not depend on the rest of the batch."""
    codes = np.zeros(batch.shape, dtype=np.int64)
    for part in parts:
        values = _evaluate(part, batch)
        if not is_label(values):
            values = _finite(values, batch, part.text)
            if (
                len(parts) == 1
                and np.abs(values).max(initial=0) < 2**53
                and (values == np.floor(values)).all()
            ):
                return values.astype(np.int64)
        distinct, places = np.unique(
            np.asarray(values, dtype=str) if is_label(values) else values, return_inverse=True
        )
        codes = codes * len(distinct) + places.reshape(np.shape(values))
    return codes


def _evaluate(expression: Expression, batch: Batch) -> Any:
    try:
        values = expression.evaluate(batch.columns)
        if isinstance(values, tuple) or np.ndim(values) == 1:
            raise SimkitError("a list cannot be a column of a formula.")
    except SimkitError as error:
        raise SimkitError(f"in {expression.text}: {error}") from None
    return values


def _numbers(expression: Expression, batch: Batch) -> Any:
    return numeric(_evaluate(expression, batch))


def _finite(values: Any, batch: Batch, what: str) -> Floats:
    """Copy values to the batch's shape. Only padding may be infinite or missing."""
    values = np.full(batch.shape, values, dtype=np.float64)
    if not math.isfinite(values.sum()):
        broken = ~np.isfinite(values)
        if (broken & batch.present).any():
            raise SimkitError(
                f"{what} is {values[broken & batch.present][0]} in some rows. "
                "Does it take the logarithm of 0 or of a negative number, or divide by 0?"
            )
        values[broken] = 0.0
    return values
