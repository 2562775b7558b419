"""`simkit run`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from simkit.cli import options
lazy from simkit.reporting.formats import printable
lazy from simkit.reporting.summary_tables import summary_table
lazy from simkit.running.runner import run


def command(
    study: options.StudyFile,
    out: options.Out = None,
    jobs: options.Jobs = None,
    replicates: options.Replicates = None,
    changes: options.Changes = None,
    scheduler: options.Scheduler = None,
    shard: Annotated[str | None, typer.Option(metavar="I/K", help="Do only the I-th of K shares.")] = None,
    no_report: options.NoReport = False,
) -> None:
    """Run what is missing of a study, then print its summary."""
    with options.resumable():
        resolved = options.read(study, changes, replicates)
        out = out or Path("results", resolved.name)

        results = run(resolved, out, jobs, scheduler=scheduler, shard=shard, report=not no_report)
        if results is None:
            return

        print(summary_table(results).rstrip("\n"), flush=True)
        print(
            f"The results are in {printable(out)}{'' if no_report else ', with report.html'}.",
            file=sys.stderr,
        )
