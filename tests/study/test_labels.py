"""Labels stay labels, and a comparison that cannot be true is refused."""

from pathlib import Path

import pytest

import simkit
from simkit import SimkitError
from simkit.study.reading import read_study

FAULTS = Path(__file__).parents[1] / "faults"


def study(factors=None, slope=1, x="bernoulli(0.5)", formula="y ~ x", **top):
    variables = {"x": x, "y": {"coefficients": {"Intercept": slope}}}
    sections = {"data": {"n": 4, "variables": variables}, "formula": formula, "methods": {"ml": "logistic"}}
    return {"seed": 1, "replicates": 2, "factors": factors or {}, **sections, **top}


def test_an_age_band_is_a_label():
    summary = simkit.run(FAULTS / "label_arithmetic.yaml", jobs=1, progress=False).summary
    assert dict(zip(summary.ages, summary.truth, strict=True)) == {"18-39": 1, "40-64": 0}


@pytest.mark.parametrize(
    ("typed", "level"),
    [("18-39", "18-39"), ("18–39", "18–39"), ("0.5-1", "0.5-1"), ("3+4", "3+4"), ("2024-01-02", "2024-01-02")]
    + [("1/4", 0.25), ("18 - 39", -21), ("1e-3", 0.001), ("-2", -2), ("65+", "65+")],
)
def test_a_list_and_a_scenarios_file_read_a_level_alike(tmp_path, typed, level):
    (tmp_path / "rows.csv").write_text(f"k,f\n1,{typed}\n")
    for document in (study({"f": [typed]}), study(scenarios=str(tmp_path / "rows.csv"))):
        assert read_study(document).scenarios[0].factors["f"] == level


def test_bands_stay_labels_in_a_column_and_in_a_contrast(toy):
    variables = {"g": ["0", "1-2", "1-2", "3+"], "y": {"coefficients": {"g[T.1-2]": 1}}}
    estimands = {"e": {"contrast": "odds_ratio", "of": "g", "values": ["3+", "1-2"]}}
    assert toy(variables, "y ~ g", estimands=estimands).truths()["ml", "e"].value == pytest.approx(1)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (study({"f": ["2019/20"]}), "2019-20.*2019 / 20"),
        (study({"f": "18-39"}), r"\[18-39\] or 18 - 39"),
        (study({"f": [1, 2]}, slope="f == 'a'"), "only numbers"),
        (study({"f": ["a", "b"]}, slope="f in [1, 2]"), "only labels"),
        (study({"f": ["drug", "none"]}, skip="f == 'Drug'"), "has the label 'drug'"),
        (study({"f": ["18–39"]}, slope="f == '18-39'"), "has the label '18–39'"),
        (study(x=["a", "b", "a", "b"], formula="y ~ I(x == 'c')"), "can never be true"),
        (study(x="where(bernoulli(0.5), 'a', 'b')", formula="y ~ I(x == 'A')"), "has the label 'a'"),
        (study({"n": 1, "N": 2}), "ignore case"),
        (study({"Method": 1}), "ignore case"),
        (study({"Bias": 1}), "column 'bias' of its own"),
        (study(formula="y ~ x - offset(x)"), r"\+ offset\(-t\)"),
    ],
)
def test_refusal(document, message):
    with pytest.raises(SimkitError, match=message):
        simkit.run(document, jobs=1, progress=False)


def test_a_factor_of_numbers_and_labels_may_be_compared_with_either_and_narrowed():
    document = study({"f": ["none", 0.5]}, slope="0 if f == 'none' else f")
    assert len(read_study(document).scenarios) == 2
    assert len(read_study(document, {"f": [0.5]}).scenarios) == 1


def test_a_dash_in_a_generating_term_stays_as_typed(tmp_path):
    (tmp_path / "a.yaml").write_text(
        "seed: 1\nreplicates: 2\nformula: y ~ I(g in ['18–44'])\nmethods: {ml: logistic}\n"
        "data:\n  variables:\n    g: [18–44, 18–44, 45–64, 45–64]\n"
        "    y:\n      coefficients:\n        I(g == '18–44'): 0.5\n"
    )
    assert simkit.run(tmp_path / "a.yaml", jobs=1, progress=False).summary.truth.tolist() == [0.5]
