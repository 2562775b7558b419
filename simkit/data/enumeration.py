"""Every outcome of a fixed design, with its probability.

Rows with the same covariates and risk are exchangeable, so an outcome is a count of events for each such
pattern. Its data set has two weighted rows for each pattern: the events and the non-events.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
from scipy.special import gammaln, xlog1py, xlogy

from simkit.data.layouts import outcome_of
from simkit.data.requirement import meets_requirement
from simkit.data.solving import population_of
from simkit.design.batch import Batch, distinct_rows
from simkit.errors import SimkitError
from simkit.language.tree import Name
from simkit.numerics.arrays import Floats, Integers
from simkit.study.process import KEEP, Process
from simkit.study.source import placed

MAX_OUTCOMES = 5_000_000
BLOCK = 4096


@dataclass(frozen=True, eq=False)
class Enumeration:
    outcome: str
    covariates: dict[str, Any]  # by pattern, as are the next two
    sizes: Integers
    risks: Floats
    allowed: Integers | None = None  # the outcomes that meet `require`
    mass: float = 1.0  # their total probability

    @property
    def possible(self) -> list[int]:
        """Count each pattern's possible numbers of events."""
        return np.where((self.risks == 0) | (self.risks == 1), 1, self.sizes + 1).tolist()

    @property
    def count(self) -> int:
        return prod(self.possible) if self.allowed is None else len(self.allowed)

    def outcomes(self, start: int, stop: int) -> tuple[Batch, Floats]:
        """Give a range of outcomes, and their probabilities."""
        numbers = np.arange(start, stop) if self.allowed is None else self.allowed[start:stop]
        events = np.empty((len(numbers), len(self.sizes)))
        probabilities = np.full(len(numbers), 1 / self.mass)
        for pattern, possible in reversed(list(enumerate(self.possible))):
            numbers, k = np.divmod(numbers, possible)
            size, risk = self.sizes[pattern], self.risks[pattern]
            events[:, pattern] = k = k + size * (risk == 1)
            ways = gammaln(size + 1) - gammaln(k + 1) - gammaln(size - k + 1)
            probabilities *= np.exp(ways + xlogy(k, risk) + xlog1py(size - k, -risk))
        columns = {name: np.tile(values, 2)[None] for name, values in self.covariates.items()}
        columns[self.outcome] = np.repeat([1.0, 0.0], len(self.sizes))[None]
        weights = np.concatenate([events, self.sizes - events], axis=1)
        return Batch(columns, np.full(len(events), weights.shape[1]), weights), probabilities


@lru_cache(maxsize=16)
def enumeration_of(process: Process) -> Enumeration:
    """List a scenario's outcomes, or refuse a design that is not fixed or is too large."""
    with placed(process.places["replicates"]):
        enumeration = _patterns(process)
        if enumeration.count > MAX_OUTCOMES:
            digits = np.log10(enumeration.possible).sum()
            raise SimkitError(
                f"the {len(enumeration.sizes):,} covariate patterns have about 10^{digits:.1f} outcomes, "
                "and the limit "
                f"for enumeration is {MAX_OUTCOMES:,}. Use fewer distinct values or rows, "
                "or a count of replicates."
            )
    if process.require is None:
        return enumeration
    allowed, mass = [], 0.0
    for start in range(0, enumeration.count, BLOCK):
        batch, probabilities = enumeration.outcomes(start, min(start + BLOCK, enumeration.count))
        passed = meets_requirement(process, batch)
        allowed.append(start + np.flatnonzero(passed))
        mass += probabilities[passed].sum()
    if not mass > 1e-300:
        raise SimkitError(f"{process.places['require']}: no outcome meets it. Weaken it.")
    return replace(enumeration, allowed=np.concatenate(allowed), mass=mass)


def _patterns(process: Process) -> Enumeration:
    outcome = process.formula.outcome.root
    if process.validation:
        raise SimkitError(
            "a `validation` sample is random, so it cannot be enumerated. Give a count of replicates."
        )
    if process.sampling.by_outcome or process.resample:
        raise SimkitError(
            "enumeration needs a fixed design, so rows cannot be resampled or sampled by outcome."
        )
    if (
        process.formula.others
        or not isinstance(outcome, Name)
        or outcome_of(process, process.formula.outcome).kind != "binary"
    ):
        raise SimkitError("enumeration needs an outcome that is a variable with the values 0 and 1.")
    read = (process.analysed | process.selectors) - {outcome.name}
    if name := min(read - process.held, default=None):
        raise SimkitError(
            f"enumeration needs a fixed design, but {'`keep`' if name == KEEP else repr(name)} is random. "
            "Use groups(), a list or a table, list it under `fixed`, or give a count of replicates."
        )
    population = population_of(process, [*read, outcome.name], 1).whole()
    shared = [
        name
        for name in population.names
        if getattr(process.variables[name], "per", None) and name not in process.held
    ]
    if shared or not population.exact:
        name = [
            *shared,
            *(name for name, _ in population.dimensions),
            *sorted(population.base.columns.keys() - process.held),
        ][0]
        raise SimkitError(
            f"enumeration needs each row's risk, but it depends on the random {name!r}. "
            "List it under `fixed`."
        )
    weights = population.weights
    rows = np.asarray(population.kept(weights > 0)).any(axis=0)
    if not rows.any():
        raise SimkitError("no row passes `keep`.")
    risks = (
        np.where(weights > 0, weights * population.columns[outcome.name], 0).sum(axis=0) / weights.sum(axis=0)
    )[rows]
    covariates = {name: population.columns[name][0][rows] for name in sorted(read)}
    first, patterns = distinct_rows([*covariates.values(), risks], len(risks))
    counts = population.base.counts if population.base.columns else np.array([process.sampling.n])
    sizes = np.bincount(patterns, counts[rows]).astype(np.int64)
    return Enumeration(
        outcome.name, {name: each[first] for name, each in covariates.items()}, sizes, risks[first]
    )
