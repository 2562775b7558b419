"""Draw one figure of a study's results."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from simkit.errors import SimkitError, unknown
from simkit.reporting.denominators import figure_notes, handling_notes
from simkit.reporting.overview import Names, Overview, spread_out
from simkit.reporting.plots import agreement, curves, heatmaps, lollipops, loops, replicates
from simkit.reporting.plots.panels import add_notes
from simkit.reporting.style import figure_style
from simkit.reporting.summary_tables import default_measures
from simkit.store.stored import Stored

MOST_CURVE_PANELS = 16


class Kind(NamedTuple):
    draw: Callable[..., Figure]
    options: tuple[str, ...] = ()
    measures: tuple[str, ...] = ()  # those that it can show, the default first; empty for any
    most_scenarios: int | None = None  # shown unless the user says which


KINDS = frozendict(
    {
        "line": Kind(curves.line, ("x",)),
        "nested_loop": Kind(loops.nested_loop),
        "zip": Kind(replicates.zip_plot, measures=("coverage",), most_scenarios=2),
        "lollipop": Kind(lollipops.lollipop),
        "heatmap": Kind(heatmaps.heatmap, ("x", "y")),
        "distribution": Kind(replicates.distribution, measures=("failure_rate",), most_scenarios=3),
        "status": Kind(loops.status, measures=("failure_rate",)),
        "power": Kind(curves.power, ("x",), ("rejection_rate", "conditional_rejection_rate")),
        "published": Kind(agreement.published),
    }
)


def plot(
    stored: Stored,
    kind: str | None = None,
    measure: str | None = None,
    *,
    where: Mapping[str, Any] | None = None,
    methods: Names = None,
    estimands: Names = None,
    **options: Any,
) -> Figure:
    """Draw a `measure` as a `kind` of figure. Whichever is left out is chosen to suit the study.

    `where` maps factors to a value or a list of values. `x` names the factor along a line, a power curve
    or a heat map, and `y` the one down a heat map.
    """
    view = Overview.of(stored).select(where, methods, estimands)
    if kind is not None and kind not in KINDS:
        if measure is None and f"{kind}_mcse" in view.summary:
            kind, measure = None, kind
        else:
            raise SimkitError(unknown("kind of figure", kind, KINDS))
    if kind is not None and where is None:
        view = typical_scenarios(view, kind)
    return draw(view, kind, measure, **options)


def draw(view: Overview, kind: str | None, measure: str | None, **options: Any) -> Figure:
    possible = KINDS[kind].measures if kind else ()
    if measure is None and kind != "published":
        first = view.estimands[0]
        measure = (possible or default_measures(view.select(estimands=first), view.kind(first)))[0]
    if measure is not None:
        view.measure(measure)
        if possible and measure not in possible:
            raise SimkitError(f"a {kind} figure cannot show {measure}. Leave the measure out.")
        view = with_values(view, measure)
        kind = kind or (
            "heatmap" if "y" in options else "line" if "x" in options else suitable_kind(view, measure)
        )
    assert kind is not None
    if extra := set(options) - set(KINDS[kind].options):
        allowed = ["where", "methods", "estimands", *KINDS[kind].options]
        raise SimkitError(f"a {kind} figure has an {unknown('option', min(extra), allowed)}")
    with figure_style():
        figure = KINDS[kind].draw(view, measure, **options)
        if measure is not None and kind != "published":
            # A distribution is of the fits behind the median, and gives the shares that it lacks itself.
            scored = "median" if kind == "distribution" else measure
            add_notes(figure, [*handling_notes(view, scored), *figure_notes(view, measure), *view.outdated])
        return figure


def with_values(view: Overview, measure: str) -> Overview:
    """Leave out the methods and estimands that never have this measure."""
    has = view.summary[measure].notna()
    if not has.any():
        reasons = " ".join(view.stored.truth_notes[:1]) if view.summary["truth"].isna().all() else ""
        raise SimkitError(
            f"{measure} is empty in these results, so there is nothing to draw. {reasons}".strip()
        )
    return view.among(has.groupby([view.summary["method"], view.summary["estimand"]]).transform("any"))


def typical_scenarios(view: Overview, kind: str) -> Overview:
    """Keep the first, the last and perhaps a middle scenario, for a figure that has a panel for each."""
    most = KINDS[kind].most_scenarios
    if most is None:
        return view
    if view.has(KINDS[kind].measures[0]):
        view = view.among(view.summary[KINDS[kind].measures[0]].notna())
    return view.among(view.summary["scenario"].isin(spread_out(list(loops.in_loop_order(view)), most)))


def suitable_kind(view: Overview, measure: str) -> str:
    """Prefer curves, while their panels are few and each holds more than a point or two."""
    if not view.varying:
        return "lollipop"
    is_power = measure in KINDS["power"].measures
    facets = curves.facet_count(view, curves.along_effect(view) if is_power else curves.along(view))
    if facets * group_count(view, measure) <= MOST_CURVE_PANELS and len(view.scenarios) >= 2 * facets:
        return "power" if is_power else "line"
    return "lollipop" if len(view.scenarios) * len(view.methods) <= 30 else "nested_loop"


def group_count(view: Overview, measure: str) -> int:
    """Count the axes that a measure needs: one for each estimand and, if it has a unit, each scale."""
    keys = ["estimand", "scale"] if view.measure(measure).unit == "estimate" else ["estimand"]
    return int((~view.summary.duplicated(keys)).sum())
