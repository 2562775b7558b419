"""Choose the figures of a report, and say what each shows."""

from collections.abc import Iterator
from typing import NamedTuple

from simkit.reporting import figures
from simkit.reporting.overview import Overview
from simkit.reporting.plots.panels import MOST_PANELS

_MOST_AXES = 6  # for estimands and scales, in one figure
_MOST_POINTS = 6_000
_MOST_OWN_MEASURES = 4
_MOST_ROWS_READ = 5_000_000
_CAPTIONS = frozendict(
    {
        "line": "{title}.{bands}",
        "power": "{title}: power, or size where the null hypothesis holds. "
        "The dashed line is the nominal size.{bands}",
        "lollipop": "{title}.{bands}",
        "nested_loop": "{title} in every scenario. The steps beneath give each factor's level, lowest first.",
        "heatmap": "{title} in every scenario. A hatched cell has no value.",
        "status": "How the fits ended. Pale colours have a finite estimate, and dark ones do not.",
        "distribution": "The estimates. Percentages give those that are infinite, "
        "beyond the axis, missing, dropped by `drop_if` or excluded by listwise deletion.",
        "zip": "Intervals, ranked by their distance from the truth. With nominal coverage, the colour starts "
        "at the dashed line.",
        "published": "Our figures against the published ones. Cells with no finite value are not drawn.",
    }
)


class Choice(NamedTuple):
    name: str  # of its files
    section: str  # the measure under which it stands, or "status" or "published"
    kind: str
    measure: str | None
    view: Overview
    caption: str


def choose_figures(view: Overview) -> list[Choice]:
    """Choose few enough figures to draw after every run. `plot` gives the rest."""
    chosen: dict[str, Choice] = {}
    for prefix, section, kind, measure, part in _wanted(view):
        shown = _narrowed(figures.with_values(part, measure), kind, measure)
        if shown is None:
            continue
        kind = kind or figures.suitable_kind(shown, measure)
        bands = "" if view.enumerated else " Bands and bars are 95% Monte Carlo intervals."
        caption = _CAPTIONS[kind].format(title=view.measure(measure).title, bands=bands)
        if measure == "separation_rate" and len(shown.methods) > 1:
            caption += " Methods that share a formula coincide."
        if len(shown.estimands) < len(figures.with_values(part, measure).estimands):
            caption += f" Shown for {', '.join(shown.estimands)}; the tables give every estimand."
        if len(shown.scenarios) < len(part.scenarios) and figures.KINDS[kind].most_scenarios:
            caption += f" Shown for {len(shown.scenarios)} of {len(part.scenarios):,} scenarios."
        name = prefix + (kind if kind in ("status", "zip", "distribution") else f"{measure}_{kind}")
        chosen.setdefault(name, Choice(name, section, kind, measure, shown, caption))
    if view.stored.comparison is not None:
        chosen["published"] = Choice(
            "published", "published", "published", None, view, _CAPTIONS["published"]
        )
    return list(chosen.values())


def _wanted(view: Overview) -> Iterator[tuple[str, str, str | None, str, Overview]]:
    summary = view.summary
    if (summary["n_ok"] < summary["replicates"]).any():
        trouble = (summary["replicates"] - summary["n_ok"]).groupby(summary["estimand"], sort=False).sum()
        yield "", "status", "status", "failure_rate", view.among(summary["estimand"] == trouble.idxmax())
    if summary["n_dropped"].any():
        yield "", "failure_rate", None, "failure_rate", view
    if (summary["separation_rate"] > 0).any():
        yield (
            "",
            "separation_rate",
            None,
            "separation_rate",
            view.among(summary["estimand"] == view.estimands[0]),
        )
    for kind, part in view.by_kind().items():
        prefix = "" if kind == "effect" else f"{kind}_"
        for figure, measure in _of_kind(part, kind):
            section = "mean" if figure == "distribution" else measure
            if part.has(measure) and part.has(section):
                yield prefix, section, figure, measure, part
        # Beside estimands that have a truth, those without would be in no figure of the estimates.
        lacking = part.summary.loc[part.summary["truth"].isna() & part.summary["mean"].notna(), "estimand"]
        if kind == "effect" and part.has("truth") and not lacking.empty:
            yield prefix, "mean", None, "mean", part.select(estimands=lacking.unique())


def _of_kind(view: Overview, kind: str) -> list[tuple[str | None, str]]:
    own = [(None, name) for name in view.own_measures[:_MOST_OWN_MEASURES]]
    if kind == "test":
        return [(None, "rejection_rate"), *own]
    if kind == "metric":
        return [(None, "mean"), ("distribution", "failure_rate"), *own]
    measures = ["bias", "rmse", "coverage"] if view.has("truth") else ["mean", "empirical_se"]
    if view.summary["n_infinite"].any():
        measures.append("median_bias")
    wanted: list[tuple[str | None, str]] = [(None, measure) for measure in [*measures, "rejection_rate"]]
    if len(view.identifying()) > 1:
        wanted.append(("heatmap", "coverage"))
    return [*wanted, ("zip", "coverage"), ("distribution", "failure_rate"), *own]


def _narrowed(view: Overview, kind: str | None, measure: str) -> Overview | None:
    """Keep the first estimands, as many as one figure can hold; None if it would still be too large."""
    if kind is None:
        count = len(view.estimands)
        most = 12 if len(view.varying) < 2 else _MOST_AXES
        while count > 1 and (figures.group_count(view, measure) > most or len(view.summary) > _MOST_POINTS):
            count = min(count - 1, most)
            view = view.select(estimands=view.estimands[:count])
        return view
    scales = view.summary["scale"].nunique()
    count = 3 if kind == "distribution" and view.kind(view.estimands[0]) == "metric" and scales < 9 else 1
    view = figures.typical_scenarios(view.select(estimands=view.estimands[:count]), kind)
    rows_read = 0
    if kind in ("zip", "distribution"):
        rows_read = view.summary["replicates"].sum()
    elif kind == "status":
        rows_read = view.summary.loc[view.summary["n_dropped"] > 0, "replicates"].sum()
    if len(view.methods) > MOST_PANELS // 2 or rows_read > _MOST_ROWS_READ:
        return None
    return view
