"""The models by name: check a method's options, check its design, and fit it."""

import math
from collections.abc import Iterable, Mapping
from functools import cache
from numbers import Real
from typing import Any

from simkit.design.matrices import Design, Outcome
from simkit.errors import OptionError, SimkitError, unknown
from simkit.inference.estimates import Estimates, Request, Settings
from simkit.models.catalogue import MODULES
from simkit.models.contract import Model
from simkit.models.generalised_linear.r_glm import fit_r_glm
from simkit.source_hash import source_hash

_DECLARED = [
    (each, module) for module in MODULES for each in vars(module).values() if isinstance(each, Model)
]
MODELS: frozendict[str, Model] = frozendict({model.name: model for model, _ in _DECLARED})

_EVERYTHING = Request()
_OUTCOME_WORDS = frozendict(
    {
        "binary": "0 or 1",
        "count": "a count",
        "continuous": "continuous",
        "categories": "categorical",
    }
)


def make_settings(
    model: str,
    *,
    interval: str | None = None,
    test: str | None = None,
    level: float = 0.95,
    covariance: str | None = None,
    algorithm: str | None = None,
    **own_options: Any,
) -> Settings:
    """Fill in a model's defaults, and refuse any option that it cannot honour."""
    if not isinstance(model, str) or model not in MODELS:
        raise OptionError(unknown("model", model, MODELS), "model")
    declared = MODELS[model]
    algorithm = _choose(declared, "algorithm", algorithm)
    interval = "none" if interval == "none" else _choose(declared, "interval", interval)
    if test is None and (interval == "profile" or interval == "wald"):
        matching = "likelihood_ratio" if interval == "profile" else "wald"
        test = matching if matching in declared.tests else None
    if not _is_number(level) or not 0 < level < 1:
        raise OptionError(f"level must be a number between 0 and 1, such as 0.95, not {level!r}.", "level")
    settings = Settings(
        model,
        interval,
        _choose(declared, "test", test),
        float(level),
        _choose(declared, "covariance", covariance),
        algorithm,
        **_own_options(declared, own_options),
    )
    _check_combination(settings)
    return settings


def check_design(
    settings: Settings, *, terms: tuple[str, ...], outcome: Outcome, has_strata: bool, has_offset: bool
) -> None:
    """Refuse a formula or an outcome that the model does not suit. `outcome` is its narrowest kind."""
    model = MODELS[settings.model]
    if outcome not in model.outcomes:
        needs = " or ".join(_OUTCOME_WORDS[kind] for kind in model.outcomes)
        others = _names(other for other in MODELS.values() if outcome in other.outcomes)
        raise SimkitError(
            f"model {model.name!r} needs an outcome that is {needs}, but this one is "
            f"{_OUTCOME_WORDS[outcome]}. Models that suit it: {others}."
        )
    if has_strata and model.strata == "refused":
        others = _names(other for other in MODELS.values() if other.strata != "refused")
        raise SimkitError(
            f"model {model.name!r} takes no strata(). Use C() in its place, or one of: {others}."
        )
    if not has_strata and model.strata == "required":
        raise SimkitError(f"model {model.name!r} needs strata() in its formula, as in y ~ x + strata(set).")
    if has_offset and not model.takes_offset:
        others = _names(other for other in MODELS.values() if other.takes_offset)
        raise SimkitError(f"model {model.name!r} takes no offset(). Models that do: {others}.")
    if not terms:
        raise SimkitError("the formula has no term to estimate. Give it one, as in y ~ x.")
    if model.check_terms:
        model.check_terms(settings, terms)


def fit_model(design: Design, settings: Settings, request: Request = _EVERYTHING) -> Estimates:
    """Fit every replicate of a batch."""
    if settings.algorithm == "r_glm":
        return fit_r_glm(MODELS[settings.model], design, settings, request)
    return MODELS[settings.model].fit(design, settings, request)


@cache
def code_of(*models: str) -> str:
    """Hash the code of these models, and of no others."""
    return source_hash(*(module.__name__ for model, module in _DECLARED if model.name in models))


def _choose(model: Model, option: str, given: str | None) -> str:
    valid: tuple[str, ...] = getattr(model, f"{option}s")
    if given is None:
        return valid[0]
    if given in valid:
        return given
    choices = ", ".join((*valid, "none") if option == "interval" else valid)
    others = _names(other for other in MODELS.values() if given in getattr(other, f"{option}s"))
    if others:
        message = f"model {model.name!r} has no {option} {given!r}. Choose from: {choices}; or use: {others}."
    else:
        message = unknown(option, given, choices.split(", "))
    raise OptionError(message, option)


def _own_options(model: Model, given: Mapping[str, Any]) -> dict[str, Any]:
    options = dict(model.options)
    for name, value in given.items():
        owners = _names(other for other in MODELS.values() if name in other.options)
        if not owners:
            common = ("interval", "test", "level", "covariance", "algorithm")
            raise OptionError(unknown("option", name, (*common, *model.options)), name)
        if value is None:
            continue
        if name not in model.options:
            raise OptionError(f"model {model.name!r} has no option {name!r}; it belongs to {owners}.", name)
        if name == "resolution" and isinstance(value, Mapping):
            options[name] = tuple(sorted((str(term), _positive(name, step)) for term, step in value.items()))
        else:
            options[name] = _positive(name, value)
    return options


def _check_combination(settings: Settings) -> None:
    if settings.algorithm == "r_glm" and settings.interval == "profile":
        raise OptionError(
            "algorithm 'r_glm' reports what R's summary does, so its interval is 'wald', not 'profile'. "
            "Leave out one of the two options.",
            "interval",
        )
    if settings.algorithm == "r_glm" and settings.covariance != "model" and "poisson" not in settings.model:
        raise OptionError("algorithm 'r_glm' has a sandwich only for the Poisson models.", "covariance")
    for option, value in (("interval", settings.interval), ("test", settings.test)):
        if settings.covariance.startswith("HC") and value not in ("wald", "none"):
            raise OptionError(
                f"the {option} {value!r} trusts the model's variance, so it cannot use covariance "
                f"{settings.covariance!r}. Use {option}: wald, or covariance: model.",
                option,
            )


def _positive(option: str, value: Any) -> float:
    if not _is_number(value) or not 0 < value < math.inf:
        raise OptionError(f"{option} must be a positive number, not {value!r}.", option)
    return float(value)


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def _names(models: Iterable[Model]) -> str:
    return ", ".join(model.name for model in models)
