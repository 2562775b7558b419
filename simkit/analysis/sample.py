"""Take the rows and columns that a formula uses from a data set, and check them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from os import PathLike, fspath
from typing import Any

import numpy as np
import pandas as pd

from simkit.analysis.outcomes import AFFIRMATIVE, NEGATIVE, levels_of
from simkit.errors import SimkitError, unknown
from simkit.files.cells import COMMA_NUMBER, NUMBER
from simkit.files.tables import numeric_column, read_table
from simkit.language.batch import Batch
from simkit.language.expressions import Expression
from simkit.language.formulas import Formula
from simkit.language.functions import is_label
from simkit.language.tree import Name
from simkit.models.contract import Floats

GROUPED_DIGITS = "[-+]?[0-9]{1,3}(?:[ \xa0\u202f'’.,][0-9]{3})+(?:[.,][0-9]+)?"
# A few values such as "10 mg" or "18-24" are groups. Many are a measurement with its unit, or dates.
MOST_NUMBERED_LABELS = 10


@dataclass(frozen=True, eq=False)
class Sample:
    """The complete rows of a data set, under the labels that they have there."""

    source: str
    frame: pd.DataFrame  # the formula's variables: numbers, text or categories
    batch: Batch  # the same, with the weights, as arrays
    outcome: pd.Series  # the formula's left side, not yet coded
    n_dropped: int
    missing: Mapping[str, int]  # incomplete cells by column

    @property
    def weights(self) -> Floats | None:
        return None if self.batch.weights is None else self.batch.weights[0]

    @cached_property
    def levels(self) -> dict[str, list[Any]]:
        """Give the levels of each column that is a factor by its type, the reference first."""
        return {name: levels_of(self.frame[name]) for name in _factors(self.frame)}


def take_sample(formula: Formula, data: Any, weights: Any = None, source: str = "the data") -> Sample:
    """Keep the rows in which every variable of the formula, and the weight, is known."""
    if isinstance(data, str | PathLike):
        data, source = read_table(fspath(data)), fspath(data)
    data = as_frame(data)
    frame = select_columns(data, formula.variables, source)
    for name in sorted(set(_factors(frame)) - _labelled(formula)):
        if _is_spoilt(frame[name]):
            frame[name] = _as_numbers(frame, name, source)
        elif isinstance(frame[name].dtype, pd.StringDtype):
            _check_spelling(frame[name], source)
    gaps = dict(zip(frame.columns.tolist(), frame.isna().to_numpy().T, strict=True))
    counts = None if weights is None else _weights(data, weights, source)
    if counts is not None:
        gaps[weights if isinstance(weights, str) else "weights"] = np.isnan(counts)
    complete = ~reduce(np.logical_or, gaps.values(), np.zeros(len(frame), bool))
    missing = {name: count for name, gap in gaps.items() if (count := int(np.count_nonzero(gap)))}
    used = complete if counts is None else complete & (counts > 0)
    if not used.any():
        cause = f" Missing values: {listed(missing)}." if missing else ""
        raise SimkitError(f"{source} has no complete row{'' if counts is None else ' with weight'}.{cause}")
    frame = frame if used.all() else frame[used]
    batch = batch_of(frame, None if counts is None else counts[used])
    check_finite(frame, batch, formula, source)
    return Sample(
        source, frame, batch, _outcome(formula, frame, batch, source), int((~complete).sum()), missing
    )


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


def select_columns(data: pd.DataFrame, names: Iterable[str], source: str) -> pd.DataFrame:
    """Give the named columns, each as floats, text or categories."""
    places = {}
    for name in sorted(names):
        if name not in data.columns:
            hint = " A name with spaces or signs goes in `backticks`." * any(
                name in str(other) and not str(other).isidentifier() for other in data.columns
            )
            raise SimkitError(f"{source}: {unknown('column', name, data.columns)}{hint}")
        places[name] = data.columns.get_loc(name)
        if not isinstance(places[name], int | np.integer):
            raise SimkitError(f"{source} has two columns named {name!r}. Rename one.")
    plain = _plain_numbers(data.take(list(places.values()), axis=1))
    columns = {
        name: plain[name] if name in plain else _typed(data[name].infer_objects(), source).array
        for name in places
    }
    return pd.DataFrame(columns, index=data.index)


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
    for part in (*(factor.expression for factor in formula.factors), *formula.offsets, *formula.strata):
        _evaluated(part, batch.columns, frame, source)


def listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} in {name}" for name, count in counts.items())


def _plain_numbers(frame: pd.DataFrame) -> dict[str, Floats]:
    """Take the columns that are floats as they stand, all at once: pandas is slow to hand them out singly."""
    places = [
        place for place, kind in enumerate(frame.dtypes) if isinstance(kind, np.dtype) and kind.kind in "biuf"
    ]
    chosen = frame.take(places, axis=1)
    values = chosen.to_numpy(dtype=np.float64).T
    too_long = (np.abs(values) >= 2**53).any(axis=1)
    return {name: values[place] for place, name in enumerate(chosen.columns.tolist()) if not too_long[place]}


def _factors(frame: pd.DataFrame) -> list[str]:
    kinds = zip(frame.columns.tolist(), frame.dtypes, strict=True)
    return [name for name, kind in kinds if not pd.api.types.is_numeric_dtype(kind)]


def _typed(column: pd.Series, source: str) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        numbers = pd.api.types.is_numeric_dtype(column.cat.categories)
        return column.cat.rename_categories(float if numbers else str)
    if column.dtype.kind in "mMc":
        raise SimkitError(
            f"{source}: column {column.name!r} holds {column.dtype} values. Turn them into numbers or text."
        )
    kind = pd.api.types.infer_dtype(column)
    if column.dtype.kind in "biuf" or kind in (
        "boolean",
        "integer",
        "floating",
        "mixed-integer-float",
        "decimal",
    ):
        numbers = column.astype("Float64") if column.dtype == object else column
        values = numbers.to_numpy(dtype=np.float64, na_value=np.nan)
        if kind == "integer" and np.nanmax(np.abs(values), initial=0) >= 2**53:
            return column.astype("string")  # as floats, long identifiers would merge
        return pd.Series(values, name=column.name)
    text = column.astype("string")
    words = {word: word.casefold() for word in text.dropna().unique()}
    if len(set(words.values())) < len(words) and set(words.values()) <= {*AFFIRMATIVE, *NEGATIVE}:
        return text.str.casefold()
    return text


def _is_spoilt(column: pd.Series) -> bool:
    """Tell numbers with stray words from labels, lest a measurement turn into a factor unnoticed."""
    if not isinstance(column.dtype, pd.StringDtype):
        return False
    counts = column.value_counts()
    pattern = f"{NUMBER}|{COMMA_NUMBER}|{GROUPED_DIGITS}"
    if len(counts) > max(2, min(MOST_NUMBERED_LABELS, counts.sum() / 3)):
        pattern += r"|\W{0,3}\d.*"
    numbers = np.asarray(counts.index.str.strip().str.fullmatch(pattern), dtype=bool)
    return bool(numbers.any() and (2 * counts[numbers].sum() >= counts.sum() or numbers.mean() > 0.5))


def _check_spelling(column: pd.Series, source: str) -> None:
    """Refuse labels such as Male and male, which may be one level or, like the genotypes Aa and aa, two."""
    commonest: dict[str, str] = {}
    for word in column.value_counts().index:
        if (usual := commonest.setdefault(word.strip().casefold(), word)) != word:
            raise SimkitError(
                f"{source}, row {column.index[column.isin([word]).argmax()]}: column {column.name!r} has "
                f"{word!r} here and {usual!r} elsewhere. Spell them alike, or put a covariate's name in C() "
                "if they are different levels."
            )


def _labelled(formula: Formula) -> set[str]:
    """Find the variables that the formula itself treats as labels."""
    declared = [factor.expression for factor in formula.factors if factor.coding == "C"] + [*formula.strata]
    parts = (formula.outcome, *(factor.expression for factor in formula.factors))
    compared = [part for part in parts if not isinstance(part.root, Name) and set(part.text) & set("'\"")]
    bare = [part for part in declared if isinstance(part.root, Name)]
    return {name for part in bare + compared for name in part.names}


def _as_numbers(frame: pd.DataFrame, name: str, source: str) -> Floats:
    try:
        return numeric_column(frame, name, source)
    except SimkitError as error:
        raise SimkitError(f"{error} If a covariate's values are labels, put its name in C().") from None


def _weights(data: pd.DataFrame, weights: Any, source: str) -> Floats:
    if isinstance(weights, str):
        counts = numeric_column(select_columns(data, [weights], source), weights, source)
    elif np.shape(weights) != (len(data),):
        raise SimkitError(f"weights must be a column's name, or one number for each of the {len(data)} rows.")
    elif isinstance(weights, pd.Series) and not weights.index.equals(data.index):
        raise SimkitError("the weights have another index than the data. Make them a column, and name it.")
    else:
        counts = numeric_column(pd.DataFrame({"weights": np.asarray(weights)}, data.index), "weights", source)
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
    values = _evaluated(formula.outcome, batch.columns, frame, source)
    return pd.Series(values, frame.index, name=formula.outcome.text)


def _evaluated(part: Expression, columns: Mapping[str, Any], frame: pd.DataFrame, source: str) -> Any:
    try:
        values = np.broadcast_to(part.evaluate(columns), (1, len(frame)))[0]
    except (SimkitError, ValueError) as error:
        raise SimkitError(f"{source}: in {part.text}: {error}") from None
    if not is_label(values) and not (finite := np.isfinite(values)).all():
        first = int(finite.argmin())
        cells = ", ".join(f"{name} is {frame[name].iloc[first]}" for name in sorted(part.names))
        cause = "" if isinstance(part.root, Name) else f", so {part.text} is {values[first]}"
        raise SimkitError(
            f"{source}, row {frame.index[first]}: {cells}{cause}. A model needs finite numbers: "
            "correct the value, or change the term."
        )
    return values
