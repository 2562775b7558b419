"""The distribution of a regression variable, given the earlier ones."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from simkit.inference.links import inverse_link
from simkit.language.functions import numeric
from simkit.study.process import Regression


class Solution(NamedTuple):
    """What `prevalence` and `auc` come to."""

    intercept: float | None
    scale: float  # multiplies the slopes


UNSOLVED = Solution(None, 1.0)


def outcome_distribution(
    regression: Regression, columns: Mapping[str, Any], solution: Solution
) -> tuple[str, list[Any]]:
    """Give the name of the distribution to draw from, and its parameters."""
    etas = [
        linear_predictor(
            listed_intercept(regression, category) if solution.intercept is None else solution.intercept,
            solution.scale,
            slopes_part(regression, columns, category),
            offset_part(regression, columns),
        )
        for category in range(1, regression.categories if regression.family == "multinomial" else 2)
    ]
    match regression.family:
        case "binomial":
            return "bernoulli", [risk(regression, etas[0])]
        case "poisson":
            return "poisson", [inverse_link(regression.link, etas[0])]
        case "ordinal":
            below: list[Any] = [inverse_link(regression.link, cut - etas[0]) for cut in regression.cutpoints]
            return "categorical", [np.maximum(high - low, 0) for low, high in pairwise([0.0] + below + [1.0])]
    stacked = np.stack(np.broadcast_arrays(0.0, *etas))
    odds = list(np.exp(stacked - stacked.max(axis=0)))
    total = sum(odds)
    return "categorical", [each / total for each in odds]


def linear_predictor(intercept: float, scale: float, slopes: Any, offset: Any) -> Any:
    eta = (slopes if scale == 1 else scale * slopes) + intercept
    return eta if offset is None else eta + offset


def risk(regression: Regression, eta: Any) -> Any:
    """Give a binomial regression's probabilities, which lie outside [0, 1] where the model is impossible."""
    if regression.link == "logit":
        return 1 / (1 + np.exp(-eta))  # NumPy's exp is vectorised, and SciPy's expit is not
    risks = inverse_link(regression.link, eta)
    if regression.link not in ("log", "identity"):
        return risks
    # A risk of 0.7 + 0.2 + 0.1 is 1, whatever the rounding.
    clipped = np.clip(risks, 0, 1)
    return clipped if regression.cap else np.where(np.abs(risks - clipped) < 1e-12, clipped, risks)


def listed_intercept(regression: Regression, category: int = 1) -> float:
    return sum(
        (each.value for each in regression.generating if not each.key and each.category == category), 0.0
    )


def slopes_part(regression: Regression, columns: Mapping[str, Any], category: int = 1) -> Any:
    """Sum each term's column times its listed coefficient."""
    total: Any = None
    for each in regression.generating:
        if each.key and each.category == category:
            part = each.value * numeric(each.column.evaluate(columns))
            total = part if total is None else total + part
    return 0.0 if total is None else total


def offset_part(regression: Regression, columns: Mapping[str, Any]) -> Any:
    return numeric(regression.offset.evaluate(columns)) if regression.offset else None
