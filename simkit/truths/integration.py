"""Integrate over a scenario's population, with more points until the answer is accurate."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from simkit.data.base_rows import MOST_SAMPLED
from simkit.data.layouts import population_key
from simkit.data.population import NothingKept, Population
from simkit.data.population_cache import remembered
from simkit.data.solving import population_of
from simkit.estimands.rows import Truth
from simkit.language.expressions import Expression
from simkit.language.functions import numeric
from simkit.language.tree import Name
from simkit.numerics.arrays import Floats
from simkit.study.process import KEEP, Computed, Process

SCRAMBLES = 8
FEWEST_POINTS = 2**8
ENOUGH_CELLS = 2**23  # points times variables, beyond which no more points are added


class Values(NamedTuple):
    """A truth on each scramble of the points. An exact one has just one."""

    values: Floats
    se: float  # of an estimate from one observation
    cells: float  # the work that it took; infinite if more points cannot be had
    note: str = ""  # why there is no value

    @property
    def value(self) -> float:
        return float(self.values.mean())

    @property
    def error(self) -> float:
        count = len(self.values)
        return float(self.values.std(ddof=1) / np.sqrt(count)) if count > 1 else 0.0

    @property
    def promised(self) -> float:
        return float(np.fmax(1e-3 * abs(self.value), 1e-4 * self.se))


type OnPoints = Callable[[int], Values]


def refinements(on_points: OnPoints, enough_cells: float) -> Iterator[Values]:
    """Give the values on more and more points. Only the last may have a note."""
    points = FEWEST_POINTS
    while True:
        try:
            found = on_points(points)
        except NothingKept:
            if points >= 2**17:
                raise
            found = Values(np.array([]), np.nan, 0, "too few points")
        if found.cells > enough_cells:
            yield found
            return
        if not found.note:  # with a note, a rare level may just have got no point yet
            yield found
        points *= 2 if not found.note and found.error < found.promised else 4


def to_accuracy(on_points: OnPoints, source: str, sampled: bool) -> Truth:
    """Average over scrambles, with more points until the error is a third of what is promised."""
    for found in refinements(on_points, ENOUGH_CELLS):
        if found.note:
            return Truth(np.nan, 0.0, "none", found.note)
        if 3 * found.error <= found.promised:
            break
    if found.error > 10 * found.promised and not sampled:
        return Truth(
            np.nan, 0.0, "none", "it cannot be computed accurately, as when a covariate has very long tails"
        )
    return Truth(without_noise(found), found.error, source)


def without_noise(found: Values) -> float:
    """What is 0 but for rounding must not become the denominator of a relative bias."""
    return 0.0 if abs(found.value) <= max(1e-10 * found.se, 3 * found.error) else found.value


def is_sampled(process: Process, names: Iterable[str]) -> bool:
    """Tell a population that rests on plain samples, whose larger error is at least well estimated."""
    return any(isinstance(process.variables[name], Computed) for name in process.ancestry({*names, KEEP}))


def cells_of(population: Population, points: int) -> float:
    if population.exact or (population.base.sampled and points >= MOST_SAMPLED):
        return np.inf
    return float(np.prod(population.shape)) * (len(population.names) + 1)


def laid_out(
    process: Process, names: Iterable[str], outcome: Expression, points: int, expected: str
) -> Population:
    """Lay out the points. Where the fewest were not enough, they show how to turn the rest."""
    population = population_of(process, names, points, SCRAMBLES, expected)

    def axis() -> Any:
        pilot = population_of(process, names, FEWEST_POINTS, SCRAMBLES, expected).whole()
        return pilot.steepest_axis(numeric(pilot.value(outcome)))

    key = ("axis", outcome, expected, population_key(process, names))
    if len(population.dimensions) == 1:
        population.turn_to({population.dimensions[0]: 1.0})
    elif points > FEWEST_POINTS and population.dimensions and (found := remembered(key, axis)):
        population.turn_to(found)
    return population


def expected_outcome(process: Process, outcome: Expression, others: frozenset[str]) -> str:
    """Name the outcome if its mean can stand for it, since nothing else that matters reads it."""
    name = outcome.root.name if isinstance(outcome.root, Name) else ""
    return "" if name in process.ancestry(others | process.selectors - {name}) else name
