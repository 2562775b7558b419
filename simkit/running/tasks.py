"""What a worker does: fit pieces of scenarios until its time is up, and hand back one file."""

import gc
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

from simkit.errors import RunFailed, SimkitError
from simkit.estimands.rows import Rows, Truth
from simkit.running.keys import fit_key, truth_key
from simkit.running.wanted_fits import Pair
from simkit.simulation import plan
from simkit.simulation.replicates import Simulated, simulate
from simkit.store.fits import FitFile, Fitted, encode
from simkit.study.resolved import Scenario
from simkit.truths.rules import truths

# A scenario's cost is only a guess until it has been timed, so its steps start short and grow.
_FIRST_STEP = 1024
_FIRST_STEP_SECONDS = 0.05
_GROWTH = 32


@dataclass(eq=False)
class Piece:
    """The replicates start..stop-1 of some pairs; or their truths, which count as one replicate."""

    scenario: Scenario
    keys: Mapping[Pair, str]
    start: int = 0
    stop: int = 1
    is_truth: bool = False
    seconds: float | None = None  # that one replicate should take
    timed: bool = False  # whether `seconds` was measured on this very scenario
    pilot: Simulated | None = None  # the first replicate, if it has been fitted already


class Task(NamedTuple):
    pieces: Sequence[Piece]
    seconds: float
    remote: bool = False
    scratch: Path | None = None  # where a local worker may leave its file


@dataclass(eq=False)
class Outcome:
    """What became of a task. Its pieces beyond those in `done` were not begun."""

    done: list[tuple[int, float]] = field(default_factory=list)  # replicates, and seconds for each
    file: FitFile | None = None
    tracebacks: dict[str, str] = field(default_factory=dict)
    error: SimkitError | None = None


def perform(task: Task) -> Outcome:
    """Do a task. Bad input is handed back with the work done before it, which raising would lose."""
    deadline = perf_counter() + task.seconds
    outcome = Outcome()
    fits: list[Fitted] = []
    found: dict[str, Truth] = {}
    try:
        for piece in task.pieces:
            if task.remote:
                _check_same_code(piece)
            if piece.is_truth:
                began = perf_counter()
                found |= truths_of(piece)
                outcome.done.append((1, perf_counter() - began))
            else:
                fits += _fit(piece, deadline, outcome)
            if perf_counter() >= deadline:
                break
    except SimkitError as error:
        outcome.error = error
    if fits or found:
        file = encode(fits, found)
        outcome.file = file.left_in(task.scratch) if task.scratch else file
    # Commands and workers collect garbage rarely, and a few objects in a cycle can hold a whole batch.
    gc.collect(0)
    return outcome


def truths_of(piece: Piece) -> dict[str, Truth]:
    return {piece.keys[pair]: truth for pair, truth in truths(piece.scenario, list(piece.keys)).items()}


def aligned(scenario: Scenario, start: int, stop: int) -> int:
    """End a range with a block of random draws where it can, so that no block is drawn twice."""
    end = stop - stop % plan.block_size(scenario)
    return end if end > start else stop


def _fit(piece: Piece, deadline: float, outcome: Outcome) -> list[Fitted]:
    steps = [piece.pilot] if piece.pilot else []
    reached, seconds = piece.start + len(steps), piece.seconds
    most = math.inf if piece.timed else min(_FIRST_STEP, _FIRST_STEP_SECONDS / (seconds or math.inf))
    costs = []
    while reached < piece.stop:
        began = perf_counter()
        # Running a little over costs less than leaving a scrap for another task.
        affordable = 1.25 * (deadline - began) / seconds if seconds else 1
        count = max(1, int(min(most, affordable)))
        stop = reached + count
        stop = piece.stop if stop >= piece.stop else aligned(piece.scenario, reached, stop)
        steps.append(simulate(piece.scenario, reached, stop, list(piece.keys)))
        seconds = (perf_counter() - began) / (stop - reached) or 1e-9
        costs.append(seconds)
        reached, most = stop, count * _GROWTH
        if perf_counter() >= deadline:
            break
    # Each step has a fixed cost too, which inflates the timing of a short one.
    outcome.done.append((reached - piece.start, min(costs, default=0.0)))
    rows: dict[Pair, list[Rows]] = {pair: [step.rows[pair] for step in steps] for pair in piece.keys}
    for step in steps:
        outcome.tracebacks = step.tracebacks | outcome.tracebacks
    return [Fitted(key, piece.start, rows[pair]) for pair, key in piece.keys.items()]


def _check_same_code(piece: Piece) -> None:
    key_of = truth_key if piece.is_truth else fit_key
    if any(key_of(piece.scenario, pair) != key for pair, key in piece.keys.items()):
        raise RunFailed(
            "a Dask worker's simkit or numerical libraries differ from those here, so its fits would too. "
            "Install the same versions on every machine."
        )
