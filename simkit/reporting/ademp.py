"""A study's design, in the order of ADEMP: aim, data, estimands, methods, performance measures."""

from collections.abc import Mapping
from typing import Any

import yaml

from simkit.reporting.formats import Table
from simkit.reporting.overview import Overview
from simkit.reporting.summary_tables import truth_tables

_MOST_LEVELS = 30
_SOURCES = frozendict(
    {
        "given": "given in the study",
        "generating": "the generating coefficient",
        "limit": "the method's own large-sample limit",
        "population": "the population's value",
        "population_averaged": "the population-averaged coefficient",
    }
)


def design_tables(view: Overview, most_rows: int) -> dict[str, list[Table]]:
    """Give the tables of each heading after the aim."""
    return {
        "Data-generating mechanisms": [*_factors(view), *_data(view)],
        "Estimands": [_estimands(view), *truth_tables(view, most_rows)],
        "Methods": [_methods(view)],
        "Performance measures": [_performance(view)],
    }


def _factors(view: Overview) -> list[Table]:
    rows = []
    for name in view.scenarios:
        labels = list(view.labels(name).values())
        if len(labels) > _MOST_LEVELS:
            labels = [*labels[:5], "…", f"{labels[-1]} ({len(labels):,} levels)"]
        rows.append([name, ", ".join(labels)])
    notes = (
        [f"Scenarios in which {_text(view.document['skip'])} are left out."]
        if view.document.get("skip")
        else []
    )
    return [Table(["factor", "values"], rows, notes=notes)] if rows else []


def _data(view: Overview) -> list[Table]:
    data = dict(view.document.get("data") or {})
    variables = data.pop("variables", None) or {}
    parts = {("variable", "drawn as"): variables, ("sampling", "rule"): data}
    return [
        Table(header, [[str(name), _text(value)] for name, value in entries.items()])
        for header, entries in parts.items()
        if entries
    ]


def _estimands(view: Overview) -> Table:
    written, rows = view.document.get("estimands") or {}, []
    keys = ["estimand", "scale", "truth_source"]
    for (estimand, scale, source), cells in view.summary.groupby(keys, sort=False, observed=True):
        definition = _text(written.get(estimand, {"term": estimand}))
        truth = _SOURCES.get(source, source) if view.kind(estimand) == "effect" else "not needed"
        rows.append([estimand, definition, scale, truth, ", ".join(cells["method"].unique())])
    return Table(["estimand", "definition", "scale", "truth", "methods"], rows)


def _methods(view: Overview) -> Table:
    rows = []
    for label, written in (view.document.get("methods") or {}).items():
        options = dict(written) if isinstance(written, Mapping) else {"model": written}
        model, formula = options.pop("model", label), options.pop("formula", view.document.get("formula"))
        rows.append([str(label), _text(model), _text(formula), _text(options)])
    return Table(["method", "model", "formula", "options"], rows)


def _performance(view: Overview) -> Table:
    document = view.document
    errors = "assume normal estimates" if document.get("mcse") == "normal" else "from the estimates' moments"
    failures = "each method leaves out its own"
    if document.get("failures") == "listwise":
        failures = "a replicate in which any method fails is left out for all"
    rows = [
        ["Monte Carlo errors", "none: every outcome is enumerated" if view.enumerated else errors],
        ["failed fits", failures],
        *([name, _text(document["measures"][name])] for name in view.own_measures),
    ]
    return Table(["item", "definition"], rows)


def _text(value: Any) -> str:
    """Write part of the study on one line, much as it stands in the file."""

    def inner(part: Any) -> str:
        return f"{{{_text(part)}}}" if isinstance(part, Mapping) else _text(part)

    if isinstance(value, Mapping):
        return ", ".join(f"{key}: {inner(part)}" for key, part in value.items())
    if isinstance(value, list | tuple):
        shown = map(inner, value[:_MOST_LEVELS])
        return f"[{', '.join(shown)}{', …' if len(value) > _MOST_LEVELS else ''}]"
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def study_text(view: Overview) -> str:
    """Give the study as YAML, with any overrides applied."""
    return yaml.safe_dump(dict(view.document), sort_keys=False, allow_unicode=True, default_flow_style=None)
