"""What refits stored results, judged by the real keys of an edited copy of the package."""

import ast
import io
import json
import shutil
import subprocess
import sys
import tokenize
from pathlib import Path

from simkit.source_hash import code_of_module, imports_of

ROOT = Path(__file__).parent.parent
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("simkit/**/*.py")
}
KEYS = """
import json
from simkit.running.keys import fit_key, truth_key
from simkit.study.reading import read_study
data = {"n": 20, "variables": {"x": "normal()", "y": {"coefficients": {"x": 1}}}}
methods = {name: name for name in ("logistic", "firth", "flic", "linear")}
(scenario,) = read_study(dict(seed=1, replicates=1, data=data, formula="y ~ x", methods=methods)).scenarios
keys = {name: fit_key(scenario, (name, "x")) for name in methods}
print(json.dumps(keys | {"truth": truth_key(scenario, ("logistic", "x"))}))
"""
NEW_MODEL = """
from dataclasses import replace
from simkit.models.generalised_linear import glm
NEW = replace(glm.LOGISTIC_MODEL, name="new")
"""


def test_an_edit_refits_just_what_it_can_change(tmp_path):
    package = shutil.copytree(ROOT / "simkit", tmp_path / "simkit")

    def keys():
        return json.loads(subprocess.check_output([sys.executable, "-c", KEYS], cwd=tmp_path))

    known = keys()

    def changed_by(file, old, new):
        text = (package / file).read_text()
        assert old in text
        (package / file).write_text(text.replace(old, new, 1))
        before = dict(known)
        known.update(keys())
        return {name for name in known if known[name] != before[name]}

    for path in package.rglob("*.py"):
        path.write_text(path.read_text().replace('"""', '"""Reworded. ', 1) + "\n\n# A new comment.\n")
    (package / "models/new.py").write_text(NEW_MODEL)
    assert not changed_by(
        "models/catalogue.py", "MODULES = (", "from simkit.models import new\nMODULES = (new,"
    )
    assert changed_by("models/bias_reduction/jeffreys.py", "0.5 * leverage", "0.6 * leverage") == {
        "firth",
        "flic",
    }
    assert changed_by("truths/limits.py", "_SIZE = 1e8", "_SIZE = 1e9") == {"truth"}
    assert changed_by("numerics/newton.py", "ITERATIONS = 300", "ITERATIONS = 301") == set(known)


def test_only_comments_and_docstrings_are_left_out_of_the_hash():
    def tokens(text):
        found = [
            token for token in tokenize.generate_tokens(io.StringIO(text).readline) if token.string.strip()
        ]
        is_alone = [
            token.line.strip().startswith('"""') and token.string.startswith('"""') for token in found
        ]
        return [
            token.string.split()
            for token, alone in zip(found, is_alone, strict=True)
            if not alone and token.type != tokenize.COMMENT
        ]

    for module, path in MODULES.items():
        assert tokens(code_of_module(module)) == tokens(path.read_text(encoding="utf-8")), module


def test_every_import_is_followed_lazy_or_not():
    lazy = 0
    for module, path in MODULES.items():
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                assert not any(alias.name.startswith("simkit") for alias in node.names), module
            if isinstance(node, ast.ImportFrom):
                named = {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
                assert named & set(MODULES) <= imports_of(module), module
                lazy += bool(node.is_lazy and named & set(MODULES))
    assert lazy
