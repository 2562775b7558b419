"""Decide which cells of text are missing, and which columns of text are numbers."""

import pandas as pd
import pyarrow as pa

NUMBER = r"(?:[-+]?(?:(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[iI]nf(?:inity)?|INF))"
COMMA_NUMBER = r"(?:[-+]?[0-9]*,[0-9]+(?:[eE][-+]?[0-9]+)?)"
ANY_NUMBER = f"(?:{NUMBER}|{COMMA_NUMBER})"
TWO_READINGS = r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"  # with a decimal mark, or a thousands separator

MISSING = ("", ".", "?", "NA", "na", "N/A", "n/a", "N/a", "n.a.", "N.A.", "NaN", "nan", "NAN", "NULL", "<NA>")
SPREADSHEET_ERROR = r"(?:#[^a-z0-9][^a-z]+[!?]|#N/?[ABDV]|#{3,}|Err:5[0-9]{2})"  # in any language
DASHES = ("-", "--", "–", "—")
# Among words these can be labels: the null hypothesis, a negative test. `none` always is one.
MISSING_AMONG_NUMBERS = (*DASHES, "..", "na", "nan", "null", "missing")


def read_cells(cells: pd.Series, file_mark: str) -> tuple[pd.Series, pd.Series | None]:
    """Give trimmed cells as clean text, and as numbers too if they all are numbers beyond doubt."""
    text = _blank(cells, cells.isin(MISSING))
    if (numbers := _cast(text)) is None:
        text = _cleaned(text)
        numbers = _cast(text.str.replace(",", "."))
    elif decimal_marks(text.head(100)):
        return text, numbers
    return text, None if numbers is None or _in_doubt(text, file_mark) else numbers


def widened(numbers: pd.Series) -> pd.Series:
    """Give 8-byte floats. A 4-byte 0.1 stays 0.1, since 0.100000001 would break ties and pass a cut-off."""
    if numbers.dtype.kind != "f" or numbers.dtype.itemsize >= 8:
        return numbers.astype(float)
    decimals = pa.array(numbers.astype("float32")).cast(pa.string()).cast(pa.float64())
    return numbers.astype(float).where(numbers.astype(float) % 1 == 0, decimals.to_numpy(False))


def decimal_marks(text: pd.Series) -> set[str]:
    """Find the marks that some number uses in a way that no thousands separator is used."""
    sure = text[text.str.fullmatch(ANY_NUMBER) & ~text.str.fullmatch(TWO_READINGS)]
    return {mark for mark in ".," if sure.str.contains(mark, regex=False).any()}


def _in_doubt(text: pd.Series, file_mark: str) -> bool:
    """Tell whether a column has a number such as 3.250 that neither it nor its file settles."""
    marks = [mark for mark in ".," if text.str.contains(mark, regex=False).any()]
    if not marks or not (doubtful := text[text.str.fullmatch(TWO_READINGS)]).size:
        return False
    if decimal_marks(text):
        return len(marks) > 1
    # 850 beside 3.251 suggests thousands. So does 5 beside 3.250, since decimals would be 5.000 or 3.25.
    whole = "[-+]?[1-9][0-9]*" if doubtful.str.endswith("0").any() else "[-+]?[1-9][0-9]{2}"
    return marks != [file_mark] or bool(text.str.fullmatch(whole).any())


def _cast(text: pd.Series) -> pd.Series | None:
    try:
        # A failing cast is slow, so a column of words is turned down on its first cells.
        pa.array(text.head(100)).cast(pa.float64())
        return pa.array(text).cast(pa.float64()).to_pandas().set_axis(text.index).rename(text.name)
    except pa.ArrowInvalid:
        return None


def _cleaned(text: pd.Series) -> pd.Series:
    """Undo what typing and exporting do to cells: accents, stray quotes, minus signs and marks for gaps."""
    codes, words = pd.factorize(text)
    words = pd.Series(words).str.normalize("NFC").str.replace(r"^[−–]([0-9.,]|inf)", r"-\1", regex=True)
    words = words.str.replace('^"([^"]*)"$', r"\1", regex=True)  # the reader leaves quotes after a space
    words = _blank(words, words.isin(MISSING) | words.str.fullmatch(SPREADSHEET_ERROR))
    gaps, numbers = words.str.lower().isin(MISSING_AMONG_NUMBERS), words.str.fullmatch(ANY_NUMBER)
    if numbers.any() and numbers[~gaps & words.notna()].mean() >= 0.5:
        words = _blank(words, gaps)
    elif not words.str.fullmatch(r"\d?\++|\+\d").any():
        words = _blank(words, words.isin(DASHES))
    return pd.Series(words.array.take(codes, allow_fill=True), text.index, name=text.name)


def _blank(text: pd.Series, absent: pd.Series) -> pd.Series:
    return text.mask(absent) if absent.any() else text
