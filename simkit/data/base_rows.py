"""The rows from which a population starts: held ones, a table's, or those that a user's code draws."""

from typing import Any, NamedTuple

import numpy as np

from simkit.data.drawing import Solved
from simkit.data.streams import Attempt, Candidates, candidate_rows
from simkit.design.batch import distinct_rows
from simkit.numerics.arrays import Integers
from simkit.study.process import Column, Computed, Process

MOST_SAMPLED = 2**16  # rows for each scramble, since a user's function is called for each data set
_MOST_CALLS = 2**11


class BaseRows(NamedTuple):
    columns: dict[str, Any]  # (1, P), or (scrambles, P) if sampled
    counts: Integers  # (P,)
    sampled: bool = False


def base_rows(process: Process, solved: Solved, names: list[str], points: int, scrambles: int) -> BaseRows:
    """Give the distinct rows of those `names` that the population cannot integrate over."""
    held = [name for name in names if name in process.held]
    own = [name for name in names if isinstance(process.variables[name], Computed) and name not in held]
    tables = {name: each.values for name in names if isinstance(each := process.variables[name], Column)}
    if own:
        partners = [
            each.members for each in process.correlations if set(each.members) & set(process.ancestry(own))
        ]
        drawn = process.ancestry(
            {*own, *held, *tables, *(name for members in partners for name in members)} & {*names}
        )
        return _sampled(process, solved, drawn, points, scrambles)
    columns = {}
    if held and process.sampling.n and (process.fixed or not process.resample):
        columns = {name: values[0] for name, values in _draw(process, solved, held, 1, Attempt()).items()}
    if process.resample and tables:  # any row of the table may meet any held row
        rows, others = len(next(iter(tables.values()))), process.sampling.n if columns else 1
        columns = {name: np.tile(each, rows) for name, each in columns.items()}
        columns |= {name: np.repeat(each, others) for name, each in tables.items()}
    if not columns:
        return BaseRows({}, np.ones(1, np.int64))
    ordered = [columns[name] for name in sorted(columns)]
    first, patterns = distinct_rows(ordered, len(ordered[0]))
    return BaseRows({name: values[first][None] for name, values in columns.items()}, np.bincount(patterns))


def _sampled(process: Process, solved: Solved, names: list[str], points: int, scrambles: int) -> BaseRows:
    """Draw whole data sets, because a user's function may look across the rows of one, as a rank does."""
    rows = candidate_rows(process.sampling)
    each = min(-(-min(points, MOST_SAMPLED) // rows), _MOST_CALLS)
    columns = _draw(process, solved, names, each * scrambles, Attempt(purpose="population"))
    stacked = {name: values.reshape(scrambles, -1) for name, values in columns.items()}
    return BaseRows(stacked, np.ones(each * rows, np.int64), sampled=True)


def _draw(process: Process, solved: Solved, names: list[str], count: int, attempt: Attempt) -> dict[str, Any]:
    sample = Candidates(process, solved, (count, candidate_rows(process.sampling)), attempt)
    sample.add(names)
    sample.kept()
    return {name: np.broadcast_to(values, sample.shape) for name, values in sample.columns.items()}
