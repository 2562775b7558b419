"""Write report.html: one file that needs no network and runs no script."""

import base64
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from simkit.errors import SimkitError
from simkit.measures.builtin import MEASURES
from simkit.reporting import ademp
from simkit.reporting.cautions import cautions
from simkit.reporting.figures import draw
from simkit.reporting.formats import Table, render
from simkit.reporting.gallery import Choice, choose_figures
from simkit.reporting.overview import FAILURES, Overview
from simkit.reporting.plots.agreement import verdicts
from simkit.reporting.style import FILE_TYPES, figure_bytes, fix_layout
from simkit.reporting.summary_tables import measure_table
from simkit.store.drawn import publish_report
from simkit.store.folder import REPORT
from simkit.store.stored import Stored

_MOST_CELLS = 5_500  # in each measure's table, which keeps any report to a few megabytes
_MOST_OPEN_ROWS = 30

Mapper = Callable[..., Iterable[Any]]


class Picture(NamedTuple):
    source: str
    caption: str
    pixels: int


class Section(NamedTuple):
    title: str
    meaning: str
    pictures: list[Picture]
    table: Table | None


def write_report(
    stored: Stored, path: str | PathLike[str] | None = None, figure_files: bool = False, mapper: Mapper = map
) -> Path:
    """Write the report, by default into the results folder, and with `figure_files` its figures beside it.

    `mapper` stands in for `map`, to draw the figures side by side.
    """
    if path is None and stored.folder is None:
        raise SimkitError('these results have no folder. Give the report a path, such as "report.html".')
    target = Path(path if path is not None else stored.folder or "").expanduser()
    target = target / REPORT if target.is_dir() else target
    if target.suffix.lower() not in (".html", ".htm"):
        raise SimkitError(f"a report is a web page, so its name must end in .html, not {target.name!r}.")
    view = Overview.of(stored)
    pictures, files = _figures(view, FILE_TYPES if figure_files else (), mapper)
    page = _page(view, pictures)
    publish_report(stored, target, page.encode(errors="replace"), files)
    return target


def _figures(
    view: Overview, file_types: tuple[str, ...], mapper: Mapper
) -> tuple[dict[str, list[Picture]], dict[str, bytes]]:
    pictures = defaultdict(list)
    files: dict[str, bytes] = {}
    choices = choose_figures(view)
    for choice, (inches, drawn) in zip(choices, mapper(partial(_drawn, file_types), choices), strict=True):
        # As images, the figures can neither run anything nor share one another's identifiers.
        content = base64.b64encode(drawn["svg"]).decode()
        pixels = round(inches * 128)
        pictures[choice.section].append(
            Picture(f"data:image/svg+xml;base64,{content}", choice.caption, pixels)
        )
        stem = re.sub(r"\W", "-", choice.name)
        files |= {f"{stem}.{file_type}": drawn[file_type] for file_type in file_types}
    return pictures, files


def _drawn(file_types: tuple[str, ...], choice: Choice) -> tuple[float, dict[str, bytes]]:
    figure = draw(choice.view, choice.kind, choice.measure)
    fix_layout(figure)
    drawn = {file_type: figure_bytes(figure, file_type) for file_type in dict.fromkeys(("svg", *file_types))}
    return figure.get_figwidth(), drawn


def _page(view: Overview, pictures: dict[str, list[Picture]]) -> str:
    most_rows = max(20, _MOST_CELLS // (len(view.methods) + len(view.varying) // 2 + 1))
    happened = [name for name in FAILURES if (view.summary[name] > 0).any()]
    others = [name for name in [*MEASURES, *view.own_measures] if name not in FAILURES and view.has(name)]
    others.sort(key=lambda name: name not in pictures)

    def section(name: str) -> Section:
        described = view.measure(name)
        return Section(
            described.title, described.meaning, pictures[name], measure_table(view, name, most_rows)
        )

    template = Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters["table"] = lambda table: Markup(render(table, "html"))
    return environment.from_string(template).render(
        manifest=view.stored.manifest,
        scenarios=len(view.scenarios),
        replicates=None if view.enumerated else int(view.summary["replicates"].max()),
        cautions=cautions(view),
        design=ademp.design_tables(view, most_rows),
        failures=[_statuses(view, pictures["status"]), *map(section, happened)],
        never=[MEASURES[name].title.lower() for name in FAILURES if name not in happened and view.has(name)],
        measures=[section(name) for name in others],
        published=_published(view, pictures["published"]),
        study=ademp.study_text(view),
        most_open_rows=_MOST_OPEN_ROWS,
    )


def _statuses(view: Overview, pictures: list[Picture]) -> Section:
    keys = ["estimand", "method"] if view.several_estimands else ["method"]
    totals = view.summary.groupby(keys, sort=False)[[f"n_{name}" for name in view.statuses]].sum()
    totals = totals.loc[:, totals.any()].rename(columns=lambda name: name.removeprefix("n_")).reset_index()
    counted = "outcomes, however probable," if view.enumerated else "fits"
    notes = []
    if "n_warnings" in view.summary and "n_warnings" not in view.scenarios:
        most = view.summary.groupby(["method", "scenario"], sort=False)["n_warnings"].max()
        warned = most.groupby("method", sort=False).sum()
        notes = [
            f"R gave a warning in {count:,} of the fits of {method}."
            for method, count in warned.items()
            if count
        ]
    table = Table(list(totals), totals.to_numpy().tolist(), notes=notes, keys=len(keys))
    return Section("Status of the fits", f"The table counts {counted} over all scenarios.", pictures, table)


def _published(view: Overview, pictures: list[Picture]) -> Section | None:
    cells = view.stored.comparison
    if cells is None:
        return None
    disagrees, known = verdicts(cells)
    meaning = (
        f"Of {len(cells):,} published cells, {(~disagrees & ~known).sum():,} agree within Monte Carlo error, "
        f"{disagrees.sum():,} disagree and {known.sum():,} are known not to reproduce."
    )
    columns = ["scenario", "method", "estimand", "measure", "value", "ours", "z", "known"]
    rows: list[Any] = [
        *cells[disagrees][columns].to_numpy().tolist(),
        *cells[known][columns].to_numpy().tolist(),
    ]
    table = Table([*columns[:4], "published", *columns[5:]], rows[:1000], "Cells that disagree or are known")
    if len(rows) > 1000:
        table = replace(table, notes=[f"1,000 of {len(rows):,} rows; comparison.parquet has all."])
    return Section("Published figures", meaning, pictures, table if rows else None)
