"""`simkit reproduce`."""

from pathlib import Path

import typer

from simkit.cli import options
lazy from simkit.published.listing import disagreements, listing
lazy from simkit.published.reproducing import reproduce


def command(
    study: options.StudyFile,
    out: options.Out = None,
    jobs: options.Jobs = None,
    replicates: options.Replicates = None,
    changes: options.Changes = None,
    scheduler: options.Scheduler = None,
    no_report: options.NoReport = False,
) -> None:
    """Run a study, and compare it with its published figures. Exit with 1 if any disagrees."""
    with options.resumable():
        resolved = options.read(study, changes, replicates)

        out = out or Path("results", resolved.name)
        comparison = reproduce(resolved, out, jobs, scheduler=scheduler, report=not no_report).comparison
    print(listing(resolved.name, comparison))
    if len(disagreements(comparison)):
        raise typer.Exit(1)
