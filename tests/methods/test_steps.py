"""What all steps share, and `subset`."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

import simkit
from simkit.cli import main
from simkit.errors import SimkitError
from simkit.methods.catalogue import STEPS
from simkit.running import computing_fits, workers

ROOT = Path(__file__).parent.parent.parent
VARIABLES = {
    "a": "bernoulli(0.5)",
    "g": "categorical([0.5, 0.3, 0.2])",
    "x": "normal(0, 1)",
    "w": "uniform(1, 4)",
    "y": {"coefficients": {"Intercept": -1, "a": 0.5, "a:I(g == 0)": 0.7, "I(g == 2)": 1}},
}
EXAMPLES = {"subset": "g < 2", "bootstrap": {"resamples": 40, "interval": "bca"}, "sampling_weights": "w"}
ESTIMANDS = {
    "b": {"term": "a", "truth": {"log_odds": 0.5, "log_risk": "none"}},
    "rd": {"contrast": "risk_difference", "of": "a", "population": "all"},
    "failed": {"detail": "failed_resamples"},
    "size": {"detail": "effective_size"},
}


def each_step_and_all():
    methods = {name: {"model": "logistic", name: EXAMPLES[name]} for name in STEPS}
    return methods | {"all": {"model": "modified_poisson", **EXAMPLES}}


def test_workers_and_resuming_change_no_bit(toy, tmp_path, monkeypatch):
    study = toy(VARIABLES, "y ~ a + x", each_step_and_all(), ESTIMANDS, n=40).document
    expected = simkit.run(study, jobs=1, replicates=150, progress=False).replicates
    monkeypatch.setattr(workers, "WORTH_STARTING", 0)
    monkeypatch.setattr(computing_fits, "_PROBE_SECONDS", 1e-4)
    simkit.run(study, out=tmp_path / "out", jobs=2, replicates=37, progress=False)
    found = simkit.run(study, out=tmp_path / "out", jobs=2, replicates=150, progress=False)
    pd.testing.assert_frame_equal(found.replicates, expected, check_exact=True)


def test_a_replicate_depends_on_no_other_replicate_estimand_or_unread_variable(toy):
    together = toy(VARIABLES, "y ~ a + x", each_step_and_all(), ESTIMANDS, n=25).rows(12)
    for (method, estimand), rows in together.items():
        methods, estimands = {method: each_step_and_all()[method]}, {estimand: ESTIMANDS[estimand]}
        alone = toy(VARIABLES | {"unread": "normal()"}, "y ~ a + x", methods, estimands, n=25).rows(1, 7)
        for name in ("estimate", "se", "lower", "upper", "p_value", "status", "n_rows", "n_events"):
            np.testing.assert_array_equal(getattr(alone[method, estimand], name), getattr(rows, name)[7:8])


@pytest.mark.parametrize(
    "steps", [{"subset": "g < 2"}, {"subset": "x > 0", "sampling_weights": "w * (g < 2)"}]
)
def test_a_study_and_a_fit_to_the_chosen_rows_agree(toy, steps):
    estimands = {"b": {"term": "a", "truth": 0}, "rd": ESTIMANDS["rd"]}
    study = toy(VARIABLES, "y ~ a + C(g) + scale(x)", {"m": {"model": "logistic", **steps}}, estimands, n=150)
    rows, data = study.rows(3), study.dataset(3)
    chosen = data.query(steps["subset"]).query("g < 2")
    by_hand = simkit.fit("y ~ a + C(g) + scale(x)", chosen, **steps | {"subset": None})
    assert by_hand.table.equals(simkit.fit("y ~ a + C(g) + scale(x)", data, **steps).table)
    for label, expected in (("b", by_hand.table.loc["a"]), ("rd", by_hand.contrast("risk_difference", "a"))):
        found = rows["m", label]
        assert (found.estimate[2], found.se[2]) == pytest.approx((expected.estimate, expected.se))
        assert (found.n_rows[2], found.n_events[2]) == (len(chosen), chosen.y.sum())


def test_truths_are_those_of_the_subset(toy):
    methods = {f"g{g}": {"model": "logistic", "subset": f"g == {g}"} for g in range(3)}
    methods["risk"] = {"model": "linear", "subset": "g == 0"}
    truths = toy(VARIABLES, "y ~ a", methods, {"a": "a", "rd": ESTIMANDS["rd"]}, n=100).truths()
    differences = expit([0.2, -0.5, 0.5]) - expit([-1, -1, 0])
    assert [truths[method, "a"].value for method in methods] == pytest.approx([1.2, 0.5, 0.5, differences[0]])
    assert truths["g1", "rd"].value == pytest.approx(differences @ [0.5, 0.3, 0.2])
    assert truths["g1", "rd"].limit == pytest.approx(differences[1])


def test_cases_and_controls_are_sampled_before_the_subset_is_taken(toy):
    variables = {
        "g": "bernoulli(0.5)",
        "a": "bernoulli(0.5)",
        "y": {"coefficients": {"Intercept": -3, "g": 2}},
    }
    methods, estimands = (
        {"m": {"model": "logistic", "subset": "g == 1"}},
        {"b": {"term": "Intercept", "truth": "limit"}},
    )
    truth = toy(variables, "y ~ a", methods, estimands, cases=50, controls=50).truths()["m", "b"]
    assert truth.value == pytest.approx(-1 - logit(expit([-3, -1]).mean()))


def test_a_replicate_with_an_empty_subset_fails_alone(toy):
    methods = {"m": {"model": "linear", "subset": "x > 1.5", "bootstrap": 40, "sampling_weights": "w"}}
    rows = toy(VARIABLES, "y ~ 1", methods, {"b": {"term": "Intercept", "truth": 0}}, n=10).rows(30)["m", "b"]
    assert 0 < (rows.n_rows == 0).sum() < 30
    np.testing.assert_array_equal(np.isnan(rows.estimate), rows.n_rows == 0)


@pytest.mark.parametrize(
    ("method", "estimand", "message"),
    [
        ({"subset": "g > 5"}, "a", "`subset` is empty"),
        ({"subset": "x > 0 and x < 0"}, "a", "`subset` is empty"),
        ({"subset": "g"}, "a", "true or false"),
        ({"subset": "gg == 1"}, "a", "unknown .*'gg'"),
        ({"subset": "g == 1"}, {"contrast": "risk_ratio", "of": "a"}, "say whom the contrast is about"),
        ({"subset": "g == 1"}, {"detail": "failed_resamples"}, "no method has it"),
        ({"bootstrap": True}, {"test": "joint", "terms": ["a"]}, "with its steps. cannot give joint"),
        ({"sampling_weights": "w"}, {"test": "pearson"}, "cannot give pearson"),
    ],
)
def test_what_cannot_work_is_refused_before_the_run(toy, method, estimand, message):
    with pytest.raises(SimkitError, match=message):
        toy(VARIABLES, "y ~ a", {"m": {"model": "logistic", **method}}, {"e": estimand}, n=50).truths()


def test_the_command_takes_every_step(capsys):
    file, steps = ROOT / "tests/reference/steps/data.csv", {"subset": "x > -1", "sampling_weights": "w"}
    expected = simkit.fit("y ~ .", file, bootstrap={"resamples": 50, "interval": "normal"}, seed=4, **steps)
    options = ["--subset", "x > -1", "--sampling-weights", "w", "--seed", "4"]
    with pytest.raises(SystemExit) as stop:
        main(["fit", str(file), "y ~ .", *options, "--bootstrap", "{resamples: 50, interval: normal}"])
    assert stop.value.code == 0 and capsys.readouterr().out == expected.summary()
    assert "50 bootstrap resamples of rows, with the seed 4" in " ".join(expected.summary().split())


def test_the_manuals_new_step_is_one_module_and_one_line(tmp_path):
    section = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").partition("## Adding a step")[2]
    module, line, use = re.findall(r"```python[^\n]*\n(.*?)```", section, re.DOTALL)[:3]
    package = shutil.copytree(ROOT / "simkit", tmp_path / "simkit")
    (package / "methods/steps/interim.py").write_text(module)
    catalogue = package / "methods/catalogue.py"
    catalogue.write_text(catalogue.read_text().replace("frozendict(\n", f"frozendict(\n{line}"))
    check = """
import numpy as np
first = results.dataset(replicate=2).head(60)
by_hand = simkit.fit("y ~ x", first).table.estimate["x"]
assert np.isclose(results.replicates.estimate[1], by_hand) and results.summary.truth[0] == 0.5
assert np.isclose(simkit.fit("y ~ x", results.dataset(replicate=2), interim=60).table.estimate["x"], by_hand)
"""
    subprocess.run([sys.executable, "-c", use + check], cwd=tmp_path, check=True)
