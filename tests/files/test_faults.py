"""Data files that invite a wrong reading. Each gives the right answer, or a refusal that names the cause."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
import statsmodels.formula.api as smf

import simkit
from simkit import SimkitError
from tests.running.studies import command

FAULTS = Path(__file__).parents[1] / "faults"
RNG = np.random.default_rng(3)
TRIAL = pd.DataFrame({"y": RNG.integers(2, size=80), "x": RNG.normal(size=80), "g": np.arange(80) % 4})


# Each estimate is that of statsmodels' logit, on the file as pandas or pyreadstat reads it when told how.
@pytest.mark.parametrize(
    ("name", "formula", "term", "estimate", "rows"),
    [
        ("composite_outcome.csv", "I(p == 1 or q == 1) ~ x", "x", 0.1117, 200),
        ("label_case_in_condition.csv", "I(status in ['dead', 'Dead']) ~ x", "x", 1.4663, None),
        ("stata_label_on_measure.dta", "y ~ x + parity", "parity", 0.1079, None),
        ("stata_half_labelled.dta", "y ~ x", "x", 1.2101, None),
        ("name_error_label.csv", "y ~ x + grp", "grp[T.yes]", 0.8347, 134),
        ("name_error_commas.csv", "y ~ x", "x", 0.1377, 60),
        ("space_aligned.dat", "y ~ x + g", "x", 0.2139, None),
        ("excel_short_rows.csv", "y ~ x + g", "x", 0.0459, 60),
    ],
)
def test_the_right_answer(name, formula, term, estimate, rows):
    fit = simkit.fit(formula, FAULTS / name)
    assert fit.table.estimate[term] == pytest.approx(estimate, abs=5e-5)
    assert rows in (None, fit.n_rows)


@pytest.mark.parametrize(
    ("name", "formula", "options", "message"),
    [
        ("label_case_in_condition.csv", "I(status == 'dead') ~ x", {}, "'dead', but has the label 'Dead'"),
        ("name_error_label.csv", "y ~ I(grp == 'yse')", {}, "never be true.*Did you mean 'yes'"),
        ("name_error_label.csv", "y ~ I(grp == 1)", {}, "should hold numbers"),
        ("thousands_point_semicolon.csv", "y ~ w", {}, "1254 if its mark separates thousands"),
        ("totals_rows.csv", "y ~ x", {"weights": "n"}, "row of totals"),
        (
            "matched_pair_weights.csv",
            "y ~ x + strata(pair)",
            {"model": "conditional_logistic", "weights": "count"},
            "two readings",
        ),
        ("labels_with_stray_numbers.csv", "y ~ x + smoker", {}, "row 42"),
        ("no_header_labels.csv", "y ~ x", {}, "Add a header"),
        ("text_named.xls", "y ~ x", {}, "rename it"),
    ],
)
def test_the_refusal(name, formula, options, message):
    with pytest.raises(SimkitError, match=message):
        simkit.fit(formula, FAULTS / name, **options)


def test_nesting_has_the_four_coefficients_of_r():
    fit = simkit.fit("y ~ age %in% arm", FAULTS / "in_operator.csv")
    assert (len(fit.table), fit.deviance) == (4, pytest.approx(269.40, abs=0.005))


def test_short_rows_are_counted(capsys):
    assert command("fit", FAULTS / "excel_short_rows.csv", "y ~ x + g") == 0
    assert "fewer fields than the header" in " ".join(capsys.readouterr().out.split())


def test_a_last_row_called_all_is_refused(tmp_path):
    (tmp_path / "a.csv").write_text("site,x,y,n\nA,0,0,30\nA,0,1,16\nA,1,0,13\nA,1,1,20\nAll,,,79\n")
    with pytest.raises(SimkitError, match="row 6: this is a row of totals"):
        simkit.fit("y ~ x", tmp_path / "a.csv", weights="n")


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_codes_that_floats_would_merge_stay_apart(tmp_path, suffix):
    frame, path = pd.read_csv(FAULTS / "codes_merged.csv", dtype={"code": str}), tmp_path / f"a.{suffix}"
    getattr(frame, f"to_{suffix.replace('xlsx', 'excel')}")(path, index=False)
    expected = smf.logit("y ~ C(code)", frame).fit(disp=0).params
    np.testing.assert_allclose(simkit.fit("y ~ C(code)", path).table.estimate, expected, atol=1e-7)


def test_four_byte_floats_keep_their_ties():
    fit = simkit.fit("y ~ x + dose", FAULTS / "stata_float_exact.dta", "exact")
    # Twice the smaller tail, from counting the outcomes in whole numbers with the doses in tenths.
    assert fit.table.p_value.tolist() == pytest.approx([0.1233, 0.0477], abs=5e-5)


def test_a_four_byte_float_does_not_pass_its_own_cutoff(tmp_path):
    frame = TRIAL.assign(d=(TRIAL.g + 1) / 10)
    frame.astype({"d": "float32"}).to_stata(tmp_path / "a.dta")
    fits = (simkit.fit("y ~ I(d > 0.2)", data).table for data in (frame, tmp_path / "a.dta"))
    pd.testing.assert_frame_equal(*fits)


def test_a_repeated_label_in_an_unused_column_is_no_obstacle():
    assert (simkit.fit("y ~ smk", FAULTS / "stata_repeated_label.dta").table.status == "ok").all()


def test_a_study_takes_the_levels_in_the_files_order():
    results = simkit.run(FAULTS / "stata_level_order.yaml", jobs=1, progress=False)
    assert results.summary.truth.tolist() == [0.5, 0.5]
    assert (results.summary.bias.abs() < 4 * results.summary.bias_mcse).all()
    # A user's own fit to a replicate has the same reference.
    terms = simkit.fit("y ~ smoke", results.dataset(replicate=1)).table.index
    assert set(terms) == {"Intercept", "smoke[T.former]", "smoke[T.current]"}


def test_a_labelled_code_for_no_answer_is_refused(tmp_path):
    frame = TRIAL.assign(age=np.where(TRIAL.index == 5, 99, 40 + TRIAL.index % 20))
    frame.to_stata(tmp_path / "a.dta", write_index=False, value_labels={"age": {99: "refused"}})
    with pytest.raises(SimkitError, match="row 6.*'refused'"):
        simkit.fit("y ~ age", tmp_path / "a.dta")


def test_one_odd_case_among_yes_and_no_changes_no_other_cell():
    answers = pd.Series(np.where(TRIAL.y == 1, "Yes", "No"))
    answers[answers.eq("No").idxmax()] = "no"
    fit = simkit.fit("I(a == 'Yes') ~ x", TRIAL.assign(a=answers))
    pd.testing.assert_frame_equal(fit.table, simkit.fit("y ~ x", TRIAL).table)


def test_a_hidden_sheet_is_passed_over(tmp_path):
    book = openpyxl.Workbook()
    for sheet, frame in ((book.active, TRIAL.assign(y=1 - TRIAL.y)), (book.create_sheet(), TRIAL)):
        for row in [list(frame), *frame.to_numpy().tolist()]:
            sheet.append(row)
    book.active = 1
    book.worksheets[0].sheet_state = "hidden"
    book.save(tmp_path / "a.xlsx")
    pd.testing.assert_frame_equal(*(simkit.fit("y ~ x", data).table for data in (tmp_path / "a.xlsx", TRIAL)))


def test_long_identifiers_with_a_gap_stay_distinct(tmp_path):
    frame = TRIAL.assign(g=TRIAL.g.astype("Int64").mask(TRIAL.index == 0))
    frame.assign(g=frame.g + 2**60).to_parquet(tmp_path / "a.parquet")
    fits = (
        simkit.fit("y ~ x + strata(g)", data, "conditional_logistic")
        for data in (tmp_path / "a.parquet", frame)
    )
    pd.testing.assert_frame_equal(*(fit.table for fit in fits))


@pytest.mark.parametrize("suffix", ["dta", "sav", "xpt"])
def test_stata_spss_and_sas_files_are_read_with_their_labels(tmp_path, suffix):
    path, labels = tmp_path / f"a.{suffix}", {0: "none", 1: "low", 2: "mid", 3: "high"}
    if suffix == "xpt":  # the format holds no value labels
        pyreadstat.write_xport(TRIAL, path)
        expected = TRIAL
    else:
        getattr(pyreadstat, f"write_{suffix}")(TRIAL, path, variable_value_labels={"g": labels})
        expected = TRIAL.assign(g=pd.Categorical(TRIAL.g.map(labels), labels.values()))
    pd.testing.assert_frame_equal(*(simkit.fit("y ~ x + g", data).table for data in (path, expected)))


def test_the_label_of_a_text_value_does_not_silently_match_nothing(tmp_path):
    frame = TRIAL.assign(sex=np.where(TRIAL.g > 1, "M", "F"))
    pyreadstat.write_sav(
        frame, tmp_path / "a.sav", variable_value_labels={"sex": {"M": "Male", "F": "Female"}}
    )
    with pytest.raises(SimkitError, match="can never be true"):
        simkit.fit("y ~ I(sex == 'Male' or x > 0)", tmp_path / "a.sav")


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_stray_quotes_do_not_swallow_rows(tmp_path, end):
    rows = [f"{row.y}\t{row.x}\t{'"' if row.Index in (9, 10) else 'seen'}" for row in TRIAL.itertuples()]
    (tmp_path / "a.tsv").write_text(end.join(["y\tx\tnote", *rows]), newline="")
    with pytest.raises(SimkitError, match="row 11: a quote opens a field"):
        simkit.fit("y ~ x", tmp_path / "a.tsv")
    TRIAL.assign(note="seen on day 1, and\nagain").to_csv(tmp_path / "a.csv", lineterminator=end)
    assert simkit.fit("y ~ x", tmp_path / "a.csv").n_rows == 80


@pytest.mark.parametrize("rows", ["{data}All_sites,0,1,79\n", "{data}A+B,0,1,79\n", ",0,1,79\n{data}"])
def test_other_rows_of_totals_are_refused(tmp_path, rows):
    (tmp_path / "a.csv").write_text(
        "site,x,y,n\n" + rows.format(data="A,0,0,30\nA,0,1,16\nB,1,0,13\nB,1,1,20\n")
    )
    with pytest.raises(SimkitError, match="row of totals"):
        simkit.fit("y ~ x", tmp_path / "a.csv", weights="n")


def test_a_negative_grade_is_a_level_and_r_may_name_the_rows(tmp_path):
    grades = np.array(["-", "1+", "2+", "3+"])[TRIAL.g]
    lines = [f'"{row.Index}" {row.y} "{grades[row.Index]}"' for row in TRIAL.itertuples()]
    (tmp_path / "a.txt").write_text("\n".join(['"y" "grade"', *lines]))
    fit = simkit.fit("y ~ grade", tmp_path / "a.txt")
    assert (fit.n_rows, len(fit.table)) == (80, 4)


def test_parquet_keeps_a_factor_of_numbers_and_a_blank_is_missing(tmp_path):
    frame = TRIAL.assign(h=np.array(["", "a", "b", "a", "b"])[TRIAL.index % 5]).astype(
        {"g": "category", "h": "category"}
    )
    frame.to_parquet(tmp_path / "a.parquet")
    fit = simkit.fit("y ~ g + h", tmp_path / "a.parquet")
    assert (fit.n_rows, len(fit.table)) == (64, 5)


def test_a_scenario_is_matched_with_its_own_code_alone(toy):
    table = {"file": str(FAULTS / "codes_merged.csv"), "match": ["code"]}
    study = toy({"x": "normal(0, 1)"}, table=table, top={"factors": {"code": 1.1}})
    assert len(study.dataset()) == (pd.read_csv(table["file"], dtype=str).code == "1.1").sum()
