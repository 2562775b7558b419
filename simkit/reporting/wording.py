"""Name methods and scenarios in a sentence."""

from collections.abc import Iterable

import pandas as pd


def listed(names: Iterable[str]) -> str:
    *first, last = names
    return f"{', '.join(first)} and {last}" if first else last


def methods_of(rows: pd.DataFrame) -> str:
    return listed(rows["method"].unique())


def cell_of(row: pd.Series) -> str:
    return f"{row['method']}{place_of(row)}"


def place_of(row: pd.Series) -> str:
    return f" at {row['scenario']}" if "=" in row["scenario"] else ""
