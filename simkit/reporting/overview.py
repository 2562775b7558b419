"""What tables and figures need to know about a study's results."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from simkit.errors import SimkitError, unknown
from simkit.inference.estimates import STATUS_NAMES
from simkit.measures.builtin import MEASURES, Measure
from simkit.measures.naming import free_name
from simkit.measures.probabilities import probability_of
from simkit.reporting.earlier import completed_summary
from simkit.reporting.numerals import numeral
from simkit.store.stored import Stored

Names = str | Iterable[str] | None


@dataclass(frozen=True, eq=False)
class Overview:
    """A study's summary, or some of its rows."""

    stored: Stored
    summary: pd.DataFrame
    source: Overview | None = None  # all the rows, if these are only some
    outdated: Sequence[str] = ()  # warnings about a summary that an earlier simkit wrote

    @classmethod
    def of(cls, stored: Stored) -> Self:
        labels = dict.fromkeys(("scenario", "method", "estimand", "scale"), object)
        summary, outdated = completed_summary(stored)
        summary = summary.astype(labels)
        # Methods are what a reader compares, so they go side by side.
        order = np.lexsort([pd.factorize(summary[name])[0] for name in ("estimand", "scenario")])
        return cls(stored, summary.iloc[order], outdated=outdated)

    def select(
        self, where: Mapping[str, Any] | None = None, methods: Names = None, estimands: Names = None
    ) -> Self:
        """Keep some methods and estimands, and the scenarios with a value (or one of several) of factors."""
        wanted = {"method": methods, "estimand": estimands}
        for factor, values in (where or {}).items():
            if factor not in (*self.stored.manifest["factors"], "scenario"):
                raise SimkitError(unknown("factor", factor, self.stored.manifest["factors"]))
            wanted[factor] = values
        kept = np.ones(len(self.summary), dtype=bool)
        for name, values in wanted.items():
            if values is not None:
                kept &= _matching(self.summary[name], values)
        if not kept.any():
            asked = ", ".join(f"{name}={values}" for name, values in wanted.items() if values is not None)
            raise SimkitError(f"no result has {asked}.")
        return self.among(kept)

    def among(self, kept: Any) -> Self:
        return replace(self, summary=self.summary[kept], source=self.whole) if not kept.all() else self

    @property
    def whole(self) -> Overview:
        return self.source or self

    @property
    def document(self) -> Mapping[str, Any]:
        return self.stored.manifest["document"]

    @property
    def enumerated(self) -> bool:
        return self.stored.manifest["replicates"] == "exact"

    @property
    def several_estimands(self) -> bool:
        return len(self.whole.estimands) > 1

    @cached_property
    def study_methods(self) -> list[str]:
        """List every method of the study, selected or not, so that each keeps its colour."""
        written = map(str, self.document.get("methods") or ())
        return list(dict.fromkeys([*written, *self.whole.summary["method"].unique()]))

    @cached_property
    def methods(self) -> list[str]:
        present = set(self.summary["method"].unique())
        return [method for method in self.study_methods if method in present]

    @cached_property
    def estimands(self) -> list[str]:
        return list(self.summary["estimand"].unique())

    @property
    def statuses(self) -> list[str]:
        """Name the statuses that the summary counts. That of an earlier release has fewer."""
        return [name for name in STATUS_NAMES if f"n_{name}" in self.summary]

    def kind(self, estimand: str) -> str:
        """Say whether an estimand is an `effect` (a term or a contrast), a `metric` or a `test`."""
        written = (self.document.get("estimands") or {}).get(estimand)
        keys = written if isinstance(written, Mapping) else {}  # a bare name is a term
        if keys.get("detail"):  # like a metric, it is a number with no truth
            return "metric"
        return next((kind for kind in ("metric", "test") if keys.get(kind)), "effect")

    def by_kind(self) -> dict[str, Self]:
        kinds = self.summary["estimand"].map({estimand: self.kind(estimand) for estimand in self.estimands})
        return {kind: self.among(kinds == kind) for kind in kinds.unique()}

    @cached_property
    def varying(self) -> list[str]:
        return [name for name in self.stored.manifest["varying"] if self.summary[name].nunique() > 1]

    @cached_property
    def scenarios(self) -> pd.DataFrame:
        """Give each scenario's factors, indexed by its label."""
        first = self.summary.drop_duplicates("scenario")
        return first.set_index("scenario")[list(self.stored.manifest["factors"])]

    def identifying(self, *kept: str) -> list[str]:
        """Give the factors that, with `kept`, tell the scenarios apart. Listed ones may move together."""
        factors = [name for name in self.varying if name not in kept]
        for name in reversed(factors.copy()):
            rest = [*kept, *(other for other in factors if other != name)]
            if rest and not self.scenarios.duplicated(rest).any():
                factors.remove(name)
        return factors

    def is_numeric(self, factor: str) -> bool:
        return self.summary[factor].dtype.kind in "iuf"

    def levels(self, factor: str) -> list[Any]:
        values = self.scenarios[factor].unique().tolist()
        return sorted(values) if self.is_numeric(factor) else values

    def labels(self, factor: str) -> dict[Any, str]:
        """Write each level of a factor with as few digits as tell the levels apart."""
        levels = self.levels(factor)
        if self.summary[factor].dtype.kind != "f":
            return {level: str(level) for level in levels}
        digits = next((d for d in range(4, 17) if len({numeral(x, d) for x in levels}) == len(levels)), 17)
        return {level: numeral(level, digits) for level in levels}

    @cached_property
    def own_measures(self) -> list[str]:
        return [name for name in self.document.get("measures") or () if name in self.summary]

    def measure(self, name: str) -> Measure:
        """Describe a built-in measure or one of the study's own."""
        if name in MEASURES:
            return MEASURES[name]
        if name not in self.own_measures:
            raise SimkitError(unknown("measure", name, [*MEASURES, *self.own_measures]))
        text = str(self.document["measures"][name])
        # Nothing is known of a statistic's unit, so it is never put on one axis across scales.
        like = MEASURES["mean"]._replace(denominator=f"n_{name}")
        if like.denominator not in self.summary:
            words = re.findall(r"\w+", text)
            like = next(MEASURES[word] for word in words if word in MEASURES)
        unit: Any = "estimate" if like.unit == "estimate" else "other"
        return like._replace(title=name, meaning=text, unit=unit, ideal=None)

    def name_of(self, column: str) -> str:
        """Give the name that one of our columns has here, as the study may have taken its usual one."""
        return free_name(column, self.stored.manifest["factors"], self.own_measures)

    def column(self, name: str) -> pd.Series:
        """Give such a column. It is empty where older results lack it."""
        name = self.name_of(name)
        return self.summary[name] if name in self.summary else pd.Series(np.nan, self.summary.index)

    @cached_property
    def limit_differs(self) -> pd.Series:
        """Flag the rows whose method converges to something other than its truth."""
        summary = self.summary
        # A limit has a numerical error too. Beside a truth of 0, only the estimates' spread gives it a scale.
        spread = np.fmin(summary["empirical_se"], 1)
        negligible = 4 * summary["truth_se"] + 0.001 * summary["truth"].abs() + 0.01 * spread + 1e-9
        return (self.column("limit") - summary["truth"]).abs() > negligible

    def has(self, measure: str) -> bool:
        return bool(self.summary[measure].notna().any())

    def counted_by(self, measure: str) -> str:
        """Name the count on which a measure rests. `n_excluded` stands for the replicates that it leaves."""
        described = self.measure(measure)
        if described.denominator == "replicates" and described.function not in _OF_EVERY_REPLICATE:
            return "n_excluded"
        return described.denominator

    def count_behind(self, measure: str) -> pd.Series:
        """Count the replicates on which each row's value of a measure rests."""
        count = self.counted_by(measure)
        return (
            self.summary["replicates"] - self.summary[count] if count == "n_excluded" else self.summary[count]
        )

    def share(self, count: str) -> pd.Series:
        """Give a count as a share of the replicates or, under enumeration, of the probability."""
        if self.enumerated and count != "replicates":
            return self.column(probability_of(count))
        return self.summary[count] / self.summary["replicates"]

    def partial_share(self, measure: str) -> pd.Series:
        """Give the share on which each value rests; NaN where that is all, or there is no value."""
        count = self.counted_by(measure)
        share = 1 - self.share(count) if count == "n_excluded" else self.share(count)
        # Nearly every enumeration has outcomes that fail, but are too improbable to show in four digits.
        whole = 0.99995 if self.enumerated else 1
        return share.where((share < whole) & self.summary[measure].notna())

    @property
    def sample_space(self) -> str:
        """Say what a share is a share of."""
        return "the probability" if self.enumerated else "the replicates"


FAILURES = ("failure_rate", "separation_rate", "nonconvergence_rate", "boundary_rate")
_OF_EVERY_REPLICATE = {MEASURES[name].function for name in FAILURES}


def spread_out(items: list[Any], most: int) -> list[Any]:
    """Choose the first item, the last, and others from all over the list."""
    # Equal steps through a crossed design can land on one level of a factor every time; these cannot.
    inner = np.argsort((np.arange(1, len(items) - 1) - len(items) // 2) * (5**0.5 - 1) / 2 % 1) + 1
    return [items[i] for i in sorted({0, len(items) - 1, *inner[: most - 2]})] if items else []


def _matching(column: pd.Series, values: Any) -> Any:
    levels = column.unique().tolist()
    chosen = []
    for value in [values] if isinstance(values, str) or not isinstance(values, Iterable) else values:
        found = [level for level in levels if str(level) == str(value)]
        if not found and column.dtype.kind in "iuf":
            # A level such as log(2) is chosen by the digits that tables show.
            number = float(pd.to_numeric(str(value), errors="coerce"))
            found = [level for level in levels if level == number]
            found = found or [x for x in levels if any(float(numeral(x, d)) == number for d in range(3, 17))]
        if not found and column.name in ("method", "estimand", "scenario"):
            raise SimkitError(unknown(str(column.name), value, levels))
        if not found:
            shown = ", ".join(str(x) if isinstance(x, str) else numeral(x, 6) for x in levels[:25])
            raise SimkitError(f"no scenario has {column.name}={value}. Its values are: {shown}.")
        chosen += found
    return column.isin(chosen).to_numpy()
