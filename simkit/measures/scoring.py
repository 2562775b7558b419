"""Apply `drop_if`, `fallback` and `failures` to a scenario's fits. The summary and the figures share this."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from simkit.estimands.rows import NUMBERS, Rows, Truth
from simkit.language.expressions import Expression
from simkit.measures.columns import evaluate
from simkit.measures.parts import Patched, flags_of
from simkit.numerics.arrays import Flags
from simkit.simulation.plan import Pair


class Scored(NamedTuple):
    """One method's replicates of one estimand. Flags are None where their setting is not in use."""

    rows: Rows  # after `drop_if` and `fallback`
    dropped: Flags | None  # met `drop_if`, whether or not the fallback then replaced them
    replaced: Flags | None  # took the fallback's result
    kept: Flags | None  # remain after listwise deletion

    def affected(self) -> dict[str, Flags]:
        """Flag the replicates that each setting affects, under the name of the column that counts them."""
        none = np.broadcast_to(False, len(self.rows.status))
        return {
            "n_dropped": none if self.dropped is None else self.dropped,
            "n_fallback": none if self.replaced is None else self.replaced,
            "n_excluded": none if self.kept is None else ~self.kept,
        }

    def counts(self) -> dict[str, int]:
        return {name: int(np.count_nonzero(flags)) for name, flags in self.affected().items()}


@dataclass
class Scoring:
    """A scenario's fits as they were made, and what the study asks to be done about failures."""

    load: Callable[[str, str], Rows]
    truths: Mapping[Pair, Truth]  # has every pair of the scenario
    conditions: Mapping[str, Expression | None]  # each method's `drop_if`, with the factors filled in
    fallbacks: Mapping[str, str | None]
    listwise: bool
    _complete: tuple[str, Flags] | None = field(default=None, init=False)

    def scored(self, method: str, estimand: str) -> Scored:
        """Give the replicates as the measures see them. No stored fit is altered."""
        return Scored(*self._handled(method, estimand), self._kept(estimand) if self.listwise else None)

    def _handled(
        self, method: str, estimand: str, tried: tuple[str, ...] = ()
    ) -> tuple[Rows, Flags | None, Flags | None]:
        # A dropped fit is a failed one, so `drop_if: separated` with `fallback: firth` is the usual
        # "Firth's method where the data are separated".
        rows, condition, fallback = (
            self.load(method, estimand),
            self.conditions[method],
            self.fallbacks[method],
        )
        dropped = replaced = None
        if condition is not None:
            known = {"truth": self.truths[method, estimand].value, "estimand": estimand}
            # A missing condition drops nothing.
            dropped = flags_of(rows, lambda part: np.abs(evaluate(condition, part, known)) > 0)
            blanked: dict[str, Any] = {name: Patched(getattr(rows, name), dropped) for name in NUMBERS}
            rows = replace(rows, **blanked)
        if fallback is not None and fallback not in tried and (fallback, estimand) in self.truths:
            failed = ~_has_estimate(rows)
            if failed.any():
                other, _, _ = self._handled(fallback, estimand, (*tried, method))
                replaced = failed & _has_estimate(other)
                merged: dict[str, Any] = {
                    name: Patched(getattr(rows, name), replaced, getattr(other, name))
                    for name in (*NUMBERS, "status")
                }
                rows = replace(rows, **merged)
        return rows, dropped, replaced

    def _kept(self, estimand: str) -> Flags:
        """Flag the replicates in which every method has a finite estimate."""
        # Only the latest estimand's flags are held, so that memory does not grow with their number.
        if self._complete is None or self._complete[0] != estimand:
            cells = (self._handled(*pair)[0] for pair in self.truths if pair[1] == estimand)
            self._complete = estimand, reduce(np.logical_and, map(_has_estimate, cells))
        return self._complete[1]


def _has_estimate(rows: Rows) -> Flags:
    return flags_of(rows, lambda part: np.isfinite(part.estimate))
