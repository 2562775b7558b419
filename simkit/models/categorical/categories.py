"""What the ordinal and multinomial models share."""

from functools import partial

import numpy as np

from simkit.errors import SimkitError
from simkit.models.contract import Model
from simkit.numerics.arrays import Floats
from simkit.numerics.basis import Basis

MOST_PARAMETERS = 200  # the proof of separation takes time in proportion to about their fourth power

categorical_model = partial(
    Model,
    scale="log_odds",
    outcomes=("categories", "binary"),
    intervals=("wald", "profile"),
    tests=("wald", "likelihood_ratio", "score"),
    predicts=False,
)


def category_weights(basis: Basis, categories: int) -> Floats:
    """Add up the weights in each category (R, categories)."""
    R = len(basis.y)
    places = np.arange(R)[:, None] * categories + basis.y.astype(np.int64)
    totals = np.bincount(places.ravel(), basis.weights.ravel(), minlength=R * categories)
    return totals.reshape(R, categories).astype(np.float64)


def check_size(model: str, categories: int, parameters: int) -> None:
    """Refuse a model with too many parameters, which mostly means that the outcome is not categorical."""
    if parameters > MOST_PARAMETERS:
        raise SimkitError(
            f"model {model!r} would have {parameters} parameters for {categories} categories, "
            f"and the limit is {MOST_PARAMETERS}. Merge categories, use fewer terms, or use model linear."
        )
