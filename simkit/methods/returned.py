"""Read what a user's function returns, for one replicate or for many."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from simkit.errors import unknown
from simkit.estimands.rows import NUMBERS
from simkit.inference.estimates import STATUS_NAMES, Estimates, Status
from simkit.language.terms import find_term

WRONG_RESULT = "its result has the wrong shape"
_KEYS = frozenset({*NUMBERS, "status"})
_OF_A_CONTRAST = frozenset({"scale", "ratio", "ratio_lower", "ratio_upper"})  # as fit.contrast() adds
_CODES = frozendict({name: code for code, name in enumerate(STATUS_NAMES)})
_UNSTATED = -1

type Rows = int | Any  # one replicate, or an array of them


class WrongResult(Exception):
    """The function ran, but did not return what a method must."""


class Returned:
    """The answers so far. A replicate that never gets one has the status `error`."""

    def __init__(self, terms: Sequence[str], count: int, start: int) -> None:
        self.terms, self._start = tuple(dict.fromkeys(terms)), start
        self._numbers = np.full((len(self.terms), count, len(NUMBERS)), np.nan)
        self._status = np.full((len(self.terms), count), Status.ERROR, np.int8)
        self.first_failure = ""

    def fail(self, replicate: int, message: str, is_wrong_result: bool = False) -> None:
        if not self.first_failure:
            where = f"replicate {self._start + replicate + 1}"
            self.first_failure = (
                f"{WRONG_RESULT} in {where}: {message}" if is_wrong_result else f"In {where}:\n{message}"
            )

    def read(self, result: Any, rows: Rows) -> None:
        """Take each term that is wanted. A fault in one leaves the others."""
        for place, term in enumerate(self.terms):
            try:
                if not isinstance(result, Mapping):
                    raise WrongResult(
                        f'it must be {{"{term}": {{"estimate": ...}}}}, not {type(result).__name__}.'
                    )
                name = term if term in result else named_among(term, tuple(result))
                self._read_term(result[name], name, place, rows)
            except WrongResult as error:
                self.fail(int(np.min(rows)), str(error), is_wrong_result=True)

    def copy(self, estimates: Estimates, names: Sequence[str], replicate: int) -> None:
        """Take the terms of a fit to one replicate, whose coefficients go by `names`."""
        for place, term in enumerate(self.terms):
            try:
                column = names.index(named_among(term, tuple(names)))
            except WrongResult as error:
                self.fail(replicate, str(error), is_wrong_result=True)
                continue
            self._numbers[place, replicate] = [getattr(estimates, name)[0, column] for name in NUMBERS]
            self._status[place, replicate] = estimates.status[0, column]

    def estimates(self) -> Estimates:
        """Give a status to each estimate that has none, and refuse one that contradicts its estimate."""
        estimate, status = self._numbers[:, :, 0], self._status
        estimate[(status == Status.NOT_SELECTED) & np.isnan(estimate)] = 0.0
        status[:] = np.where(status == _UNSTATED, implied_status(estimate), status)
        wrong = ((status < Status.INFINITE) != np.isfinite(estimate)) | (
            (status == Status.NOT_SELECTED) & (estimate != 0)
        )
        if wrong.any():
            name = STATUS_NAMES[status[wrong][0]]
            message = f"the status {name!r} does not go with the estimate {estimate[wrong][0]}."
            self.fail(int(np.nonzero(wrong)[1][0]), message, is_wrong_result=True)
            self._numbers[wrong], status[wrong] = np.nan, Status.ERROR
        found = Estimates.empty(self.terms, status.shape[1])
        found.estimate, found.se, found.lower, found.upper, found.p_value = self._numbers.T.copy()
        found.status = status.T.copy()
        return found

    def _read_term(self, values: Any, name: str, place: int, rows: Rows) -> None:
        if not hasattr(values, "keys"):
            raise WrongResult(
                f'{name!r} must have keys, as in {{"estimate": ...}}, not be {type(values).__name__}.'
            )
        if not _KEYS.issuperset(keys := values.keys()):
            allowed = _KEYS if isinstance(values, dict) else _KEYS | _OF_A_CONTRAST
            if strangers := sorted(map(str, set(keys) - allowed)):
                raise WrongResult(f"under {name!r}, {unknown('key', strangers[0], [*NUMBERS, 'status'])}")
        stated = values.get("status")
        if "estimate" not in values and not (isinstance(stated, str) and stated == "not_selected"):
            raise WrongResult(f"{name!r} has no `estimate`.")
        try:
            if isinstance(rows, int):
                numbers: Any = [
                    np.nan if (value := values.get(key)) is None else float(value) for key in NUMBERS
                ]
                status: Any = _code(stated)
            else:
                numbers = np.stack([_one_each(values.get(key), len(rows), float) for key in NUMBERS], axis=1)
                status = (
                    _UNSTATED
                    if stated is None
                    else [_code(each) for each in _one_each(stated, len(rows), object)]
                )
        except (TypeError, ValueError) as error:
            each = (
                "one number"
                if isinstance(rows, int)
                else f"one number for each of the {len(rows)} replicates"
            )
            raise WrongResult(f"each value under {name!r} must be {each} ({error}).") from None
        self._numbers[place, rows], self._status[place, rows] = numbers, status


def implied_status(estimate: Any) -> Any:
    return np.select(
        [np.isfinite(estimate), np.isinf(estimate)], [Status.OK, Status.INFINITE], Status.NOT_CONVERGED
    )


@lru_cache(maxsize=1024)
def named_among(term: str, names: tuple[Any, ...]) -> str:
    """Find a term however it is spelt."""
    names = tuple(name for name in names if isinstance(name, str) and name != "predict")
    if (place := find_term(term, names)) is None:
        raise WrongResult(f"it lacks {term!r}, and has {', '.join(map(repr, names[:20])) or 'no term'}.")
    return names[place]


def _code(status: Any) -> int:
    if status is None:
        return _UNSTATED
    if status not in _CODES:
        raise WrongResult(unknown("status", status, STATUS_NAMES))
    return _CODES[status]


def _one_each(values: Any, count: int, kind: type) -> Any:
    array: Any = np.asarray(np.nan if values is None else values, dtype=kind)
    if array.shape not in ((), (count,)):
        raise ValueError(f"one has the shape {array.shape}")
    return np.broadcast_to(array, count)
