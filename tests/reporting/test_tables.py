"""The tables of real studies."""

import io
import re

import numpy as np
import pandas as pd
import pytest

from simkit import SimkitError
from simkit.cli import main
from simkit.measures.builtin import MEASURES
from simkit.reporting.cautions import cautions
from simkit.reporting.overview import Overview
from simkit.reporting.summary_tables import summary_table


def prose(text):
    return " ".join(text.split())


def titles(results):
    return {caution.title for caution in cautions(Overview.of(results))}


def test_the_default_table_shows_bias_coverage_and_failures(sparse, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    text = summary_table(sparse)
    assert re.search(r"n +method +truth +bias +coverage +failures +rejections +too_low +bias_percent", text)
    line = next(line for line in text.splitlines() if line.split()[:2] == ["6", "ml"])
    row = sparse.summary.query("n == 6 and method == 'ml'").iloc[0]
    cells = re.split(r"  +", line.strip())[3:6]
    for name, cell in zip(["bias", "coverage", "failure_rate"], cells, strict=True):
        value, error, *_ = [*map(float, re.findall(r"[-.\d]+", cell.partition("[")[0])), 0]
        mcse = row[f"{name}_mcse"]
        assert [value, error] == pytest.approx([row[name], mcse], abs=0.26 * mcse)
    assert row.n_estimates < 100
    assert [cell.endswith("†") for cell in cells] == [True, True, False]
    assert "cannot be compared across scales" in prose(text)


@pytest.mark.parametrize("name", ["sparse", "crossed", "enumerated", "mixed"])
@pytest.mark.parametrize("measures", [None, "all"])
def test_tables_fit_eighty_columns(name, measures, request, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    assert max(map(len, summary_table(request.getfixturevalue(name), measures=measures).splitlines())) <= 80


def test_csv_holds_every_row_and_column_to_well_within_its_error(crossed):
    table, summary = pd.read_csv(io.StringIO(summary_table(crossed, "csv"))), crossed.summary
    assert set(table) == set(summary)
    assert table["scenario"].tolist() == summary["scenario"].tolist()
    for name in MEASURES:
        close = (table[name] - summary[name]).abs() <= 0.03 * summary[f"{name}_mcse"] + 1e-9
        assert (close | (table[name].isna() & summary[name].isna())).all(), name


def test_a_large_table_is_abridged_over_every_level(crossed, monkeypatch):
    monkeypatch.setattr("simkit.reporting.summary_tables.MOST_ROWS", 150)
    text = summary_table(crossed)
    assert re.search(r"Showing \d+ of 54 scenarios", text)
    assert "normal" in text and "skewed" in text
    assert summary_table(crossed, abridge=False).count(" ml ") == 54


def test_metrics_and_tests_get_their_own_measures(mixed):
    headers = [line.split()[2:] for line in summary_table(mixed).splitlines() if " method " in line]
    assert headers[1:] == [["mean", "median", "empirical_se", "failures"], ["rejections", "failures"]]
    assert "no truth" not in summary_table(mixed)


def test_an_enumerated_study_has_no_errors_or_small_sample_warning(enumerated):
    text = summary_table(enumerated)
    assert f"{1 - (14 / 16) ** 2:.4g}" in text  # a group with no events or no non-events
    assert not re.search(r"\(\d|†", text)
    assert titles(enumerated) == {"Failed fits are left out"}


def test_a_notebook_shows_labels_as_text(sparse):
    assert "<img" not in summary_table(sparse, "html", abridge=True)
    assert "&lt;img" in summary_table(sparse, "html", abridge=True)


def test_a_missing_truth_is_explained(run_study):
    variables = {"x": "normal(0, 1)", "y": {"coefficients": {"x": 1}}}
    results = run_study({"n": 40}, {"lb": {"model": "log_binomial"}}, variables, 20)
    assert np.isnan(results.summary["truth"]).all()
    text = prose(summary_table(results))
    assert prose(results.truth_notes[0]).rstrip(".") in text
    assert "mean empirical_se" in text


def test_fits_that_are_too_large_come_with_advice(run_study):
    variables = {"x": "normal(0, 1)", "y": {"coefficients": {"x": 1}}}
    results = run_study({"n": 300}, {"exact": {"model": "exact"}}, variables, 2)
    assert re.search(
        "2 of the fits of exact failed.*too many outcomes.*`resolution`", prose(summary_table(results))
    )


def test_warnings_appear_only_where_they_apply(sparse, crossed, mixed, run_study):
    expected = {"Few replicates", "Methods are summarised over different replicates"}
    assert titles(sparse) == expected | {"Truths are on different scales"}
    assert "Few replicates" in titles(crossed)
    assert titles(mixed) == set()
    methods = {"ml": {"model": "logistic", "drop_if": "estimate > 2"}, "firth": {"model": "firth"}}
    methods["either"] = {"model": "logistic", "fallback": "firth"}
    results = run_study({"n": 20}, methods, replicates=400, failures="listwise")
    assert titles(results) == {"Dropped fits", "Fallback", "Listwise deletion"}


def test_the_summary_command(sparse, capsys):
    with pytest.raises(SystemExit) as ended:
        main(
            [
                "summary",
                str(sparse.folder),
                "--format",
                "csv",
                "--measures",
                "rmse, too_low",
                "--where",
                "n=20",
            ]
        )
    table = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert ended.value.code == 0
    assert list(table)[-4:] == ["rmse", "rmse_mcse", "too_low", "too_low_mcse"]
    assert table["n"].tolist() == [20] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measures": "covrage"}, "Did you mean 'coverage'"),
        ({"format": "tex"}, "Did you mean 'latex'"),
        ({"where": {"nn": 20}}, "Did you mean 'n'"),
        ({"where": {"n": 21}}, "Its values are: 6, 20, 200"),
    ],
)
def test_bad_requests_are_refused(sparse, options, message):
    with pytest.raises(SimkitError, match=message):
        summary_table(sparse, **options)
