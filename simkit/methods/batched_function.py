"""Call a user's method on many replicates at once.

A function's random numbers, and often its last bits, depend on which replicates it gets together. So it
always gets the same ones: a whole block, however few of them the run needs.
"""

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from simkit.design.batch import Batch
from simkit.design.frames import Replicates
from simkit.inference.estimates import Status
from simkit.methods.protocol import Context, Data, Traits
from simkit.methods.returned import WrongResult
from simkit.methods.user_function import Call, OwnMethod, predictor_of, status_of_predictions, traceback_of
from simkit.numerics.arrays import Integers
from simkit.numerics.random_streams import generator

# Arrays carry no levels, and a few replicates may lack one. So `simkit.fit` asks the study that is calling.
CALLED_FROM: ContextVar[Context | None] = ContextVar("called from", default=None)


@dataclass(frozen=True, eq=False)
class BatchedMethod(OwnMethod):
    @cached_property
    def traits(self) -> Traits:
        return replace(super().traits, is_batched=True)

    def call_on(self, context: Context, data: Data, call: Call) -> Any:
        batch = data.batch.repeated()
        blocks = (data.start + np.arange(len(batch.n_rows))) // context.block
        for block, size in sorted(set(zip(blocks.tolist(), batch.n_rows.tolist(), strict=True))):
            # Replicates of one size make plain arrays, with no padding for the function to mind.
            waiting = [np.flatnonzero((blocks == block) & (batch.n_rows == size))]
            while waiting:
                chosen = waiting.pop()
                try:
                    with CALLED_FROM.set(context):
                        self._call_once(context, data, batch, chosen, call)
                except WrongResult as error:
                    call.returned.fail(int(chosen[0]), str(error), is_wrong_result=True)
                except _Raised as raised:  # halve them, until those that cause it stand alone
                    if len(chosen) > 1:
                        waiting += np.array_split(chosen, 2)[::-1]
                    else:
                        call.returned.fail(int(chosen[0]), str(raised))
        return False

    def _call_once(self, context: Context, data: Data, batch: Batch, chosen: Integers, call: Call) -> None:
        stream = ("batched", self.function.name, *context.stream)
        rng = generator(context.seed, stream, data.start + int(chosen[0]), len(chosen))
        if batch is data.batch and (len(chosen), batch.n_rows[0]) == batch.shape:
            replicates = Replicates(batch, data)
        else:
            replicates = Replicates(batch.select(chosen))
        result = _attempt(call.function, replicates, rng, **call.arguments)
        if call.returned.terms and hasattr(result, "scale"):  # a result of simkit.fit
            self.check_fit(result.scale, result.level)
        call.returned.read(result, chosen)
        if call.scored:
            try:
                _predict(result, call, call.scored.select(chosen), chosen)
            except (_Raised, LookupError, AttributeError, ValueError) as error:
                # Calling the function again would make its terms depend on whether a metric is wanted.
                call.returned.fail(int(chosen[0]), str(error))


class _Raised(Exception):
    """The user's code raised an exception, whose traceback this holds."""


def _attempt(function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
    try:
        return function(*arguments, **options)
    except (Exception, SystemExit) as error:
        raise _Raised(traceback_of(error)) from None


def _predict(result: Any, call: Call, scored: Batch, chosen: Integers) -> None:
    """Predict every row of `scored`. A shorter sample is filled up with copies of its first row."""
    status, width = status_of_predictions(result, len(chosen)), int(scored.n_rows.max())
    rows = np.where(scored.present, np.arange(scored.shape[1]), 0)[:, :width]
    filled = scored.take_rows(rows, np.full(len(chosen), width))
    risks = np.asarray(_attempt(predictor_of(result), Replicates(filled)), float)
    if risks.shape != rows.shape:
        raise WrongResult(f"predict must give replicates by rows, {rows.shape}, not the shape {risks.shape}.")
    call.risks[chosen] = 0.0
    call.risks[chosen, :width] = np.where(
        (status[:, None] < Status.INFINITE) & scored.present[:, :width], risks, 0.0
    )
    call.risk_status[chosen] = status
