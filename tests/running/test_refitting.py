"""Stored fits are reused exactly as long as all that they rest on stays the same."""

import os
import subprocess
import sys

import numpy as np
import pytest

import simkit
from simkit.running.wanted_fits import need_of
from simkit.study.reading import read_study
from tests.running.studies import ROOT, clean_tables, run, study, tables, write_study

METHOD = "{imports}\n\ndef fit(data, rng):\n    {inside}\n    return {{'x': {{'estimate': value()}}}}\n"


def own_study(folder, imports="", inside="pass"):
    (folder / "own.py").write_text(METHOD.format(imports=imports, inside=inside))
    methods = {"own": {"model": "own.py:fit", "scale": "log_odds"}}
    return write_study(folder, study(methods=methods, replicates=10, factors={"n": 10, "slope": 1}))


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.mark.parametrize(
    ("imports", "inside", "edited"),
    [
        ("from helper import value", "pass", "helper.py"),
        ("", "from helper import value", "helper.py"),
        ("from tools import value", "pass", "tools/inner.py"),
        ("from plain.inner import value", "pass", "plain/inner.py"),
        ("import importlib", "value = importlib.import_module('helper').value", "helper.py"),
        ("from far import value", "pass", "elsewhere/far.py"),
        ("import sys\nsys.path.append(LIB)\nfrom deep import value", "pass", "lib/deep.py"),
    ],
)
def test_editing_an_imported_module_refits(tmp_path, monkeypatch, imports, inside, edited):
    write(tmp_path / "tools/__init__.py", "from .inner import value")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "elsewhere")
    monkeypatch.delitem(sys.modules, "deep", raising=False)
    path = own_study(tmp_path, imports.replace("LIB", repr(str(tmp_path / "lib"))), inside)
    for number, comment, computed in [(1, "", 10), (2, "", 10), (2, "# the same", 0), (1, "", 0)]:
        write(tmp_path / edited, f"def value():\n    return {number}  {comment}\n")
        results = run(path, tmp_path / "out")
        assert (results.summary["mean"][0], results.computed) == (number, computed)
    assert "helper" not in sys.modules


@pytest.mark.parametrize("place", ["'lib/prior.txt'", "Path(__file__).parent / 'lib' / 'prior.txt'"])
def test_editing_a_file_that_the_code_names_refits(tmp_path, monkeypatch, place):
    monkeypatch.chdir(tmp_path)
    write(
        tmp_path / "helper.py", f"from pathlib import Path\nvalue = lambda: float(Path({place}).read_text())"
    )
    path = own_study(tmp_path, "from helper import value")
    for number in (1, 2):
        write(tmp_path / "lib/prior.txt", str(number))
        assert run(path, tmp_path / "out").summary["mean"][0] == number


def test_upgrading_a_package_refits(tmp_path, monkeypatch):
    site, path, keys = tmp_path / "site-packages", own_study(tmp_path, "from estimators import value"), []
    site.mkdir()
    monkeypatch.syspath_prepend(site)
    write(site / "estimators/__init__.py", "")
    write(
        site / "estimators-1.dist-info/METADATA", "Name: estimators\nVersion: 1\nRequires-Dist: solver>=1\n"
    )
    for version, contents in [(1, "a"), (2, "a"), (2, "b"), (1, "a")]:
        write(site / "solver-1.dist-info/METADATA", f"Name: solver\nVersion: {version}\n")
        write(site / "solver-1.dist-info/RECORD", f"solver.py,sha256={contents},1\n")
        keys += need_of(read_study(path).scenarios[0]).fits.values()
    assert len(set(keys)) == 3 and keys[0] == keys[3]


def test_a_file_beside_the_function_travels_with_it(tmp_path):
    write(tmp_path / "helper.py", "def value():\n    return 3\n")
    resolved = read_study(own_study(tmp_path, "from helper import value"))
    (tmp_path / "helper.py").unlink()
    run(resolved, tmp_path / "out")
    results = simkit.load(tmp_path / "out")
    assert results.summary["mean"][0] == 3 and "helper.py" in results.manifest["study_files"]
    assert len(results.dataset(1)) == 10


def test_only_the_rows_with_an_error_are_tried_again(tmp_path, monkeypatch):
    path = own_study(tmp_path, "import os", "value = lambda: 1 / (rng.random() < float(os.environ['SHARE']))")
    monkeypatch.setenv("SHARE", "0.5")
    errors = run(path, tmp_path / "out").summary.n_error[0]
    monkeypatch.setenv("SHARE", "1")
    assert 0 < errors == run(path, tmp_path / "out").computed < 10
    assert tables(tmp_path / "out") == clean_tables(path, tmp_path)


def test_keys_do_not_depend_on_a_constants_last_bit():
    def keys(number):
        document = study(
            estimands={"x": {"term": "x", "truth": number}}, formula=f"y ~ x + I(x > {number!r})"
        )
        document["data"]["variables"]["y"]["coefficients"]["Intercept"] = number
        need = need_of(read_study(document).scenarios[0])
        return need.fits, need.truths

    number = float(np.log(0.45 / 0.55))
    assert keys(number) == keys(float(np.nextafter(number, 0))) != keys(number + 1e-9)


def test_the_compile_cache_mends_itself_and_keeps_processors_apart(tmp_path):
    def hits(**environment):
        code = (
            "import numpy as np\nfrom simkit.estimands.sums import _totals as kernel\n"
            "assert kernel(np.ones((1, 2)), np.ones((1, 2)), np.array([2])) == 2\n"
            "print(sum(kernel.stats.cache_hits.values()))"
        )
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} | environment
        return int(subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, env=environment))

    assert hits() == 0
    (file,) = (tmp_path / "cache").glob("*/_totals-*")
    file.write_bytes(b"")
    assert [hits(), hits(NUMBA_CPU_NAME="generic"), hits()] == [0, 0, 1]
    assert hits(NUMBA_CACHE_DIR=str(file / "cannot be made")) == 0
