"""`simkit.run`: bring a results folder up to date with a study."""

import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from os import PathLike
from pathlib import Path
from typing import Any

from simkit.errors import SimkitError, counted
from simkit.language.r_session import close_sessions
from simkit.running import computing_fits
from simkit.running.missing_fits import MissingFits
from simkit.running.progress import Progress, notice
from simkit.running.results import Results
from simkit.running.wanted_fits import Need, check_columns, keys_of, need_of, share_of
from simkit.running.workers import Workers, one_blas_thread
from simkit.running.writing_results import digest, finish
from simkit.store import publishing
from simkit.store.fits import FitStore, encode, gaps
from simkit.store.folder import claim, is_results_folder, read_manifest, reading_from, set_aside, writing_to
from simkit.store.keys import current_keys, forget_finished, record_unfinished
from simkit.study.reading import read_study
from simkit.study.resolved import Study
lazy from simkit.reporting.report import write_report
lazy from simkit.running.cluster import Cluster

StudyLike = str | PathLike[str] | Mapping[str, Any] | Study


def run(
    study: StudyLike,
    out: str | PathLike[str] | None = None,
    jobs: int | None = None,
    replicates: int | str | None = None,
    overrides: Mapping[str, Any] | None = None,
    scheduler: str | None = None,
    shard: str | tuple[int, int] | None = None,
    report: bool = False,
    progress: bool = True,
) -> Any:
    """Run what is missing of a study, given as a path or a dict, and return its `Results`.

    out: the results folder. Without one, the results live in memory and nothing stays on disk.
    jobs: local worker processes; by default one for each core. A short run starts none.
    replicates, overrides: replace the study's count, or its values by factor name or dotted path.
    scheduler: the address of a Dask scheduler, whose workers then do the fitting.
    shard: "I/K" or (I, K) stores the I-th of K shares of the work, and returns None.
    report: also write report.html.
    progress: show progress on standard error.
    """
    share = None if shard is None else _read_shard(shard)
    study = resolve(study, overrides, replicates)
    with ExitStack() as stack:
        current = Run(stack, study, out, jobs, scheduler, share, progress, report)
        if share is not None:
            current.fill(share_of(current.needs, *share))
            current.progress.say(
                f"Shard {share[0]} of {share[1]} is done. When all are, run without --shard."
            )
            return None
        results = current.complete()
        if report and not publishing.has_whole_report(current.folder):
            # A run that was long enough to need workers shares its figures out too.
            write_report(results, mapper=current.local.map_inherited if current.local.started else map)
        return results


def resolve(study: StudyLike, overrides: Mapping[str, Any] | None, replicates: Any) -> Study:
    if not isinstance(study, Study):
        return read_study(study, overrides, replicates)
    if overrides or replicates is not None:
        raise SimkitError("a study that has been read takes no overrides: give its path or its dict.")
    return study


class Run:
    """One study on its way into one folder. The `stack` holds its workers and the folder's lock."""

    def __init__(
        self,
        stack: ExitStack,
        study: Study,
        out: str | PathLike[str] | None,
        jobs: int | None,
        scheduler: str | None,
        shard: tuple[int, int] | None,
        progress: bool,
        report: bool,
    ) -> None:
        if out is None and (shard is not None or report):
            raise SimkitError(f"{'a report' if report else 'a shard'} needs a results folder: give `out`.")
        self.study, self.progress, self._stack = study, Progress(progress), stack
        stack.enter_context(self.progress.hearing_interrupts())
        stack.enter_context(self.progress.announcing_compilation())
        stack.enter_context(one_blas_thread())
        runs_own_code = any(name.endswith((".py", ".pickle", ".R", ".r")) for name in study.source.files)
        self.local = self._workers = Workers(jobs, may_fork=not runs_own_code)
        self._role = "run" if shard is None else "shard-{}-of-{}".format(*shard)
        self._scratch: Path | None = None
        self._in_memory = out is None
        check_columns(study)
        self.needs = [need_of(scenario) for scenario in study.scenarios]
        if out is None:
            out = stack.enter_context(tempfile.TemporaryDirectory(prefix="simkit-"))
        self.folder = Path(out).expanduser().absolute()
        if is_results_folder(self.folder):
            self._claim()
        if scheduler is not None:
            self._workers = stack.enter_context(closing(Cluster(scheduler)))
        if any(method.traits.r_versions for scenario in study.scenarios for method in scenario.methods):
            stack.callback(close_sessions)
            stack.callback(self._workers.end_r)
        self._keys = keys_of(self.needs)
        self.store = FitStore(self.folder, {*self._keys["fits"], *self._keys["truths"]})

    def complete(self) -> Results:
        """Fit what is missing, and write the tables unless those in the folder still stand."""
        reused, computed = self.fill(self.needs)
        computing_fits.check_methods_work(self.needs, self.store)
        with reading_from(self.folder):
            strays, damaged = publishing.strays(self.folder), publishing.damaged_tables(self.folder)
        for path in damaged:
            notice(f"{path} is damaged or missing, and will be written again.")
        with writing_to(self.folder):
            set_aside(self.folder, strays, "is not one of simkit's tables")
            set_aside(self.folder, [path for path in damaged if path.exists()], "may hold someone's changes")
        standing = (read_manifest(self.folder) or {}).get("digest")
        if computed or damaged or standing != digest(self.study, self.needs):
            finish(self.study, self.needs, self.store, self._claim(), self.local, self.progress)
        with writing_to(self.folder):
            forget_finished(self.folder, self._keys)
        results = Results(self.folder, detach=self._in_memory)
        results.reused, results.computed = reused, computed
        return results

    def fill(self, needs: Sequence[Need], purpose: str | None = None) -> tuple[int, int]:
        """Store these fits and truths, and give the numbers of fits reused and computed."""
        lacking = MissingFits(needs, self.store)
        total, missing = sum(len(need.fits) * (need.stop - need.start) for need in needs), lacking.rows()
        is_whole = not lacking
        reused = total - sum(
            stop - start
            for need in needs
            for key in need.fits.values()
            for start, stop in gaps(self.store.spans.get(key, []), need.start, need.stop)
        )
        shared = f"{total - reused - missing:,} the same as others, " if total > reused + missing else ""
        truths = computing_fits.pilot(lacking)
        self.progress.stop_if_interrupted()
        # Only now that the pilot has found no bad input is anything written.
        scratch = self._claim()
        for path in self.store.retire_damaged():
            notice(f"{path} is damaged. What this study needs of it will be computed again.")
        self.progress.say(
            f"{purpose or self.study.name}: {counted(len(needs), 'scenario')}, {total:,} fits; "
            f"{reused:,} reused, {shared}{missing:,} to compute."
        )
        # A shard that finds its share stored relies on those fits too.
        is_shard = self._role != "run" and current_keys(self.folder) != self._keys
        if purpose is None and (is_shard or not is_whole):
            with writing_to(self.folder):
                record_unfinished(self.folder, scratch, self._keys)
        if truths:
            self.store.add(encode([], truths), scratch)
        if lacking:
            computing_fits.fill(lacking, self.store, scratch, self._workers, self.progress)
        return reused, missing

    def add_comparison(self, content: bytes) -> None:
        with writing_to(self.folder):
            publishing.publish_comparison(self.folder, self._claim(), content)

    def _claim(self) -> Path:
        if self._scratch is None:
            self._scratch = self._stack.enter_context(claim(self.folder, self._role))
            self._stack.callback(self.local.close)  # before the folder is let go
        return self._scratch


def _read_shard(shard: object) -> tuple[int, int]:
    text = "/".join(map(str, shard)) if isinstance(shard, tuple | list) else str(shard)
    found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise SimkitError(f"a shard is I/K with I from 1 to K, such as 3/10, not {text!r}.")
    return int(found[1]), int(found[2])
