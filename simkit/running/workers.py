"""Where tasks run: in this process, on joblib's local workers, or on a Dask cluster."""

import ctypes
import gc
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, as_completed
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from multiprocessing import resource_tracker
from typing import Any

lazy from joblib import Parallel, cpu_count, delayed, parallel_config
lazy from joblib.externals.loky import get_reusable_executor
lazy from threadpoolctl import ThreadpoolController

from simkit.errors import RunFailed, SimkitError

WORTH_STARTING = 2.5  # seconds of work below which starting workers costs more than it saves
_FORK_SPEEDUP = 4  # forked workers pay off that much sooner
_PR_SET_PDEATHSIG = 1
_FRESH = threading.Event()  # set in a local worker until its first task is done
_INHERITED: list[Callable[[], Any]] = []  # the calls of `map_inherited`


class Workers:
    """joblib's local workers. None starts until `map` is asked for them.

    With `may_fork` they are copies of this process where that is possible. It is not for users' code,
    which may hold what a copy cannot use, such as OpenMP's threads or a connection.
    """

    remote = False

    def __init__(self, jobs: int | None, may_fork: bool = False) -> None:
        if jobs is not None and (
            not hasattr(jobs, "__index__") or isinstance(jobs, bool) or (jobs < 1 and jobs != -1)
        ):
            raise SimkitError(f"jobs must be a whole number from 1 up, or -1 for every core, not {jobs!r}.")
        self._jobs, self._may_fork = jobs, may_fork
        self._forks: Any = None
        self.started = self._have_spawned = False

    def count(self) -> int:
        if self._jobs == 1:
            return 1

        # No result depends on the count, and a slip such as 2000 must not exhaust the machine.
        return (
            cpu_count() if self._jobs is None or self._jobs == -1 else min(int(self._jobs), 8 * cpu_count())
        )

    def are_worth(self, seconds: float) -> bool:
        """Tell whether this much work should leave this process."""
        if self.started:
            return seconds > WORTH_STARTING / 50
        if seconds <= WORTH_STARTING / _FORK_SPEEDUP or self.count() == 1:
            return False
        return seconds > WORTH_STARTING or self._can_fork()

    def map(self, function: Callable[[Any], Any], tasks: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        """Yield each task with its result, as they finish."""
        if not self.started and self._can_fork():
            context = multiprocessing.get_context("fork")
            self._forks = ProcessPoolExecutor(self.count(), context, _serve, (os.getpid(), True))
        self.started = True
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", module="joblib")  # about tasks cancelled by an error
                warnings.filterwarnings("ignore", ".*use of fork")  # libraries' idle threads prepare for it
                yield from (self._in_forks if self._forks else self._in_new_processes)(function, tasks)
        except BrokenExecutor:
            raise RunFailed(
                "a worker died: it was killed, ran out of memory, or crashed in a method's own code. "
                "Finished fits are kept; run again to go on, perhaps with fewer jobs."
            ) from None

    def map_inherited(self, function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        """Map over items too large to send: in new forks, which inherit them, or else in this process."""
        self.close()
        forks = Workers(max(1, min(self.count(), len(items))), self._may_fork)
        if forks.count() == 1 or not self._can_fork():
            return list(map(function, items))
        _INHERITED[:] = [partial(function, item) for item in items]
        try:
            done = dict(forks.map(_call_inherited, range(len(items))))
        finally:
            forks.close()
            _INHERITED.clear()
        return [done[place] for place in range(len(items))]

    def close(self) -> None:
        """End forked workers. joblib keeps the others a while, for the next run."""
        if self._forks is not None:
            self._forks.shutdown()
            self._forks, self.started = None, False

    def end_r(self) -> None:
        """End the workers' R processes, which end with the workers."""
        if self._have_spawned:
            get_reusable_executor(reuse=True).shutdown(kill_workers=True)

    def _can_fork(self) -> bool:
        # A copy would lack other threads, but inherit the locks that they hold.
        is_alone = threading.active_count() == 1 and multiprocessing.parent_process() is None
        return self._may_fork and sys.platform == "linux" and is_alone

    def _in_forks(self, function: Callable[[Any], Any], tasks: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        try:
            with _ignoring_interrupts(spawned=False):
                waiting = {self._forks.submit(function, task): task for task in tasks}
            for future in as_completed(waiting):
                yield waiting.pop(future), future.result()
        except BaseException:
            self._forks.kill_workers()
            raise

    def _in_new_processes(
        self, function: Callable[[Any], Any], tasks: Sequence[Any]
    ) -> Iterator[tuple[Any, Any]]:
        self._have_spawned = True
        calls = (delayed(on_one_thread)(function, place, task) for place, task in enumerate(tasks))
        options = {"inner_max_num_threads": 1, "initializer": _serve, "initargs": (os.getpid(),)}
        with parallel_config("loky", n_jobs=self.count(), **options), ExitStack() as stack:
            parallel = stack.enter_context(
                Parallel(batch_size=1, return_as="generator_unordered", max_nbytes=None)
            )
            with _ignoring_interrupts(spawned=True):
                results = stack.enter_context(closing(parallel(calls)))
            for place, result in results:
                yield tasks[place], result


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Threaded BLAS sums in another order, so this process would not give its workers' bits."""
    with blas_libraries().limit(limits=1):
        yield


@cache
def blas_libraries() -> Any:
    import scipy.linalg  # noqa: F401 (numba calls SciPy's BLAS, which has to be loaded to be found)

    return ThreadpoolController()


@contextmanager
def _ignoring_interrupts(spawned: bool) -> Iterator[None]:
    """Hold Ctrl-C back from the processes started here, which would each print a traceback as they import."""
    if os.name != "posix":
        yield
        return
    if spawned:
        resource_tracker.ensure_running()  # starting it would undo the mask
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def on_one_thread(function: Callable[[Any], Any], place: int, task: Any) -> tuple[int, Any]:
    blas_libraries().limit(limits=1)
    result = function(task)
    if _FRESH.is_set():
        _FRESH.clear()
        gc.freeze()  # joblib has its workers search for garbage every second, and what is loaded by now lasts
    return place, result


def _call_inherited(place: int) -> Any:
    return _INHERITED[place]()


def _serve(parent: int, is_fork: bool = False) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it if it is killed."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    gc.set_threshold(100_000)  # as the command does, to import faster
    _FRESH.set()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if is_fork:  # it shares the folder's lock, so it must end the moment that a killed run does
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        gc.freeze()  # searching the inherited objects for garbage would copy their memory
    elif os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
