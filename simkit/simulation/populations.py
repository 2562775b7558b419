"""The rows that a method analyses, and those that a contrast is about, each as a process of its own."""

from dataclasses import replace
from functools import lru_cache

from simkit.data.layouts import population_sample
from simkit.errors import SimkitError
from simkit.language.expressions import Expression
from simkit.language.tree import Call, Name, Node
from simkit.methods.steps.sampling_weights import weights_of
from simkit.methods.steps.subset import meets
from simkit.study.process import KEEP, Drawn, Process
from simkit.study.resolved import Method


def analysed_by(process: Process, method: Method) -> Process:
    """Make a method's subset, and its weights' being positive, part of `keep`.

    Truths then allow for all that the two depend on, as they do for any selection.
    """
    if subset := method.traits.subset:
        if not meets(subset, population_sample(process, subset.names)).any():
            raise SimkitError(f"its `subset` is empty: {subset.text} holds in no row, or in next to none.")
        process = _kept_if(process, subset.root, f"{method.place}.subset")
    if weight := method.traits.sampling_weights:
        if not weights_of(weight, population_sample(process, weight.names)).any():
            raise SimkitError(f"its `sampling_weights`, {weight.text}, are 0 in every row.")
        process = _kept_if(process, Call(">", (weight.root, 0.0)), f"{method.place}.sampling_weights")
    return process


@lru_cache(maxsize=64)
def source_of(process: Process) -> Process:
    """Give the population before `keep`."""
    if KEEP not in process.variables:
        return process
    variables = {name: each for name, each in process.variables.items() if name != KEEP}
    return replace(process, variables=variables, original=process)


def _kept_if(process: Process, condition: Node, place: str) -> Process:
    variables = dict(process.variables)
    if KEEP in variables:  # it may hold a draw, so it stays a variable
        earlier = f"(keep {len(variables)})"
        variables[earlier] = replace(variables.pop(KEEP), name=earlier)
        condition = Call("where", (Name(earlier), condition, 0.0))
    variables[KEEP] = Drawn(KEEP, place, Expression(condition))
    places = {**process.places, "keep": place}
    return replace(process, variables=variables, places=places, original=process.original or process)
