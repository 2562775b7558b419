"""What a method leaves out and what it converges to, in the summary, the tables and the report."""

import re

import pytest

from simkit.estimands.rows import Truth
from simkit.measures.naming import free_name
from simkit.reporting.summary_tables import summary_table
from simkit.running import writing_results

TRUTHS = {
    "right": Truth(1.5, 0, "generating", limit=1.500001),
    "crude": Truth(1.5, 0, "generating", limit=1.875, left_out="z, x:z"),
    "gee": Truth(1.25, 1e-5, "population_averaged", limit=1.25, left_out="u"),
}


@pytest.fixture
def run(run_study, monkeypatch):
    """Run a study whose methods have the truths above."""
    locate = writing_results.locate

    def with_truths(need, store):
        return locate(need, store)._replace(truths={pair: TRUTHS[pair[0]] for pair in need.truths})

    monkeypatch.setattr(writing_results, "locate", with_truths)
    methods = {name: {"model": "logistic"} for name in TRUTHS}
    return lambda factors, **sections: run_study({"n": 200, **factors}, methods, replicates=20, **sections)


def test_the_summary_and_the_report_name_what_is_left_out_and_show_the_limit(run, tmp_path):
    results = run({})
    assert list(results.summary.loc[:, "truth_se":])[:3] == ["truth_se", "limit", "left_out"]
    assert results.summary["limit"].tolist() == [1.500001, 1.875, 1.25]
    table, page = summary_table(results), results.report(tmp_path).read_text()
    assert re.search(r"truth +limit +bias", table)
    assert re.search(r"crude +1.5 +1.875 ", table)
    for text in " ".join(table.split()), page:
        assert "Left out by crude: z, x:z. The bias includes the effect of that." in text
        assert "Left out by gee: u. Scoring is against the population-averaged coefficient." in text
        assert "estimates of crude tend to a limit that is not the truth: 1.875 against 1.5" in text
    assert "<td>1.875</td>" in page


def test_a_study_keeps_its_own_names(run):
    results = run({"Limit": 7}, measures={"left_out": "mean(estimate < Limit)"})
    crude = results.summary.iloc[1]
    assert crude[["Limit", "limit_", "left_out", "left_out_"]].tolist() == [7, 1.875, 1, "z, x:z"]
    assert re.search(r"truth +limit_ +bias.*Left out by crude: z, x:z", summary_table(results), re.S)
    assert free_name("limit", ["limit"], ["LIMIT_"]) == "limit__"


def test_results_without_these_columns_print_and_report(run, tmp_path):
    results = run({"limit": 7})
    results.summary = results.summary.drop(columns=["limit_", "left_out"])
    for text in summary_table(results), results.report(tmp_path).read_text():
        assert "crude" in text
        assert "Left out" not in text and "tend to a limit" not in text
