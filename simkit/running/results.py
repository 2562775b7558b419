"""`simkit.load`, and the object that it and `simkit.run` return."""

from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

lazy import pandas as pd
lazy from matplotlib.figure import Figure

from simkit.errors import SimkitError
from simkit.running.scenario_lookup import ScenarioFinder
from simkit.store.stored import Stored
lazy from simkit.reporting.figures import plot
lazy from simkit.reporting.report import write_report
lazy from simkit.reporting.summary_tables import summary_table
lazy from simkit.running.redrawing import check_redrawn
lazy from simkit.running.workers import one_blas_thread
lazy from simkit.simulation import plan, replicates
lazy from simkit.study.reading import restore_study
lazy from simkit.study.resolved import Scenario, Study


def load(folder: str | PathLike[str]) -> Results:
    """Open the results that a run left in a folder."""
    return Results(folder)


class Results(Stored):
    """A finished study: `summary`, `replicates`, each replicate's data, figures and a report.

    `reused` and `computed` count the fits of the run that returned it, and are None after `load`.
    """

    reused: int | None = None
    computed: int | None = None

    def dataset(self, replicate: int, **factors: Any) -> pd.DataFrame:
        """Draw again the data of one replicate, counted from 1, in the scenario with these factor values."""
        scenario = self.scenario(factors)
        count = plan.replicate_count(scenario)
        if isinstance(replicate, bool) or not hasattr(replicate, "__index__") or not 1 <= replicate <= count:
            raise SimkitError(f"replicate must be a whole number from 1 to {count}, not {replicate!r}.")
        with one_blas_thread():
            check_redrawn(self, scenario, int(replicate))
            return replicates.dataset(scenario, int(replicate))

    def scenario(self, factors: Mapping[str, Any]) -> Scenario:
        """Find the one scenario with these factor values, or with this label under `scenario`."""
        label = ScenarioFinder({row["label"]: row["factors"] for row in self.manifest["scenarios"]}).find(
            factors
        )
        scenario = next((scenario for scenario in self._study.scenarios if scenario.label == label), None)
        if scenario is None:
            raise SimkitError(
                f"this simkit reads the study's factors otherwise, and finds no scenario {label}. "
                f"Install simkit {self.manifest['versions']['simkit']}, or run the study again."
            )
        return scenario

    def plot(self, kind: str | None = None, measure: str | None = None, **options: Any) -> Figure:
        """Draw one of the report's figures."""
        return plot(self, kind, measure, **options)

    def report(self, path: str | PathLike[str] | None = None, figure_files: bool = False) -> Path:
        """Write the report, by default as report.html in the results folder."""
        return write_report(self, path, figure_files)

    def __repr__(self) -> str:
        return summary_table(self)

    def _repr_html_(self) -> str:
        return summary_table(self, "html", abridge=True)

    @cached_property
    def _study(self) -> Study:
        files = {name: self.read_file(copy) for name, copy in self.manifest["study_files"].items()}
        return restore_study(self.manifest["document"], files)
