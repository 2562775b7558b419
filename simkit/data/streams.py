"""Candidate rows from keyed random streams.

A stream belongs to one draw of one variable in one block of replicates, and is read replicate by
replicate. So the first R replicates of a block are the same however many more are drawn.
"""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from simkit.data.drawing import Drawing, Solved, correlate
from simkit.data.inversion import from_scores, from_uniforms
from simkit.language.distributions import Distribution, standard_normal
from simkit.numerics.arrays import Floats
from simkit.numerics.random_streams import digest, generator
from simkit.study.process import Column, Correlation, Process, Sampling, Variable

_BLOCK_CELLS = 2**17  # a column of a block takes 1 MB


@dataclass(frozen=True)
class Attempt:
    """Which candidates of a block are meant."""

    block: int = 0
    redraw: int = 0  # data sets that `require` has turned down
    extension: int = 0  # lots of rows drawn before, where rows are sampled by outcome
    purpose: str = "sample"
    training: Training | None = None


class Training(NamedTuple):
    """The data set whose groups a validation sample meets again."""

    attempt: Attempt
    place: int  # in its block
    groups: frozenset[str]


def candidate_rows(sampling: Sampling) -> int:
    """Give the size of one lot of candidates. It depends on the sample sizes alone, as the streams must."""
    if sampling.matched_by:
        return max(64, sampling.cases * max(sampling.controls, 4))
    return sampling.n or max(64, 4 * sampling.events, 2 * (sampling.cases + sampling.controls))


def block_size(rows: int) -> int:
    """Give the number of replicates that share a stream: a power of two, set by the candidate rows alone."""
    return 1 << min(max((_BLOCK_CELLS // rows).bit_length() - 1, 0), 12)


class Candidates(Drawing):
    """The first R replicates of a block, N rows each."""

    def __init__(self, process: Process, solved: Solved, shape: tuple[int, int], attempt: Attempt) -> None:
        super().__init__(process, solved, shape)
        self.attempt = attempt
        self.fresh = attempt.purpose == "validation"  # no row of the training sample is held
        self.sizes = (process.validation,) if self.fresh else astuple(process.sampling)[:4]
        self._scores: dict[str, Floats] = {}
        self._table_rows: Any = None

    def draw(
        self, variable: Variable, index: int, distribution: Distribution, arguments: Sequence[Any]
    ) -> Any:
        name = variable.name
        shape = (1 if self._is_fixed(name) else self.shape[0], self.shape[1])
        key = (self.process.stream_keys[name], index)
        if per := getattr(variable, "per", None):
            seeds = self._group_seeds(name, key, per)
            return from_uniforms(distribution, _by_group(seeds, self.columns[per]), arguments)
        for correlation in self.process.correlations:
            if name in correlation.members:
                return from_scores(distribution, self._latent(correlation, shape)[name], arguments)
        parameters, limits = distribution.split(arguments)
        values = distribution.sample(self._stream(name, key), shape, *parameters)
        if limits and (outside := (values < limits[0]) | (values > limits[1])).any():
            # Replacing only these by inversion is exact, and far quicker than inverting them all.
            uniforms = self._stream(name, (*key, "truncated")).random(np.count_nonzero(outside))
            theirs = [np.broadcast_to(each, shape)[outside] if np.ndim(each) else each for each in arguments]
            values[outside] = from_uniforms(distribution, uniforms, theirs)
        return values

    def column(self, variable: Column) -> Any:
        if not (self.process.resample or self.fresh):
            return variable.values
        if self._table_rows is None:
            rows = len(variable.values)
            self._table_rows = (self._stream("", ("table", rows)).random(self.shape) * rows).astype(np.int64)
        return variable.values[self._table_rows]

    def generators(self, variable: Variable) -> Iterator[np.random.Generator]:
        for replicate in range(1 if self._is_fixed(variable.name) else self.shape[0]):
            yield self._stream(variable.name, self.process.stream_keys[variable.name], replicate)

    def _group_seeds(self, name: str, key: object, groups: str) -> Any:
        """Give each replicate the number from which its groups' draws follow."""
        if self.attempt.training and groups in self.attempt.training.groups:
            attempt, place, _ = self.attempt.training
            training = Candidates(self.process, self.solved, (place + 1, 0), attempt)
            return training._group_seeds(name, key, groups)[-1:]
        count = 1 if self._is_fixed(name) else self.shape[0]
        return self._stream(name, key, whole_data_set=True).bit_generator.random_raw((count, 1))

    def _is_fixed(self, name: str) -> bool:
        return name in self.process.fixed and not self.fresh

    def _stream(
        self, name: str, key: object, *counters: int, whole_data_set: bool = False
    ) -> np.random.Generator:
        if self._is_fixed(name):
            return generator(self.process.seed, (key, self.sizes, "fixed"))
        attempt = self.attempt
        # A group's draw must be the same in every lot of rows, and for cases and controls alike.
        purpose, extension = (self.fresh, 0) if whole_data_set else (attempt.purpose, attempt.extension)
        return generator(
            self.process.seed, (key, self.sizes, purpose), attempt.block, attempt.redraw, extension, *counters
        )

    def _latent(self, correlation: Correlation, shape: tuple[int, int]) -> dict[str, Floats]:
        members = correlation.members
        if members[0] not in self._scores:
            stream = self._stream(members[0], self.process.copula_key(correlation))
            scores = standard_normal(stream, (shape[0], len(members), shape[1]))
            correlate(scores, cholesky(correlation.matrix))
            self._scores |= {name: scores[:, place] for place, name in enumerate(members)}
        return self._scores


@lru_cache(maxsize=64)
def cholesky(matrix: tuple[tuple[float, ...], ...]) -> Floats:
    return np.ascontiguousarray(np.linalg.cholesky(matrix))


def _by_group(seeds: Any, groups: Any) -> Floats:
    """Give each group of each replicate a uniform number, by hashing. No list of the groups is needed."""
    if groups.dtype == object:
        labels, places = np.unique(groups.astype(str), return_inverse=True)
        codes = np.array([int(digest(str(label))[:16], 16) for label in labels], np.uint64)[places]
    else:
        codes = (groups + 0.0).view(np.uint64)
    bits = _scramble(seeds + _scramble(codes.reshape(groups.shape)))
    return ((bits >> np.uint64(12)) + 0.5) / 2**52


def _scramble(bits: Any) -> Any:
    """Mix 64 bits as SplitMix64 does (Steele, Lea and Flood 2014)."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return bits ^ (bits >> np.uint64(31))
