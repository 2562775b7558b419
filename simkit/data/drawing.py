"""Evaluate a process's variables, one after another, on whole arrays.

Where the random numbers come from is left to subclasses: random streams for samples, Sobol points for
the population. So both follow one definition of the process.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import count
from typing import Any, cast

import numpy as np

from simkit.data.regression import UNSOLVED, outcome_distribution
from simkit.design.batch import Batch
from simkit.design.frames import frame_of
from simkit.errors import SimkitError
from simkit.language.distributions import DISTRIBUTIONS, Distribution
from simkit.language.expressions import Expression, evaluate
from simkit.language.functions import is_label, numeric
from simkit.language.tree import Call
from simkit.numerics.arrays import Flags, Floats
from simkit.numerics.compilation import kernel
from simkit.study.process import KEEP, Column, Computed, Drawn, Process, Regression, Variable
from simkit.study.source import PlacedError, placed

# A regression's solved intercept and scale, by its name; and the value of each quantile(), by its call.
Solved = Mapping[Any, Any]
AtCell = Callable[[Any], float]  # picks one row's value out of a column or a constant


class Drawing:
    """Columns of shape (R, N), or (1, N) where they do not vary along the first axis."""

    def __init__(self, process: Process, solved: Solved, shape: tuple[int, int]) -> None:
        self.process, self.solved, self.shape = process, solved, shape
        self.columns: dict[str, Any] = {}
        # A broken row is an error only if `keep` keeps it, so each variable's cause waits until then.
        # None of these may refer to the drawing: a cycle would keep whole blocks in memory long after use.
        self._causes: dict[str, Callable[[AtCell], str]] = {}

    def draw(
        self, variable: Variable, index: int, distribution: Distribution, arguments: Sequence[Any]
    ) -> Any:
        """Make a variable's index-th draw, from valid arguments."""
        raise NotImplementedError

    def column(self, variable: Column) -> Any:
        """Give the values of a table's column."""
        raise NotImplementedError

    def generators(self, variable: Variable) -> Iterable[np.random.Generator]:
        """Give a user's function its random numbers, for each index of the first axis."""
        raise NotImplementedError

    @np.errstate(all="ignore")
    def add(self, names: Iterable[str]) -> None:
        """Evaluate those of `names` that are not there yet. Parents must come first."""
        for name in names:
            if name in self.columns:
                continue
            variable = self.process.variables[name]
            with placed(variable.place):
                values = self._evaluate(variable)
                if name == KEEP:
                    values = numeric(values)
            values = np.asarray(values, dtype=object if is_label(values) else np.float64)
            self.columns[name] = np.broadcast_to(
                values, (len(values) if values.ndim == 2 else 1, self.shape[1])
            )

    def value(self, expression: Expression) -> Any:
        """Evaluate an expression that makes no draws."""
        return expression.evaluate(self.columns, self._known)

    def kept(self, among: Flags | None = None) -> Flags | None:
        """Flag the rows that pass `keep` (None for all), and refuse any of them that could not be drawn."""
        kept = among
        if KEEP in self.columns:
            kept = (self.columns[KEEP] != 0) & (True if among is None else among)
        for name, explain in self._causes.items():
            broken = np.broadcast_to(
                ~np.isfinite(self.columns[name]) & (True if kept is None else kept), self.shape
            )
            if broken.any():
                cell = np.unravel_index(broken.argmax(), self.shape)
                raise PlacedError(
                    f"{self.process.variables[name].place}: {explain(partial(_value_at, self.shape, cell))}"
                )
        return None if kept is None else np.broadcast_to(kept, self.shape)

    def _evaluate(self, variable: Variable) -> Any:
        if isinstance(variable, Column):
            return self.column(variable)
        if isinstance(variable, Regression):
            return self._regression(variable)
        if isinstance(variable, Computed):
            with variable.function.loaded() as function:
                values = self._function(variable, function)
        else:
            drawn = cast(Drawn, variable)
            values = evaluate(drawn.expression.root, self.columns, partial(self._special, drawn, count()))
        if not is_label(values) and not np.isfinite(np.sum(values := numeric(values))):
            self._causes.setdefault(variable.name, lambda at: _not_finite(variable.name, at(values)))
        return values

    def _special(self, variable: Drawn, indices: Iterator[int], call: Call) -> Any:
        if call.function not in DISTRIBUTIONS:
            return self._known(call)
        values = evaluate(call.arguments, self.columns, partial(self._special, variable, indices))
        return self._checked_draw(variable, next(indices), call.function, [numeric(each) for each in values])

    def _known(self, call: Call) -> Any:
        if call.function == "quantile":
            return self.solved[call]
        (name,) = Expression(call).names
        return self.columns[risk_column(name)]

    def _regression(self, variable: Regression) -> Any:
        name, parameters = outcome_distribution(
            variable, self.columns, self.solved.get(variable.name, UNSOLVED)
        )
        self.columns[risk_column(variable.name)] = np.atleast_2d(parameters[0])
        values = self._checked_draw(variable, 0, name, parameters)
        if name == "bernoulli" and variable.name in self._causes:
            self._causes[variable.name] = lambda at: (
                f"the risk of {variable.name} is {at(parameters[0]):.4g} in some rows, "
                "outside [0, 1]. "
                "Lower the coefficients, bound the covariates, or set `cap: true`."
            )
        return values

    def _checked_draw(self, variable: Variable, index: int, name: str, arguments: Sequence[Any]) -> Any:
        distribution = DISTRIBUTIONS[name]
        valid = distribution.accepts(arguments)
        if np.all(valid):
            return self.draw(variable, index, distribution, arguments)

        def explain(at: AtCell) -> str:
            fault = distribution.fault(name, [at(argument) for argument in arguments])
            return f"in some rows, {fault}" if fault else _not_finite(variable.name, np.nan)

        self._causes.setdefault(variable.name, explain)
        limits = (-np.inf, np.inf) if distribution.cdf else ()
        spares = distribution.example + limits or (1 / len(arguments),) * len(arguments)
        safe = [np.where(valid, argument, spare) for argument, spare in zip(arguments, spares, strict=True)]
        return np.where(valid, self.draw(variable, index, distribution, safe), np.nan)

    def _function(self, computed: Computed, function: Callable[..., Any]) -> Any:
        rows = self.shape[1]
        earlier = Batch({name: self.columns[name] for name in computed.earlier}, np.full(self.shape[0], rows))
        results = []
        for replicate, rng in enumerate(self.generators(computed)):
            try:
                result = np.asarray(
                    function(
                        frame_of(earlier, replicate, self.process.levels), rng, **computed.function.options
                    )
                )
            except Exception as error:
                raise SimkitError(
                    f"{computed.function.name} raised {type(error).__name__}: {error}"
                ) from error
            if result.shape != (rows,) or result.dtype.kind not in "biufOUT":
                raise SimkitError(
                    f"{computed.function.name} must return one value for each of the {rows} rows of its "
                    "data, "
                    f"but returned shape {result.shape}."
                )
            results.append(result)
        return np.stack(results)


def risk_column(name: str) -> str:
    return f"(risk of {name})"


@kernel
def correlate(scores: Floats, root: Floats) -> None:
    """Multiply scores (R, k, N) by a Cholesky factor, in place. BLAS's bits would vary with the shape."""
    for r in range(len(scores)):
        for i in range(len(root) - 1, -1, -1):
            mixed = scores[r, i]
            for row in range(len(mixed)):
                mixed[row] *= root[i, i]
            for j in range(i):
                weight, other = root[i, j], scores[r, j]
                for row in range(len(mixed)):
                    mixed[row] += weight * other[row]


def _not_finite(name: str, value: float) -> str:
    return (
        f"{'the condition' if name == KEEP else name} is {value} in some rows. "
        "Does it take the logarithm or root of a negative number, or divide by 0?"
    )


def _value_at(shape: tuple[int, int], cell: Any, values: Any) -> float:
    return float(np.broadcast_to(values, shape)[cell])
