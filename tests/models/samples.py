"""Designs built from plain arrays and stored tables, and comparisons of whole fits."""

from pathlib import Path

import numpy as np
import pandas as pd

from simkit.design.matrices import Design
from simkit.inference.estimates import STATUS_NAMES
from simkit.models.registry import fit_model, make_settings

REFERENCE = Path(__file__).parent.parent / "reference"
NUMBERS = ("estimate", "se", "lower", "upper", "p_value")


def design_of(y, *columns, intercept=True, weights=None, offset=None, strata=None, categories=2):
    """Make a batch of one, with terms x1, x2, ..."""

    def row(values, kind=float):
        return None if values is None else np.array([values], dtype=kind)

    terms = ("Intercept",) * intercept + tuple(f"x{j + 1}" for j in range(len(columns)))
    X = row([np.ones(len(y))] * intercept + list(columns))
    return Design(
        terms, X, row(y), np.array([len(y)]), row(weights), row(offset), row(strata, np.int64), categories
    )


def fit(model, design, **options):
    """Give the first replicate's table."""
    estimates = fit_model(design, make_settings(model, **options))
    table = pd.DataFrame({name: getattr(estimates, name)[0] for name in NUMBERS}, index=estimates.terms)
    return table.assign(status=[STATUS_NAMES[code] for code in estimates.status[0]])


def stacked(frame, columns):
    """Make a batch from a table whose column `set` numbers the replicates."""
    replicate, row = pd.factorize(frame["set"])[0], frame.groupby("set").cumcount().to_numpy()

    def spread(name):
        values = np.zeros((replicate.max() + 1, row.max() + 1))
        values[replicate, row] = frame[name]
        return values

    X = np.stack([np.ones_like(spread("y")), *map(spread, columns)], axis=1)
    offset = spread("offset") if "offset" in frame else None
    return Design(("Intercept", *columns), X, spread("y"), np.bincount(replicate), offset=offset)


def assert_same(found, expected, tolerance=1e-6):
    pd.testing.assert_frame_equal(found, expected, rtol=tolerance, atol=tolerance)
