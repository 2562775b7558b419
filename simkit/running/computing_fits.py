"""Fill the store with the fits and truths that it lacks."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Sequence
from contextlib import closing
from pathlib import Path
from time import perf_counter

from simkit.data.requirement import check_requirement
from simkit.errors import RunFailed, SimkitError
from simkit.estimands.rows import Truth
from simkit.inference.estimates import Status
from simkit.methods.returned import WRONG_RESULT
from simkit.running.missing_fits import MissingFits
from simkit.running.progress import Progress
from simkit.running.tasks import Outcome, Piece, Task, perform, truths_of
from simkit.running.wanted_fits import Need
from simkit.running.workers import Workers
from simkit.simulation.replicates import Simulated, simulate
from simkit.store.fits import FitStore
from simkit.study.resolved import Scenario
from simkit.study.source import in_scenario

TASK_SECONDS = 1.0  # about what an interruption loses on each worker
_PROBE_SECONDS = 0.05
_PILOT_SECONDS = 0.1
_SECOND_CHANCES = 20
_ROUND_TASKS = 12  # for each worker. joblib never holds tasks back, so rounds bound what waits in memory.


def pilot(missing: MissingFits) -> dict[str, Truth]:
    """Fit a replicate and compute a truth of each kind, writing nothing, and give those truths.

    That compiles the kernels once rather than in every worker, and brings out bad input before the
    folder is touched. For the latter's sake, other scenarios get a replicate too while time allows.
    """
    for piece in missing.fits:
        if piece.scenario.replicates is not None:
            with in_scenario(piece.scenario.label):
                check_requirement(piece.scenario.process)
    for piece in _first_of_each_kind(missing.fits):
        piece.pilot = simulate(piece.scenario, piece.start, piece.start + 1, list(piece.keys))
        check_results(piece.scenario, piece.pilot, piece.start, piece.stop)
    deadline = perf_counter() + _PILOT_SECONDS
    # Sweeps tend to put their extreme values last.
    for piece in reversed(missing.fits):
        if perf_counter() > deadline:
            break
        piece.pilot = piece.pilot or simulate(piece.scenario, piece.start, piece.start + 1, list(piece.keys))
    found: dict[str, Truth] = {}
    for piece in _first_of_each_kind(missing.truths):
        found |= truths_of(piece)
        missing.truths.remove(piece)
    return found


def check_results(scenario: Scenario, first: Simulated, start: int, stop: int) -> None:
    """Refuse a function whose result has the wrong shape, unless that is only so in some replicates."""
    for label, failure in first.tracebacks.items():
        if failure.startswith(WRONG_RESULT):
            pairs = [pair for pair in first.rows if pair[0] == label]
            more = simulate(scenario, start, min(stop, start + _SECOND_CHANCES), pairs).rows
            if any((rows.status == Status.ERROR).all() for rows in more.values()):
                with in_scenario(scenario.label):
                    raise SimkitError(f"{scenario.method(label).place}: {failure}")


def fill(missing: MissingFits, store: FitStore, scratch: Path, workers: Workers, progress: Progress) -> None:
    """Compute what is missing. Only this process adds to the store, and it does so as each task arrives."""
    totals = {"Truths": len(missing.truths), "Fitting": missing.rows()}
    with progress.counting(totals), closing(_outcomes(missing, workers, scratch)) as outcomes:
        for task, outcome in outcomes:
            progress.stop_if_interrupted()  # or a fit that Ctrl-C broke off might be stored
            if outcome.file is not None:
                store.add(outcome.file, scratch)
            progress.show_tracebacks(outcome.tracebacks)
            if outcome.error is not None:
                raise outcome.error
            missing.put_back(task, outcome)
            progress.advance("Truths" if task.pieces[0].is_truth else "Fitting", outcome.done)


def check_methods_work(needs: Iterable[Need], store: FitStore) -> None:
    """Refuse to summarise a method that never gave anything but an error."""
    works: dict[str, bool] = defaultdict(bool)
    for need in needs:
        for (method, _), key in need.fits.items():
            works[method] = works[method] or not all(
                span.all_errors for span in store.locate(key, need.start, need.stop)
            )
    if broken := [repr(method) for method, worked in works.items() if not worked]:
        raise RunFailed(
            f"method {' and method '.join(broken)} raised an error in every replicate; the first is shown "
            "above. Mend it and run again: in a results folder, the other methods' fits are kept."
        )


def _outcomes(missing: MissingFits, workers: Workers, scratch: Path) -> Generator[tuple[Task, Outcome]]:
    """Yield finished tasks, in rounds. What each leaves undone must be put back before the next."""
    seconds_left, speed = _PROBE_SECONDS, 0.0  # a short first round shows how long the rest will take
    while missing:
        work, began = missing.work(), perf_counter()
        if workers.remote or (speed and workers.are_worth(seconds_left)):
            count = _ROUND_TASKS * workers.count()
            seconds = min(TASK_SECONDS, max(_PROBE_SECONDS, 2 * seconds_left / count))
            pieces = filter(None, (missing.take(work / count) for _ in range(count)))
            home = None if workers.remote else scratch
            yield from workers.map(perform, [Task(each, seconds, workers.remote, home) for each in pieces])
            elapsed = (perf_counter() - began) * workers.count()
        else:
            task = Task(missing.take(work), min(TASK_SECONDS, max(_PROBE_SECONDS, seconds_left)))
            yield task, perform(task)
            elapsed = perf_counter() - began
        speed = max(work - missing.work(), 1.0) / elapsed
        seconds_left = missing.work() / speed


def _first_of_each_kind(pieces: Sequence[Piece]) -> Iterable[Piece]:
    """Pieces of one kind run the same kernels."""
    return {tuple(piece.keys): piece for piece in reversed(pieces)}.values()
