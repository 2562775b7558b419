"""Bootstrap and jackknife samples of one replicate, a bounded number at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from simkit.design.batch import Batch, distinct_rows
from simkit.errors import SimkitError
from simkit.language.expressions import Expression
from simkit.numerics.arrays import Floats, Integers

MOST_UNITS = 50_000_000
_MOST_JACKKNIVES = 1000


class Units:
    """What is drawn with replacement: the groups that `labels` number, or else rows `within` strata."""

    def __init__(self, batch: Batch, labels: Sequence[str], within: Sequence[Expression]) -> None:
        self.batch, self.labels = batch.keep_rows(batch.row_weights > 0), labels
        rows, frequencies = self.batch.shape[1], self.batch.row_weights[0]
        if labels:
            groups = distinct_rows([self.batch.columns[name][0] for name in labels], rows)[1]
            self.rows, self.sizes = np.argsort(groups, kind="stable"), np.bincount(groups)
            strata = np.zeros(len(self.sizes), np.int64)
        else:
            if (frequencies % 1).any() or frequencies.sum() > MOST_UNITS:
                raise SimkitError(
                    f"to be resampled, rows need `weights` that are whole numbers and add up to at most "
                    f"{MOST_UNITS:,}. Weights of any other kind are `sampling_weights`."
                )
            keys = [np.broadcast_to(part.evaluate(self.batch.columns), (1, rows))[0] for part in within]
            self.rows, strata = self.batch.rows_of(0), distinct_rows(keys, rows)[1]
            self.rows = self.rows[np.argsort(strata[self.rows], kind="stable")]
            strata = strata[self.rows]
        self.count = len(strata)
        # Units are sorted by stratum, so each is replaced by one of a run of its neighbours.
        self.first, self.choices = np.searchsorted(strata, strata), np.bincount(strata)[strata]

    def resamples(self, rng: np.random.Generator, count: int, at_once: int) -> Iterator[Batch]:
        for start in range(0, count, at_once):
            uniforms = rng.random((min(at_once, count - start), self.count))
            uniforms *= self.choices
            chosen = uniforms.astype(np.int64)
            chosen += self.first
            yield self._batch_of(chosen, None)

    def jackknife_groups(self, rng: np.random.Generator) -> tuple[Integers, Floats]:
        """Say with which others each unit is left out, and give (n - 1) / n of their strata.

        One at a time costs the square of the rows, so many units are left out in random groups.
        """
        groups = np.arange(self.count)
        if self.count > _MOST_JACKKNIVES:
            groups = rng.permutation(groups) % _MOST_JACKKNIVES
        return groups, np.bincount(groups, 1 - 1 / self.choices) / np.bincount(groups)

    def leaving_out(self, groups: Integers, at_once: int) -> Iterator[Batch]:
        count = int(groups.max()) + 1
        for start in range(0, count, at_once):
            kept = groups != np.arange(start, min(start + at_once, count))[:, None]
            yield self._batch_of(np.broadcast_to(np.arange(self.count), kept.shape), kept)

    def _batch_of(self, chosen: Integers, kept: np.ndarray | None) -> Batch:
        """Make a sample from each row of `chosen` (samples, units), without the units that are not `kept`."""
        samples, rows = len(chosen), self.batch.shape[1]
        if not self.labels:  # a row's copies are its frequency, so every sample shares the columns
            cells = self.rows[chosen]
            cells += rows * np.arange(samples)[:, None]
            counts = np.bincount(cells.ravel() if kept is None else cells[kept], minlength=samples * rows)
            weights = counts.reshape(samples, rows).astype(np.float64)
            return replace(self.batch, n_rows=np.full(samples, rows), weights=weights)
        sizes = self.sizes[chosen] if kept is None else self.sizes[chosen] * kept
        n_rows, sizes = sizes.sum(axis=1), sizes.ravel()
        copy = np.repeat(np.arange(len(sizes)), sizes)
        place = np.arange(len(copy)) - (np.cumsum(sizes) - sizes)[copy]
        present = np.arange(max(n_rows.max(), 1)) < n_rows[:, None]
        source, label = np.zeros(present.shape, np.int64), np.ones(present.shape)
        source[present] = self.rows[(np.cumsum(self.sizes) - self.sizes)[chosen.ravel()[copy]] + place]
        label[present] = copy % self.count + 1
        batch = self.batch.take_rows(source, n_rows)
        return replace(batch, columns=batch.columns | dict.fromkeys(self.labels, label))
