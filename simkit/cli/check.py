"""`simkit check`."""

import math
import re
from typing import Any

from simkit.cli import options
from simkit.errors import counted
from simkit.reporting.numerals import duration
lazy from simkit.language.parsing import WORD
lazy from simkit.reporting.formats import Table, paragraph, render
lazy from simkit.reporting.numerals import Numeral, numeral
lazy from simkit.running.preview import Pilot, check_methods_work, preview
lazy from simkit.running.progress import Progress
lazy from simkit.running.workers import one_blas_thread
lazy from simkit.simulation.plan import scale_of
lazy from simkit.study.resolved import Study

_MOST_ROWS = 80
_ERRORS = frozendict({"mean": "mean", "coverage": "coverage", "rejection_rate": "rejections"})


def command(
    study: options.StudyFile, replicates: options.Replicates = None, changes: options.Changes = None
) -> None:
    """Validate a study, and show from a short pilot what a run would be like."""
    resolved = options.read(study, changes, replicates)

    progress = Progress(True)
    with progress.announcing_compilation(), one_blas_thread():
        pilots = preview(resolved)
    for pilot in pilots:
        progress.show_tracebacks(pilot.tracebacks)
    check_methods_work(pilots)
    for table in (_data(resolved, pilots), _correlations(pilots), _truths(pilots)):
        if table.rows:
            print(render(table))
    for name in _idle_factors(resolved):
        print(paragraph(f"Nothing in the study uses the factor {name}, so its levels give the same results."))
    count = len(resolved.scenarios)
    seconds = sum(pilot.seconds for pilot in pilots) * count / len(pilots)
    print(
        paragraph(
            f"{resolved.name} is valid: {counted(count, 'scenario')}. "
            f"Expected time: about {duration(seconds)} on one core."
        )
    )


def _idle_factors(study: Study) -> list[str]:
    """Find the crossed factors that nothing mentions, as when a coefficient was left as a number."""
    document = study.source.document
    factors = document.get("factors", {})
    sections = [document.get(key) for key in ("data", "formula", "methods", "estimands", "measures")]
    words = set(re.findall(WORD, " ".join(_texts([sections, factors]))))
    return [
        name
        for name in factors
        if name in study.varying
        and name not in words
        and len({scenario.factors[name] for scenario in study.scenarios}) > 1
    ]


def _texts(part: Any) -> list[str]:
    """List the values in a part of a study, and the keys that are terms such as I(x > cutoff)."""
    if isinstance(part, dict):
        return [key for key in part if not key.isidentifier()] + _texts(list(part.values()))
    return [text for item in part for text in _texts(item)] if isinstance(part, list) else [str(part)]


def _data(study: Study, pilots: list[Pilot]) -> Table:
    facts = [
        name for name in pilots[0].data if name != "redraws" or any(pilot.data[name] for pilot in pilots)
    ]
    rows = [
        [
            pilot.scenario.label,
            pilot.replicates,
            *(numeral(pilot.data[name], 3) for name in facts),
            duration(pilot.seconds),
        ]
        for pilot in pilots
    ]
    notes = []
    if len(pilots) < len(study.scenarios):
        notes.append(
            f"All {len(study.scenarios):,} scenarios were checked; these {len(pilots)} were piloted."
        )
    header = ["scenario", "replicates" if study.replicates else "outcomes", *facts, "time"]
    return Table(header, rows, "Scenarios, with averages over the pilot's data sets", notes)


def _correlations(pilots: list[Pilot]) -> Table:
    rows = [
        [pilot.scenario.label, between, latent, Numeral(f"{realised:.3f}")]
        for pilot in pilots
        for between, latent, realised in pilot.correlations
    ]
    return Table(["scenario", "between", "latent", "realised"], rows[:_MOST_ROWS], "Correlations", keys=2)


def _truths(pilots: list[Pilot]) -> Table:
    rows: list[list[Any]] = []
    step = math.ceil(sum(len(pilot.truths) for pilot in pilots) / _MOST_ROWS)
    any_left_out = any(truth.left_out for pilot in pilots for truth in pilot.truths.values())
    for pilot in pilots[::step]:
        summaries = {(row["method"], row["estimand"]): row for row in pilot.summaries}
        shrink = math.sqrt(pilot.fitted / pilot.replicates)
        for pair, truth in pilot.truths.items():
            errors = [summaries[pair][f"{name}_mcse"] * shrink if summaries else 0.0 for name in _ERRORS]
            facts = [scale_of(pilot.scenario, pair), numeral(truth.value, 5), truth.source]
            facts += [numeral(truth.limit, 5), truth.left_out] if any_left_out else []
            rows.append([pilot.scenario.label, *pair, *facts, *(numeral(error, 2) for error in errors)])
    notes = ["The last three columns are the Monte Carlo errors to expect; the bias has that of the mean."]
    if step > 1:
        notes.append(f"One piloted scenario in {step} is shown.")
    reasons = {truth.note for pilot in pilots for truth in pilot.truths.values() if truth.note}
    notes += [f"There is no truth where {reason}." for reason in sorted(reasons)]
    header = ["scenario", "method", "estimand", "scale", "truth", "source"]
    header += [*(["limit", "left out"] if any_left_out else []), *_ERRORS.values()]
    return Table(header, rows, "Truths, and Monte Carlo errors", notes, keys=3)
