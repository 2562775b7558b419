"""What `simkit.fit` returns."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
lazy from matplotlib.figure import Figure

from simkit.analysis import goodness, margins
from simkit.analysis.coefficient_tables import coefficient_table, ratio_table, separation_in_words
from simkit.analysis.describe import describe
from simkit.analysis.fitted import Fitted
from simkit.errors import SimkitError
from simkit.estimands.metrics import METRICS
from simkit.inference.estimates import SEPARATION_NAMES
from simkit.numerics.arrays import Floats
lazy from simkit.analysis.figures import plot


class Fit:
    """One model fitted to one data set. Its tables and measures are worked out when first asked for."""

    def __init__(self, fitted: Fitted) -> None:
        self.fitted = fitted
        self.formula = fitted.layout.formula.text
        self.model = fitted.settings.model
        self.scale = fitted.model.scale
        self.n_rows = len((fitted.sample.groups or fitted.sample).index)
        self.n_dropped = fitted.sample.n_dropped
        self.details = dict(fitted.details)
        self.event = fitted.outcome.labels[1] if fitted.outcome.kind == "binary" else None
        code = int(fitted.estimates.separation[0])
        self.separation = SEPARATION_NAMES[code] if code >= 0 else None

    @cached_property
    def table(self) -> pd.DataFrame:
        """The coefficients, indexed by term: estimate, se, lower, upper, p_value and status."""
        return coefficient_table(self.fitted)

    @cached_property
    def ratios(self) -> pd.DataFrame:
        """The odds, risk or rate ratios with their intervals, for models whose scale is a logarithm."""
        return ratio_table(self.fitted)

    @cached_property
    def covariance(self) -> pd.DataFrame:
        """The coefficients' covariance, NaN where the model gives none."""
        matrix, terms = self.fitted.estimates.covariance, self.table.index
        return pd.DataFrame(np.nan if matrix is None else matrix[0], terms, terms, copy=True)

    @property
    def separation_note(self) -> str:
        """What the data's separation means for this fit, in plain words."""
        return separation_in_words(self.fitted)

    @cached_property
    def log_likelihood(self) -> float:
        return goodness.log_likelihood(self.fitted)

    @cached_property
    def deviance(self) -> float:
        return goodness.deviance(self.fitted)

    @cached_property
    def null_deviance(self) -> float:
        return goodness.null_deviance(self.fitted)

    @cached_property
    def aic(self) -> float:
        return goodness.aic(self.fitted)

    @cached_property
    def auc(self) -> float:
        """The area under the ROC curve in the data that were fitted, which flatters the model."""
        return goodness.metric(self.fitted, "auc", self.fitted.design)

    @cached_property
    def metrics(self) -> pd.Series:
        """Every prediction metric, in the data that were fitted."""
        return pd.Series({name: goodness.metric(self.fitted, name, self.fitted.design) for name in METRICS})

    @cached_property
    def tests(self) -> pd.DataFrame:
        """The tests of fit that suit the model and the data: statistic, df and p_value."""
        return goodness.suitable_tests(self.fitted)

    def test(self, name: str, terms: margins.Names = (), groups: int = 10) -> pd.Series:
        """Run `hosmer_lemeshow` with so many `groups`, `pearson`, `breslow_day`, or `joint` on `terms`."""
        return goodness.run_test(
            self.fitted, name, (terms,) if isinstance(terms, str) else tuple(terms), groups
        )

    def compare(self, other: Fit) -> pd.Series:
        """Run the likelihood-ratio test between this fit and one that is nested in it, or it in that."""
        if not isinstance(other, Fit):
            raise SimkitError(f"compare needs another result of simkit.fit, not {type(other).__name__}.")
        return goodness.likelihood_ratio(self.fitted, other.fitted)

    def predict(self, data: Any = None) -> pd.DataFrame:
        """Give `log_odds`, `odds` and `risk` for each row of `data`, each with `_se`, `_lower` and `_upper`.

        Counts and measurements give `mean`. Without `data`, the rows are those that were fitted.
        """
        return margins.predictions(self.fitted, data)

    def means(self, data: Any = None) -> Floats:
        """Give only the predicted risk, or mean, of each row."""
        return margins.predicted_means(self.fitted, data)

    def marginal_means(self, by: margins.Names = (), at: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Predict each level of `by` and each value in `at`, as emmeans does.

        Other factors are averaged evenly on the link's scale, and other numbers are held at their means.
        """
        return margins.marginal_means(self.fitted, by, at)

    def marginal_trends(
        self, of: str, by: margins.Names = (), at: Mapping[str, Any] | None = None
    ) -> pd.DataFrame:
        """Give the slope of `of` on the link's scale, on the grid of `marginal_means`."""
        return margins.marginal_trends(self.fitted, of, by, at)

    def contrast(
        self, name: str, of: str, values: Sequence[Any] | None = None, random_covariates: bool = True
    ) -> pd.Series:
        """Give the `risk_ratio`, `risk_difference` or `odds_ratio` of `of`, standardised over the sample.

        `values` are the reference and the exposed value. The target is the population that the rows were
        drawn from; with `random_covariates=False` it is these rows themselves.
        """
        return margins.contrast(self.fitted, name, of, values, random_covariates)

    def plot(self, kind: str = "bins", of: str | None = None, **options: Any) -> Figure:
        """Draw `outcomes`, `bins`, `curve` or `scales` against a covariate. Options: `span`, `bin_width`."""
        return plot(self.fitted, kind, of, **options)

    def summary(self, format: str = "table") -> str:
        """Write what `simkit fit` prints, as table, csv, markdown, latex or html."""
        return describe([self.fitted], format)

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self.summary("html")
