"""Read the table of published figures, and tie each of its rows to one number of the study."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import pandas as pd

from simkit.errors import SimkitError, unknown
from simkit.files.data_files import Table, parse_table, read_bytes
from simkit.measures.builtin import MEASURES
from simkit.running.scenario_lookup import ScenarioFinder
from simkit.running.wanted_fits import Need, Pair
from simkit.study.resolved import Study

ADDED_COLUMNS = ("ours", "ours_mcse", "our_replicates", "second_look", "z", "z_limit", "agrees")
_REQUIRED = ("method", "measure", "value", "decimals", "replicates")
_OPTIONAL = ("estimand", "scenario", "known")
_MOST_ERRORS = 5


@dataclass(frozen=True, eq=False)
class PublishedCell:
    """One printed number."""

    need: Need
    pair: Pair
    measure: str
    value: float
    decimals: int
    replicates: float  # the paper's; infinite where it enumerated
    known: str  # why it is known not to reproduce


def read_cells(study: Study, needs: Sequence[Need]) -> tuple[pd.DataFrame, list[PublishedCell]]:
    """Give the study's published table and its cells. No row is ever skipped."""
    if study.published is None:
        raise SimkitError(
            f"study {study.name!r} has no figures to compare with. Name their table, as in "
            "`published: published.csv`."
        )
    source = str(study.published)
    table = parse_table(read_bytes(study.published), source)
    _check_columns(list(table.columns), study.factors, source)
    for name in ("value", "decimals"):
        table[name] = Table(source, table).numbers(table[name])
    by_label = {need.scenario.label: need for need in needs}
    finder = ScenarioFinder({label: need.scenario.factors for label, need in by_label.items()})
    cells, errors = [], []
    for row, entries in zip(table.index, table.to_dict("records"), strict=True):
        given = {name: value for name, value in entries.items() if not pd.isna(value)}
        try:
            chosen = {name: given[name] for name in (*study.factors, "scenario") if name in given}
            cells.append(_cell(given, by_label[finder.find(chosen)], study))
        except SimkitError as error:
            errors.append(f"{source}, row {row}: {error}")
    if errors:
        more = [f"{len(errors) - _MOST_ERRORS} more rows are at fault."] if len(errors) > _MOST_ERRORS else []
        raise SimkitError("\n".join(errors[:_MOST_ERRORS] + more))
    if all(cell.known for cell in cells):
        raise SimkitError(f"{source}: every row is marked as `known`, so nothing would be compared.")
    return table, cells


def _check_columns(columns: Sequence[str], factors: Sequence[str], source: str) -> None:
    valid = [*_REQUIRED, *_OPTIONAL, *factors]
    absent = [name.lower() for name in valid if name not in columns]
    for name in columns:
        # Other columns are notes, such as the paper's table number, unless they look like a slip.
        if name not in valid and get_close_matches(name.lower(), absent, cutoff=0.8):
            raise SimkitError(f"{source}: {unknown('column', name, set(valid) - set(columns))}")
        if name in ADDED_COLUMNS:
            raise SimkitError(f"{source}: the comparison adds a column {name!r} of its own. Rename yours.")
    for name in _REQUIRED:
        if name not in columns:
            raise SimkitError(f"{source} has no column {name!r}. It needs: {', '.join(_REQUIRED)}.")


def _cell(given: Mapping[str, Any], need: Need, study: Study) -> PublishedCell:
    for name in _REQUIRED:
        if name not in given:
            raise SimkitError(f"its {name} is empty. Fill it in, or delete the row.")
    measure, value, decimals = _label(given["measure"]), given["value"], given["decimals"]
    if measure not in MEASURES and measure not in study.measures:
        raise SimkitError(unknown("measure", measure, [*study.measures, *MEASURES]))
    if not float(decimals).is_integer() or abs(decimals) > 300:
        raise SimkitError(f"decimals must be the number of digits printed after the point, not {decimals}.")
    if not math.isclose(round(value, int(decimals)), value, rel_tol=1e-7):  # single precision passes
        raise SimkitError(f"the value {value} has more than the {decimals:.0f} decimals that the row states.")
    known = given.get("known", "")
    # A column of 0 and 1, or yes and no, must not excuse every row.
    if not isinstance(known, str) or known.lower() in ("no", "yes", "false", "true", "n", "y", "0", "1", "-"):
        raise SimkitError(
            f"known is {known!r}. Give the reason why the cell does not reproduce, or leave it empty."
        )
    if not known and measure in MEASURES and MEASURES[measure].unit == "share" and not 0 <= value <= 1:
        raise SimkitError(
            f"{measure} is a proportion, so it cannot be {value}. For a percentage, name a measure of "
            f"the study's own, such as `percent: 100 * {measure}`."
        )
    pair = _pair(given, need, study)
    return PublishedCell(need, pair, measure, value, int(decimals), _count(given["replicates"]), known)


def _pair(given: Mapping[str, Any], need: Need, study: Study) -> Pair:
    method = _label(given["method"])
    estimands = [estimand for label, estimand in need.fits if label == method]
    if not estimands:
        methods = dict.fromkeys(one.label for scenario in study.scenarios for one in scenario.methods)
        if method in methods:
            raise SimkitError(f"method {method!r} does not run in the scenario {need.scenario.label}.")
        raise SimkitError(unknown("method", method, methods))
    if "estimand" not in given:
        if len(estimands) > 1:
            raise SimkitError(f"it needs an estimand, one of: {', '.join(estimands)}.")
        return method, estimands[0]
    if (estimand := _label(given["estimand"])) not in estimands:
        raise SimkitError(unknown("estimand", estimand, estimands))
    return method, estimand


def _count(given: Any) -> float:
    if str(given).lower() == "exact":
        return math.inf
    count = pd.to_numeric(given, errors="coerce")
    # "1.000" from a spreadsheet would read as one replicate, with which anything agrees.
    if not (count >= 2 and float(count).is_integer()):
        raise SimkitError(
            f"replicates must be the paper's count, such as 1000, or `exact` if it enumerated, not {given!r}."
        )
    return float(count)


def _label(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)
