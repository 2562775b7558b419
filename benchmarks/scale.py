"""Measure the runner against its targets: `python benchmarks/scale.py [NAME ...]`, on an idle machine.

Runs that are timed as a whole start in a fresh process, with the kernels already compiled. The exit
code is 1 if a target is missed.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import yaml

ROOT = Path(__file__).parent.parent
sys.path.insert(0, str(ROOT))

import simkit  # noqa: E402

# The small workload: the macular-hole design at n = 100, with four methods and so four rows a replicate.
SMALL: dict[str, Any] = {
    "name": "small",
    "seed": 1,
    "replicates": 200,
    "factors": {"slope": -0.016},
    "data": {
        "n": 100,
        "variables": {
            "size": "round(normal(486, 142, lower=100))",
            "success": {"coefficients": {"Intercept": 10.89, "size": "slope"}},
        },
    },
    "formula": "success ~ size",
    "methods": {
        "ml": {"model": "logistic"},
        "firth": {"model": "firth"},
        "log_binomial": {"model": "log_binomial"},
        "poisson": {"model": "modified_poisson"},
    },
}
# Four quick methods, so that the runner's own share of time and memory shows.
QUICK = SMALL | {
    "data": {"variables": {"x": "groups(10, 10)", "y": {"coefficients": {"x": 0.5}}}},
    "formula": "y ~ x",
    "methods": {f"hc{number}": {"model": "linear", "covariance": f"HC{number}"} for number in range(4)},
}


class Figure(NamedTuple):
    what: str
    value: float
    at_most: float | None = None
    at_least: float | None = None

    def is_met(self) -> bool:
        return (self.at_least or 0) <= self.value <= (self.at_most or float("inf"))


def overhead(folder: Path) -> Iterator[Figure]:
    """The runner's own CPU time: a run's, less that of reading, simulating, truths and measures."""
    from simkit.running import computing_fits, runner, tasks, wanted_fits, writing_results

    elsewhere = [0.0]

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            began = time.process_time()
            try:
                return function(*arguments)
            finally:
                elsewhere[0] += time.process_time() - began

        return call

    others = [(runner, "read_study"), (tasks, "simulate"), (computing_fits, "simulate"), (tasks, "truths")]
    for module, name in [*others, (wanted_fits, "check_truths"), (writing_results, "summarize_scenario")]:
        setattr(module, name, timed(getattr(module, name)))

    def own_seconds(replicates: int) -> float:
        began, elsewhere[0] = time.process_time(), 0
        simkit.run(SMALL, tempfile.mkdtemp(dir=folder), jobs=1, replicates=replicates, progress=False)
        return time.process_time() - began - elsewhere[0]

    fixed = statistics.median(own_seconds(2) for _ in range(7))
    yield Figure("fixed cost of a run, ms", 1e3 * fixed, at_most=30)
    each = (own_seconds(200_000) - fixed) / 200_000
    yield Figure("storing, rereading and bookkeeping, microseconds a replicate", 1e6 * each, at_most=2)


def scenarios(folder: Path) -> Iterator[Figure]:
    one, _ = _fresh_run(SMALL | {"replicates": 1_000_000}, folder / "one")
    many, _ = _fresh_run(_sweep(5000), folder / "many")
    yield Figure("one scenario of a million replicates, s", one)
    yield Figure("5,000 scenarios of 200 over that", many / one, at_most=3)


def rerun(folder: Path) -> Iterator[Figure]:
    # Given truths shorten only the first run, which is not timed.
    estimands = {"size": {"term": "size", "truth": {"log_odds": "slope", "log_risk": -0.001}}}
    study = _sweep(1000) | {"estimands": estimands}
    arguments = ("run", _written(study, folder), "--out", folder / "out")
    _command(*arguments)
    yield Figure("simkit run of a finished study of 1,000 scenarios, s", _command(*arguments), at_most=5)


def workers(folder: Path) -> Iterator[Figure]:
    def seconds(replicates: int, jobs: int = 1) -> float:
        with tempfile.TemporaryDirectory(dir=folder) as own:
            return _fresh_run(SMALL | {"replicates": replicates}, Path(own, "out"), jobs)[0]

    ones, speedups, ceilings = [], [], []
    for _ in range(3):
        two, one = seconds(1_200_000, 2), seconds(1_200_000)
        with ThreadPoolExecutor(2) as pool:  # a machine's cores can slow each other, whatever runs on them
            apart = max(pool.map(seconds, [600_000] * 2))
        ones, speedups, ceilings = [*ones, one], [*speedups, one / two], [*ceilings, one / apart]
    yield Figure("one worker, s", statistics.median(ones))
    yield Figure("speed-up of two separate runs with half the replicates each", statistics.median(ceilings))
    yield Figure("speed-up of two workers, their start included", statistics.median(speedups), at_least=1.8)


def startup(folder: Path) -> Iterator[Figure]:
    yield Figure("simkit --help, s", statistics.median(_command("--help") for _ in range(3)), at_most=0.4)
    tiny = SMALL | {"methods": {name: SMALL["methods"][name] for name in ("ml", "firth")}}
    for what, options in (("without its report", ["--no-report"]), ("with its report", [])):
        arguments = ["run", _written(tiny, folder), *options, "--out"]
        seconds = statistics.median(_command(*arguments, tempfile.mkdtemp(dir=folder)) for _ in range(3))
        yield Figure(f"simkit run of a tiny study, {what}, s", seconds, at_most=3)


def memory(folder: Path) -> Iterator[Figure]:
    small, large = (_fresh_run(QUICK | {"replicates": n}, folder / str(n))[1] for n in (100_000, 1_000_000))
    yield Figure("peak memory for a million replicates over that for 100,000", large / small, at_most=1.2)
    (short, small), (long, large) = (
        _fresh_run(QUICK | {"replicates": count}, folder / str(count)) for count in (500_000, 5_000_000)
    )
    yield Figure("peak memory for 20 million rows of one scenario, MB", large, at_most=1000)
    yield Figure("that over the peak for 2 million", large / small, at_most=1.2)
    yield Figure("time for 20 million rows over that for 2 million", long / short, at_most=11)


BENCHMARKS = {
    function.__name__: function for function in (overhead, scenarios, rerun, workers, startup, memory)
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; by default all"
    )
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        _child(**json.loads(arguments.child))
        return
    if strangers := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"no benchmark {min(strangers)!r}")
    simkit.run(SMALL, jobs=1, progress=False)
    missed = False
    for name in arguments.names or BENCHMARKS:
        with tempfile.TemporaryDirectory() as folder:
            for figure in BENCHMARKS[name](Path(folder)):
                bound = f"<= {figure.at_most}" if figure.at_most else f">= {figure.at_least}"
                verdict = f"{bound:8} {'met' if figure.is_met() else 'MISSED'}"
                has_target = figure.at_most or figure.at_least
                print(
                    f"{name:10} {figure.what:62} {figure.value:8.2f}  {verdict if has_target else ''}",
                    flush=True,
                )
                missed |= not figure.is_met()
    sys.exit(int(missed))


def _sweep(count: int) -> dict[str, Any]:
    return SMALL | {"factors": {"step": f"seq(1, {count}, 1)", "slope": f"-0.016 - 0.001 * step / {count}"}}


def _written(study: dict[str, Any], folder: Path) -> Path:
    (folder / "study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    return folder / "study.yaml"


def _command(*arguments: object) -> float:
    began = time.perf_counter()
    subprocess.run(
        [sys.executable, "-m", "simkit", *map(str, arguments)], cwd=ROOT, check=True, capture_output=True
    )
    return time.perf_counter() - began


def _fresh_run(study: dict[str, Any], out: Path, jobs: int = 1) -> tuple[float, float]:
    """Give the seconds of one `simkit.run` in a new process, and that process's peak megabytes."""
    request = json.dumps({"study": study, "out": str(out), "jobs": jobs})
    answer = subprocess.run(
        [sys.executable, __file__, "--child", request], check=True, stdout=subprocess.PIPE
    )
    return tuple(json.loads(answer.stdout))


def _child(study: dict[str, Any], out: str, jobs: int) -> None:
    simkit.run(
        study | {"factors": SMALL["factors"]}, jobs=1, replicates=2, progress=False
    )  # load the kernels
    began = time.perf_counter()
    simkit.run(study, out, jobs=jobs, progress=False)
    seconds = time.perf_counter() - began
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(json.dumps([seconds, peak / (1e6 if sys.platform == "darwin" else 1e3)]))


if __name__ == "__main__":
    main()
