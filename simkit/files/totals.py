"""Refuse rows of totals, which would pass for more observations."""

import re

import numpy as np
import pandas as pd

from simkit.errors import SimkitError

_WORDS = r"(?:sub)?tota[al]\w*|sum(?:m?[ae])?|alle?|overall|both|combined|pooled|\w*gesamt\w*"
TOTAL = rf"(?i)\w ?\+ ?\w|(?:\b|_)(?:{_WORDS})(?:\b|_)"


def refuse_totals(frame: pd.DataFrame, source: str) -> None:
    """Look for rows that add up the others, and are labelled so or stand unlabelled at either end."""
    if len(frame) < 3:
        return
    numbers = np.nan_to_num(
        frame.select_dtypes("number").to_numpy(float, na_value=np.nan), posinf=0, neginf=0
    )
    # A total is the largest number in its column, so only a few rows need be read.
    for place, cells in enumerate(frame.iloc[[*numbers.argmax(axis=0), 0, -1]].to_numpy(object).T):
        if any(isinstance(cell, str) and re.search(TOTAL, cell) for cell in cells):
            flagged, tolerance = frame.iloc[:, place].astype("str").str.contains(TOTAL), 1e-3  # for rounding
        elif pd.isna(cells[-2:]).any():
            flagged, tolerance = frame.iloc[:, place].isna(), 0
        else:
            continue
        for totals, parts in zip(numbers[flagged].T, numbers[~flagged].T, strict=True):
            # Subtotals beside a grand total count each row twice.
            adds_up = np.isclose(totals.sum(), parts.sum() * np.array([1, 2, 3]), tolerance).any()
            # These tell totals from an arm called `both`, and from small numbers that add up by chance.
            few = len(totals) < len(parts) and 2 * len(set(totals)) >= len(totals)
            if adds_up and few and totals.max() > max(parts.max(), 0 if tolerance else 10):
                raise SimkitError(
                    f"{source}, row {flagged.idxmax()}: this is a row of totals, not data, so its "
                    f"observations would count twice. Delete every such row (see column {flagged.name!r}), "
                    "or give it another label if it is data."
                )
