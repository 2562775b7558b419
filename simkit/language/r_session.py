"""A lasting R process for each thread and file. r_session.R is its other half."""

import atexit
import os
import shutil
import signal
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simkit.errors import SimkitError

SCRIPT = Path(__file__).with_suffix(".R")
_MARK = "\x01simkit"
_IDLE_SECONDS = 20  # after which R ends, as on a cluster's worker whose client was killed
# R reads no request while it computes, so Linux is asked to end it with its parent (PR_SET_PDEATHSIG).
_TIED_TO_PARENT = "import ctypes, os, sys; ctypes.CDLL(None).prctl(1, 9); os.execv(sys.argv[1], sys.argv[1:])"
_SESSIONS: dict[tuple[int, str], Session] = {}


class RError(SimkitError):
    """R could not carry out a request."""


class REnded(RError):
    """R quit or crashed."""


class Code(NamedTuple):
    """R code that stands in a request as it is."""

    text: str


def session(code: str) -> Session:
    """Give this thread's R for one file, so that its options() and packages cannot reach another's."""
    key = threading.get_ident(), code
    found = _SESSIONS.get(key)
    if found is None or not found.is_usable():
        found = _SESSIONS[key] = Session()
    return found


@atexit.register
def close_sessions() -> None:
    for each in list(_SESSIONS.values()):
        each.close()


def rscript() -> str:
    if found := shutil.which(os.environ.get("RSCRIPT") or "Rscript"):
        return found
    raise SimkitError(
        "a method in R needs R, and no Rscript was found. Install R and put Rscript on the PATH, or name it "
        "in the environment variable RSCRIPT."
    )


class Session:
    def __init__(self) -> None:
        command = [rscript(), "--no-save", "--no-restore", str(SCRIPT)]
        if sys.platform == "linux":
            command = [sys.executable, "-I", "-S", "-c", _TIED_TO_PARENT, *command]
        one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        # In a session of its own, so that Ctrl-C does not pass for an error in one replicate.
        self._process: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
            env=os.environ | one_thread, start_new_session=True,
        )  # fmt: skip
        self.defined: dict[str, list[str]] = {}  # each function, with its parameters that have no default
        self.is_busy = False
        self._timer: threading.Timer | None = None

    def is_usable(self) -> bool:
        if self._timer:
            self._timer.cancel()
            self._timer.join()
        return self._process.poll() is None

    def ask(self, function: str, *arguments: Any) -> list[str]:
        (fields,) = self.replies(function, *arguments)
        return fields

    def replies(self, function: str, *arguments: Any, numbers: Any = ()) -> Iterator[list[str]]:
        """Call one of r_session.R's functions, and yield the fields of each line of its reply."""
        request = f"{function}({', '.join(map(literal, arguments))})".encode()
        printed: deque[str] = deque(maxlen=10)
        self.is_usable()
        self.is_busy = True
        try:
            with suppress(BrokenPipeError):  # what it printed will say why
                self._process.stdin.write(np.float64(len(request)).tobytes() + request)
                self._process.stdin.write(np.asarray(numbers, np.float64).tobytes())
                self._process.stdin.flush()
            for raw in self._process.stdout:
                mark, *fields = raw.decode(errors="replace").rstrip("\r\n").replace("\v", "\n").split("\t")
                if mark != _MARK:
                    printed.extend(filter(None, [mark]))
                elif fields[:1] == ["\x02done"]:
                    self.is_busy = False
                    return
                elif fields[:1] == ["\x02failed"]:
                    raise RError(fields[1])
                else:
                    yield fields
            raise REnded("\n".join(["R ended.", *printed]))
        finally:
            if self.is_busy:  # in the middle of a request, so the next would be misread
                self.close()
            else:
                self._timer = threading.Timer(_IDLE_SECONDS, self.close)
                self._timer.daemon = True
                self._timer.start()

    def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        with suppress(OSError):
            self._process.stdin.close()  # at which an idle R ends, and clears up after itself
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(0 if self.is_busy else 2)
        if self._process.poll() is None and os.name == "posix":
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)  # with any process that it has started
        self._process.kill()
        self._process.wait()
        self._process.stdout.close()
        self.is_busy = False


def literal(value: Any) -> str:
    """Write a value as R code. Text is escaped, so that it stays text, and numbers keep every digit."""
    match value:
        case Code(text):
            return text
        case None:
            return "NULL"
        case bool():
            return str(value).upper()
        case int() | float():
            return float(value).hex().replace("inf", "Inf").replace("nan", "NaN")
        case str():
            # R limits the length of a string with escapes, so a long one goes as its code points.
            if value.isascii() and value.isprintable() and not {'"', "\\"} & set(value):
                return f'"{value}"'
            return f"intToUtf8(c({','.join(str(ord(each)) for each in value)}))"
        case Mapping():
            return (
                f"structure(list({', '.join(map(literal, value.values()))}), names = {_vector(list(value))})"
            )
    is_vector = all(isinstance(each, str) for each in value) or all(
        isinstance(each, int | float) for each in value
    )
    return _vector(value) if is_vector and value else f"list({', '.join(map(literal, value))})"


def _vector(values: Any) -> str:
    return f"c({', '.join(map(literal, values))})" if values else "character()"
