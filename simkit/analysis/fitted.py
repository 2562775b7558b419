"""A model fitted to one data set, as the arrays from which everything else is worked out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from simkit.analysis.outcomes import Coded, label
from simkit.analysis.sample import Sample, batch_of, check_finite
from simkit.design.batch import Batch
from simkit.design.layout import Layout
from simkit.design.matrices import Design
from simkit.errors import SimkitError, unknown
from simkit.estimands.predictions import overall_status, without_aliases
from simkit.estimands.sums import sample_size
from simkit.inference.estimates import STATUS_NAMES, Estimates, Settings, Status
from simkit.methods.protocol import Context, Data, Estimator
from simkit.methods.step import Step
from simkit.models.contract import Model
from simkit.models.registry import MODELS
from simkit.numerics.arrays import Floats


def settings_of(estimator: Any) -> Settings:
    """Give the settings of the built-in model that is inside any steps."""
    return settings_of(estimator.inner) if isinstance(estimator, Step) else estimator.settings


@dataclass(frozen=True, eq=False)
class Fitted:
    """The data, the design and the estimates of a batch of one."""

    sample: Sample
    outcome: Coded
    estimator: Estimator
    context: Context
    data: Data
    design: Design
    estimates: Estimates
    details: Mapping[str, float]

    @property
    def layout(self) -> Layout:
        return self.context.layout

    @property
    def settings(self) -> Settings:
        return settings_of(self.estimator)

    @property
    def term_names(self) -> list[str]:
        """The coefficients' names, with the outcome's own labels where the model used its codes."""
        labels, names = self.outcome.labels, list(self.estimates.terms)
        if self.model.link == "multinomial_logit":
            return [
                f"{labels[int(code)]}:{term}" for code, _, term in (name.partition(":") for name in names)
            ]
        if self.model.link == "cumulative_logit":
            cuts = {
                f"{code}|{code + 1}": "|".join(labels[code : code + 2]) for code in range(len(labels) - 1)
            }
            return [cuts.get(name, name) for name in names]
        return names

    @property
    def is_weighted(self) -> bool:
        """Tell a fit with sampling weights, which has no likelihood."""
        return self.design.sampling_weights is not None

    @property
    def is_resampled(self) -> bool:
        return "failed_resamples" in self.details

    @property
    def model(self) -> Model:
        return MODELS[self.settings.model]

    @property
    def size(self) -> float:
        """The number of rows, each counted as often as its weight says."""
        return float(sample_size(self.design)[0])

    @property
    def rank(self) -> int:
        return int((self.estimates.status != Status.NOT_IDENTIFIED).sum())

    @property
    def batch(self) -> Batch:
        return self.sample.batch

    def design_at(self, rows: pd.DataFrame, weights: Floats | None = None) -> Design:
        """Apply the formula to other complete rows, with the sample's levels, means and SDs."""
        batch = batch_of(rows, weights)
        for name in self.layout.formula.covariates:
            if name in self.levels:
                self._check_levels(name, rows[name])
            elif batch.columns[name].dtype == object:
                raise SimkitError(f"{name} takes numbers, not {rows[name].iloc[0]!r}.")
        check_finite(rows, batch, self.layout.formula, "the new data")
        return self.layout.design(batch, self.batch, np.zeros((1, len(rows))))

    def coefficients_for(self, *designs: Design) -> Estimates:
        """Give finite coefficients with which to predict those rows, or say why there are none."""
        if not self.model.predicts:
            raise SimkitError(
                f"model {self.model.name!r} gives no mean for a row, so it has no predictions. "
                "Use a model such as logistic or firth."
            )
        estimates = without_aliases(self.estimates, self.design, *designs)
        status = overall_status(estimates.status)[0]
        if status >= Status.INFINITE:
            term = estimates.terms[int(np.argmax(estimates.status[0] == status))]
            remedy = "Leave that term out." if status == Status.NOT_IDENTIFIED else "Try the model firth."
            raise SimkitError(
                f"there are no predictions, because {term} has no finite estimate "
                f"(its status is {STATUS_NAMES[status]}). {remedy}"
            )
        return estimates

    @property
    def levels(self) -> dict[str, list[str | float]]:
        return self.sample.levels

    def _check_levels(self, name: str, column: pd.Series) -> None:
        if not (known := column.isin(self.levels[name]) | column.isna()).all():
            stranger = label(column[~known].iloc[0])
            raise SimkitError(f"{name}: {unknown('level', stranger, map(label, self.levels[name]))}")
