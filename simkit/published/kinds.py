"""Tell how a measure's Monte Carlo error behaves: as a rate's, a variance's, or a mean's."""

from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np

from simkit.estimands.rows import Rows
from simkit.inference.estimates import Status
from simkit.language.expressions import Expression
from simkit.measures.builtin import MEASURES
from simkit.measures.columns import COLUMNS, columns_of
from simkit.measures.custom import read_measure

_SPREADS = ("variance", "mse", "rmse", "empirical_se", "sd")


class Kind(NamedTuple):
    """A measure is `offset + slope * x`, where x is a rate, a spread or a plain average."""

    name: Literal["rate", "spread", "plain"]
    offset: float = 0.0
    slope: float = 1.0
    denominator: str = "replicates"  # the summary column that counts what a rate is a share of


def kind_of(measure: str, own_measures: Mapping[str, str], factors: Mapping[str, Any]) -> Kind:
    """Give a built-in measure its kind, and a study's own measure that of what it is a multiple of."""
    if measure not in own_measures:
        if measure in MEASURES and MEASURES[measure].unit == "share":
            return Kind("rate", denominator=MEASURES[measure].denominator)
        return Kind("spread" if measure in _SPREADS else "plain")
    own = read_measure(own_measures[measure])
    (symbol,) = own.outer.names - set(factors)
    points = np.array([0.0, 1.0, 0.3, 0.01, 70.0])
    with np.errstate(all="ignore"):
        values = np.asarray(own.outer.evaluate({**factors, symbol: points}), dtype=float)
        offset, slope = float(values[0]), float(values[1] - values[0])
        if not (slope and np.isfinite(slope) and np.allclose(values, offset + slope * points, 1e-9, 0)):
            return Kind("plain")
        if own.inner is not None and own.source == "mean" and (height := _height(own.inner, factors)):
            return Kind("rate", offset, slope * height, f"n_{measure}")
    return kind_of(own.source, {}, factors)._replace(offset=offset, slope=slope)


def _height(inner: Expression, factors: Mapping[str, Any]) -> float | None:
    """Give c if an expression is only ever 0 or c, as `estimate < truth` and 100 times that are."""
    if inner.names.isdisjoint(COLUMNS):
        return None
    rows = _made_up_rows()
    values = inner.evaluate({**factors, **columns_of(rows, inner.names), "truth": rows.estimate[::-1]})
    values = np.asarray(values, dtype=float)
    heights = np.unique(values[np.isfinite(values) & (values != 0)])
    return None if len(heights) > 1 else float(heights[0]) if len(heights) else 1.0


@cache
def _made_up_rows() -> Rows:
    """Make replicates whose columns range over many orders of magnitude."""
    rng, count = np.random.default_rng(0), 2000
    sizes = 10 ** rng.uniform(-8, 8, (4, count))
    estimate, lower, upper = sizes[:3] * rng.choice([-1, 1], (3, count))
    status, separation = rng.integers(len(Status), size=count), rng.integers(3, size=count)
    counts = (10 ** rng.uniform(-1, 6, (2, count))).astype(np.int64)
    codes = status.astype(np.int8), separation.astype(np.int8)
    return Rows(
        estimate,
        sizes[3],
        lower,
        upper,
        rng.random(count) ** 3,
        *codes,
        counts[0],
        counts[1] * 1.0,
        counts[0],
    )
