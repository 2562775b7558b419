"""Fill the store with the fits and truths that it lacks."""

from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from time import perf_counter

from simkit.data.requirement import check_requirement
from simkit.errors import RunFailed
from simkit.estimands.rows import Truth
from simkit.running.missing_fits import Backlog, kind_of
from simkit.running.progress import Progress
from simkit.running.tasks import Outcome, Task, perform, truths_of
from simkit.running.wanted_fits import Need
from simkit.running.workers import WORTH_STARTING, Workers
from simkit.simulation.replicates import simulate
from simkit.store.fits import FitStore
from simkit.study.source import in_scenario

TASK_SECONDS = 1.0  # about what an interruption loses on each worker
_PROBE_SECONDS = 0.05
_PILOT_SECONDS = 0.1
_ROUND_TASKS = 32  # for each worker. joblib never holds tasks back, so rounds bound what waits in memory.


def pilot(backlog: Backlog) -> dict[str, Truth]:
    """Fit a replicate and compute a truth of each kind, writing nothing, and give those truths.

    That compiles the kernels once rather than in every worker, and brings out bad input before the
    folder is touched. For the latter's sake, other scenarios get a replicate too while time allows.
    """
    for piece in backlog.fits:
        if piece.scenario.replicates is not None:
            with in_scenario(piece.scenario.label):
                check_requirement(piece.scenario.process)
    for piece in {kind_of(piece): piece for piece in reversed(backlog.fits)}.values():
        piece.pilot = simulate(piece.scenario, piece.start, piece.start + 1, list(piece.keys))
    deadline = perf_counter() + _PILOT_SECONDS
    # Sweeps tend to put their extreme values last.
    for piece in reversed(backlog.fits):
        if perf_counter() > deadline:
            break
        piece.pilot = piece.pilot or simulate(piece.scenario, piece.start, piece.start + 1, list(piece.keys))
    found: dict[str, Truth] = {}
    for piece in {kind_of(piece): piece for piece in reversed(backlog.truths)}.values():
        found |= truths_of(piece)
        backlog.truths.remove(piece)
    return found


def fill(backlog: Backlog, store: FitStore, scratch: Path, workers: Workers, progress: Progress) -> None:
    """Work the backlog off. Only this process adds to the store, and it does so as each task arrives."""
    totals = {"Truths": len(backlog.truths), "Fitting": backlog.rows()}
    with progress.counting(totals), closing(_outcomes(backlog, workers, scratch)) as outcomes:
        for task, outcome in outcomes:
            progress.stop_if_interrupted()  # or a fit that Ctrl-C broke off might be stored
            if outcome.file is not None:
                store.add(outcome.file, scratch)
            progress.show_tracebacks(outcome.tracebacks)
            if outcome.error is not None:
                raise outcome.error
            progress.advance(
                "Truths" if task.pieces[0].is_truth else "Fitting", backlog.settle(task, outcome)
            )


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


def _outcomes(backlog: Backlog, workers: Workers, scratch: Path) -> Generator[tuple[Task, Outcome]]:
    """Yield finished tasks. Each has to be settled before the next is asked for."""
    # A short task of each sort shows what the rest will cost.
    probes = [backlog.take(_PROBE_SECONDS, queue) for queue in (backlog.truths, backlog.fits) if queue]
    if workers.remote:
        yield from workers.map(perform, _addressed(probes, workers, scratch))
    else:
        yield from ((task, perform(task)) for task in probes)
    while backlog:
        if workers.are_worth(backlog.seconds(WORTH_STARTING)):
            yield from workers.map(perform, _addressed(_round(backlog, workers.count()), workers, scratch))
        else:
            task = backlog.take(TASK_SECONDS)
            yield task, perform(task)


def _round(backlog: Backlog, workers: int) -> Iterator[Task]:
    """Cut the next tasks, ever shorter towards the end so that the workers finish together."""
    most = _ROUND_TASKS * workers * TASK_SECONDS
    left = min(most, backlog.seconds(most))
    for _ in range(4 * _ROUND_TASKS * workers):
        if not backlog or left < -_PROBE_SECONDS * workers:
            return
        task = backlog.take(min(TASK_SECONDS, max(_PROBE_SECONDS, left / (2 * workers))))
        left -= sum((piece.stop - piece.start) * (piece.seconds or 0) for piece in task.pieces)
        # Time to spare, since a task that runs out of it leaves scraps for another round.
        yield task._replace(seconds=2 * TASK_SECONDS)


def _addressed(tasks: Iterable[Task], workers: Workers, scratch: Path) -> Sequence[Task]:
    return [
        task._replace(remote=workers.remote, scratch=None if workers.remote else scratch) for task in tasks
    ]
