import json
import re
from pathlib import Path

import jsonschema
import numpy as np
import pandas as pd
import pytest
import yaml

import simkit
from simkit.cli import main

TRIAL = pd.read_csv(Path(__file__).parents[1] / "reference" / "estimands" / "trial.csv")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def new(*arguments):
    with pytest.raises(SystemExit) as stop:
        main(["new", *arguments])
    return stop.value.code


def checked(path):
    """Read a study as an editor would, against the schema that its first line names."""
    text = Path(path).read_text(encoding="utf-8")
    schema = Path(path).parent / re.match(r"# yaml-language-server: \$schema=(\S+)", text)[1]
    study = yaml.safe_load(text)
    jsonschema.validate(study, json.loads(schema.read_text()))
    return study


def summary(path, study):
    Path(path).write_text(yaml.safe_dump(study | {"replicates": 20}, sort_keys=False), encoding="utf-8")
    return simkit.run(path, jobs=1).summary


def test_the_starter_runs_and_so_do_its_suggestions():
    assert new("studies/first") == 0
    path = Path("studies/first.yaml")
    study = checked(path)
    suggested = yaml.safe_load(re.sub(r"(?m)^( *)# ( *[a-z_]+:( |$))", r"\1\2", path.read_text()))
    assert set(summary(path, study).truth.round(6)) == {0, round(np.log(3), 6)}
    full = summary(path, suggested)
    assert len(full) == 6 * 3 * 3 and "too_high" in full


@pytest.mark.parametrize("existing", ["a.yaml", "a.schema.json", "a_covariates.csv"])
def test_nothing_is_overwritten_or_left_behind(existing, capsys):
    TRIAL.to_csv("data.csv")
    Path(existing).write_text("mine")
    assert new("a", "--from", "data.csv", "--formula", "y ~ x") == 2
    assert f"{existing} already exists" in capsys.readouterr().err
    assert Path(existing).read_text() == "mine"
    assert {path.name for path in Path().iterdir()} == {existing, "data.csv"}


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x * g + scale(z) + I(z^2) + log(time) + I((z + 1) * (time > 2))",
        "I(count > 1) ~ C(grade) + I(z + time) + offset(log(time))",
        "`was ill?` ~ 0 + n + `dose: mg #1` + on + I(g == 'b') + label",
    ],
)
def test_a_study_from_data_has_its_covariates_and_coefficients(formula):
    data = TRIAL.assign(n=TRIAL.z, on=TRIAL.x, label=np.where(TRIAL.grade > 0, "é: {b}\n#", "a"))
    data = data.assign(**{"was ill?": TRIAL.y.map({0: "no", 1: "yes"}), "dose: mg #1": TRIAL.time})
    data.to_csv("data.csv")
    assert new("mine", "--from", "data.csv", "--formula", formula) == 0
    study, fit = checked("mine.yaml"), simkit.fit(formula, "data.csv")
    outcome = next(iter(study["data"]["variables"]))
    again = pd.read_csv("mine_covariates.csv").assign(**{outcome: fit.fitted.outcome.y})
    np.testing.assert_allclose(simkit.fit(study["formula"], again).table.estimate, fit.table.estimate)
    rows = summary("mine.yaml", study).query("method == 'wald'")
    assert set(rows.iloc[:, 0]) == {120, 240, 480} and set(rows.truth_source) == {"generating"}
    slopes = fit.table.estimate.drop("Intercept", errors="ignore")
    np.testing.assert_allclose(np.sort(rows.truth.unique()), np.sort(slopes), rtol=1e-9)


def test_separated_data_give_firths_coefficients_and_aliases_are_left_out(capsys):
    data = pd.DataFrame({"y": [0, 0, 0, 1, 0, 1], "x": [0, 0, 0, 1, 1, 1], "same": 2})
    data.to_csv("data.csv")
    assert new("a", "--from", "data.csv", "--formula", "y ~ x + same") == 0
    assert "Firth" in capsys.readouterr().out
    coefficients = checked("a.yaml")["data"]["variables"]["y"]["coefficients"]
    assert coefficients == pytest.approx({"Intercept": np.log(1 / 7), "x": np.log(35 / 3)})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a", "--from", "data.csv"], "needs both"),
        (["a: b"], "cannot name a study"),
        (["a", "--from", "data.csv", "--formula", "y ~ x + strata(g)"], "strata()"),
        (["a", "--from", "data.csv", "--formula", "y ~ 1"], "needs a covariate"),
        (["a", "--from", "none.csv", "--formula", "y ~ x"], "cannot read none.csv"),
    ],
)
def test_bad_requests_write_nothing(arguments, message, capsys):
    TRIAL.to_csv("data.csv")
    assert new(*arguments) == 2 and message in capsys.readouterr().err
    assert [path.name for path in Path().iterdir()] == ["data.csv"]
