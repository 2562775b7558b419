"""Imports run in the direction that docs/architecture.md draws."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
PLUMBING = {"errors", "version", "source_hash"}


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
