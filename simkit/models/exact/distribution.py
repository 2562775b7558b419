"""The conditional distribution of T = sum(x * y), and its written-out and coarse forms."""

import math
from typing import NamedTuple

import numpy as np

from simkit.models.exact.groups import sorted_rows
from simkit.models.exact.windows import log_add
from simkit.numerics.arrays import Floats, Integers
from simkit.numerics.compilation import kernel

_RUN = 32  # neighbouring half sums that one value stands for in a coarse distribution
_MOST_PAIRS = 2**21  # of half sums that may be written out in full


class Distribution(NamedTuple):
    """Log counts of T minus its observed value, as sums of a left and a right half.

    Each block (left start, left end, right start, right end, least sum) pairs every value of one sorted
    stretch with every value of the other. There are no blocks if the counting passed a limit.
    """

    left: Integers
    left_logs: Floats
    right: Integers
    right_logs: Floats
    blocks: Integers


@kernel
def write_out(found: Distribution, tie: int) -> Distribution:
    """Give the same distribution as one list of distinct values, unless that is too long."""
    pairs = 0.0
    for b in range(len(found.blocks)):
        block = found.blocks[b]
        pairs += (block[1] - block[0]) * (block[3] - block[2])
    if len(found.left) == 1 and len(found.blocks) == 1 and found.blocks[0, 3] == len(found.right) == pairs:
        return found
    sums = np.empty((int(pairs) if pairs <= _MOST_PAIRS else 0, 1), np.int64)
    sum_logs = np.empty(len(sums))
    size = 0
    if len(sums):
        for b in range(len(found.blocks)):
            for i in range(found.blocks[b, 0], found.blocks[b, 1]):
                for j in range(found.blocks[b, 2], found.blocks[b, 3]):
                    sums[size, 0] = found.left[i] + found.right[j]
                    sum_logs[size] = found.left_logs[i] + found.right_logs[j]
                    size += 1
    values, log_counts = np.empty(size, np.int64), np.empty(size)
    size = 0
    for i in sorted_rows(sums, np.int64(0)):
        if size and sums[i, 0] - values[size - 1] <= tie:
            log_counts[size - 1] = log_add(log_counts[size - 1], sum_logs[i])
        else:
            values[size], log_counts[size] = sums[i, 0], sum_logs[i]
            size += 1
    return single(values[:size], log_counts[:size])


@kernel
def coarsened(found: Distribution) -> Distribution:
    """Stand one value in for each run of neighbours in long halves. Short ones give no blocks."""
    n_blocks = len(found.blocks) if len(found.left) > 100 * _RUN else 0
    blocks = found.blocks[:n_blocks].copy()
    left, left_logs = _runs(found.left, found.left_logs, blocks, np.int64(0))
    right, right_logs = _runs(found.right, found.right_logs, blocks, np.int64(2))
    return Distribution(left, left_logs, right, right_logs, blocks)


@kernel
def _runs(values: Integers, log_counts: Floats, blocks: Integers, column: int) -> tuple[Integers, Floats]:
    """Average the runs of the stretches that start in `column` of `blocks`, and point the blocks at them."""
    size = 0
    for b in range(len(blocks)):
        size += (blocks[b, column + 1] - blocks[b, column]) // _RUN + 1
    means, logs, size = np.empty(size, np.int64), np.empty(size), 0
    for b in range(len(blocks)):
        start, end, blocks[b, column] = blocks[b, column], blocks[b, column + 1], size
        for first in range(start, end, _RUN):
            n, total, log_total = min(_RUN, end - first), 0.0, 0.0
            for i in range(np.uint64(first), np.uint64(first + n)):
                total, log_total = total + values[i], log_total + log_counts[i]
            means[size], logs[size] = int(total / n), log_total / n + math.log(n)
            size += 1
        blocks[b, column + 1] = size
    return means, logs


@kernel
def single(values: Integers, log_counts: Floats) -> Distribution:
    """Give a plain list of values as one block, or as none if it is empty."""
    blocks = np.zeros((min(len(values), 1), 5), np.int64)
    if len(values):
        blocks[0, 1], blocks[0, 3] = 1, len(values)
    return Distribution(np.zeros(1, np.int64), np.zeros(1), values, log_counts, blocks)


@kernel
def listed(counts: Floats, least: int, mirrored: bool, logs: bool) -> Distribution:
    """Keep the values of a dense window that can occur. It starts at `least`, or ends there if `mirrored`."""
    values, log_counts = np.empty(len(counts), np.int64), np.empty(len(counts))
    size = 0
    for i in range(len(counts)):
        count = counts[len(counts) - 1 - i if mirrored else i]
        if count > (-math.inf if logs else 0.0):
            values[size], log_counts[size] = least + i, count if logs else math.log(count)
            size += 1
    return single(values[:size], log_counts[:size])
