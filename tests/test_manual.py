"""Run the manual's examples as a reader would, and follow its links.

A block with a `title="name.ext"` is saved as that file. A `text` block quotes the output of the block
before it, with `...` for lines left out.
"""

import re
import shlex
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import pytest
import yaml

import simkit
from simkit.cli import main
from simkit.data.enumeration import MAX_OUTCOMES
from simkit.language import parsing, wilkinson
from simkit.language.distributions import DISTRIBUTIONS
from simkit.language.functions import FUNCTIONS
from simkit.language.terms import term_key
from simkit.methods.statsmodels_options import CLASSES
from simkit.models.registry import MODELS
from simkit.study import yaml_text
from simkit.study.process import MAX_CELLS
from simkit.study.reading import MAX_REPLICATES
from simkit.study.regressions import MAX_CATEGORIES
from simkit.study.schema import json_schema
from simkit.study.scope import MAX_SCENARIOS
from simkit.study.source import MAX_FILE_BYTES
from simkit.study.variables import MAX_VARIABLES

ROOT = Path(__file__).parent.parent
REFERENCE = ("study-file.md", "data.md", "truths.md", "own-code.md", "steps.md")
MARKDOWN = sorted(
    [
        *ROOT.glob("*.md"),
        *(
            path
            for folder in ("benchmarks", "configs", "docs", "studies", "tests")
            for path in (ROOT / folder).rglob("*.md")
        ),
    ]
)
FENCE = re.compile(r'^```(\w*)(?: title="(.*?)")?\n(.*?)^```$', re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    title: str
    code: str


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def blocks(name):
    return [Block(*found) for found in FENCE.findall(page(name))]


def with_sections(study, example):
    """Replace a study's top-level sections by those of an example, leaving the text as typed."""
    sections = re.findall(r"^(\w+)(:.*?)(?=^\w+:|\Z)", study + example, re.MULTILINE | re.DOTALL)
    return "".join(key + text for key, text in dict(sections).items())


def command(line):
    program, *arguments = shlex.split(line)
    assert program == "simkit"
    with pytest.raises(SystemExit) as stop:
        main(arguments + ["--jobs", "1"] * (arguments[0] == "run"))
    assert stop.value.code == 0, line


def assert_quoted(quote, output):
    rest = " ".join(output.split())
    for line in quote.splitlines():
        if (words := " ".join(line.split())) not in ("", "..."):
            assert words in rest, f"The manual shows\n{line}\nbut the output is\n{output}"
            rest = rest.partition(words)[2]


def test_the_tutorial(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "120")
    study, namespace, output = Path("trial.yaml"), {}, ""
    for block in blocks("tutorial.md"):
        match block.language:
            case "sh":
                command(block.code)
            case "python":
                exec(block.code, namespace)
            case "yaml" if block.title:
                assert yaml.safe_load(block.code) == yaml.safe_load(study.read_text())
            case "yaml":
                study.write_text(with_sections(study.read_text(), block.code))
            case _:
                assert_quoted(block.code, output)
        captured = capsys.readouterr()
        output = captured.err + captured.out
    assert Path("results/trial/report.html").is_file()


@pytest.mark.parametrize(
    ("name", "place"),
    [
        (name, place)
        for name in REFERENCE
        for place, block in enumerate(blocks(name))
        if block.language == "yaml"
    ],
)
def test_each_example_of_the_reference_runs(name, place, tmp_path, capsys):
    found, study = blocks(name), tmp_path / "study.yaml"
    for block in found:
        if block.title:
            (tmp_path / block.title).write_text(block.code)
    study.write_text(with_sections(found[0].code, found[place].code), encoding="utf-8")

    enumerated = "replicates: exact" in found[place].code
    summary = simkit.run(study, jobs=1, progress=False, replicates=None if enumerated else 5).summary
    assert (summary["n_error"] == 0).all()
    assert (summary["n_estimates"] > 0).all()
    for quote in found[place + 1 : place + 2]:
        if quote.language == "text":
            command(f"simkit check {shlex.quote(str(study))} --replicates 20")
            assert_quoted(quote.code, capsys.readouterr().out)


@pytest.mark.parametrize(
    ("formula", "terms"), re.findall(r"^\| `(y ~ .*?)` \| (.*) \|$", page("study-file.md"), re.M)
)
def test_formulas_have_the_terms_shown(formula, terms):
    variables = {"x": "bernoulli(0.5)", "z": "normal()", "g": "categorical([0.4, 0.3, 0.3])"}
    study = {
        "seed": 1,
        "replicates": 1,
        "data": {"n": 50, "variables": variables | {"y": {"prevalence": 0.5}}},
        "formula": formula,
        "methods": {"fit": "conditional_logistic" if "strata" in formula else "logistic"},
    }
    estimands = simkit.run(study, jobs=1, progress=False).summary["estimand"]
    assert list(map(term_key, estimands)) == list(map(term_key, re.findall("`(.*?)`", terms)))


def test_the_reference_names_every_key_function_and_model():
    schema = json_schema()
    keys = {key for section in (schema, *schema["$defs"].values()) for key in section.get("properties", ())}
    code = " ".join(
        span for name in REFERENCE for span in re.findall(r"```.*?```|`.*?`", page(name), re.DOTALL)
    )
    assert not {*keys, *FUNCTIONS, *DISTRIBUTIONS, *MODELS, *CLASSES} - set(re.findall(r"\w+", code))


def test_the_stated_limits_are_the_real_ones():
    stated = re.findall(r"\d[\d,]*\d", page("study-file.md").partition("## Limits")[2])
    assert [int(number.replace(",", "")) for number in stated] == [
        *(yaml_text.MAX_BYTES, yaml_text.MAX_DEPTH, yaml_text.MAX_VALUES, MAX_FILE_BYTES),
        *(parsing.MAX_LENGTH, parsing.MAX_DEPTH, MAX_SCENARIOS, MAX_REPLICATES, MAX_OUTCOMES),
        *(MAX_VARIABLES, wilkinson.MAX_TERMS, MAX_CATEGORIES, MAX_CELLS),
    ]


@pytest.mark.parametrize("path", MARKDOWN, ids=lambda path: str(path.relative_to(ROOT)))
def test_relative_links_resolve(path):
    def prose(file):
        return FENCE.sub("", file.read_text(encoding="utf-8"))

    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(path))):
        file, _, anchor = unquote(link).partition("#")
        target = path.parent / file if file else path
        headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE) if anchor and target.is_file() else []
        anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
        if not target.exists() or (anchor and anchor not in anchors):
            broken.append(link)
    assert not broken


def test_the_readme_shows_the_study_and_its_real_output(tmp_path, monkeypatch, capsys):
    shown = {block.language: block.code for block in blocks("../README.md")}
    assert shown["yaml"] == (ROOT / "configs/macular_hole.yaml").read_text()
    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("COLUMNS", "120")
    command(
        f"simkit run configs/macular_hole.yaml --set n=[20,1000] --no-report --out {tmp_path / 'results'}"
    )
    assert_quoted(re.sub(r"(?m)^-.*", "", shown["text"]), capsys.readouterr().out)
    exec(shown["python"], {})
