"""Fit one of statsmodels' models to each replicate, on simkit's design matrix."""

import inspect
import traceback
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib import import_module
from importlib.metadata import version
from typing import Any

import numpy as np
lazy import pandas as pd
lazy import statsmodels.formula.api as formulas
lazy from statsmodels.base.model import LikelihoodModel
lazy from statsmodels.genmod import cov_struct, families

from simkit.design.batch import Batch
from simkit.design.matrices import Design
from simkit.errors import SimkitError
from simkit.inference.estimates import Estimates, Request, Separation, Status
from simkit.inference.links import LINKS, PLAIN_MODELS
from simkit.inference.separation import separation_of
from simkit.methods.protocol import Context, Data, Question, Traits
from simkit.methods.single_fit import Fits, SingleFit
from simkit.methods.statsmodels_options import CLASSES, COLUMN, link_of
from simkit.models.registry import code_of, fit_model, make_settings
from simkit.numerics.arrays import Flags, Integers
from simkit.source_hash import source_hash

# The built-in model that maximises the same likelihood, by class or family, and link.
_TWINS = frozendict(
    {
        ("logit", "logit"): "logistic",
        ("probit", "probit"): "probit",
        ("poisson", "log"): "poisson",
        ("ols", "identity"): "linear",
        ("gaussian", "identity"): "linear",
        ("binomial", "logit"): "logistic",
        ("binomial", "probit"): "probit",
        ("binomial", "log"): "log_binomial",
        ("mnlogit", "multinomial_logit"): "multinomial",
    }
)
_JUDGES = frozendict(
    logit="conditional_logistic", log="poisson", cumulative_logit="ordinal", multinomial_logit="multinomial"
)
_CLASS_NAMES = frozendict(negativebinomial="NegativeBinomial", cloglog="CLogLog")  # the rest are capitalised
_MOST_ITERATIONS = frozendict(rlm=50, quantreg=1000)  # their results do not say that they ran out


@dataclass(frozen=True, eq=False)
class Statsmodels(SingleFit):
    class_name: str
    options: Mapping[str, Any]
    scale: str
    level: float

    @cached_property
    def traits(self) -> Traits:
        name, options, link = self.class_name, self.options, link_of(self.class_name, self.options)
        columns = {value for option, value in options.items() if CLASSES[name].options[option] == COLUMN}
        columns |= {options["cov_kwds"]["groups"]} if "cov_kwds" in options else set()
        groups = options.get("groups") or options.get("cov_kwds", {}).get("groups")
        traits = Traits(self.scale, link, self.level, variables=frozenset(columns), groups=groups)
        if self._is_weighted:  # simkit's predictions and limits would miss the weights
            return traits
        twin = _TWINS.get((options.get("family", "gaussian") if name in ("glm", "gee") else name, str(link)))
        return replace(
            traits,
            limit_model=twin if options.get("cov_struct", "independence") == "independence" else None,
            ordinary_model=twin or PLAIN_MODELS.get(str(link)),
            is_marginal=name == "gee",
            is_consistent=name not in ("quantreg", "rlm"),
            random_intercept=options["groups"] if name == "mixedlm" else None,
        )

    def key(self) -> object:
        code = source_hash(__name__), code_of(*_JUDGES.values()), version("statsmodels")
        return self.class_name, self.options, self.level, code

    def check(self, context: Context) -> tuple[str, ...]:
        if context.layout.formula.has_offset and not CLASSES[self.class_name].takes_offset:
            raise SimkitError(f"statsmodels' {self.class_name} takes no offset().")
        if not (terms := _fitted_terms(self, context.layout.terms)):
            raise SimkitError("the formula has no term to estimate. Give it one, as in y ~ x.")
        if self.class_name.endswith("mnlogit"):
            return tuple(f"{category}:{term}" for category in range(1, context.categories) for term in terms)
        return terms

    def can_answer(self, question: Question) -> bool:
        if question.name in ("joint", "breslow_day"):
            return True
        if question.kind == "test" and not self.traits.limit_model:
            return False  # it takes the variance to be binomial or Poisson
        return not self._is_weighted and self.traits.link in LINKS and CLASSES[self.class_name].has_intercept

    def fit(self, context: Context, data: Data, terms: Sequence[str], whole: bool) -> Fits:
        design, reported, failure = data.design(context), self.check(context), ""
        estimates = Estimates.empty(reported, len(design.y))
        estimates.covariance = np.full((*estimates.se.shape, len(reported)), np.nan)
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            import_module("statsmodels.formula.api")
            warnings.simplefilter("ignore")  # after the import, which adds filters of its own
            for replicate, status in enumerate(estimates.status):
                try:
                    result, places = _fit(self, design, data.batch, replicate)
                    _record(result, places, self.level, estimates, replicate)
                    if not _has_converged(self, result):
                        status[status <= Status.BOUNDARY] = Status.ITERATION_LIMIT
                except Exception:
                    failure = failure or traceback.format_exc()
        claimed = _has_no_maximum(self, self.traits.link, design)[:, None] & (
            estimates.status <= Status.BOUNDARY
        )
        estimates.status[claimed] = Status.FALSE_CONVERGENCE
        estimates.separation = separation_of(design)
        return Fits(estimates, traceback=failure)

    @property
    def _is_weighted(self) -> bool:
        return any("weights" in name for name in self.options)


def _has_no_maximum(estimator: Statsmodels, link: str | None, design: Design) -> Flags:
    """Flag the replicates in which simkit's own model of that kind proves an estimate infinite."""
    model, terms = _JUDGES.get(str(link)), len(design.terms)
    if link in ("logit", "probit", "cloglog") and design.strata is None:
        return separation_of(design) > Separation.NONE
    if model is None or (link == "log" and estimator.options.get("family") in ("gaussian", "gamma")):
        return np.zeros(len(design.n_rows), dtype=np.bool_)
    if design.strata is not None and model == "poisson":  # conditioning is fitting each stratum's intercept
        codes = np.unique(design.strata)
        indicators = design.strata[:, None, :] == codes[:, None]
        names = (*design.terms, *map(str, codes))
        X = np.concatenate([design.X, indicators], axis=1)
        design = Design(names, X, design.y, design.n_rows, design.weights, design.offset)
    estimates = fit_model(design, make_settings(model, interval="none"), Request(frozenset()))
    status = estimates.status
    if estimator.class_name == "conditional_poisson":
        status = status[:, int(design.has_intercept) : terms]
    return np.isin(status, (Status.INFINITE, Status.UNDETERMINED)).sum(axis=1) > 0


def _fit(estimator: Statsmodels, design: Design, batch: Batch, replicate: int) -> tuple[Any, Integers]:
    """Give the result, and the place of each reported term among its parameters."""
    name, rows = estimator.class_name, batch.rows_of(replicate)
    columns = {
        each: np.broadcast_to(batch.columns[each], batch.shape)[replicate, rows]
        for each in estimator.traits.variables
    }
    build, fit = _arguments(estimator, columns)
    for option, column in (("offset", design.offset), ("groups", design.strata)):
        if column is not None:
            build[option] = column[replicate, rows]
    # statsmodels adds parameters of its own before or after ours, so ours are found by name.
    labels = [f"column {design.terms.index(term)}" for term in _fitted_terms(estimator, design.terms)]
    X = pd.DataFrame(design.X[replicate][len(design.terms) - len(labels) :, rows].T, columns=labels)
    y, equations = design.y[replicate, rows], design.categories - 1 if name.endswith("mnlogit") else 1
    if name.endswith("mnlogit") and len(np.unique(y)) < design.categories:
        raise ValueError(
            "a category of the outcome is absent, so the coefficients would have other meanings."
        )
    model = _model_class(name)(pd.Series(y, name="y"), X, **build)
    places = np.array([model.exog_names.index(label) for label in labels])
    if name.startswith("conditional"):
        # Their own fit() forgets whether it converged, and the multinomial one starts at random.
        result = LikelihoodModel.fit(model, np.zeros(equations * len(labels)), **({"method": "bfgs"} | fit))
        return result, (places * equations + np.arange(equations)[:, None]).ravel()
    result = model.fit(**fit)
    return getattr(result, "_results", result), (places + len(labels) * np.arange(equations)[:, None]).ravel()


def _record(result: Any, places: Integers, level: float, estimates: Estimates, replicate: int) -> None:
    estimate, se, p_value = (
        np.ravel(each, order="F")[places] for each in (result.params, result.bse, result.pvalues)
    )
    lower, upper = np.reshape(result.conf_int(alpha=1 - level), (-1, 2))[places].T
    covariance = np.asarray(result.cov_params())[np.ix_(places, places)]
    numbers = {"estimate": estimate, "se": se, "lower": lower, "upper": upper, "p_value": p_value}
    for name, values in numbers.items():
        getattr(estimates, name)[replicate] = np.where(np.isfinite(estimate), values, np.nan)
    if estimates.covariance is not None:
        estimates.covariance[replicate] = covariance
    estimates.status[replicate] = np.select(
        [~np.isfinite(estimate), ~np.isfinite(se)], [Status.NOT_CONVERGED, Status.BOUNDARY], Status.OK
    )


def _has_converged(estimator: Statsmodels, result: Any) -> bool:
    if most := _MOST_ITERATIONS.get(estimator.class_name):
        return (getattr(result, "iterations", None) or result.fit_history["iteration"]) < most
    if estimator.class_name.endswith("gee") and estimator.options.get("maxiter") == 1:
        return False  # it starts at the fit under independence, and takes that for convergence
    return getattr(result, "mle_retvals", {}).get("converged", getattr(result, "converged", True))


def _fitted_terms(estimator: Statsmodels, terms: tuple[str, ...]) -> tuple[str, ...]:
    has_intercept = CLASSES[estimator.class_name].has_intercept
    return tuple(term for term in terms if has_intercept or term != "Intercept")


def _arguments(estimator: Statsmodels, columns: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Give the options for the model's constructor, and those for its `fit`."""
    model_class, offered = _model_class(estimator.class_name), CLASSES[estimator.class_name].options
    options = {
        name: columns[value] if offered[name] == COLUMN else value
        for name, value in estimator.options.items()
    }
    if "cov_kwds" in options:
        options["cov_kwds"] = options["cov_kwds"] | {
            "groups": np.unique(columns[options["cov_kwds"]["groups"]], return_inverse=True)[1]
        }
    if "family" in offered:
        link = _made(families.links, options.pop("link")) if "link" in options else None
        options["family"] = _made(families, options.get("family", "gaussian"), link)
    if "cov_struct" in options:
        options["cov_struct"] = _made(cov_struct, options["cov_struct"])
    if "disp" in _parameters(model_class.fit):
        options["disp"] = 0
    building = {"groups", *_parameters(model_class.__init__)}
    return {name: options.pop(name) for name in building & options.keys()}, options


def _made(module: Any, word: str, *arguments: Any) -> Any:
    return getattr(module, _CLASS_NAMES.get(word, word.capitalize()))(*arguments)


def _model_class(name: str) -> Any:
    return getattr(formulas, name).__self__


def _parameters(function: Any) -> list[str]:
    return list(inspect.signature(function).parameters)
