"""Read a column of a data set as numbers or as levels, by what it holds and how the formulas use it.

Studies and `simkit.fit` both come here, so that they read a file alike.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_numeric_dtype

from simkit.design.layout import in_alphabetical_order, level_name
from simkit.errors import SimkitError
from simkit.files.cells import ANY_NUMBER, MISSING, SPREADSHEET_ERROR, widened
from simkit.files.data_files import Table
from simkit.study.labels import check_compared
from simkit.study.uses import Use, Uses, labels_in

AFFIRMATIVE = ("yes", "true")
NEGATIVE = ("no", "false")
LONG_NUMBER = 1e15  # from here on, a level's name and then a float drop the last digits of an identifier
GROUPED_DIGITS = "[-+]?[0-9]{1,3}(?:[ \xa0\u202f'’.,][0-9]{3})+(?:[.,][0-9]+)?"
# A few values such as "10 mg" or "18-24" are groups. Many are a measurement with its unit, or dates.
MOST_NUMBERED_LABELS = 10
STRAY_SHARE = 0.05  # of the rows. A number that is rarer than this among labels may be a slip.
NO_ANSWER = (
    r"(?i)missing|refus|declin|unknown|n[o'’]?t (?:know|appl|ans|ask|rec|meas|stat|avail)|no answer|^n/?a$"
)


def read_column(table: Table, name: str, uses: Uses = frozenset()) -> pd.Series:
    """Give a column as floats, text or categories. One that is not used is never refused for its values."""
    column = _by_type(table, table.frame.iloc[:, table.place(name)], name, uses)
    if (compared := labels_in(uses)) and not is_numeric_dtype(column):
        is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
        present = list(column.cat.categories if is_categorical else column.dropna().unique())
        if is_categorical:  # the labels have taken the values' place
            present += [label.strip() for label in table.value_labels.get(name, {}).values()]
        try:
            # A frame may be one of many subsets or replicates, each of which may lack a level.
            check_compared(name, compared, map(str, present), are_all=table.is_file)
        except SimkitError as error:
            raise SimkitError(f"{table.source}: {error}") from None
    return column


def _by_type(table: Table, column: pd.Series, name: str, uses: Uses) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        if is_numeric_dtype(column.cat.categories) and not (abs(column.cat.categories) >= LONG_NUMBER).any():
            return column.cat.rename_categories(widened(column.cat.categories.to_series()).to_numpy())
        # pandas mixes labels with numbers when it reads a Stata column that has labels on some values only.
        if not column.cat.categories.inferred_type.startswith("mixed") or column.nunique() <= 2:
            column = column.cat.rename_categories(str)
            return column.mask(column.str.fullmatch(rf"\s*{SPREADSHEET_ERROR}?\s*", na=False))
    elif column.dtype.kind in "mMc" and uses - {Use.LEVELS}:
        raise SimkitError(
            f"{table.source}: column {name!r} holds {column.dtype} values. Turn them into numbers or text."
        )
    elif name in table.value_labels and is_numeric_dtype(column):
        return _labelled(table, widened(column), table.value_labels[name], uses)
    elif is_numeric_dtype(column):
        return _numbers_or_codes(table, column, uses)
    elif infer_dtype(column) in ("boolean", "integer", "floating", "mixed-integer-float", "decimal"):
        return _numbers_or_codes(table, column.mask(column.isna(), np.nan), uses)
    return _text(table, column, uses)


def levels_of(column: pd.Series) -> list[Any]:
    """List the values that occur: in a categorical column's own order, else sorted as R sorts them."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return list(column.cat.remove_unused_categories().cat.categories)
    if is_numeric_dtype(column):
        return sorted(column.dropna().unique().tolist())
    return in_alphabetical_order(column.dropna().unique())


def _numbers_or_codes(table: Table, column: pd.Series, uses: Uses) -> pd.Series:
    """Keep the spelling of codes that floats would merge: 1.1 and 1.10, or long identifiers."""
    numbers, as_numbers = widened(column), bool(uses & {Use.TERM, Use.OUTCOME, Use.NUMBER})
    if as_numbers and Use.LEVELS not in uses:
        return numbers
    if (long := numbers.abs().between(LONG_NUMBER, np.inf, inclusive="left")).any():
        text = _as_typed(table, column)
        if text[long].str.fullmatch(r"-?\d+").all() and not as_numbers:
            return text
        if Use.LEVELS in uses and (lost := numbers.abs() >= 2**53).any():
            raise SimkitError(
                f"{table.cell(text, lost)}, which is too long for a float to tell from its neighbours. "
                "Store identifiers as text or as integers."
            )
    if table.cells is None or not uses:
        return numbers
    text = _as_typed(table, column)
    if labels_in(uses) and not as_numbers:
        return text
    spellings = text.dropna().drop_duplicates()
    if not (repeated := numbers[spellings.index].duplicated()).any():
        return numbers
    second = repeated.idxmax()
    first = text[numbers == numbers[second]].iloc[0]
    # Programs write 1.0 for 1, but none writes both 1.1 and 1.10.
    if as_numbers or spellings.str.replace(r"[.,]0+$", "", regex=True).nunique() == (~repeated).sum():
        raise SimkitError(
            f"{table.source}, row {second}: column {column.name!r} has {text[second]!r} here and {first!r} "
            "elsewhere, which may be one number or two codes. Spell them alike, or start each code with a "
            "letter."
        )
    return text


def _as_typed(table: Table, column: pd.Series) -> pd.Series:
    if table.cells is not None:
        return table.cells[column.name]
    return column.astype(object).astype("str")  # by way of objects, integers with gaps keep every digit


def _labelled(table: Table, values: pd.Series, labels: Mapping[Any, str], uses: Uses) -> pd.Series:
    """Choose between the values of a Stata, SPSS or SAS column and their labels."""
    codes = np.unique(values.dropna())
    known = {code: labels[code].strip() for code in codes if labels.get(code, "").strip()}
    names = {code: known.get(code, level_name(code)) for code in codes}
    complete, distinct = len(known) == len(codes), len(set(names.values())) == len(codes)
    name, levels = values.name, list(dict.fromkeys(names.values()))
    either = f"Write C({name}) for a level for each value, or I(1 * {name}) for the values as numbers."
    if Use.TERM in uses and not distinct:
        repeated = pd.Series(names).loc[lambda texts: texts.duplicated()].iloc[0]
        raise SimkitError(
            f"{table.source}: column {name!r} has the label {repeated!r} on several values, which may be one "
            f"level or more. Write C({name}) to keep them apart, or a condition such as "
            f"I({name} == {repeated!r})."
        )
    if Use.TERM in uses and complete and Use.NUMBER in uses:
        raise SimkitError(
            f"{table.source}: column {name!r} is used by its labels and by its values. {either}"
        )
    if Use.TERM in uses and not complete and 2 * len(known) > len(codes) and Use.LEVELS not in uses:
        raise SimkitError(
            f"{table.cell(values, values.notna() & ~values.isin(known))}, which has no label, unlike most of "
            f"its values. So it may be a factor or a measurement. {either}"
        )
    as_numbers = Use.NUMBER in uses or (not complete and uses & {Use.TERM, Use.OUTCOME})
    if as_numbers and Use.LEVELS not in uses:
        _check_missing_codes(table, values, codes, known)
    if as_numbers or not (labels_in(uses) or (complete and distinct)):
        return values
    return values.map(names).astype(pd.CategoricalDtype(levels, ordered=True))


def _check_missing_codes(table: Table, values: pd.Series, codes: Any, known: Mapping[float, str]) -> None:
    """Refuse a code such as 99 for `refused`, which its label or its distance from the rest gives away."""
    suspects = [code for code, text in known.items() if re.search(NO_ANSWER, text)]
    if known and len(unlabelled := np.setdiff1d(codes, list(known))):
        # Split the values where they jump, and suspect the runs that hold nothing but labelled ones.
        jumps = np.flatnonzero(np.diff(codes) > np.diff(unlabelled).max(initial=1)) + 1
        suspects += [run[0] for run in np.split(codes, jumps) if not np.isin(run, unlabelled).any()]
        suspects += [code for code in known if code < 0 <= unlabelled[0]]
    if suspects:
        raise SimkitError(
            f"{table.cell(values, values == suspects[0])}, with the label {known[suspects[0]]!r}. That may "
            "be a number or a code for a missing value. In the file, set it to missing or remove the label."
        )


def _text(table: Table, column: pd.Series, uses: Uses) -> pd.Series:
    text, labels = column.astype("str"), labels_in(uses)
    if Use.NUMBER in uses and not labels and Use.LEVELS not in uses:
        return table.numbers(text)
    counts = text.value_counts()
    errors = counts.index.str.fullmatch(rf"\s*{SPREADSHEET_ERROR}?\s*")
    # pandas stores numbers as text if it meets a mark for a gap that it does not know.
    by_choice = infer_dtype(column) == "string" and not (errors | counts.index.isin(MISSING)).any()
    if errors.any():
        text, counts = text.mask(text.isin(counts.index[errors])), counts[~errors]
    if uses and len(counts) <= 20 and set(counts.index.str.casefold()) <= {*AFFIRMATIVE, *NEGATIVE}:
        # Yes and yes are surely one answer. Spell it as the formula does, or else as most cells do.
        spelling = {word.casefold(): word for word in (*counts.index[::-1], *labels)}
        respelt = {word: usual for word in counts.index if (usual := spelling[word.casefold()]) != word}
        return text.replace(respelt) if respelt else text
    if not uses & {Use.TERM, Use.OUTCOME} or Use.LEVELS in uses or counts.empty:
        return text
    if not _holds_numbers(table, text, counts):
        _check_spelling(table, text, counts.index)
        return text
    try:
        numbers = table.numbers(text)
    except SimkitError as error:
        raise SimkitError(f"{error} If a covariate's values are labels, put its name in C().") from None
    if by_choice and table.cells is None and Use.TERM in uses and not numbers.dropna().isin([0, 1]).all():
        raise SimkitError(
            f"{table.cell(text, text.notna())}, stored as text, which may be a code or a number. Write "
            f"C({text.name}) for a level for each value, or I(1 * {text.name}) for numbers."
        )
    return numbers


def _holds_numbers(table: Table, text: pd.Series, counts: pd.Series) -> bool:
    """Tell numbers with stray words from labels, and refuse labels with stray numbers."""
    words = counts.index.str.strip()
    numeric = words.str.fullmatch(f"{ANY_NUMBER}|{GROUPED_DIGITS}")
    if len(counts) > max(2, min(MOST_NUMBERED_LABELS, counts.sum() / 3)):
        numeric |= words.str.fullmatch(r"\W{0,3}\d.*")
    if not numeric.any():
        return False
    share = counts[numeric].sum() / counts[~words.isin(MISSING)].sum()
    if share < 0.5 and (share < STRAY_SHARE or numeric.mean() > 0.5):
        # A level of a row or two would have an infinite estimate.
        own_level = (
            f" If it is a level of its own, write C({text.name})." if counts[numeric].min() > 2 else ""
        )
        raise SimkitError(
            f"{table.cell(text, text.isin(counts.index[numeric]))} among labels such as "
            f"{counts.index[~numeric][0]!r}. Make the column all labels or all numbers, and leave a cell "
            f"empty if its value is missing.{own_level}"
        )
    return bool(share >= 0.5)


def _check_spelling(table: Table, text: pd.Series, commonest_first: Iterable[str]) -> None:
    """Refuse labels such as Male and male, which may be one level or, like the genotypes Aa and aa, two."""
    spellings: dict[str, str] = {}
    for word in commonest_first:
        if (usual := spellings.setdefault(word.strip().casefold(), word)) != word:
            raise SimkitError(
                f"{table.cell(text, text == word)} here and {usual!r} elsewhere. Spell them alike, or put a "
                "covariate's name in C() if they are different levels."
            )
