"""The papers' studies and tables match up. `make reproduce-quick` is what compares all their figures."""

import re
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import simkit
from simkit.published.cells import read_cells
from simkit.published.listing import disagreements
from simkit.running.wanted_fits import need_of
from simkit.study.reading import read_study

STUDIES = Path(__file__).resolve().parents[2] / "studies"
PAPERS = sorted(path.parent.name for path in STUDIES.glob("*/published.csv"))


def reproduce(paper, **options):
    return simkit.reproduce(STUDIES / paper / "study.yaml", jobs=1, progress=False, **options).comparison


@pytest.mark.parametrize("paper", PAPERS)
def test_every_row_has_its_cell_and_the_index_counts_them(paper):
    study = read_study(STUDIES / paper / "study.yaml")
    _, cells = read_cells(study, [need_of(scenario) for scenario in study.scenarios])
    assert {cell.need.scenario.label for cell in cells} == {one.label for one in study.scenarios}
    known = sum(bool(cell.known) for cell in cells)
    counts = f"| {len(cells):,} | {len(cells) - known:,} | {known} |"
    assert re.search(rf"\({paper}/README.md\).*{re.escape(counts)}", (STUDIES / "README.md").read_text())


def test_the_make_targets_cover_every_paper():
    targets = (STUDIES / "targets.mk").read_text()
    assert sorted(re.search(r"^PAPERS := (.*)", targets, re.M)[1].split()) == PAPERS
    assert sorted(re.findall(r"^QUICK_(\w+) := (?:\d+|exact)$", targets, re.M)) == PAPERS


def test_a_paper_fails_when_firth_is_swapped_for_ml():
    failed = disagreements(reproduce("firth_1993", overrides={"methods.firth.model": "logistic"}))
    # All but the estimate at t = 0, which is 0 for both.
    assert list(failed["method"]) == ["firth"] * 8


def test_a_paper_fails_when_a_coefficient_is_changed():
    changed = {"data.variables.y.coefficients.x": "1.05 * beta"}
    assert set(disagreements(reproduce("firth_1993", overrides=changed))["measure"]) == {
        "probability",
        "mean",
    }


def test_a_paper_fails_when_a_published_value_is_moved(tmp_path):
    table = pd.read_csv(STUDIES / "kosmidis_2020/published.csv")
    moved = table.eval("estimand == 'smoke' and method == 'firth' and measure == 'coverage'")
    table.loc[moved, "value"] -= 0.05
    table.to_csv(tmp_path / "moved.csv", index=False)
    comparison = reproduce(
        "kosmidis_2020", replicates=1000, overrides={"published": str(tmp_path / "moved.csv")}
    )
    assert list(disagreements(comparison).index) == list(table.index[moved])


def rejection_region(method, n1, n2):
    """Say which pairs of counts a test rejects at 5%, from its definition."""
    a, b = np.ogrid[: n1 + 1, : n2 + 1]
    total = a + b
    if method == "fisher":
        chance = special.comb(n1, a) * special.comb(n2, b) / special.comb(n1 + n2, total)
        p_value = np.empty_like(chance)
        for events in range(n1 + n2 + 1):
            those = chance[total == events]
            p_value[total == events] = (those <= those[:, None] * (1 + 1e-7)) @ those
        return p_value <= 0.05 + 1e-12
    pooled = total / (n1 + n2)
    p1, p2 = (pooled, pooled) if method == "pearson_chi_square" else (a / n1, b / n2)
    return np.abs(a / n1 - b / n2) > stats.norm.isf(0.025) * np.sqrt(p1 * (1 - p1) / n1 + p2 * (1 - p2) / n2)


def test_each_size_is_taken_at_the_risk_where_the_rejection_rate_peaks():
    sizes = pd.read_csv(STUDIES / "mehrotra_2003/published.csv").query("quantity == 'size'")
    assert len(sizes) == 24
    risks = np.arange(1, 501) / 1000  # the rate is symmetric about a half
    for cell in sizes.itertuples():
        first, second = (stats.binom.pmf(np.arange(n + 1), n, risks[:, None]) for n in (cell.n1, cell.n2))
        rates = (first @ rejection_region(cell.method, cell.n1, cell.n2) * second).sum(axis=1)
        assert cell.p1 == cell.p2 == risks[rates.argmax()]


def test_the_study_of_events_per_variable_gives_its_tables_and_figure(tmp_path, capsys):
    folder = STUDIES / "events_per_variable"
    few = {"epv": [5, 10], "k": [2], "prevalence": [0.5], "correlation": [0.5]}
    simkit.run(folder / "study.yaml", out=tmp_path, jobs=1, replicates=100, overrides=few, progress=False)
    runpy.run_path(str(folder / "findings.py"))["main"](tmp_path)
    printed = capsys.readouterr().out
    assert "Median bias reduction" in printed and "Separated (%)" in printed and "nan" not in printed
    assert (tmp_path / "findings.png").read_bytes().startswith(b"\x89PNG")
