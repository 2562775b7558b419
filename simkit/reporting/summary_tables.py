"""Tables of a study's measures, rounded to suit their Monte Carlo errors."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from simkit.errors import counted
from simkit.measures.builtin import MEASURES
from simkit.measures.cell import COMPUTED_TRUTHS
from simkit.measures.probabilities import probability_of
from simkit.reporting import cautions
from simkit.reporting.denominators import table_notes
from simkit.reporting.formats import Table, check_format, fits_terminal, render
from simkit.reporting.numerals import Numeral, numeral, percent, rounded, with_error
from simkit.reporting.overview import Names, Overview, spread_out
from simkit.store.stored import Stored

MOST_ROWS = 200  # of an abridged table
_HEADINGS = frozendict({"failure_rate": "failures", "rejection_rate": "rejections"})


def summary_table(
    stored: Stored,
    format: str = "table",
    measures: Names = None,
    *,
    where: Mapping[str, Any] | None = None,
    abridge: bool | None = None,
) -> str:
    """Give a row for each scenario, method and estimand.

    `measures` are names, or "all". By default CSV has all, and the others what suits each kind of
    estimand. Only the terminal's table is abridged, unless `abridge` says otherwise.
    """
    check_format(format)
    view = Overview.of(stored).select(where)
    names = _asked(view, measures)
    if format == "csv":
        return render(_flat_table(view, names), format)
    abridged = format == "table" if abridge is None else abridge
    tables = [_long_table(part, kind, names, abridged, format) for kind, part in view.by_kind().items()]
    tables[-1] = replace(tables[-1], notes=[*tables[-1].notes, *_notes(view)])
    return "\n".join(render(table, format) for table in tables)


def measure_table(view: Overview, measure: str, most_rows: int) -> Table:
    """Set one measure out with a column for each method."""
    table = _by_method(view, _cells(view, measure), most_rows)
    return replace(table, notes=[*table_notes(view, [measure]), *table.notes])


def truth_tables(view: Overview, most_rows: int) -> list[Table]:
    """Set out the truths, and the limits that differ from them."""
    columns = {"True values": _truths(view), "Large-sample limits that are not the truth": _limits(view)}
    return [
        replace(_by_method(view, cells, most_rows), caption=caption)
        for caption, cells in columns.items()
        if any(cells)
    ]


def _by_method(view: Overview, cells: Sequence[Numeral], most_rows: int) -> Table:
    summary = view.summary
    by_row: dict[tuple[str, str], dict[str, Numeral]] = {}
    keys = _factor_columns(view) | (
        {"estimand": summary["estimand"].tolist()} if view.several_estimands else {}
    )
    starts = {}
    labels = zip(summary["scenario"], summary["estimand"], summary["method"], cells, strict=True)
    for index, (scenario, estimand, method, cell) in enumerate(labels):
        if cell:
            by_row.setdefault((scenario, estimand), {})[method] = cell
            starts[scenario, estimand] = index
    methods = [method for method in view.methods if any(method in row for row in by_row.values())]
    shown = spread_out(list(by_row), most_rows)
    rows = [
        [*(column[starts[key]] for column in keys.values()), *map(by_row[key].get, methods)] for key in shown
    ]
    notes = [cautions.FEW_NOTE] if any(cautions.FEW_MARK in cell for cell in cells) else []
    if len(shown) < len(by_row):
        notes.append(f"{len(shown):,} of {len(by_row):,} rows; `simkit summary --format csv` gives all.")
    return Table([*keys, *methods], rows, notes=notes, keys=len(keys))


def default_measures(view: Overview, kind: str) -> list[str]:
    if kind == "test":
        names = ["rejection_rate"]
    elif kind == "metric":
        names = ["mean", "median", "empirical_se"]
    elif view.has("truth"):
        names = ["bias", "coverage" if view.has("coverage") else "empirical_se"]
        if view.summary["truth"].isna().any():
            names.append("mean")
    else:
        names = ["mean", "empirical_se"]
    names += ["failure_rate", *(["rejection_rate"] if kind == "effect" else []), *view.own_measures]
    return [name for name in names if view.has(name)]


def _asked(view: Overview, measures: Names) -> list[str] | None:
    names = [measures] if isinstance(measures, str) else list(dict.fromkeys(measures or ()))
    if names == ["all"]:
        return [*MEASURES, *view.own_measures]
    for name in names:
        view.measure(name)
    return names or None


def _long_table(view: Overview, kind: str, asked: Sequence[str] | None, abridge: bool, format: str) -> Table:
    names, notes = asked or default_measures(view, kind), []
    shown = scenarios = list(view.scenarios.index)
    if abridge and len(view.summary) > MOST_ROWS:
        shown = spread_out(scenarios, max(2, len(scenarios) * MOST_ROWS // 3 // len(view.summary)))
        if len(shown) < len(scenarios):
            notes.append(f"Showing {len(shown)} of {len(scenarios):,} scenarios; `simkit summary` shows all.")
    part = view.among(view.summary["scenario"].isin(shown))
    keys = _factor_columns(part, view)
    if len(view.estimands) > 1:
        keys["estimand"] = part.summary["estimand"].tolist()
    keys["method"] = part.summary["method"].tolist()
    columns = {"truth": _truths(part)} if view.has("truth") else {}
    limit = view.name_of("limit")
    if part.limit_differs.any():
        columns[limit] = _limits(part)
    columns |= {name: _cells(part, name) for name in names}
    if any(cautions.FEW_MARK in cell for column in columns.values() for cell in column):
        notes.append(cautions.FEW_NOTE)

    def table(names: Sequence[str]) -> Table:
        header = [*keys, *(name if asked else _HEADINGS.get(name, name) for name in names)]
        rows = list(zip(*keys.values(), *(columns[name] for name in names), strict=True))
        shares = table_notes(part, [name for name in names if name not in ("truth", limit)])
        return Table(header, rows, _caption(view), [*shares, *notes], len(keys))

    # What the user did not ask for gives way before the rest has to continue in a second block.
    core = [name for name in columns if asked or name not in view.own_measures]
    if format == "table" and kind == "effect" and not asked:
        # A limit means nothing without the truth beside it.
        for spare in ["rejection_rate"] if limit in columns else ["rejection_rate", "truth"]:
            if spare in core and not fits_terminal(table(core)):
                core.remove(spare)
                del columns[spare]
    return table(list(columns))


def _caption(view: Overview) -> str:
    subject = str(view.stored.manifest["name"])
    if len(view.estimands) == 1:
        scales = view.summary["scale"].unique()
        known = len(scales) == 1 and view.kind(view.estimands[0]) == "effect"
        subject += f": {view.estimands[0]}" + (f", on the {scales[0]} scale" if known else "")
    manifest = view.stored.manifest
    chosen = [name for name in manifest["varying"] if name not in view.varying]
    subject += "".join(f", {name}={label}" for name in chosen for label in view.labels(name).values())
    if view.enumerated:
        return f"{subject}. Every outcome is enumerated, so there is no Monte Carlo error."
    most = int(view.summary["replicates"].max())
    return f"{subject}. {counted(most, 'replicate')}; Monte Carlo errors in brackets."


def _notes(view: Overview) -> list[str]:
    """Give the cautions that a table's own columns do not make plain."""
    plain = cautions.few_replicates, cautions.different_replicates
    notes = [caution.text for caution in cautions.cautions(view, but=plain)]
    if (view.summary["failure_rate"] > 0).any():
        notes.insert(0, "A failure is a fit with no finite estimate. Means and bias leave failures out.")
    return notes


def _flat_table(view: Overview, asked: Sequence[str] | None) -> Table:
    """Give each value and its error a column, with one more digit than a reader would want."""
    summary = view.summary.sort_index()
    every = [*MEASURES, *view.own_measures]
    measured = {*every, *(f"{name}_mcse" for name in every)}
    plain = [name for name in summary if name not in measured]
    if asked:
        plain = [*view.stored.manifest["factors"], "scenario", "method", "estimand", "scale", "truth"]
        plain += _denominators(view, asked)
    columns = {name: [None if pd.isna(x) else x for x in summary[name].tolist()] for name in plain}
    for name in asked or every:
        pairs = zip(summary[name].tolist(), summary[f"{name}_mcse"].tolist(), strict=True)
        values, errors = zip(*(rounded(value, mcse, extra_digits=1) for value, mcse in pairs), strict=True)
        columns |= {name: list(values), f"{name}_mcse": list(errors)}
    return Table(list(columns), list(zip(*columns.values(), strict=True)))


def _denominators(view: Overview, measures: Sequence[str]) -> list[str]:
    """List the columns that say what these measures rest on."""
    counts = list(dict.fromkeys(["replicates", *map(view.counted_by, measures)]))
    probabilities = [view.name_of(probability_of(count)) for count in counts]
    return [*counts, *(name for name in probabilities if name in view.summary)]


def _factor_columns(view: Overview, whole: Overview | None = None) -> dict[str, list[Any]]:
    whole, columns = whole or view, {}
    for factor in whole.varying:
        written = Numeral if whole.is_numeric(factor) else str
        labels = {level: written(label) for level, label in whole.labels(factor).items()}
        columns[factor] = [labels[level] for level in view.summary[factor].tolist()]
    return columns


def _truths(view: Overview) -> list[Numeral]:
    # Digits within a computed truth's own error are noise, and so is a computed 1e-17.
    summary = view.summary
    noise = summary["truth_source"].isin(COMPUTED_TRUTHS) & (summary["truth"].abs() < 1e-13)
    pairs = zip(summary["truth"].mask(noise, 0).tolist(), summary["truth_se"].tolist(), strict=True)
    return [numeral(float(rounded(value, se)[0]) if se > 0 else value) for value, se in pairs]


def _limits(view: Overview) -> list[Numeral]:
    return [numeral(limit) for limit in view.column("limit").where(view.limit_differs).tolist()]


def _cells(view: Overview, measure: str) -> list[Numeral]:
    summary = view.summary
    # Where the whole study is small, a mark on every cell would say nothing.
    marked = cautions.rests_on_few(view, measure) & (summary["replicates"] >= cautions.FEW)
    values, errors = summary[measure].tolist(), summary[f"{measure}_mcse"].tolist()
    cells = []
    for value, mcse, share, few in zip(values, errors, view.partial_share(measure), marked, strict=True):
        part = "" if pd.isna(share) else f" [{percent(share)}]"
        cells.append(Numeral(with_error(value, mcse) + part + (cautions.FEW_MARK if few else "")))
    return cells
