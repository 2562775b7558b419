"""How a model declares itself."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from simkit.design.matrices import Design, Outcome
from simkit.errors import SimkitError
from simkit.inference.estimates import Estimates, Request, Settings


@dataclass(frozen=True)
class Model:
    """An estimator and what it can honour. The first of each tuple of options is the default."""

    name: str
    fit: Callable[[Design, Settings, Request], Estimates]
    scale: str  # log_odds, log_risk, risk, probit, ...
    link: str  # logit, log, identity, probit, cumulative_logit, multinomial_logit
    outcomes: tuple[Outcome, ...] = ("binary",)
    intervals: tuple[str, ...] = ("wald",)  # `none` is always allowed
    tests: tuple[str, ...] = ("wald",)
    covariances: tuple[str, ...] = ("model",)
    algorithms: tuple[str, ...] = ("default",)
    options: Mapping[str, Any] = field(default_factory=dict)  # its own, such as `m`, with their defaults
    strata: Literal["refused", "optional", "required"] = "refused"
    takes_offset: bool = True
    predicts: bool = True  # its coefficients give each row a mean, through the link
    large_sample: str | None = None  # the plain model with the same limit as n grows, if not itself
    reported_terms: Callable[[tuple[str, ...], int], tuple[str, ...]] = lambda terms, categories: terms
    check_terms: Callable[[Settings, tuple[str, ...]], None] | None = None  # raises if they do not suit it


def require_slope(settings: Settings, terms: tuple[str, ...], example: str = "y ~ x + strata(set)") -> None:
    if terms in ((), ("Intercept",)):
        cause = f"model {settings.model!r} conditions the intercept away"
        raise SimkitError(f"{cause}, so it needs a covariate, as in {example}.")
