"""Rows that a scenario can produce, with no regard to how often.

Whether one column is a combination of others depends only on which rows can occur. So half of these rows
favour what is rare, and correlations, which rule nothing out, are ignored.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
from scipy.special import ndtr

from simkit.data.base_rows import base_rows
from simkit.data.drawing import Drawing
from simkit.data.inversion import from_uniforms
from simkit.data.solving import solve
from simkit.data.streams import candidate_rows
from simkit.design.batch import distinct_rows
from simkit.language.distributions import DISTRIBUTIONS, Distribution
from simkit.numerics.arrays import Floats
from simkit.numerics.random_streams import generator
from simkit.study.process import KEEP, Process, Variable

DATA_SET = "(data set)"  # numbers the data sets that a user's function drew, whose groups are unrelated

_RARE_SD, _FARTHEST = 1.5, 4.5  # of normal scores


class PossibleRows(Drawing):
    """At least `count` rows, with every distinct held row among them.

    A `per` variable gets a draw for each row, as in the population. It gets one for each group only if its
    groups are among `by_group`; `mirrored` then gives other values. Those in `at_median` do not vary.
    """

    def __init__(
        self,
        process: Process,
        names: Iterable[str],
        count: int,
        by_group: Collection[str] = (),
        mirrored: bool = False,
        at_median: Collection[str] = (),
    ) -> None:
        self.names = process.ancestry({*names, KEEP})
        self.by_group, self.mirrored, self.at_median = by_group, mirrored, at_median
        solved = solve(process, self.names)
        base = base_rows(process, solved, self.names, count, 1)
        copies = max(-(-count // len(base.counts)), 2)  # two, so that no stratum has a single row
        super().__init__(process, solved, (1, copies * len(base.counts)))
        self.columns = {name: np.tile(values, copies) for name, values in base.columns.items()}
        for name in at_median:
            if name in self.columns:  # it is fixed, so what is made from it must be made again
                self.columns[name] = np.full(self.shape, np.median(self.columns[name]))
                for later in process.descendants(name) - set(at_median):
                    self.columns.pop(later, None)
        size = candidate_rows(process.sampling) if base.sampled else len(base.counts)
        self.columns[DATA_SET] = np.tile(np.arange(len(base.counts)) // size, (1, copies))
        self.favours_rare = generator(0, "rare").random(self.shape) < 0.5
        self.add(self.names)

    def usable(self) -> Any:
        """Flag the rows that pass `keep`. One that is too far out to be drawn is no error here."""
        usable = np.broadcast_to(self.columns.get(KEEP, 1.0) != 0, self.shape)
        for name in self._causes:
            usable = usable & np.isfinite(self.columns[name])
        return usable[0]

    def draw(
        self, variable: Variable, index: int, distribution: Distribution, arguments: Sequence[Any]
    ) -> Any:
        rng = generator(0, (variable.name, index))
        if variable.name in self.at_median:
            scores = np.zeros(self.shape)
        elif (groups := getattr(variable, "per", "")) in self.by_group:
            scores = self._group_scores(groups, rng)
        elif distribution.masses:
            masses = distribution.masses(*arguments)
            possible = [np.where(mass > 1e-12, 1.0, 0.0) for mass in masses]
            evened = [
                np.where(self.favours_rare, can / sum(possible), mass)
                for can, mass in zip(possible, masses, strict=True)
            ]
            return DISTRIBUTIONS["categorical"].quantile(rng.random(self.shape), *evened)
        else:
            scores = rng.standard_normal(self.shape) * np.where(self.favours_rare, _RARE_SD, 1.0)
            if variable.name in self.process.sampling.matched_by:  # a control is given its case's value
                scores = scores[:, np.arange(self.shape[1]) // 2]
        return from_uniforms(distribution, ndtr(np.clip(scores, -_FARTHEST, _FARTHEST)), arguments)

    def _group_scores(self, groups: str, rng: np.random.Generator) -> Floats:
        """Spread the groups over the whole distribution, so that even two of them differ."""
        first, places = distinct_rows([self.columns[groups][0]], self.shape[1])
        scores = rng.permutation(np.linspace(-3, 3, len(first))) + rng.uniform(-0.2, 0.2, len(first))
        return scores[None, places] * (-0.8 if self.mirrored else 1.0)
