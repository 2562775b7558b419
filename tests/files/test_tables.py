import re

import numpy as np
import pandas as pd
import pytest

from simkit.errors import SimkitError
from simkit.files.data_files import load_table, parse_table

CLEAN = "dose,arm,y\n-1.5,none,1\n2,exact,0\n,none,1\n0.25,,0\n"


def parse(text):
    return parse_table(text.encode(), "trial.csv")


def numbers(text, name):
    table = load_table(text.encode(), "trial.csv")
    return table.numbers(table.frame[name])


def test_numbers_words_and_gaps():
    frame = parse(CLEAN)
    np.testing.assert_array_equal(frame.dose, [-1.5, 2, np.nan, 0.25])
    assert frame.arm.fillna("gap").tolist() == ["none", "exact", "none", "gap"]
    assert frame.index.tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.strip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",none", ', "none"').replace(",arm", ', "arm"'),
        CLEAN.replace("-", "−"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("1\n", "1,\n").replace("0\n", "0,\n"),
        CLEAN.replace("\n2", "\n\n  \n,,\n2") + "\n,,\n",
        CLEAN.replace(",1\n", ",1.0\n"),
        "Trial of 2024\n\n" + CLEAN,
        "Trial of 2024,,\n,,\n" + CLEAN,
        "Doses, arms, outcomes\n\n" + CLEAN,
        "Exported:,2024-01-02\nRows:,4\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        *(
            CLEAN.replace("\n,", f"\n{gap},")
            for gap in ["NA", "n/a", ".", "NULL", "null", "-", "#N/A", "NaN"]
        ),
        *(CLEAN.replace(",,", f",{gap},") for gap in ["NA", "N/A", ".", "NULL", "-", "?"]),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_table(text):
    pd.testing.assert_frame_equal(parse(text).reset_index(drop=True), parse(CLEAN).reset_index(drop=True))


@pytest.mark.parametrize("suffix", ["xlsx", "dta", "parquet", "XLSX"])
def test_other_formats_give_the_same_table(tmp_path, suffix):
    clean = parse(CLEAN).reset_index(drop=True)
    path = tmp_path / f"trial.{suffix}"
    if suffix == "dta":
        clean.fillna({"arm": ""}).to_stata(path, write_index=False)
    elif suffix == "parquet":
        clean.to_parquet(path)
    else:
        with path.open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as book:
            pd.DataFrame({"Notes": ["Read me", "first"]}).to_excel(book, sheet_name="notes", index=False)
            clean.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
    pd.testing.assert_frame_equal(
        parse_table(path.read_bytes(), path.name).reset_index(drop=True), clean, check_dtype=False
    )


def test_every_digit_of_a_number_is_kept():
    values = np.random.default_rng(1).normal(size=500) * 10.0 ** np.arange(-250, 250)
    np.testing.assert_array_equal(parse(pd.DataFrame({"x": values}).to_csv()).x, values)


def test_labels_that_resemble_gaps_stay_text():
    frame = parse("h,test,limit\nnull,+,inf\nalternative,-,-Inf\n")
    assert frame.h.tolist() == ["null", "alternative"]
    assert frame.test.tolist() == ["+", "-"]
    assert frame.limit.tolist() == [np.inf, -np.inf]


def test_three_digits_after_a_comma_are_settled_by_the_file_or_refused():
    assert parse("x;y\n1,234;1\n2,500;0\n").x.tolist() == [1.234, 2.5]
    assert parse("x\tz\n1,234\t0,5\n2,500\t1\n").x.tolist() == [1.234, 2.5]
    for text in ['x,y\n"1,234",1\n950,0\n', "x;z\n1,234;0.5\n950;1\n"]:
        with pytest.raises(SimkitError, match="row 2.*'1,234'.*thousands"):
            numbers(text, "x")


def test_a_stray_word_is_named_with_its_row_in_the_file():
    with pytest.raises(SimkitError, match="trial.csv, row 8: column 'x'.*'about 3'"):
        numbers("Title\n\nx;y\n1,5;0\n \n\n2;1\nabout 3;0\n", "x")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"x,y\n", "no rows of data"),
        (b"1,0\n2,1\n", "Add a header row"),
        (b"x,x\n1,0\n", "two columns named 'x'"),
        (b"x,y\n1,0\n2,5,1\n3,0\n", "row 3: '2,5,1' has 3 fields"),
        (b'x,y\n1,a\n2,"b\n3,c\n4,d\n', "row 3: a quote is never closed"),
        (b"x,y\n1,a\n2,\xe9\n", "line 3: this is not UTF-8"),
        (b"x;z\n3.750;1,5\n4.100;2\n", "row 2: column 'x' has '3.750'"),
        (b"id,y\na,2\nb,3\nTotal,5\n", "row 4: this is a row of totals"),
    ],
)
def test_a_doubtful_file_is_refused_with_the_cause(content, message):
    with pytest.raises(SimkitError, match=re.escape(message)):
        parse_table(content, "trial.csv")


@pytest.mark.parametrize("name", ["a.xlsx", "a.dta", "a.parquet"])
def test_a_damaged_file_is_named(name):
    with pytest.raises(SimkitError, match=f"{name} cannot be read"):
        parse_table(CLEAN.encode(), name)


def test_mangled_text_gives_a_table_or_a_message():
    rng = np.random.default_rng(2)
    tables = 0
    for _ in range(300):
        text = list(CLEAN)
        for place in rng.integers(len(text), size=3):
            text[place] = rng.choice([*',;\t"\n\r\0 .-é', ""])
        try:
            tables += len(parse("".join(text))) > 0
        except SimkitError as error:
            assert "trial.csv" in str(error)
    assert tables > 10
