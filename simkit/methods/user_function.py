"""Call a user's own method on each replicate. An exception is one replicate's status, not the run's end."""

import traceback
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from simkit.design.batch import Batch
from simkit.design.frames import frame_of
from simkit.errors import SimkitError, unknown
from simkit.estimands.predictions import overall_status
from simkit.estimands.rows import NUMBERS
from simkit.inference.estimates import STATUS_NAMES, Estimates, Status
from simkit.inference.links import PLAIN_MODELS, SCALES
from simkit.inference.separation import separation_of
from simkit.language.terms import find_term
from simkit.language.user_code import UserFunction
from simkit.methods.protocol import Context, Data, Question, Traits
from simkit.methods.single_fit import Fits, SingleFit
from simkit.models.registry import MODELS, code_of
from simkit.numerics.random_streams import generator
from simkit.source_hash import source_hash

_FAILED = object()
Terms = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True, eq=False)
class OwnMethod(SingleFit):
    function: UserFunction
    scale: str
    level: float

    @cached_property
    def traits(self) -> Traits:
        link = next((link for link, scale in SCALES.items() if scale == self.scale), None)
        plain = PLAIN_MODELS.get(str(link))
        return Traits(self.scale, link, self.level, is_random=True, is_own_code=True, ordinary_model=plain)

    def key(self) -> object:
        function = self.function
        texts = [function.source, *(module.source for module in function.imports.modules)]
        # simkit.fit may be asked for any model.
        ours = (
            (source_hash("simkit.analysis.fitting"), code_of(*MODELS)) if b"simkit" in b"".join(texts) else ()
        )
        return function.definition, function.imports.definition, source_hash(__name__), ours

    def check(self, context: Context) -> tuple[str, ...]:
        return context.layout.terms

    def can_answer(self, question: Question) -> bool:
        return question.kind == "metric"

    def fit(self, context: Context, data: Data, terms: Sequence[str], whole: bool) -> Fits:
        fits = _call_on_each(self, context, data, terms, (data.validation or data.batch) if whole else None)
        fits.estimates.separation = separation_of(data.design(context))
        return fits


def _call_on_each(
    method: OwnMethod, context: Context, data: Data, terms: Sequence[str], scored: Batch | None
) -> Fits:
    """Give the estimates of `terms`, and the risks that are predicted for the rows of `scored`."""
    function, batch, start, count = method.function, data.batch, data.start, len(data.batch.n_rows)
    estimates = Estimates.empty(tuple(dict.fromkeys(terms)), count)
    means, status = np.full(scored.shape if scored else 0, np.nan), np.full(count, Status.ERROR, np.int8)
    stream = ("method", function.name, *context.stream)
    failures: list[str] = []
    from_simkit = np.zeros(count, dtype=np.bool_)

    def attempt(replicate: int, step: Any, *arguments: Any, **options: Any) -> Any:
        try:
            return step(*arguments, **options)
        except (Exception, SystemExit) as error:
            if not failures:
                lines = traceback.format_exception(
                    type(error), error, error.__traceback__ and error.__traceback__.tb_next
                )
                failures.append(f"In replicate {start + replicate + 1}:\n{''.join(lines)}")
            return _FAILED

    with function.loaded() as call, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for replicate in range(count):
            rng = generator(context.seed, stream, start + replicate)
            result = attempt(
                replicate, call, frame_of(batch, replicate, context.levels), rng, **function.options
            )
            given = result if result is _FAILED else attempt(replicate, _terms_of, result)
            if given is _FAILED:
                continue
            if terms and _is_fit(result):
                _check_fit(result, method)
                from_simkit[replicate] = True
            for place in range(len(estimates.terms)):
                attempt(replicate, _read_term, given, estimates, replicate, place)
            if scored:
                risks = attempt(replicate, _read_risks, result, given, scored, replicate, context)
                if risks is not _FAILED:
                    means[replicate], status[replicate] = risks
    return Fits(estimates, from_simkit, (means, status) if scored else None, "".join(failures))


def _is_fit(result: Any) -> bool:
    """Tell a result of `simkit.fit`, whose class is in a package that this one may not import."""
    return hasattr(result, "fitted") and hasattr(result, "table")


def _check_fit(fit: Any, method: OwnMethod) -> None:
    for key, theirs in (("scale", fit.scale), ("level", fit.fitted.settings.level)):
        if theirs != getattr(method, key):
            raise SimkitError(
                f"its `{key}` is {getattr(method, key)}, but it returned a fit whose {key} is {theirs}."
            )


def _terms_of(result: Any) -> Terms:
    if _is_fit(result):
        return result.table.to_dict("index")
    if not isinstance(result, Mapping):
        raise TypeError(
            f'the function must return {{term: {{"estimate": ..., "se": ...}}}}, not {type(result).__name__}.'
        )
    return {name: values for name, values in result.items() if name != "predict"}


def _read_term(given: Terms, estimates: Estimates, replicate: int, place: int) -> None:
    names = list(given)
    found = find_term(estimates.terms[place], names)
    if found is None:
        raise ValueError(f"in what the function returned: {unknown('term', estimates.terms[place], names)}")
    values = given[names[found]]
    if extra := values.keys() - {*NUMBERS, "status"}:
        raise ValueError(
            f"in what the function returned: {unknown('key', extra.pop(), [*NUMBERS, 'status'])}"
        )
    numbers = [np.nan if values.get(name) is None else float(values[name]) for name in NUMBERS]
    status = _status(values["estimate"], values.get("status"))
    for name, number in zip(NUMBERS, numbers, strict=True):
        getattr(estimates, name)[replicate, place] = number
    estimates.status[replicate, place] = status


def _status(estimate: Any, stated: str | None) -> int:
    finite = estimate is not None and np.isfinite(estimate)
    if stated is None and finite:
        return Status.OK
    if stated is None:
        return Status.INFINITE if estimate in (np.inf, -np.inf) else Status.NOT_CONVERGED
    if stated not in STATUS_NAMES:
        raise ValueError(unknown("status", stated, STATUS_NAMES))
    if (STATUS_NAMES.index(stated) < Status.INFINITE) != finite:
        raise ValueError(f"the status {stated!r} does not go with the estimate {estimate}.")
    return STATUS_NAMES.index(stated)


def _read_risks(
    result: Any, given: Terms, scored: Batch, replicate: int, context: Context
) -> tuple[Any, int]:
    """Give the risk of each row that is scored, and the fit's status."""
    codes = [_status(values["estimate"], values.get("status")) for values in given.values()]
    status = overall_status(np.array([codes or [Status.OK]], np.int8))[0]
    if status >= Status.INFINITE:
        return np.nan, status
    if not _is_fit(result) and "predict" not in result:
        raise ValueError('a metric needs "predict", a function from a data frame to risks, in the result.')
    rows, means = scored.rows_of(replicate), np.zeros(scored.shape[1])
    risks = np.asarray(
        (result.means if _is_fit(result) else result["predict"])(frame_of(scored, replicate, context.levels)),
        float,
    )
    if risks.shape != rows.shape:
        raise ValueError(f"predict must give one risk for each of {len(rows)} rows, not shape {risks.shape}.")
    means[rows] = risks
    return means, status
