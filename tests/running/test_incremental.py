"""However a folder came about, its tables are those of a clean run, byte for byte."""

import random

import duckdb
import pandas as pd
import pytest

import simkit
from simkit.running import computing_fits, missing_fits, wanted_fits, writing_results
from tests.running.studies import (
    METHOD,
    STUDY,
    clean,
    clean_tables,
    everything,
    run,
    study,
    tables,
    write_own_study,
    write_study,
)

ML, FIRTH = STUDY["methods"].values()
OTHER_DATA = STUDY["data"] | {"variables": STUDY["data"]["variables"] | {"x": "uniform(-2, 2)"}}

# Each edit, with the fits that it calls for after the 2 x 2 x 60 of the study itself.
EDITS = {
    "nothing": ({}, 0),
    "more replicates": ({"replicates": 75}, 60),
    "fewer replicates": ({"replicates": 25}, 0),
    "a new level": ({"factors": {"n": [15, 25, 40], "slope": 0.8}}, 120),
    "levels reordered": ({"factors": {"slope": 0.8, "n": [40, 15]}}, 0),
    "a level dropped": ({"factors": {"n": [40], "slope": 0.8}}, 0),
    "a new method": ({"methods": {"ml": ML, "probit": {"model": "probit"}, "firth": FIRTH}}, 120),
    "a method edited": ({"methods": {"ml": ML, "firth": FIRTH | {"interval": "wald"}}}, 120),
    "labels swapped": ({"methods": {"firth": ML, "ml": FIRTH}, "estimands": {"effect": {"term": "x"}}}, 0),
    "a method twice": ({"methods": {"ml": ML, "again": ML | {"drop_if": "abs(estimate) > 2"}}}, 0),
    "a measure": ({"measures": {"too_low": "mean(estimate < truth)"}, "mcse": "normal"}, 0),
    "failures": ({"failures": "listwise", "methods": {"ml": ML | {"fallback": "firth"}, "firth": FIRTH}}, 0),
    "a given truth": ({"estimands": {"x": {"term": "x", "truth": 0.5}}}, 0),
    "the data": ({"data": OTHER_DATA}, 240),
    "the seed": ({"seed": 8}, 240),
}


@pytest.mark.parametrize(("changes", "computed"), EDITS.values(), ids=EDITS)
def test_an_edit_computes_only_what_it_must_and_can_be_undone(tmp_path, changes, computed):
    out = tmp_path / "out"
    run(study(), out)
    original = tables(out)
    assert run(study(**changes), out).computed == computed
    assert tables(out) == clean_tables(study(**changes), tmp_path)
    assert (tables(out) == original) == (not changes)
    assert run(study(), out).computed == 0
    assert tables(out) == original


def test_any_history_of_edits_shards_and_cleaning_ends_as_a_clean_run(tmp_path, monkeypatch):
    monkeypatch.setattr(writing_results, "FILE_ROWS", 97)
    rng, out = random.Random(1), tmp_path / "out"
    for _ in range(8):
        monkeypatch.setattr(missing_fits, "FILE_ROWS", rng.choice([41, 150, 10_000]))
        changes = rng.choice(list(EDITS.values()))[0] | {"replicates": rng.randint(1, 90)}
        run(study(**changes), out, shard=(rng.randint(1, 3), 3))
        if rng.random() < 0.5:
            clean(out)
        run(study(**changes), out)
        assert tables(out) == clean_tables(study(**changes), tmp_path)


@pytest.mark.parametrize("replicates", [2, 61])
def test_shards_in_any_order_leave_nothing_to_fit(tmp_path, replicates):
    out = tmp_path / "out"
    for shard in ("3/3", (1, 3), "2/3"):
        assert run(study(), out, shard=shard, replicates=replicates) is None
        with pytest.raises(simkit.SimkitError, match="unfinished run"):
            simkit.load(out)
    assert run(study(), out, replicates=replicates).computed == 0
    assert tables(out) == clean_tables(study(), tmp_path, replicates=replicates)


def test_a_users_function_is_called_once_for_each_replicate_that_is_missing(tmp_path, monkeypatch):
    path, out, log = write_own_study(tmp_path, replicates=10), tmp_path / "out", tmp_path / "log"
    monkeypatch.setenv("CALL_LOG", str(log))
    for replicates, calls in ((10, 20), (10, 20), (14, 28)):
        run(path, out, replicates=replicates)
        assert len(log.read_text().split()) == calls
    (tmp_path / "own.py").write_text(METHOD.replace("factor=1.0", "factor=2.0"))
    results = run(path, out)
    assert (results.reused, results.computed) == (20, 20)
    assert tables(out) == clean_tables(path, tmp_path)


def test_editing_a_table_replaces_the_scenarios_that_read_the_edited_rows(tmp_path):
    covariates = pd.DataFrame({"site": [1] * 12 + [2] * 12, "x": [value / 10 for value in range(-12, 12)]})
    covariates.to_csv(tmp_path / "x.csv", index=False)
    data = {"table": {"file": "x.csv", "match": ["site"]}, "variables": {"y": {"coefficients": {"x": 0.5}}}}
    path = write_study(tmp_path, study(factors={"site": [1, 2]}, data=data))
    run(path, tmp_path / "out")
    covariates.loc[20, "x"] = 5
    covariates.to_csv(tmp_path / "x.csv", index=False)
    assert run(path, tmp_path / "out").computed == 120
    assert tables(tmp_path / "out") == clean_tables(path, tmp_path)


def test_fits_of_other_numerical_code_stay_readable_and_are_not_mixed_in(tmp_path, monkeypatch):
    out, real_key = tmp_path / "out", wanted_fits.fit_key
    with monkeypatch.context() as older:
        older.setattr(wanted_fits, "fit_key", lambda scenario, pair: "older" + real_key(scenario, pair))
        run(study(), out)
    old = simkit.load(out)
    assert len(old.replicates) == 240
    assert old.dataset(1, n=15).equals(run(study()).dataset(1, n=15))
    before = set((out / "simkit_store/fits").iterdir())
    assert run(study(), out).reused == 0
    assert before < set((out / "simkit_store/fits").iterdir())
    assert pd.read_parquet(out / "simkit_store/superseded/1/summary.parquet").equals(old.summary)


def test_pandas_and_duckdb_see_each_current_row_once(tmp_path, monkeypatch):
    monkeypatch.setattr(writing_results, "FILE_ROWS", 50)
    out = tmp_path / "out"
    run(study(), out)
    results = run(study(replicates=70, factors={"n": [10, 15], "slope": 0.8}, methods={"plain": ML}), out)
    rows = pd.read_parquet(out / "replicates")
    assert list(zip(rows["n"], rows["replicate"], strict=True)) == [
        (n, r) for n in (10, 15) for r in range(1, 71)
    ]
    assert set(rows["method"]) == {"plain"}
    pd.testing.assert_frame_equal(rows, results.replicates)
    query = f"""select count(*), count(se), avg(estimate) filter (isfinite(estimate)), avg(se * se) ** 0.5
                from '{out}/replicates/*.parquet' group by n order by n"""
    summary = duckdb.sql(
        f"select replicates, n_estimates, mean, model_se from '{out}/summary.parquet'"
    ).fetchall()
    assert summary[0][1] < 70
    for found, expected in zip(duckdb.sql(query).fetchall(), summary, strict=True):
        assert found == pytest.approx(expected)


def test_a_finished_study_is_left_as_it_is(tmp_path, monkeypatch):
    run(study(), tmp_path)
    before = everything(tmp_path)
    monkeypatch.setattr(computing_fits, "simulate", None)
    monkeypatch.setattr(writing_results, "summarize_scenario", None)
    assert run(study(), tmp_path).reused == 240
    assert everything(tmp_path) == before


def test_many_small_scenarios_share_files(tmp_path):
    results = run(
        study(factors={"n": "seq(20, 79, 1)", "slope": 0.8}, methods={"ml": ML}, replicates=5), tmp_path
    )
    assert len(results.summary) == 60
    assert len(list(tmp_path.rglob("*.arrow"))) < 30
    assert len(list((tmp_path / "replicates").iterdir())) == 1


def test_an_enumeration_is_stored_with_its_weights_and_can_be_sharded(tmp_path):
    data = {"variables": {"x": "groups(4, 5)", "y": {"coefficients": {"x": "slope"}}}}
    exact = study(replicates="exact", factors={"slope": [0.0, 1.0]}, data=data)
    run(exact, tmp_path / "out", shard="2/2")
    rows = run(exact, tmp_path / "out").replicates
    assert rows.groupby(["slope", "method"])["weight"].sum().tolist() == pytest.approx([1] * 4)
    assert tables(tmp_path / "out") == clean_tables(exact, tmp_path)


def test_fits_that_scenarios_share_do_not_count_as_reused(toy):
    results = toy(
        {"x": "normal(0, 1)", "y": {"prevalence": 0.5}}, top={"factors": {"idle": [True, False]}}, n=20
    ).run()
    assert (results.reused, results.computed) == (0, 10)
    assert results.dataset(replicate=1, idle="true").equals(results.dataset(replicate=1, idle=False))
