"""numba's private parts still do what simkit.numerics needs. A failure names the module to adapt."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numba
import pytest

ROOT = Path(__file__).parents[2]

# Each runs in a process of its own, since a change may break an import or crash the interpreter.
CHECKS = {
    ("compilation", "load a kernel from its own cache"): """
        from simkit.numerics.compilation import BEFORE_COMPILING, kernel

        def add(a, b):
            return a + b

        misses = []
        BEFORE_COMPILING.append(lambda: misses.append(1))
        first, second = kernel(add), kernel(add)
        assert first(1, 2) == second(1, 2) == 3
        assert len(misses) == 1 and second.stats.cache_hits
    """,
    ("pipeline", "compile for size"): """
        import numba
        from simkit.numerics.pipeline import LEAN

        for options in (LEAN, {}):
            add = numba.njit(lambda a, b: a + b, **options)
            assert add(1, 2) == 3
            assert ("optsize" in add.inspect_llvm(add.signatures[0])) == bool(options)
    """,
    ("pipeline", "turn reference counts off"): """
        import numba, numpy as np
        from simkit.numerics.pipeline import UNCOUNTED

        for options in (UNCOUNTED, {}):
            first = numba.njit(lambda x: x[1:][0], **options)
            assert first(np.arange(2.0)) == 1
            assert first.overloads[first.signatures[0]].target_context.enable_nrt != bool(options)
    """,
    ("pipeline", "call a routine that has no wrappers"): """
        import numba
        from simkit.numerics.pipeline import Routine

        double = Routine(lambda a: 2 * a)
        caller = numba.njit(lambda a: double(a))
        assert caller(2) == 4
        inner = double._dispatcher
        assert not re.search(r"define .*(cpython|cfunc)", inner.inspect_llvm(inner.signatures[0]))
    """,
    ("pipeline", "pass kernels as pointers of one type"): """
        import numba
        from simkit.numerics.pipeline import function_pointer

        call, signature = numba.njit(lambda function, a: function(a)), numba.float64(numba.float64)
        assert call(function_pointer(numba.njit(lambda a: a + 1), signature), 2.0) == 3
        assert call(function_pointer(numba.njit(lambda a: a * 4), signature), 2.0) == 8
        assert len(call.signatures) == 1
    """,
    ("vectors", "compute on LLVM's vectors"): """
        import numba, numpy as np
        from simkit.numerics.vectors import fma, load, store, total

        @numba.njit
        def squares(x, out):
            store(out, 0, fma(load(x, (0, 0)), load(x, (0, 0)), 1.0) - 1.0)
            return total(load(out, 0))

        assert squares(np.arange(8.0)[None], np.empty(8)) == 140
    """,
}


@pytest.mark.parametrize(("module", "need"), CHECKS)
def test_numba_still_allows(module, need, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    code = "import re\n" + textwrap.dedent(CHECKS[module, need])
    done = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        pytest.fail(
            f"simkit/numerics/{module}.py relies on private parts of numba to {need}, and with numba "
            f"{numba.__version__} it no longer can. See docs/kernels.md.\n\n{done.stderr}",
            pytrace=False,
        )


def test_the_guide_to_kernels_and_its_way_to_debug(tmp_path, monkeypatch):
    guide = (ROOT / "docs/kernels.md").read_text(encoding="utf-8")
    example, mistake = re.findall(r"^```python\n(.*?)^```", guide, re.MULTILINE | re.DOTALL)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    done = subprocess.run([sys.executable, "-c", example + mistake], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout.startswith("replicate 0 8.0\nreplicate 1 8.0\n"), done.stderr
    assert done.stderr.endswith("IndexError: index is out of bounds\n")
