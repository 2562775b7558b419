"""Resolve a study's methods and estimands for one scenario."""

import re
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from typing import Any

from simkit.errors import OptionError, SimkitError, unknown
from simkit.inference.links import SCALES
from simkit.language.expressions import parse
from simkit.language.formulas import Formula, parse_formula
from simkit.methods.batched_function import BatchedMethod
from simkit.methods.composing import built_in, steps_among, with_steps
from simkit.methods.grouped import Grouped
from simkit.methods.protocol import Estimator
from simkit.methods.r_function import RMethod
from simkit.methods.statsmodels import Statsmodels
from simkit.methods.statsmodels_options import as_the_formula_means, checked_options, class_named, link_of
from simkit.methods.user_function import OwnMethod
from simkit.models.registry import MODELS
from simkit.study.functions import is_r, resolve_r_function
from simkit.study.resolved import Estimand, GivenTruth, Method
from simkit.study.schema import EstimandEntry, MethodEntry, StudyFile, is_function
from simkit.study.scope import Scope

Blocks = Mapping[str, tuple[str, ...]]

_MODEL_OPTIONS = ("interval", "test", "covariance", "algorithm", "m", "resolution")
_ESTIMAND_KEYS = frozendict(
    {
        "of": "contrast",
        "values": "contrast",
        "population": "contrast",
        "terms": "joint",
        "groups": "hosmer_lemeshow",
    }
)


def resolve_formula(given: str, scope: Scope, blocks: Blocks) -> Formula:
    """Read a formula, which may be held by a factor or chosen by an `if`."""
    text: Any = given
    if not re.match(r"""[^"'“‘]*~|I\(.*~""", given):
        text = scope.constant(given) if re.search(r"""["'“‘]""", given) or given in scope.factors else given
    formula = parse_formula(text, blocks)
    if not formula.others and any(factor.expression == formula.outcome for factor in formula.factors):
        raise SimkitError(f"{formula.outcome.text} stands on both sides of the formula.")
    return formula.bind({name: value for name, value in scope.factors.items() if name not in _bare(formula)})


def _bare(formula: Formula) -> set[str]:
    """Name what stands alone as a term or as the outcome. A factor there would be a constant column."""
    return {factor.name for factor in formula.factors} | {formula.outcome.text}


def resolve_methods(study: StudyFile, scope: Scope, blocks: Blocks) -> tuple[Method, ...]:
    """Give the methods whose `where` holds."""
    methods = {}
    for label, entry in study.methods.items():
        with scope.source.at("methods", label, "where"):
            runs = scope.holds(entry.where)
        # A stored study's data can still be drawn if one of its methods is no longer offered.
        with (
            suppress(SimkitError) if scope.source.sealed else nullcontext(),
            scope.source.at("methods", label),
        ):
            if not is_function(entry.model):
                _model(entry, scope)  # a misspelt model is refused even where it does not run
            if runs:
                methods[label] = _method(label, entry, study, scope, blocks)
    for method in methods.values():
        with scope.source.at("methods", method.label, "fallback"):
            others = [label for label in study.methods if label != method.label]
            if method.fallback is not None and method.fallback not in others:
                raise SimkitError(unknown("other method", method.fallback, others))
            for name in ("scale", "level"):
                ours, theirs = (
                    getattr(each.traits, name)
                    for each in (method, methods.get(method.fallback or "", method))
                )
                if ours != theirs:
                    raise SimkitError(f"{method.fallback!r} has the {name} {theirs}, not {ours}.")
    return tuple(methods.values())


def _model(entry: MethodEntry, scope: Scope) -> str:
    try:
        return scope.word(entry.model, "model", [*MODELS, "statsmodels"])
    except SimkitError as error:
        hint = (
            " Name a function as path/to/file.py:function, or file.R:function."
            if re.search(r"\.(py|[Rr])\b", entry.model)
            else ""
        )
        raise OptionError(f"{error}{hint}", "model") from None


def _method(label: str, entry: MethodEntry, study: StudyFile, scope: Scope, blocks: Blocks) -> Method:
    at = scope.source.at
    with at("methods", label, "formula") if entry.formula else at("formula"):
        if not (text := entry.formula or study.formula):
            raise SimkitError(f"the method {label!r} has no formula, and the study has none either.")
        formula = resolve_formula(text, scope, blocks)
    with at("methods", label, "level"):
        level = scope.number(entry.level)
        if not 0 < level < 1:
            raise SimkitError(f"it must lie between 0 and 1, such as 0.95, but is {level:g}.")
    drop_if = None
    if entry.drop_if is not None:
        with at("methods", label, "drop_if"):
            drop_if = parse(entry.drop_if).bind(scope.factors)
    model = entry.model if is_function(entry.model) else _model(entry, scope)
    steps = steps_among(vars(entry))
    if model in MODELS:
        estimator = _built_in(model, entry, level, steps, scope)
    else:
        estimator, formula = _external(model, entry, level, formula, scope)
    estimator = with_steps(estimator, steps, scope.factors, scope.option)
    if formula.others:
        estimator = Grouped(estimator)
    return Method(
        label, model, estimator, formula, entry.fallback, drop_if, scope.source.where("methods", label)
    )


def _built_in(
    model: str, entry: MethodEntry, level: float, steps: Mapping[str, Any], scope: Scope
) -> Estimator:
    declared = MODELS[model]
    if entry.class_name:
        raise OptionError("`class` belongs to `model: statsmodels`.", "class")
    if entry.scale not in (None, declared.scale):
        raise OptionError(f"the model {model!r} is on the scale {declared.scale}.", "scale")
    given = {name: value for name in _MODEL_OPTIONS if (value := getattr(entry, name)) is not None}
    # A model's own word, as in `covariance: model`, is never taken for a factor's name.
    words = (*declared.intervals, *declared.tests, *declared.covariances, *declared.algorithms, "none")
    options = {
        name: value if value in words else scope.option(value)
        for name, value in (given | entry.options).items()
    }
    if "level" in options or "model" in options:
        raise OptionError("`level` and `model` stand beside `options`, not inside.", "options")
    return built_in(model, options | {"level": level}, steps)


def _external(
    model: str, entry: MethodEntry, level: float, formula: Formula, scope: Scope
) -> tuple[Estimator, Formula]:
    for name in _MODEL_OPTIONS:
        if getattr(entry, name) is not None:
            raise OptionError(
                f"`{name}` belongs to the built-in models. Pass what {model} needs in `options`.", name
            )
    if model != "statsmodels":
        if entry.class_name or not entry.scale:
            raise SimkitError(
                f"a function takes no `class`, and states its `scale`, such as {', '.join(SCALES.values())}."
            )
        if is_r(model):
            options = scope.option(entry.options)
            files = repr([each for each in options.values() if isinstance(each, str)])
            return RMethod(
                resolve_r_function(scope.source, model, files), options, entry.scale, level
            ), formula
        function = scope.function(model, entry.options)
        return (BatchedMethod if function.is_batched else OwnMethod)(function, entry.scale, level), formula
    class_name = class_named(entry.class_name or "")
    options = checked_options(class_name, scope.option(entry.options))
    link = link_of(class_name, options)
    scale = SCALES.get(str(link).rpartition("_")[2])  # that of cumulative_logit is logit's
    if scale and entry.scale not in (None, scale):
        raise OptionError(f"this model is on the scale {scale}.", "scale")
    if not (scale := scale or entry.scale):
        raise SimkitError(f"state the `scale` of its coefficients, such as {', '.join(SCALES.values())}.")
    formula, options = as_the_formula_means(formula, class_name, options, link)
    return Statsmodels(class_name, options, scale, level), formula


def resolve_estimands(study: StudyFile, scope: Scope) -> tuple[Estimand, ...] | None:
    """Give the estimands whose `where` holds, or None if the study leaves them to its formula."""
    if not study.estimands:
        return None
    estimands = []
    for label, entry in study.estimands.items():
        with scope.source.at("estimands", label):
            if extra := set(entry.methods or ()) - study.methods.keys():
                raise OptionError(unknown("method", min(extra), study.methods), "methods")
            if scope.holds(entry.where):
                estimands.append(_estimand(label, entry, scope))
    return tuple(estimands)


def _estimand(label: str, entry: EstimandEntry, scope: Scope) -> Estimand:
    kinds: list[Any] = [
        kind for kind in ("term", "contrast", "metric", "test", "detail") if getattr(entry, kind) is not None
    ]
    if len(kinds) != 1:
        raise SimkitError("it needs exactly one of `term`, `contrast`, `metric`, `test` and `detail`.")
    kind, name = kinds[0], getattr(entry, kinds[0])
    name = held if isinstance(held := scope.factors.get(name), str) else name
    for key, owner in _ESTIMAND_KEYS.items():
        if key in entry.model_fields_set and owner not in (kind, name if kind == "test" else ""):
            raise OptionError(f"`{key}` belongs to a {owner} estimand.", key)
    if kind == "contrast" and not entry.of:
        raise SimkitError("a contrast needs `of`, the exposure.")
    if kind == "test" and name == "joint" and not entry.terms:
        raise SimkitError("a joint test needs its `terms`.")
    values: Any = ()
    with scope.source.at("estimands", label, "values"):
        if entry.values is not None:
            items = entry.values if isinstance(entry.values, list) else [entry.values]
            values = tuple(
                value if isinstance(value := scope.option(item), str) else scope.number(item)
                for item in items
            )
            if len(values) != 2 or values[0] == values[1]:
                raise SimkitError("it needs two different values: the reference, then the exposed.")
    with scope.source.at("estimands", label, "groups"):
        groups = 10 if entry.groups is None else scope.count(entry.groups, least=3)
    with scope.source.at("estimands", label, "truth"):
        truth: Any = None
        if isinstance(entry.truth, dict):
            truth = {scale: _truth(value, scope) for scale, value in entry.truth.items()}
        elif entry.truth is not None:
            truth = _truth(entry.truth, scope)
    with scope.source.at("estimands", label, "population"):
        population = entry.population and scope.word(entry.population, "population", ("all", "source"))
    methods = None if entry.methods is None else tuple(entry.methods)
    place = scope.source.where("estimands", label)
    return Estimand(
        label,
        kind,
        name,
        entry.of or "",
        values,
        tuple(entry.terms),
        groups,
        truth,
        methods,
        population,
        place,
    )


def _truth(given: Any, scope: Scope) -> GivenTruth:
    if given in ("limit", "none"):
        return str(given)
    try:
        return scope.number(given)
    except SimkitError as error:
        raise SimkitError(
            f"{error} A truth is a number, `limit`, `none`, or a mapping of these by scale."
        ) from None
