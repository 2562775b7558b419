"""Call a user's own method on each replicate. An exception is one replicate's status, not the run's end."""

import dis
import inspect
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from simkit.design.batch import Batch
from simkit.design.frames import frame_of, frames_of
from simkit.errors import SimkitError
from simkit.estimands.predictions import overall_status
from simkit.inference.estimates import STATUS_NAMES, Status
from simkit.inference.links import PLAIN_MODELS, SCALES
from simkit.inference.separation import separation_of
from simkit.language.formulas import FormulaText
from simkit.language.user_code import UserFunction
from simkit.methods.fitting_ahead import CURRENT, FittingAhead
from simkit.methods.protocol import Context, Data, Question, Traits
from simkit.methods.returned import Returned, WrongResult, implied_status
from simkit.methods.single_fit import Fits, SingleFit
from simkit.models.registry import MODELS, code_of
from simkit.numerics.random_streams import generator
from simkit.source_hash import source_hash


def traits_of_own_code(scale: str, level: float, **others: Any) -> Traits:
    link = next((link for link, each in SCALES.items() if each == scale), None)
    plain = PLAIN_MODELS.get(str(link))
    return Traits(scale, link, level, is_random=True, is_own_code=True, ordinary_model=plain, **others)


@dataclass(frozen=True, eq=False)
class OwnMethod(SingleFit):
    function: UserFunction
    scale: str
    level: float

    @cached_property
    def traits(self) -> Traits:
        return traits_of_own_code(self.scale, self.level, reads_factors=self.function.mentions("factors"))

    def key(self) -> object:
        function = self.function
        # simkit.fit may be asked for any model.
        ours = (
            (source_hash("simkit.analysis.fitting"), code_of(*MODELS)) if function.mentions("simkit") else ()
        )
        return (
            function.definition,
            function.imports.definition,
            self.level,
            source_hash(type(self).__module__),
            ours,
        )

    def check(self, context: Context) -> tuple[str, ...]:
        return context.layout.terms

    def can_answer(self, question: Question) -> bool:
        return question.kind != "test"

    def fit(self, context: Context, data: Data, terms: Sequence[str], whole: bool) -> Fits:
        count, scored = len(data.batch.n_rows), (data.validation or data.batch) if whole else None
        returned = Returned(terms, count, data.start)
        predictions = (np.full(scored.shape if scored else 0, np.nan), np.full(count, Status.ERROR, np.int8))
        with self.function.loaded() as function, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            call = Call(function, self._arguments(function, context), returned, scored, *predictions)
            from_simkit = self.call_on(context, data, call)
        estimates = returned.estimates()
        estimates.separation = separation_of(data.design(context))
        return Fits(estimates, from_simkit, predictions if scored else None, returned.first_failure)

    def call_on(self, context: Context, data: Data, call: Call) -> Any:
        """Fill in the answers, and flag the replicates whose result came from `simkit.fit`."""
        from_simkit = np.zeros(len(data.batch.n_rows), dtype=np.bool_)
        stream = ("method", self.function.name, *context.stream)
        ahead = FittingAhead(data)
        is_random = _may_read_rng(call.function)  # making a generator takes as long as making the frame
        for replicate, frame in enumerate(frames_of(data.batch, context.levels)):
            ahead.replicate = replicate
            try:
                rng = generator(context.seed, stream, data.start + replicate) if is_random else None
                with CURRENT.set(ahead):
                    result = call.function(frame, rng, **call.arguments)
            except (Exception, SystemExit) as error:
                call.returned.fail(replicate, traceback_of(error))
                continue
            if not _is_fit(result):
                call.returned.read(result, replicate)
            elif call.returned.terms:
                self.check_fit(result.scale, result.fitted.settings.level)
                call.returned.copy(result.fitted.estimates, result.fitted.term_names, replicate)
                from_simkit[replicate] = True
            if call.scored:
                try:
                    _predict(result, call, call.scored, replicate, context)
                except WrongResult as error:
                    call.returned.fail(replicate, str(error), is_wrong_result=True)
                except (Exception, SystemExit) as error:
                    call.returned.fail(replicate, traceback_of(error))
        return from_simkit

    def check_fit(self, scale: str, level: float) -> None:
        for key, ours, theirs in (("scale", self.scale, scale), ("level", self.level, level)):
            if ours != theirs:
                raise SimkitError(f"its `{key}` is {ours}, but it returned a fit whose {key} is {theirs}.")

    def _arguments(self, function: Callable[..., Any], context: Context) -> dict[str, Any]:
        """Give the options, and whichever facts the function asks for by a parameter with no default."""
        facts = {
            "formula": FormulaText(context.layout.formula),
            "level": self.level,
            "factors": frozendict(context.factors),
        }
        parameters = list(inspect.signature(function).parameters.values())[2:]
        asked = {each.name for each in parameters if each.default is each.empty}
        return {name: fact for name, fact in facts.items() if name in asked} | dict(self.function.options)


@dataclass
class Call:
    """A function, with where its answers go."""

    function: Callable[..., Any]
    arguments: Mapping[str, Any]
    returned: Returned
    scored: Batch | None  # the rows to predict, if a metric is wanted
    risks: Any
    risk_status: Any


def traceback_of(error: BaseException) -> str:
    """Write a traceback from the user's own frame on."""
    frames = error.__traceback__ and error.__traceback__.tb_next
    return "".join(traceback.format_exception(type(error), error, frames))


def status_of_predictions(result: Any, count: int) -> Any:
    """Give the status (count,) of the fits behind a mapping's `predict`."""
    if not isinstance(result, Mapping):
        raise WrongResult(f'it must be a dict of terms and "predict", not {type(result).__name__}.')
    codes = [np.zeros(count, np.int8)]
    for values in (values for name, values in result.items() if name != "predict"):
        if (stated := values.get("status")) is None:
            codes.append(np.broadcast_to(implied_status(np.asarray(values["estimate"], float)), count))
        else:
            codes.append(np.array([STATUS_NAMES.index(each) for each in np.broadcast_to(stated, count)]))
    status = np.stack(codes, axis=1)
    return overall_status(np.where(status == Status.NOT_SELECTED, Status.OK, status))


def predictor_of(result: Any) -> Callable[[Any], Any]:
    if hasattr(result, "means"):  # a result of simkit.fit
        return result.means
    if "predict" not in result:
        raise WrongResult('a metric needs "predict", a function from data to risks, beside the terms.')
    return result["predict"]


def _may_read_rng(function: Any) -> bool:
    code = function.__code__ if inspect.isfunction(function) else None
    if code is None or code.co_argcount < 2 or {"locals", "vars", "eval", "exec"} & set(code.co_names):
        return True
    return any(code.co_varnames[1] in str(each.argval) for each in dis.get_instructions(code))


def _is_fit(result: Any) -> bool:
    """Tell a result of `simkit.fit`, whose class lies further along the order of imports."""
    return type(result).__module__ == "simkit.analysis.results"


def _predict(result: Any, call: Call, scored: Batch, replicate: int, context: Context) -> None:
    status = (
        overall_status(result.fitted.estimates.status)
        if _is_fit(result)
        else status_of_predictions(result, 1)
    )
    if status[0] < Status.INFINITE:
        rows = scored.rows_of(replicate)
        risks = np.asarray(predictor_of(result)(frame_of(scored, replicate, context.levels)), float)
        if risks.shape != rows.shape:
            raise WrongResult(
                f"predict must give one risk for each of {len(rows)} rows, not shape {risks.shape}."
            )
        call.risks[replicate] = 0.0
        call.risks[replicate, rows] = risks
    call.risk_status[replicate] = status[0]
