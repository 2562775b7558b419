"""Take each slope of each replicate from rows to a distribution, and from that to its numbers."""

from typing import NamedTuple

import numpy as np

from simkit.design.matrices import Design
from simkit.inference.estimates import Status
from simkit.models.exact.counting import count_in_place, count_outcomes
from simkit.models.exact.groups import TRIALS, arrange, merge_rows, to_lattice
from simkit.models.exact.inference import infer
from simkit.models.exact.sweep import make_room
from simkit.numerics.arrays import Codes, Flags, Floats, Integers
from simkit.numerics.compilation import kernel

MOST_ROWS = 2**22  # counting weights


class Options(NamedTuple):
    """What `infer` is asked for."""

    test: int
    own_share: float
    alpha: float
    z: float


def fit_slopes(
    design: Design, identified: Flags, wanted: Flags, tested: Flags, options: Options, status: Codes
) -> Floats:
    """Fit the `wanted` (q,) of the last q columns, set their `status`, and give their numbers (5, R, q)."""
    R, q = identified.shape
    weights = np.empty((R, 0)) if design.weights is None else design.weights
    strata = np.empty((R, 0), np.int64) if design.strata is None else design.strata
    conditional = design.has_intercept or design.strata is not None
    numbers, (state_room, count_room) = np.full((5, R, q), np.nan), make_room()
    given = design.X, design.y, design.n_rows, weights, strata, conditional, identified, tested, options
    pending = identified & wanted
    # Most studies have one covariate. Trying that case first spares them compiling the general sweep.
    simple = q == 1 and design.has_intercept and design.strata is None
    if simple:
        _fit_batch(*given, pending, False, None, count_room, numbers, status)
        pending &= status == Status.TOO_LARGE
    if pending.any():
        _fit_batch(*given, pending, simple, state_room, count_room, numbers, status)
    return numbers


@kernel
def _fit_batch(
    X: Floats,
    y: Floats,
    n_rows: Integers,
    weights: Floats,
    strata: Integers,
    conditional: bool,
    identified: Flags,
    tested: Flags,
    options: Options,
    pending: Flags,
    tried: bool,
    state_room: Integers | None,
    count_room: Floats,
    numbers: Floats,
    status: Codes,
) -> None:
    q = len(tested)
    steps, spans, slacks, out = np.empty(q), np.empty(q, np.int64), np.empty(q, np.int64), np.empty(5)
    nuisance, held_slacks = np.empty(q, np.int64), np.zeros(q, np.int64)
    for r in range(len(y)):
        values, table = merge_rows(X[r, X.shape[1] - q :], y[r], weights[r], strata[r], n_rows[r])
        n = np.int64(0)
        for g in range(len(table)):
            n += table[g, TRIALS]
        lattice = np.empty((q, len(table)), np.int64)
        for j in range(q):
            if identified[r, j]:
                steps[j], spans[j], slacks[j] = to_lattice(
                    values[j, : len(table)], n, conditional, lattice[j]
                )
        for term in range(q):
            if pending[r, term] and n > MOST_ROWS:
                status[r, term] = Status.TOO_LARGE.value
            if not pending[r, term] or n > MOST_ROWS:
                continue
            # Sorting by the coarsest columns first closes their sums soonest, which keeps the states few.
            held = 0
            for j in range(q):
                if j != term and identified[r, j]:
                    place = held
                    while place and spans[nuisance[place - 1]] > spans[j]:
                        nuisance[place] = nuisance[place - 1]
                        place -= 1
                    nuisance[place] = j
                    held += 1
            for j in range(held):
                held_slacks[j + 1] = slacks[nuisance[j]]
            groups, tie = arrange(table, lattice[term], lattice, nuisance[:held], conditional), slacks[term]
            if state_room is None:
                found = count_in_place(groups, held_slacks, tie, count_room[0])
            else:
                found = count_outcomes(groups, held_slacks[: held + 1], tie, tried, state_room, count_room)
            out.fill(np.nan)
            test, alpha = (options.test, options.alpha) if tested[term] else (-1, 0.0)
            status[r, term] = infer(found, tie, test, options.own_share, alpha, options.z, out)
            if status[r, term] < Status.INFINITE.value:
                for k in range(5):
                    numbers[k, r, term] = out[k] / steps[term] if k < 4 else out[k]
