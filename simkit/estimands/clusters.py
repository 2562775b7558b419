"""The variance of a mean over rows that share the draws of their groups."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from simkit.design.matrices import Design
from simkit.estimands.sums import row_weights, sample_size
from simkit.numerics.arrays import Floats, Integers


def clustered_variance(
    influence: Floats, groupings: Sequence[Integers], design: Design
) -> tuple[Floats, Floats]:
    """Give the variance (R,) of the mean of `influence` (R, N), which is 0, and its degrees of freedom.

    Groupings may be nested or crossed. Adding and taking away their intersections counts each pair of rows
    that share any group once (Cameron, Gelbach and Miller 2011).
    """
    present = np.arange(influence.shape[1]) < design.n_rows[:, None]
    replicates, values = np.nonzero(present)[0], (influence * row_weights(design))[present]
    count = len(influence)
    variance, largest, fewest = np.zeros(count), np.zeros(count), np.full(count, np.inf)
    for size in range(1, len(groupings) + 1):
        for chosen in combinations(groupings, size):
            clusters = replicates
            for codes in chosen:
                clusters = np.unique(clusters * (codes.max() + 1) + codes[present], return_inverse=True)[1]
            owners = np.zeros(clusters.max(initial=-1) + 1, np.int64)
            owners[clusters] = replicates
            number = np.bincount(owners, minlength=count)
            squares = np.bincount(owners, np.bincount(clusters, values) ** 2, count) * number / (number - 1)
            variance += squares if size % 2 else -squares
            largest, fewest = np.maximum(largest, squares), np.minimum(fewest, number)
    return np.where(variance > 0, variance, largest) / sample_size(design) ** 2, fewest - 1
