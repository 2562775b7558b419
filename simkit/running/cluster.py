"""A Dask cluster. Tasks carry all they need, so its workers need no shared disk."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.util import find_spec
from typing import Any

lazy from distributed import Client, KilledWorker, as_completed

from simkit.errors import RunFailed, SimkitError
from simkit.language.r_session import close_sessions
from simkit.running.progress import notice
from simkit.running.workers import Workers, on_one_thread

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
        self._quiet.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.CRITICAL)

    def count(self) -> int:
        with self._failing_plainly():
            if not self._client.nthreads():
                notice("Waiting for a worker to join the Dask scheduler.")
                self._client.wait_for_workers(1)
            return max(1, sum(self._client.nthreads().values()))

    def map(self, function: Callable[[Any], Any], tasks: Sequence[Any]) -> Iterator[tuple[Any, Any]]:
        with self._failing_plainly():
            submit = partial(self._client.submit, on_one_thread, function, pure=False)
            futures = [submit(place, task) for place, task in enumerate(tasks)]
            for future in as_completed(futures, loop=self._client.loop):
                place, result = future.result()
                future.release()
                yield tasks[place], result

    def end_r(self) -> None:
        with suppress(Exception):  # the scheduler may be lost, and an idle R then ends by itself
            if self._client.status == "running":
                self._client.run(close_sessions)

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
