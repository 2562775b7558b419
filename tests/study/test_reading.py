"""Study files as people type them, and as they mistype them."""

import errno
import io
import random
import re
from pathlib import Path

import jsonschema
import pytest

from simkit import SimkitError
from simkit.cli import main
from simkit.running.wanted_fits import need_of
from simkit.simulation.replicates import dataset
from simkit.study.reading import parse_override, read_study, restore_study
from simkit.study.schema import json_schema

CLEAN = """\
seed: 10
replicates: 1000
factors:
  n: [10, 20]
  slope: [-0.5, 0.001]
  arm: ["yes", "no"]
data:
  n: n
  variables:
    x: {draw: "normal(0, 1)", count: 2}
    g: groups(n / 2, count=2)
    y:
      coefficients: {x: slope, g: 0.5 if arm == "yes" else 0}
      prevalence: 0.3
formula: y ~ x + g
methods:
  ml: {model: logistic}
  firth: {model: firth, where: n < 20}
estimands:
  first: {term: x1}
"""


@pytest.fixture
def read(tmp_path):
    def read(text, encoding="utf-8", **options):
        (tmp_path / "study.yaml").write_bytes(text.encode(encoding))
        return read_study(tmp_path / "study.yaml", **options)

    return read


def meaning(study):
    return study.replicates, [(each.factors, need_of(each).fits) for each in study.scenarios]


def factors_of(read, lines, **options):
    study = read(
        f"seed: 1\nreplicates: 1\n{lines}\ndata: "
        f"{{n: 5, variables: {{x: 'normal()', y: 'bernoulli(.5)'}}}}\nformula: y ~ x\nmethods: "
        f"{{m: logistic}}",
        **options,
    )
    return [tuple(each.factors.values()) for each in study.scenarios]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("seed", "\ufeffseed"),
        ("\n", "\r\n"),
        ("0.001", "1e-3"),
        ("1000", "1e3"),
        ("1000", "1_000"),
        ("-0.5", "-.5"),
        ("-0.5", "−0.5"),
        ("-0.5", "–0.5"),
        ("10", "010"),
        ('["yes", "no"]', "[yes, no]"),
        ('["yes", "no"]', "[“yes”, ‘no’]"),
        ('== "yes"', "== “yes”"),
        ('"normal(0, 1)"', "normal(0, 1)"),
        ('"normal(0, 1)"', "“normal(0, 1)”"),
        ("[10, 20]", "[10,20]"),
        ("[10, 20]", "seq(10, 20, 10)"),
        ("[10, 20]", "[seq(10, 20, 10)]"),
        ("seed: 10", "seed:\t10\t# tab"),
        (" ", "\u00a0"),
        ("{model: logistic}", "&base {model: logistic}\n  # comment"),
        ("{model: firth,", "{<<: {model: firth},"),
    ],
)
def test_as_typed(read, old, new):
    assert meaning(read(CLEAN.replace(old, new))) == meaning(read(CLEAN))


def test_utf_16(read):
    assert meaning(read(CLEAN, "utf-16")) == meaning(read(CLEAN))


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("[10, 20]", "1:4", 4, "sequence or a ratio"),
        ("[10, 20]", "[1,000, 2,000]", 4, "one number or two"),
        ("[-0.5, 0.001]", "[0,5, 1,2]", 5, "one number or two"),
        ("-0.5", "(0.5)", 5, "minus sign"),
        ("prevalence: 0.3", "prevalence: 0,3", 14, "decimal point"),
        ("x: slope", "x: 0,5", 13, "decimal point"),
        ("  n: n\n", "\tn: n\n", 8, "tab"),
        ("  n: n\n", "  n: n\n  n: 5\n", 9, "twice; first on line 8"),
        ("prevalence", "prevalance", 14, "Did you mean 'prevalence'"),
        ("replicates", "replicats", 2, "Did you mean 'replicates'"),
        ("model: logistic", "model: logistc", 17, "Did you mean 'logistic'"),
        ("model: logistic", "model: logistic, interval: mid_p", 17, "no interval 'mid_p'"),
        ("model: logistic", "model: logistic, fallback: frith", 17, "Did you mean 'firth'"),
        ("model: logistic", "model: logistic, level: 0.9, fallback: firth", 17, "has the level 0.95"),
        ("x: slope", "x: slop", 13, "Did you mean 'slope'"),
        ("x: slope", "x:slope", 13, "space missing"),
        ("x + g", "x + gg", 15, "Did you mean 'g'"),
        ("term: x1", "term: x3", 20, "unknown term 'x3'"),
        ("0.3", "30", 14, "between 0 and 1"),
        ("n / 2", "n / 3", 11, "whole number"),
        ("normal(0, 1)", "normal(y, 1)", 10, "before it is defined"),
        ("y ~ x + g", "y ~ x + eval('1')", 15, "unknown function 'eval'"),
        ("[10, 20]", "!!python/object/apply:print [1]", 4, "no YAML tags"),
    ],
)
def test_a_fault_gets_its_file_line_and_cause(read, old, new, line, message):
    with pytest.raises(SimkitError, match=rf"study.yaml, line {line}\b.*{message}"):
        meaning(read(CLEAN.replace(old, new)))


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("factors: {epv: [7, 2], k: 3, n: ceil(epv * k / 0.35)}", [(7, 3, 60), (2, 3, 18)]),
        ("factors: {a: 'seq(-0.1, 0.2, 0.1)'}", [(-0.1,), (0.0,), (0.1,), (0.2,)]),
        ("factors: {a: [1, 2], b: 'seq(1, a)'}", [(1, 1), (2, 1), (2, 2)]),
        (
            "factors: {a: [null, low risk, log-normal, '1:4', 5]}",
            [("null",), ("low risk",), ("log-normal",), ("1:4",), ("5",)],
        ),
        ("factors: {a: [1, 2], f: \"'y ~ x' if a < 2 else 'y ~ 1'\"}\nskip: a > 1", [(1, "y ~ x")]),
        (
            "scenarios: [{a: 1, b: up}, {b: down, a: 1/2}]\nfactors: {c: [2 * a]}",
            [(1.0, "up", 2), (0.5, "down", 1)],
        ),
    ],
)
def test_scenarios(read, lines, expected):
    found = factors_of(read, lines)
    assert found == expected and [list(map(type, row)) for row in found] == [
        list(map(type, row)) for row in expected
    ]


def test_scenarios_from_a_spreadsheet(read, tmp_path):
    (tmp_path / "rows.csv").write_bytes("\ufeffp;kind\r\n0,5;no\r\n−0,25;yes\r\n;\r\n".encode())
    assert factors_of(read, "scenarios: rows.csv") == [(0.5, "no"), (-0.25, "yes")]


def test_a_formula_varies_with_a_factor(read):
    study = read(CLEAN.replace("y ~ x + g", "f").replace("factors:", "factors:\n  f: [y ~ x, y ~ x * g]"))
    assert {len(each.methods[0].formula.terms) for each in study.scenarios} == {2, 5}


def test_overrides_and_restoring(read):
    changes = dict(map(parse_override, ["n=30", "arm=no", "data.variables.y.prevalence=1/4"]))
    study = read(CLEAN, overrides=changes, replicates=7)
    edited = CLEAN.replace("[10, 20]", "[30]").replace('["yes", "no"]', "[no]").replace("0.3", "0.25")
    assert meaning(study) == meaning(read(edited.replace("1000", "7")))
    assert meaning(restore_study(study.source.document, study.source.files)) == meaning(study)
    with pytest.raises(SimkitError, match="Did you mean 'slope'"):
        read(CLEAN, overrides={"slop": 1})


def test_overrides_reach_into_short_forms_and_add_measures(read):
    short = CLEAN.replace("{model: logistic}", "logistic").replace("{term: x1}", "x1")
    changes = {"methods.ml.interval": "profile", "estimands.first.truth": 2, "measures.b": "2 * bias"}
    document = read(short, overrides=changes).source.document
    assert document["methods"]["ml"] == {"model": "logistic", "interval": "profile"}
    assert document["estimands"]["first"] == {"term": "x1", "truth": 2}
    assert document["measures"] == {"b": "2 * bias"}
    with pytest.raises(SimkitError, match="n has no keys. Set data.n."):
        read(short, overrides={"data.n.size": 3})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run study", "Did you mean study.yaml?"),
        ("run study.yaml --set n=10 --set n=20", "--set gives n two values"),
        ("replay results --replicate 1 --where n=10 --where n=20", "--where gives n two values"),
    ],
)
def test_a_slip_on_the_command_line(read, tmp_path, monkeypatch, capsys, arguments, message):
    read(CLEAN)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    assert message in capsys.readouterr().err


def test_output_to_a_full_disk_gives_no_traceback(monkeypatch, capsys):
    class Full(io.StringIO):
        def write(self, text):
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="1"):
        patch.setattr("sys.stdout", Full())
        main(["--version"])
    assert "No space left on device" in capsys.readouterr().err


def test_check_names_a_factor_that_nothing_uses(read, tmp_path, capsys):
    read(CLEAN.replace("x: slope", "x: 0.5").replace("[10, 20]", "[10]"))
    with pytest.raises(SystemExit, match="0"):
        main(["check", str(tmp_path / "study.yaml")])
    assert re.findall(r"uses the factor (\w+)", capsys.readouterr().out) == ["slope"]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN + "#" * 2_000_000,
        "a: " + "[" * 200_000,
        "a: &a [1, *a]",
        "a0: &a0 [1]\n" + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(12)),
        CLEAN.replace("factors:", "factors:" + "".join(f"\n  f{i}: seq(1, 100)" for i in range(5))),
        CLEAN.replace("[10, 20]", "seq(1, 1e12)"),
        CLEAN.replace("[10, 20]", "1e12"),
        CLEAN.replace("count: 2", "count: 1e9"),
        CLEAN.replace("0.3", "0.3" + " + 0" * 10_000),
    ],
    ids=["size", "depth", "cycle", "aliases", "scenarios", "seq", "cells", "block", "expression"],
)
def test_limits(read, text):
    with pytest.raises(SimkitError, match="limit|deep"):
        read(text)


def test_mangled_studies_give_a_study_or_a_clear_error(read):
    rng = random.Random(1)
    texts = [
        CLEAN,
        *(path.read_text() for path in sorted((Path(__file__).parents[2] / "configs").glob("*.yaml"))),
    ]
    pieces = [
        *":,-[]{}()#&*!|>'\"%@`~\t\n \0é",
        "",
        "  ",
        "- ",
        ": ",
        "0",
        "-1",
        "1e999",
        "x",
        "y",
        "n",
        "[]",
        "{}",
    ]
    pieces += ["true", "null", "nan", "C(", " if ", "exact", "[1, 2]", "{a: 1}", "'a'", "1/0", "0/0"]
    outcomes = set()
    for _ in range(700):
        lines = [line for line in rng.choice(texts).splitlines() if not line.startswith(("#", "aim"))]
        place = rng.randrange(len(lines))
        line, cut = lines[place], rng.randrange(len(lines[place]) + 1)
        inserted = line[:cut] + rng.choice(pieces) + line[cut + rng.randrange(4) :]
        lines[place] = rng.choice(
            [inserted, inserted, f"{line.partition(':')[0]}: {rng.choice(pieces)}", rng.choice(lines)]
        )
        try:
            scenario = read("\n".join(lines)).scenarios[0]
            need_of(scenario)
            dataset(scenario, 1)
            outcomes.add("study")
        except SimkitError:
            outcomes.add("error")
    assert outcomes == {"study", "error"}


def test_the_json_schema_accepts_studies_and_catches_misspellings(read):
    document = read(CLEAN).source.document
    jsonschema.validate(document, json_schema())
    document["data"]["variables"]["y"]["lnk"] = "log"
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(document, json_schema())


def test_check(read, tmp_path, capsys):
    read(CLEAN.replace("  n: n\n", "  n: n\n  correlations: [{among: x, value: 0.5}]\n"))
    with pytest.raises(SystemExit, match="0"):
        main(
            ["check", str(tmp_path / "study.yaml"), "--set", "n=16", "--set", "arm=no", "--set", "slope=-0.5"]
        )
    shown = capsys.readouterr().out.splitlines()
    rate, correlation, truth = (
        line.split() for line in shown if line.startswith("n=16") and "firth" not in line
    )
    assert float(rate[5]) == pytest.approx(0.3, abs=0.01) and float(correlation[-1]) == pytest.approx(
        0.5, abs=0.02
    )
    assert truth[6:8] == ["-0.5", "generating"] and "Expected time" in shown[-1]
