"""Tell the user how a run is going, on standard error: a bar on a terminal, else plain lines."""

import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from time import monotonic
from typing import Any

lazy from rich import progress
lazy from rich.console import Console

from simkit.numerics.compilation import BEFORE_COMPILING
from simkit.reporting.formats import printable
from simkit.reporting.numerals import duration

_LINE_SECONDS = 10.0  # between plain lines at first; later ones are rarer


def notice(text: str) -> None:
    """Say something that the user must see, with or without a progress bar."""
    print("\n".join(map(printable, text.splitlines())), file=sys.stderr, flush=True)


class Progress:
    """One run's messages."""

    def __init__(self, shown: bool) -> None:
        self.shown = shown
        self._traced: set[str] = set()
        self._bar: Any = None
        self._interrupted = False

    def say(self, text: str) -> None:
        if self.shown:
            notice(text)

    def show_tracebacks(self, tracebacks: dict[str, str]) -> None:
        for method, traceback in tracebacks.items():
            if method not in self._traced:
                self._traced.add(method)
                notice(
                    f"Method {method!r} raised an error, so such fits get the status 'error'. "
                    f"The first one:\n{traceback.rstrip()}"
                )

    @contextmanager
    def hearing_interrupts(self) -> Iterator[None]:
        """Remember Ctrl-C, since a compiler's callback or a method's bare `except` can swallow it."""

        def hear(*_: Any) -> None:
            self._interrupted = True
            raise KeyboardInterrupt

        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, hear)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            self.stop_if_interrupted()

    def stop_if_interrupted(self) -> None:
        if self._interrupted:
            raise KeyboardInterrupt from None

    @contextmanager
    def announcing_compilation(self) -> Iterator[None]:
        text = "Compiling the models that this study uses. This happens once, not on later runs."
        BEFORE_COMPILING.append(say_once := cache(partial(self.say, text)))
        try:
            yield
        finally:
            BEFORE_COMPILING.remove(say_once)

    @contextmanager
    def counting(self, totals: Mapping[str, int]) -> Iterator[None]:
        """Follow these stages, which come more or less one after the other."""
        self._totals, self._done = totals, dict.fromkeys(totals, 0)
        self._began = self._last_line = self._last_advance = monotonic()
        self._seconds = dict.fromkeys(totals, 0.0)
        if not (self.shown and sys.stderr.isatty()):
            yield
            return

        # Refreshing itself would take a thread, and then workers could not be forked.
        self._bar = progress.Progress(
            console=Console(stderr=True), transient=True, redirect_stdout=False, auto_refresh=False
        )
        self._lines = {
            stage: self._bar.add_task(stage, total=total) for stage, total in totals.items() if total
        }
        try:
            with self._bar:
                yield
        finally:
            self._bar = None

    def advance(self, stage: str, count: int) -> None:
        if not count:
            return
        now = monotonic()
        self._done[stage] += count
        self._seconds[stage] += now - self._last_advance
        self._last_advance = now
        done, total = self._done[stage], self._totals[stage]
        if self._bar is not None:
            self._bar.update(self._lines[stage], completed=done, refresh=True)
        elif done < total and now - self._last_line > max(_LINE_SECONDS, (now - self._began) / 10):
            self._last_line = now
            left = f", about {duration(self._seconds[stage] * (total / done - 1))} left"
            is_settled = done >= total / 100 or self._seconds[stage] > 60  # past the workers' start
            self.say(f"{stage}: {100 * done // total}% done{left if is_settled else ''}.")
