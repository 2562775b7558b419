"""Fit one of statsmodels' models to each replicate, on simkit's design matrix."""

import inspect
import traceback
import warnings
from importlib import import_module
from typing import Any

import numpy as np
lazy import statsmodels.formula.api as formulas
lazy from statsmodels.genmod import cov_struct, families

from simkit.errors import OptionError, SimkitError, unknown
from simkit.language.batch import Batch
from simkit.language.layout import Layout
from simkit.models.contract import Design, Estimates, Flags, Request, Separation, Status
from simkit.models.registry import fit_model, make_settings
from simkit.models.separation import separation_of
from simkit.simulation.fits import Fits
from simkit.study.process import SET, Process
from simkit.study.resolved import Method, Statsmodels

# Options whose value is a variable's name.
_COLUMNS = ("groups", "time", "exposure", "weights", "freq_weights", "var_weights", "status", "entry")
# statsmodels takes these through **kwargs, where it would also swallow a misspelt one.
_LOOSE = (
    "cov_type",
    "cov_kwds",
    "use_t",
    "tol",
    "gtol",
    "atol",
    "rtol",
    "tol_criterion",
    "wls_method",
    "disp",
)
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


def check(estimator: Statsmodels, layout: Layout, categories: int, process: Process) -> tuple[str, ...]:
    """Refuse options that statsmodels would not understand, and give the terms that it reports."""
    model_class, build, _ = _arguments(estimator)
    for name in sorted(
        columns_read(estimator) - process.variables.keys() - ({SET} if process.sampling.matched_by else set())
    ):
        raise SimkitError(unknown("variable", name, process.variables))
    accepted = _parameters(model_class.__init__)
    if layout.formula.has_strata and ("groups" in build or not _takes_groups(model_class)):
        raise SimkitError(f"this {estimator.class_name} model takes no strata().")
    if layout.formula.has_offset and "offset" not in accepted:
        raise SimkitError(f"statsmodels' {estimator.class_name} takes no offset().")
    terms = _terms(estimator, layout.terms)
    if estimator.class_name.endswith("mnlogit"):
        return tuple(f"{category}:{term}" for category in range(1, categories) for term in terms)
    return terms


def built_in_twin(estimator: Statsmodels, link: str | None) -> str | None:
    """Name the built-in model that has the same maximum, if there is one."""
    if not fits_the_formula_alone(estimator):
        return None
    family = (
        estimator.options.get("family", "gaussian")
        if estimator.class_name in ("glm", "gee")
        else estimator.class_name
    )
    return _TWINS.get((str(family).lower(), str(link)))


def groups_held(estimator: Statsmodels) -> str | None:
    """Name the variable whose groups' effects the model holds fixed. GEE averages over its groups."""
    if estimator.class_name.startswith("conditional") or estimator.class_name == "mixedlm":
        return estimator.options.get("groups")
    return None


def fits_the_formula_alone(estimator: Statsmodels) -> bool:
    """Tell that no option weights the rows or moves their means, which simkit's predictions would miss."""
    return not any("weights" in name or name in ("exposure", "offset") for name in estimator.options)


def columns_read(estimator: Statsmodels) -> set[str]:
    """Name the variables that the options refer to."""
    options = {**estimator.options, **estimator.options.get("cov_kwds", {})}
    return {value for name, value in options.items() if name in _COLUMNS and isinstance(value, str)}


def fit_statsmodels(
    estimator: Statsmodels, method: Method, design: Design, batch: Batch, terms: tuple[str, ...]
) -> Fits:
    """Give what statsmodels reports."""
    count = len(design.n_rows)
    estimates, failure = Estimates.empty(terms, count), ""
    estimates.covariance = np.full((count, len(terms), len(terms)), np.nan)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        import_module("statsmodels.formula.api")
        warnings.simplefilter("ignore")  # after the import, which adds filters of its own
        for replicate in range(count):
            try:
                _record(_fit(estimator, design, batch, replicate), method.level, estimates, replicate)
            except Exception:
                failure = failure or traceback.format_exc()
    claimed = _has_no_maximum(estimator, method.link, design)[:, None] & (estimates.status == Status.OK)
    estimates.status[claimed] = Status.FALSE_CONVERGENCE
    return Fits(estimates, traceback=failure)


def _has_no_maximum(estimator: Statsmodels, link: str | None, design: Design) -> Flags:
    if twin := built_in_twin(estimator, link):
        status = fit_model(design, make_settings(twin, interval="none"), Request(frozenset())).status
        return np.isin(status, (Status.INFINITE, Status.UNDETERMINED)).sum(axis=1) > 0
    if link in ("logit", "probit", "cloglog") and design.strata is None:
        return separation_of(design) > Separation.NONE
    return np.zeros(len(design.n_rows), dtype=np.bool_)


def _fit(estimator: Statsmodels, design: Design, batch: Batch, replicate: int) -> Any:
    rows = batch.rows_of(replicate)

    def with_columns(options: dict[str, Any]) -> dict[str, Any]:
        named = {
            name: batch.columns[value]
            for name, value in options.items()
            if name in _COLUMNS and isinstance(value, str)
        }
        return options | {
            name: np.broadcast_to(column, batch.shape)[replicate, rows] for name, column in named.items()
        }

    model_class, build, fit = _arguments(estimator)
    for name, column in (("offset", design.offset), ("groups", design.strata)):
        if column is not None:
            build[name] = column[replicate, rows]
    if "cov_kwds" in fit:
        fit["cov_kwds"] = with_columns(fit["cov_kwds"])
    X = design.X[replicate][len(design.terms) - len(_terms(estimator, design.terms)) :, rows].T
    return model_class(design.y[replicate, rows], X, **with_columns(build)).fit(**fit)


def _record(result: Any, level: float, estimates: Estimates, replicate: int) -> None:
    size = len(estimates.terms)

    def flat(values: Any) -> Any:
        return np.ravel(values, order="F")[:size]  # a dispersion or variance comes after the terms

    if np.ndim(result.params) == 2 and np.size(result.params) != size:
        raise ValueError(
            "a category of the outcome is absent, so statsmodels' coefficients have other meanings."
        )
    lower, upper = np.reshape(result.conf_int(alpha=1 - level), (-1, 2))[:size].T
    numbers = flat(result.params), flat(result.bse), lower, upper, flat(result.pvalues)
    covariance = np.asarray(result.cov_params())[:size, :size]
    converged = getattr(result, "mle_retvals", {}).get("converged", getattr(result, "converged", True))
    for name, values in zip(("estimate", "se", "lower", "upper", "p_value"), numbers, strict=True):
        getattr(estimates, name)[replicate] = np.where(np.isfinite(numbers[0]), values, np.nan)
    if estimates.covariance is not None:
        estimates.covariance[replicate] = covariance
    finished = Status.OK if converged else Status.ITERATION_LIMIT
    estimates.status[replicate] = np.where(np.isfinite(numbers[0]), finished, Status.NOT_CONVERGED)


def _terms(estimator: Statsmodels, terms: tuple[str, ...]) -> tuple[str, ...]:
    conditional = estimator.class_name.startswith("conditional") or estimator.class_name == "phreg"
    return tuple(term for term in terms if not (conditional and term == "Intercept"))


def _arguments(estimator: Statsmodels) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """Give the model's class, with the options for its constructor and those for its `fit`."""
    model_class = getattr(formulas, estimator.class_name).__self__
    options = dict(estimator.options)
    if "family" in options or "link" in options:
        link = (
            _member(families.links, families.links.Link, "link", options.pop("link"))()
            if "link" in options
            else None
        )
        options["family"] = _member(families, families.Family, "family", options.get("family", "gaussian"))(
            link
        )
    if "cov_struct" in options:
        options["cov_struct"] = _member(
            cov_struct, cov_struct.CovStruct, "cov_struct", options["cov_struct"]
        )()
    building = [*_parameters(model_class.__init__), *["groups"] * _takes_groups(model_class)]
    fitting = [*_parameters(model_class.fit), *_LOOSE]
    for name in options.keys() - {*building, *fitting}:
        raise OptionError(
            unknown(f"option of {estimator.class_name}", name, [*building, *fitting]), "options"
        )
    fit = {"disp": 0} if "disp" in _parameters(model_class.fit) else {}
    fit |= {name: value for name, value in options.items() if name not in building}
    return model_class, {name: value for name, value in options.items() if name in building}, fit


def _member(module: Any, base: type, kind: str, name: Any) -> Any:
    classes = {
        key.lower(): value
        for key, value in sorted(vars(module).items(), reverse=True)  # Logit, not the deprecated logit
        if isinstance(value, type) and issubclass(value, base) and value is not base
    }
    if str(name).lower() not in classes:
        raise OptionError(unknown(kind, name, classes), "options")
    return classes[str(name).lower()]


def _takes_groups(model_class: Any) -> bool:
    return "groups" in _parameters(model_class.__init__) or model_class.__name__.startswith("Conditional")


def _parameters(function: Any) -> list[str]:
    return [
        name
        for name in inspect.signature(function).parameters
        if name not in ("self", "endog", "exog", "kwargs")
    ]
