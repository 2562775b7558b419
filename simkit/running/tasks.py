"""What a worker does: fit pieces of scenarios until its time is up, and hand back one file."""

import gc
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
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
_TRUTH_WORK = 1e5


@dataclass(eq=False)
class Piece:
    """The replicates start..stop-1 of some pairs; or their truths, which count as one replicate."""

    scenario: Scenario
    keys: Mapping[Pair, str]
    start: int = 0
    stop: int = 1
    is_truth: bool = False
    pilot: Simulated | None = None  # the first replicate, if it has been fitted already
    speed: float | None = None  # the work done in a second, once this very piece has been timed

    @cached_property
    def work(self) -> float:
        """Give a rough cost of one replicate, in rows. A fit's fixed cost is worth some dozens."""
        return (
            _TRUTH_WORK if self.is_truth else (plan.rows_per_replicate(self.scenario) + 50) * len(self.keys)
        )


class Task(NamedTuple):
    pieces: Sequence[Piece]
    seconds: float
    remote: bool = False
    scratch: Path | None = None  # where a local worker may leave its file


@dataclass(eq=False)
class Outcome:
    """What became of a task."""

    done: int = 0  # fits, or truths
    reached: int = 0  # the number of pieces that were begun
    rest: tuple[int, float] | None = None  # the start of what is left of the last, and its speed
    speed: float = 0.0  # the work done in a second, of late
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
            outcome.reached += 1
            if task.remote:
                _check_same_code(piece)
            if piece.is_truth:
                found |= truths_of(piece)
                outcome.done += 1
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
    """End a range with a block of random draws where it can, and always with a batched function's."""
    end = stop - stop % plan.block_size(scenario)
    if end > start:
        return end
    return stop + -stop % max(target.analysis.block for target in plan.targets(scenario).values())


def _fit(piece: Piece, deadline: float, outcome: Outcome) -> list[Fitted]:
    steps = [piece.pilot] if piece.pilot else []
    reached, speed = piece.start + len(steps), piece.speed or outcome.speed
    most = math.inf if piece.speed else min(_FIRST_STEP, _FIRST_STEP_SECONDS * speed / piece.work)
    while reached < piece.stop:
        began = perf_counter()
        # Running a little over costs less than leaving a few replicates for another task.
        count = max(1, int(min(most, 1.25 * (deadline - began) * speed / piece.work)))
        stop = reached + count
        stop = min(piece.stop, stop if stop >= piece.stop else aligned(piece.scenario, reached, stop))
        steps.append(simulate(piece.scenario, reached, stop, list(piece.keys)))
        speed = outcome.speed = (stop - reached) * piece.work / (perf_counter() - began or 1e-9)
        reached, most = stop, count * _GROWTH
        if perf_counter() >= deadline:
            break
    outcome.done += (reached - piece.start) * len(piece.keys)
    if reached < piece.stop:
        outcome.rest = reached, speed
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
