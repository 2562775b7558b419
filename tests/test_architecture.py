"""Imports run in the direction that docs/architecture.md draws, and keep libraries' internals confined."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PLUMBING = {"errors", "version", "source_hash"}
PUBLIC = {
    "numba",
    "numba.int64",
    "numba.jit",
    "numba.extending.is_jitted",
    "numba.types",
    "numba.extending.register_jitable",
} | {f"joblib.{name}" for name in ("Parallel", "cpu_count", "delayed", "parallel_config")}
# The only module that may use each private part: how its imports start, and its attributes and options.
INTERNALS = {
    "running/workers.py": (("joblib.externals.loky.get_reusable_executor",), ()),
    "numerics/compilation.py": (
        ("numba.core.caching.", "numba.core.compiler.CompileResult", "numba.core.serialize."),
        {"_cache", "_rebuild", "_reduce", "magic_tuple"},
    ),
    "numerics/pipeline.py": (
        (
            *("numba.core.compiler.CompilerBase", "numba.core.compiler.DefaultPassBuilder"),
            *("numba.core.compiler_machinery.", "numba.core.lowering.", "numba.core.typed_passes."),
        ),
        {"_nrt", "_numba_type_", "pipeline_class", "CompileResultWAP", "get_compile_result"},
    ),
    "numerics/vectors.py": (("llvmlite.", "numba.core.cgutils", "numba.extending"), set()),
}


def layers():
    return re.findall(
        r"^\| `(\w+)/` \|", (ROOT / "docs/architecture.md").read_text(encoding="utf-8"), re.MULTILINE
    )


def faults(package, source):
    order = layers()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom | ast.Import):
            home = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (home + alias.name for alias in node.names):
                top, *rest = name.split(".")
                allowed = PLUMBING | set(order[: order.index(package) + 1])
                if top == "simkit" and (not rest or rest[0] not in allowed or rest[-1].startswith("_")):
                    yield name


def test_the_page_lists_every_package():
    assert set(layers()) == {path.parent.name for path in ROOT.glob("simkit/*/__init__.py")}


def test_packages_import_only_public_names_of_those_before_them():
    found = [
        f"{path.relative_to(ROOT)} imports {name}"
        for package in layers()
        for path in (ROOT / "simkit" / package).rglob("*.py")
        for name in faults(package, path.read_text(encoding="utf-8"))
    ]
    assert not found


def test_the_check_can_fail():
    source = (
        "import simkit\nfrom simkit.inference.links import _x, LINKS\ndef f(): from simkit.store import fits"
    )
    assert set(faults("data", source)) == {"simkit.store.fits", "simkit.inference.links._x", "simkit"}


def internals_used(module, source):
    own_imports, _ = INTERNALS.get(module, ((), ()))
    reserved = {name for owner, (_, names) in INTERNALS.items() if owner != module for name in names}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom | ast.Import):
            home = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for name in (home + alias.name for alias in node.names):
                is_library = name.partition(".")[0] in ("numba", "llvmlite", "joblib", "loky")
                if is_library and name not in PUBLIC and not name.startswith(own_imports):
                    yield name
        elif isinstance(node, ast.Attribute) and ast.unparse(node) in ("numba.core", "joblib.externals"):
            yield ast.unparse(node)
        elif (name := getattr(node, "attr", None) or getattr(node, "arg", None)) in reserved:
            yield name


def test_each_private_part_of_a_library_stays_in_its_module():
    found = [
        f"simkit/{module} uses {name}"
        for path in (ROOT / "simkit").rglob("*.py")
        for module in [path.relative_to(ROOT / "simkit").as_posix()]
        for name in internals_used(module, path.read_text(encoding="utf-8"))
    ]
    assert not found


def test_the_check_of_private_parts_can_fail():
    source = "from numba.core import event\nfrom joblib.externals import loky\nnumba.njit(f, _nrt=False)"
    assert set(internals_used("running/tasks.py", source)) == {
        "numba.core.event",
        "joblib.externals.loky",
        "_nrt",
    }
