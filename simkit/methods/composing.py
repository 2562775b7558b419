"""Read the options of a method's steps, and wrap the steps around its fit."""

from collections.abc import Callable, Mapping
from dataclasses import MISSING, Field, fields
from functools import cache
from importlib import import_module
from numbers import Real
from typing import Any, get_args

from simkit.errors import OptionError, SimkitError, unknown
from simkit.inference.estimates import Settings
from simkit.language.expressions import Expression, parse
from simkit.methods.built_in import BuiltIn
from simkit.methods.catalogue import STEPS
from simkit.methods.protocol import Estimator
from simkit.methods.step import Step
from simkit.models.registry import MODELS, make_settings

type Given = Mapping[str, Any]


@cache
def step_named(name: str) -> type[Step]:
    module = import_module(f"simkit.methods.steps.{name}")
    return next(each for each in Step.__subclasses__() if each.__module__ == module.__name__)


def options_of(name: str) -> dict[str, Field[Any]]:
    return {each.name: each for each in fields(step_named(name))[1:]}


def steps_among(given: Given) -> dict[str, Any]:
    """Pick out the steps that are asked for, in the order in which they run."""
    steps = {name: given[name] for name in STEPS if given.get(name) is not None}
    return {name: value for name, value in steps.items() if not (value is False and _is_switch(name))}


def built_in(model: str, options: Given, steps: Given) -> BuiltIn:
    """Make one of simkit's models, with the options that its steps need."""
    known = [*(each.name for each in fields(Settings)[1:]), *STEPS]
    if strangers := [name for name in options if name not in known]:
        raise OptionError(unknown("option", strangers[0], known), strangers[0])
    make_settings(model, **options)  # so that a misspelt name is reported before a combination is
    given = {name: value for name, value in options.items() if value is not None}
    for name in steps:
        given |= step_named(name).model_options(MODELS[model], given, steps.keys())
    return BuiltIn(make_settings(model, **given))


def with_steps(
    fit: Estimator,
    steps: Given,
    factors: Given = frozendict(),
    worked_out: Callable[[Any], Any] = lambda x: x,
) -> Estimator:
    """Wrap a fit in its steps. In a study, an option is `worked_out` from the scenario's `factors`."""
    estimator = fit
    for name, given in reversed(list(steps.items())):
        if not isinstance(fit, BuiltIn):
            step_named(name).model_options(None, {}, steps.keys())
        try:
            estimator = step_named(name)(estimator, **_read(name, given, factors, worked_out))
        except SimkitError as error:
            raise OptionError(f"in `{name}`, {error}", name) from None
    return estimator


def _is_switch(name: str) -> bool:
    """Tell a step that needs no option, and so may be turned on by `true` and off by `false`."""
    return all(option.default is not MISSING for option in options_of(name).values())


def _read(name: str, given: Any, factors: Given, worked_out: Callable[[Any], Any]) -> dict[str, Any]:
    options = options_of(name)
    if given is True and _is_switch(name):
        return {}
    if not isinstance(given, Mapping):  # a bare value is the first option
        given = {next(iter(options)): given}
    if strangers := [key for key in given if key not in options]:
        raise SimkitError(unknown("option", strangers[0], options))
    if lacking := [key for key, option in options.items() if option.default is MISSING and key not in given]:
        raise SimkitError(f"the option {lacking[0]!r} is missing.")
    return {key: _value(options[key], value, factors, worked_out) for key, value in given.items()}


def _value(option: Field[Any], given: Any, factors: Given, worked_out: Callable[[Any], Any]) -> Any:
    """Read an option as its annotation says: an expression over rows, a number, or one of some words."""
    if option.type is Expression:
        if not isinstance(given, str | Real):
            raise SimkitError(
                f"the {option.name} must be text that names columns, not {type(given).__name__}. "
                "Make the values a column, and name it."
            )
        text = given if isinstance(given, str) else repr(float(given))
        held = factors.get(text)  # a factor may hold the whole expression
        return parse(held if isinstance(held, str) else text).bind(factors)
    if words := get_args(option.type):
        word = given if isinstance(given, str) and given in words else worked_out(given)
        if not isinstance(word, str) or word not in words:
            raise SimkitError(unknown(option.name, word, words))
        return word
    number = worked_out(given)
    if isinstance(number, bool) or not isinstance(number, Real) or (option.type is int and number % 1 != 0):
        raise SimkitError(
            f"{option.name} must be a {'whole ' if option.type is int else ''}number, not {given!r}."
        )
    return int(float(number)) if option.type is int else float(number)
