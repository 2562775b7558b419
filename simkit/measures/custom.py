"""A study's own measures: `100 * relative_bias`, `mean(estimate < truth)`, `100 * sd(exp(estimate))`."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import Any

import numpy as np

from simkit.errors import SimkitError, unknown
from simkit.estimands.rows import Rows, Truth
from simkit.language.expressions import Expression, parse
from simkit.measures.builtin import DENOMINATORS, MEASURES, STATUS_COUNTS, measure_cell
from simkit.measures.cell import Cell, Quantity
from simkit.measures.columns import COLUMNS, check_columns, evaluate
from simkit.measures.parts import Part
from simkit.measures.statistics import Measured, allowing_for_truth, root
from simkit.numerics.arrays import Flags, Floats
from simkit.study.resolved import Study

# The names that no factor or measure may have. The summary's other columns give way: see `free_name`.
SUMMARY_COLUMNS = frozenset(
    ["scenario", "method", "estimand", "scale", "truth", "truth_source", "truth_se", "replicates"]
    + [*DENOMINATORS, "n_dropped", "n_fallback", "n_excluded", "n_redraws"]
    + ["nominal_level", *STATUS_COUNTS, *MEASURES, *(f"{name}_mcse" for name in MEASURES)]
)
_STATISTIC = re.compile(r"\b(mean|median|sd)\s*\(")
_ITS_VALUE = "the_statistic"
_FORMS = (
    "Write a multiple of one built-in measure, such as `100 * relative_bias`, or the mean, median or sd "
    "of an expression, such as `mean(estimate < truth)`."
)


@dataclass(frozen=True)
class OwnMeasure:
    """A function of one quantity that has a Monte Carlo error."""

    outer: Expression
    source: str  # a built-in measure; or, with `inner`, mean, median or sd
    inner: Expression | None = None


def own_measures(
    measures: Mapping[str, str], cell: Cell, builtin: Mapping[str, Any], factors: Mapping[str, Any]
) -> dict[str, Any]:
    """Give each measure, its error and, for a statistic of the replicates, `n_<name>`: how many it used."""
    row: dict[str, Any] = {}
    for name, text in measures.items():
        own = read_measure(text)
        if own.inner is None:
            symbol, (value, mcse) = own.source, (builtin[own.source], builtin[f"{own.source}_mcse"])
        else:
            symbol = _ITS_VALUE
            (value, mcse), row[f"n_{name}"] = _statistic(own, cell, factors)
        # A central difference carries the error through; for a multiple it is exact.
        step = mcse if np.isfinite(mcse) else 0
        points = np.array([value, value - step, value + step])
        middle, low, high = np.asarray(own.outer.evaluate({**factors, symbol: points}), dtype=float)
        row[name], row[f"{name}_mcse"] = float(middle), float(abs(high - low) / 2 if step else mcse)
    return row


def check_measures(study: Study) -> None:
    """Refuse a measure or a `drop_if` that could not be computed, before any time is spent on fits."""
    _check_conditions(study)
    taken = {name.casefold(): name for name in [*SUMMARY_COLUMNS, *study.factors]}  # DuckDB ignores case
    for name, text in study.measures.items():
        try:
            own = read_measure(text)
            for column in [name, f"{name}_mcse", *([f"n_{name}"] if own.inner else [])]:
                if clash := taken.get(column.casefold()):
                    case = "" if clash == column else ", and some readers of Parquet ignore case"
                    raise SimkitError(
                        f"the summary already has a column {clash!r}{case}. Choose another name."
                    )
                taken[column.casefold()] = column
            _check_names(own, study.factors, _estimands(study))
            _try_out(name, text, study.scenarios[0].factors)
        except SimkitError as error:
            raise SimkitError(f"{study.where('measures', name)}: measure {name!r}: {error}") from None


@lru_cache(maxsize=1024)
def read_measure(text: str) -> OwnMeasure:
    """Split a measure into the quantity that it rests on and what it does to that."""
    calls = list(_STATISTIC.finditer(text))
    if not calls:
        outer = parse(text)
        sources = sorted(set(outer.names) & set(MEASURES))
        if not sources:
            if unknown_names := sorted(set(outer.names) - {*COLUMNS, "truth"}, key=len):
                raise SimkitError(f"{unknown('measure', unknown_names[-1], MEASURES)} {_FORMS}")
            raise SimkitError(f"it names no measure. {_FORMS}")
        own = OwnMeasure(outer, sources[0])
    else:
        start = calls[0].end()
        depths = list(accumulate(((letter == "(") - (letter == ")") for letter in text[start:]), initial=1))
        if 0 not in depths:
            raise SimkitError(f"the bracket after {calls[0][1]!r} is never closed.")
        stop = start + depths.index(0)
        sources = [call[1] for call in calls]
        if len(calls) == 1:
            outer = parse(f"{text[: calls[0].start()]}({_ITS_VALUE}){text[stop:]}")
            own = OwnMeasure(outer, sources[0], parse(text[start : stop - 1]))
            sources += sorted(set(outer.names) & set(MEASURES))
    if len(sources) > 1:
        raise SimkitError(
            f"it combines {' and '.join(sources)}, whose Monte Carlo errors are not independent. {_FORMS}"
        )
    return own


def is_used(own: OwnMeasure, known: Mapping[str, Any]) -> Quantity:
    """Flag the replicates that a mean, median or sd is taken over."""
    values = _values_used(own, known)
    return lambda rows: ~np.isnan(values(rows))


def _values_used(own: OwnMeasure, known: Mapping[str, Any]) -> Quantity:
    """Give what a mean, median or sd is taken over, with NaN in the replicates that it leaves out."""
    inner = own.inner
    assert inner is not None

    def usable(values: Floats) -> Flags:
        return ~np.isnan(values) if own.source == "median" else np.isfinite(values)

    def quantity(rows: Part) -> Floats:
        values = evaluate(inner, rows, known)
        used, infinite = usable(values), np.isinf(rows.estimate)
        # exp() is 0 at -inf and infinite at +inf. Keeping the one and not the other would bias the mean,
        # so an infinite estimate counts only if its opposite would.
        if infinite.any():
            used &= ~infinite | usable(evaluate(inner, rows, known, mirrored=True))
        return np.where(used, values, np.nan)

    return quantity


def _statistic(own: OwnMeasure, cell: Cell, factors: Mapping[str, Any]) -> tuple[Measured, int]:
    assert own.inner is not None
    counts = []

    def at(truth: float) -> Measured:
        known = {**factors, "truth": truth}
        values = _values_used(own, known)
        if own.source == "median":
            counts.append(cell.scored.count(is_used(own, known)))
            return cell.scored.median(values)
        moments = cell.scored.moments(values)
        counts.append(moments.n)
        return moments.mean() if own.source == "mean" else root(moments.spread(cell.normal))

    measured = allowing_for_truth(at, cell.truth, cell.truth_se if "truth" in own.inner.names else 0)
    return measured, counts[0]


def _check_conditions(study: Study) -> None:
    conditions = {
        method.label: (method.drop_if, scenario.factors)
        for scenario in study.scenarios
        for method in scenario.methods
        if method.drop_if is not None
    }
    for label, (condition, factors) in conditions.items():
        try:
            check_columns(condition, factors, _estimands(study))
            _try_out("dropped", f"mean({condition.text})", factors)
        except SimkitError as error:
            raise SimkitError(f"{study.where('methods', label, 'drop_if')}: drop_if: {error}") from None


def _estimands(study: Study) -> list[str]:
    return list(map(str, study.source.document.get("estimands") or ()))


def _check_names(own: OwnMeasure, factors: Collection[str], estimands: Collection[str]) -> None:
    if name := min(set(own.outer.names) - {own.source, _ITS_VALUE, *factors}, default=None):
        if name in COLUMNS or name in ("truth", "estimand"):
            raise SimkitError(f"{name!r} belongs inside mean(), median() or sd(). {_FORMS}")
        raise SimkitError(unknown("factor", name, factors))
    if own.inner:
        check_columns(own.inner, factors, estimands)


def _try_out(name: str, text: str, factors: Mapping[str, Any]) -> None:
    """Compute the measure on two made-up replicates, to find draws and labels where numbers belong."""
    numbers, codes, counts = np.array([0.25, 0.5]), np.zeros(2, np.int8), np.ones(2, np.int64)
    rows = Rows(numbers, numbers, numbers, numbers, numbers, codes, codes, counts, numbers, counts)
    with np.errstate(all="ignore"):
        cell = Cell(rows, Truth(0.3, 0, "given"))
        try:
            own_measures({name: text}, cell, measure_cell(cell), {**factors, "estimand": ""})
        except TypeError, ValueError:
            raise SimkitError(
                'it must give one number for each replicate. Compare a label, as in `status == "ok"`.'
            ) from None
