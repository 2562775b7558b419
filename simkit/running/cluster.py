"""A Dask cluster as joblib's backend. Tasks carry all they need, so its workers need no shared disk."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import AbstractContextManager, ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

from joblib import parallel_config
from joblib._dask import DaskDistributedBackend
lazy from distributed import Client, KilledWorker

from simkit.errors import RunFailed, SimkitError
from simkit.running.progress import notice
from simkit.running.workers import Workers

CONNECT_SECONDS = 10


class Cluster(Workers):
    """The workers of the scheduler at an address."""

    remote = True

    def __init__(self, address: str) -> None:
        super().__init__(None)
        if find_spec("distributed") is None:
            raise SimkitError('a scheduler needs Dask. Install it with: pip install "dask[distributed]"')
        if not isinstance(address, str) or not address.strip():
            raise SimkitError(f"the scheduler must be an address such as tcp://HOST:8786, not {address!r}.")
        try:
            self._client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise SimkitError(
                f"cannot reach a Dask scheduler at {address!r}: {error}. Give the address that "
                "`dask scheduler` printed, such as tcp://HOST:8786."
            ) from None
        # Dask logs a traceback for each task and connection that is lost with a scheduler.
        self._quiet = ExitStack()
        for logger in map(logging.getLogger, ("distributed", "tornado", "asyncio", "concurrent.futures")):
            self._quiet.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL + 1)

    def count(self) -> int:
        with self._failing_plainly():
            if not self._client.nthreads():
                notice("Waiting for a worker to join the Dask scheduler.")
                self._client.wait_for_workers(1)
            return max(1, sum(self._client.nthreads().values()))

    def are_worth(self, seconds: float) -> bool:
        return True

    def map(self, function: Callable[[Any], Any], tasks: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        with self._failing_plainly():
            yield from super().map(function, tasks)

    def close(self) -> None:
        with self._quiet:
            self._client.close()

    @contextmanager
    def _failing_plainly(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._client.status != "running":
                cause = "the connection to its scheduler was lost"
            elif isinstance(error, KilledWorker | CancelledError | OSError | ImportError):
                cause = f"{type(error).__name__}: {error}"
            else:
                raise
            raise RunFailed(
                f"the Dask cluster failed: {cause}. Finished fits are kept; run again to go on."
            ) from None

    def _backend(self) -> AbstractContextManager[Any]:
        return parallel_config(_Backend(client=self._client), n_jobs=-1)


class _Backend(DaskDistributedBackend):
    def effective_n_jobs(self, n_jobs: int) -> int:
        # Told of a single worker, joblib would run the tasks in this process instead.
        return 2

    def submit(self, func: Any, callback: Any = None) -> Future:
        # joblib's backend drops the callback of a task that Dask gave up on, and would wait for ever.
        future = super().submit(func, callback)
        future.add_done_callback(lambda done: done.exception() and callback(done.exception()))
        return future
