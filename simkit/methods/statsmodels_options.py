"""The classes and options of statsmodels that a study may use.

statsmodels takes many an option and ignores it. So this lists only those that a test compares with a direct
call, and shows to have an effect.
"""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

from simkit.errors import OptionError, SimkitError, unknown
from simkit.language.expressions import Expression
from simkit.language.formulas import Formula
from simkit.language.tree import Call, Name

# What an option's value may be: one of some words, or else one of these.
COLUMN, NUMBER, NUMBERS, FLAG = "a variable's name", "a number", "a list of numbers", "true or false"
type Values = str | tuple[str, ...] | Mapping[str, str]
type Options = frozendict[str, Any]  # of Values


class Offered(NamedTuple):
    link: str | None  # None where the options or the method's `scale` say
    options: Mapping[str, Values]
    has_intercept: bool = True
    takes_offset: bool = True


_CLUSTERS: Options = frozendict(
    cov_kwds=frozendict(groups=COLUMN, use_correction=FLAG, df_correction=FLAG), use_t=FLAG
)
# Outside least squares, statsmodels gives HC0 under the names HC1 to HC3.
_SANDWICH: Options = _CLUSTERS | frozendict(cov_type=("nonrobust", "HC0", "cluster"))
_LEAST_SQUARES: Options = _CLUSTERS | frozendict(
    cov_type=("nonrobust", "HC0", "HC1", "HC2", "HC3", "cluster")
)
_SEARCH: Options = frozendict(method=("newton", "bfgs", "lbfgs", "nm", "cg", "ncg", "powell"), maxiter=NUMBER)
_LIKELIHOOD: Options = _SEARCH | _SANDWICH | frozendict(tol=NUMBER, gtol=NUMBER, start_params=NUMBERS)
_CONDITIONAL: Options = _SEARCH | frozendict(groups=COLUMN)
_FAMILY: Options = frozendict(
    family=("gaussian", "binomial", "poisson", "negativebinomial", "gamma"),
    link=("logit", "probit", "cloglog", "log", "identity"),
    exposure=COLUMN,
    maxiter=NUMBER,
    start_params=NUMBERS,
)
_GLM: Options = frozendict(
    method=("IRLS", "newton", "bfgs"),
    tol=NUMBER,
    scale=("X2", "dev"),
    freq_weights=COLUMN,
    var_weights=COLUMN,
)
_GEE: Options = frozendict(
    groups=COLUMN, maxiter=NUMBER, ctol=NUMBER, cov_type=("robust", "naive", "bias_reduced")
)
_CORRELATION: Options = frozendict(cov_struct=("independence", "exchangeable", "autoregressive"), time=COLUMN)

CLASSES: frozendict[str, Offered] = frozendict(
    logit=Offered("logit", _LIKELIHOOD),
    probit=Offered("probit", _LIKELIHOOD),
    mnlogit=Offered("multinomial_logit", _LIKELIHOOD, takes_offset=False),
    poisson=Offered("log", _LIKELIHOOD | frozendict(exposure=COLUMN)),
    negativebinomial=Offered(
        "log", _LIKELIHOOD | frozendict(exposure=COLUMN, loglike_method=("nb2", "nb1", "geometric"))
    ),
    conditional_logit=Offered("logit", _CONDITIONAL, has_intercept=False),
    conditional_poisson=Offered("log", _CONDITIONAL, has_intercept=False),
    conditional_mnlogit=Offered("multinomial_logit", _CONDITIONAL, has_intercept=False, takes_offset=False),
    ols=Offered("identity", _LEAST_SQUARES, takes_offset=False),
    wls=Offered("identity", _LEAST_SQUARES | frozendict(weights=COLUMN), takes_offset=False),
    rlm=Offered("identity", frozendict(cov=("H1", "H2", "H3")), takes_offset=False),
    quantreg=Offered("identity", frozendict(q=NUMBER, vcov=("robust", "iid")), takes_offset=False),
    mixedlm=Offered("identity", frozendict(groups=COLUMN, reml=FLAG), takes_offset=False),
    glm=Offered(None, _FAMILY | _SANDWICH | _GLM),
    gee=Offered(None, _FAMILY | _GEE | _CORRELATION | frozendict(weights=COLUMN)),
    ordinal_gee=Offered("cumulative_logit", _GEE, has_intercept=False),
    phreg=Offered(
        None, frozendict(status=COLUMN, entry=COLUMN, ties=("breslow", "efron")), has_intercept=False
    ),
)

_FAMILY_LINKS = frozendict(binomial="logit", poisson="log", negativebinomial="log", gaussian="identity")
_DEFAULT_METHODS = frozendict(negativebinomial="bfgs", glm="IRLS")
_TOLERANCES = frozendict(tol=("newton", "IRLS"), gtol=("bfgs",))  # the searches that read each


def class_named(name: str) -> str:
    spellings = {known.replace("_", ""): known for known in CLASSES}
    if (found := spellings.get(name.lower().replace("_", ""))) is None:
        raise OptionError(
            f"simkit offers no statsmodels class {name!r}. Choose from: {', '.join(CLASSES)}; or call "
            "statsmodels in a function of your own.",
            "class",
        )
    return found


def checked_options(class_name: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """Give the options with each word in one spelling, and refuse any that statsmodels would not honour."""
    # statsmodels never prints here, so `disp` is always honoured.
    options = _checked(class_name, CLASSES[class_name].options, {k: given[k] for k in given if k != "disp"})
    method = options.get("method", _DEFAULT_METHODS.get(class_name, "newton"))
    for name, methods in _TOLERANCES.items():
        if name in options and method not in methods:
            raise OptionError(f"the method {method!r} of {class_name} ignores `{name}`.", "options")
    if (options.get("cov_type") == "cluster") != ("groups" in options.get("cov_kwds", {})):
        raise OptionError("`cov_type: cluster` and `cov_kwds: {groups: ...}` go together.", "options")
    if (
        class_name == "negativebinomial"
        and options.get("use_t")
        and options.get("cov_type", "nonrobust") == "nonrobust"
    ):
        raise OptionError("negativebinomial ignores `use_t`, except with a robust `cov_type`.", "options")
    if "time" in options and options.get("cov_struct") != "autoregressive":
        del options["time"]  # no other working correlation depends on it
    return options


def link_of(class_name: str, options: Mapping[str, Any]) -> str | None:
    if "family" not in CLASSES[class_name].options:
        return CLASSES[class_name].link
    return options.get("link", _FAMILY_LINKS.get(options.get("family", "gaussian")))


def as_the_formula_means(
    formula: Formula, name: str, options: dict[str, Any], link: str | None
) -> tuple[Formula, dict[str, Any]]:
    """Make `exposure` an offset, and keep strata() for groups that are conditioned on, as truths expect."""
    options = dict(options)
    if "exposure" in options:
        if link != "log":
            raise OptionError("`exposure` needs the log link.", "options")
        offset = Expression(Call("log", (Name(options["exposure"]),)), f"log({options.pop('exposure')})")
        formula = replace(formula, offsets=(*formula.offsets, offset))
    if "groups" not in CLASSES[name].options:
        if formula.has_strata:
            raise SimkitError(f"this {name} model takes no strata().")
    elif formula.has_strata == ("groups" in options):
        raise SimkitError(
            f"this {name} model needs either `groups` in its options, or strata(), but not both."
        )
    elif name.startswith("conditional"):
        if "groups" in options:
            formula = replace(formula, strata=(Expression(Name(options["groups"]), options.pop("groups")),))
    elif formula.has_strata:
        if len(formula.strata) > 1 or not isinstance(groups := formula.strata[0].root, Name):
            raise SimkitError(f"the groups of {name} must be one variable. Define one that numbers them.")
        formula, options["groups"] = replace(formula, strata=()), groups.name
    return formula, options


def _checked(owner: str, offered: Mapping[str, Values], given: Mapping[str, Any]) -> dict[str, Any]:
    if extra := given.keys() - offered.keys():
        cause = unknown(f"option of {owner}", min(extra), offered)
        raise OptionError(f"{cause} For any other, call statsmodels in a function of your own.", "options")
    return {name: _value(owner, name, offered[name], value) for name, value in given.items()}


def _value(owner: str, name: str, values: Values, given: Any) -> Any:
    if isinstance(values, tuple):
        if word := {each.lower(): each for each in values}.get(str(given).lower()):
            return word
        wanted = f"one of {', '.join(values)}"
    elif isinstance(values, str):
        kind = {COLUMN: str, NUMBER: Real, NUMBERS: list, FLAG: bool}[values]
        if isinstance(given, kind):
            return given
        wanted = values
    elif isinstance(given, Mapping):
        return _checked(name, values, given)
    else:
        wanted = f"a mapping of {', '.join(values)}"
    raise OptionError(f"`{name}` of {owner} must be {wanted}, not {given!r}.", "options")
