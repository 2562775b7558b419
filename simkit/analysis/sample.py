"""Take the rows and columns that a formula uses from a data set, and check them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike, fspath
from typing import Any

import numpy as np
import pandas as pd

from simkit.design.batch import CODED_OUTCOME, Batch
from simkit.design.trials import as_trials
from simkit.errors import SimkitError
from simkit.files.data_files import Table, read_table
from simkit.files.totals import refuse_totals
from simkit.language.expressions import Expression
from simkit.language.formulas import Formula
from simkit.language.functions import is_label, is_missing, numeric
from simkit.language.tree import Name
from simkit.methods.protocol import Traits
from simkit.methods.steps.subset import meets
from simkit.numerics.arrays import Flags, Floats
from simkit.study.table_columns import LONG_NUMBER, levels_of, read_column
from simkit.study.uses import Use, Uses, find_uses, formula_parts


@dataclass(frozen=True, eq=False)
class Sample:
    """The complete rows of a data set, under the labels that they have there."""

    source: str
    index: pd.Index
    batch: Batch  # the formula's variables, with the weights
    typed: pd.DataFrame | None  # the same as numbers, text or categories; None if all are numbers
    outcome_name: str
    outcome_values: Any  # the formula's left side, not yet coded
    n_dropped: int
    missing: Mapping[str, int]  # incomplete cells by column
    short_rows: int = 0  # rows of the file that have fewer fields than its header
    outcome_labels: Mapping[Any, str] = field(default_factory=dict)  # the file's labels of its values
    groups: Sample | None = None  # the rows as they were given, under cbind()

    @cached_property
    def frame(self) -> pd.DataFrame:
        if self.typed is not None:
            return self.typed
        return pd.DataFrame({name: column[0] for name, column in self.batch.columns.items()}, self.index)

    @cached_property
    def outcome(self) -> pd.Series:
        return pd.Series(self.outcome_values, self.index, name=self.outcome_name)

    @property
    def as_given(self) -> pd.DataFrame:
        return (self.groups or self).frame

    @property
    def weights(self) -> Floats | None:
        return None if self.batch.weights is None else self.batch.weights[0]

    @cached_property
    def levels(self) -> dict[str, list[Any]]:
        """Give the levels of each column that is a factor by its type, the reference first."""
        return (
            {} if self.typed is None else {name: levels_of(self.frame[name]) for name in _factors(self.frame)}
        )


def plain_sample(formula: Formula, data: Any) -> Sample | None:
    """Take a frame whose outcome is 0 or 1 and whose terms are finite numbers, or else give None.

    Such rows need none of `take_sample`'s choices, whose pandas would take longer than the fit.
    """
    if type(data) is not pd.DataFrame or formula.others:
        return None
    columns = {}
    for name in sorted(formula.variables):
        values = data[name].values if name in data.columns else None
        if not isinstance(values, np.ndarray) or values.ndim != 1 or not _is_plain(values.dtype):
            return None
        columns[name] = np.array(values, np.float64, ndmin=2)
    try:
        y, *parts = (part.evaluate(columns) for part in (formula.outcome, *formula.right_side))
        largest = np.abs(np.concatenate([*columns.values(), *parts])).max()
    except SimkitError, TypeError, ValueError:  # `take_sample` will say what is wrong
        return None
    if not largest < LONG_NUMBER or is_label(y) or np.ndim(y) != 2 or (y * (y - 1)).any():
        return None
    return Sample(
        "the data",
        data.index,
        Batch(columns, np.array([y.shape[1]])),
        None,
        formula.outcome.text,
        y[0],
        0,
        {},
    )


def take_sample(formula: Formula, data: Any, weights: Any = None, traits: Traits | None = None) -> Sample:
    """Keep the rows of the estimator's subset in which the outcome, every term and the weights are known.

    The subset comes first because it decides the levels of factors, and of the outcome.
    """
    table, subset = as_table(data), traits and traits.subset
    source, of_steps = table.source, traits.expressions if traits else ()
    frame = select_columns(
        table, find_uses([*formula_parts(formula), *((each.root, Use.NUMBER) for each in of_steps)])
    )
    counts = None if weights is None else _weights(table, weights)
    if subset:
        if not (wanted := meets(subset, batch_of(frame))[0]).any():
            raise SimkitError(f"{source}: the subset is empty, as {subset.text} holds in no row.")
        frame, counts = frame[wanted], None if counts is None else counts[wanted]
    complete = complete_rows(frame, (*formula.left_side, *formula.right_side, *of_steps), source)
    if counts is not None:
        complete &= ~np.isnan(counts)
    missing = {}
    if not complete.all():
        gaps = frame[~complete].isna().sum().to_dict()
        if counts is not None:
            gaps[weights if isinstance(weights, str) else "weights"] = int(np.isnan(counts).sum())
        missing = {name: count for name, count in gaps.items() if count}
    used = complete.copy() if counts is None else complete & (counts > 0)
    if traits and traits.sampling_weights and used.any():
        used[used] = _weighs_something(traits.sampling_weights, frame[used], source)
    if not used.any():
        cause = f" Missing values: {listed(missing)}." if missing else ""
        raise SimkitError(f"{source} has no complete row{' with weight' if complete.any() else ''}.{cause}")
    frame = frame if used.all() else frame[used]
    batch = batch_of(frame, None if counts is None else counts[used])
    check_finite(frame, batch, formula, source)
    outcome, root = _outcome(formula, frame, batch, source), formula.outcome.root
    labels = table.value_labels.get(root.name, {}) if isinstance(root, Name) else {}
    sample = Sample(
        source,
        frame.index,
        batch,
        frame,
        str(outcome.name),
        outcome.array,
        int((~complete).sum()),
        missing,
        table.short_rows,
        labels,
    )
    return _of_trials(formula, sample) if formula.others else sample


def _weighs_something(weight: Expression, frame: pd.DataFrame, source: str) -> Flags:
    weights = numeric(_finite_values(weight, batch_of(frame).columns, frame, source))
    if (negative := weights < 0).any():
        raise SimkitError(
            f"{source}, row {frame.index[negative.argmax()]}: the sampling weight is "
            f"{weights[negative][0]:g}, and cannot be negative."
        )
    return weights > 0


def _of_trials(formula: Formula, groups: Sample) -> Sample:
    """Give each row of cbind(events, others) a weighted row for its events, and one for its others."""
    try:
        trials = as_trials(formula, groups.batch)
    except SimkitError as error:
        raise SimkitError(f"{groups.source}: {error}") from None
    if not len(used := np.flatnonzero(trials.row_weights[0])):
        raise SimkitError(f"{groups.source}: both counts of cbind() are 0 in every row.")
    frame = groups.frame.iloc[used // 2]
    y = trials.columns[CODED_OUTCOME][0, used]
    batch = batch_of(frame, trials.row_weights[0, used])
    return replace(
        groups,
        index=frame.index,
        typed=frame,
        batch=batch,
        outcome_values=y,
        outcome_labels={},
        groups=groups,
    )


def complete_rows(frame: pd.DataFrame, parts: tuple[Expression, ...], source: str) -> Flags:
    """Flag the rows in which every part has a value. As in R, `true or missing` has one."""
    gaps = dict(zip(frame.columns.tolist(), frame.isna().to_numpy().T, strict=True))
    complete = np.ones(len(frame), bool)
    for part in parts:
        lacking = np.any([gaps[name] for name in part.names], axis=0)
        if lacking.any() and not isinstance(part.root, Name):
            columns = batch_of(frame[sorted(part.names)]).columns
            lacking &= is_missing(_evaluated(part, columns, len(frame), source))
        complete &= ~lacking
    return complete


def as_frame(data: Any) -> pd.DataFrame:
    """Take a frame as it is, and make one from a mapping of columns, in which one value serves all rows."""
    if isinstance(data, pd.DataFrame):
        return data
    if not isinstance(data, Mapping):
        raise SimkitError(f"data must be a DataFrame or a mapping of columns, not {type(data).__name__}.")
    try:
        return pd.DataFrame(dict(data), index=None if any(map(np.ndim, data.values())) else [0])
    except ValueError as error:
        raise SimkitError(f"the columns do not make a table: {error}.") from None


def select_columns(table: Table, uses: Mapping[str, Uses]) -> pd.DataFrame:
    """Give the columns that are used, each as floats, text or categories."""
    names = sorted(uses)
    chosen = table.frame.take([table.place(name) for name in names], axis=1)
    plain = _plain_numbers(chosen) if table.cells is None and not table.value_labels else {}
    columns = {
        name: plain[name] if name in plain else read_column(table, name, uses[name]).array for name in names
    }
    return pd.DataFrame(columns, index=chosen.index)


def batch_of(frame: pd.DataFrame, weights: Floats | None = None) -> Batch:
    """Make a batch of one replicate."""
    plain = _plain_numbers(frame)
    columns = {
        name: np.asarray(plain[name] if name in plain else frame[name])[None]
        for name in frame.columns.tolist()
    }
    return Batch(columns, np.array([len(frame)]), None if weights is None else weights[None])


@np.errstate(all="ignore")
def check_finite(frame: pd.DataFrame, batch: Batch, formula: Formula, source: str) -> None:
    """Name the first row in which a term, the offset or a stratum is infinite or undefined."""
    for part in formula.right_side:
        _finite_values(part, batch.columns, frame, source)


def listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} in {name}" for name, count in counts.items())


def as_table(data: Any) -> Table:
    if isinstance(data, Table):
        return data
    if isinstance(data, str | PathLike):
        return read_table(fspath(data))
    frame = as_frame(data)
    if frame.index.dtype.kind == "O":  # where pandas puts the margins of a cross-table
        refuse_totals(frame.reset_index(allow_duplicates=True).set_axis(frame.index), "the data")
    elif _factors(frame):
        refuse_totals(frame, "the data")
    return Table("the data", frame, is_file=False)


def _is_plain(kind: Any) -> bool:
    return isinstance(kind, np.dtype) and (kind.kind in "biu" or kind.char == "d")


def _plain_numbers(frame: pd.DataFrame) -> dict[str, Floats]:
    """Take the columns that are floats as they stand, all at once: pandas is slow to hand them out singly."""
    places = [place for place, kind in enumerate(frame.dtypes) if _is_plain(kind)]
    chosen = frame.take(places, axis=1)
    values = chosen.to_numpy(dtype=np.float64).T
    too_long = (np.abs(values) >= LONG_NUMBER).any(axis=1)
    return {name: values[place] for place, name in enumerate(chosen.columns.tolist()) if not too_long[place]}


def _factors(frame: pd.DataFrame) -> list[str]:
    kinds = zip(frame.columns.tolist(), frame.dtypes, strict=True)
    return [name for name, kind in kinds if not pd.api.types.is_numeric_dtype(kind)]


def _weights(table: Table, weights: Any) -> Floats:
    data, source = table.frame, table.source
    if isinstance(weights, str):
        column = read_column(table, weights, frozenset({Use.NUMBER}))
    elif np.shape(weights) != (len(data),):
        raise SimkitError(f"weights must be a column's name, or one number for each of the {len(data)} rows.")
    elif isinstance(weights, pd.Series) and not weights.index.equals(data.index):
        raise SimkitError("the weights have another index than the data. Make them a column, and name it.")
    else:
        column = pd.Series(np.asarray(weights), data.index, name="weights")
    counts = table.numbers(column).to_numpy()
    if (wrong := (counts < 0) | np.isinf(counts)).any():
        raise SimkitError(
            f"{source}, row {data.index[wrong.argmax()]}: the weight is {counts[wrong][0]:g}. "
            "A weight says how many times its row counts, so it is 0 or more, and finite."
        )
    return counts


@np.errstate(all="ignore")
def _outcome(formula: Formula, frame: pd.DataFrame, batch: Batch, source: str) -> pd.Series:
    root = formula.outcome.root
    if isinstance(root, Name) and not pd.api.types.is_numeric_dtype(frame[root.name]):
        return frame[root.name]
    values = _finite_values(formula.outcome, batch.columns, frame, source)
    return pd.Series(values, frame.index, name=formula.outcome.text)


def _evaluated(part: Expression, columns: Mapping[str, Any], rows: int, source: str) -> Any:
    try:
        return np.broadcast_to(part.evaluate(columns), (1, rows))[0]
    except (SimkitError, ValueError) as error:
        raise SimkitError(f"{source}: in {part.text}: {error}") from None


def _finite_values(part: Expression, columns: Mapping[str, Any], frame: pd.DataFrame, source: str) -> Any:
    values = _evaluated(part, columns, len(frame), source)
    if not is_label(values) and not (finite := np.isfinite(values)).all():
        first = int(finite.argmin())
        cells = ", ".join(f"{name} is {frame[name].iloc[first]}" for name in sorted(part.names))
        cause = "" if isinstance(part.root, Name) else f", so {part.text} is {values[first]}"
        raise SimkitError(
            f"{source}, row {frame.index[first]}: {cells}{cause}. A model needs finite numbers: "
            "correct the value, or change the term."
        )
    return values
