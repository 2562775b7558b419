"""What a study needs of the store: the keys of each scenario's fits and truths."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from simkit.errors import SimkitError
from simkit.measures.custom import SUMMARY_COLUMNS, check_measures
from simkit.running.keys import fit_key, truth_key
from simkit.simulation import plan
from simkit.simulation.plan import Pair
from simkit.store.keys import Keys
from simkit.study.resolved import Scenario, Study
from simkit.truths.rules import check_truths


@dataclass(frozen=True, eq=False)
class Need:
    """The zero-based replicates start..stop-1 of a scenario's pairs, and their truths."""

    scenario: Scenario
    fits: Mapping[Pair, str]
    truths: Mapping[Pair, str]
    start: int
    stop: int


def check_columns(study: Study) -> None:
    """Refuse factors and measures that the summary could not hold."""
    for name in study.factors:
        if name.casefold() in SUMMARY_COLUMNS:
            raise SimkitError(
                f"{study.where('factors', name)}: the summary has a column {name.casefold()!r} of its own. "
                "Give this factor another name."
            )
    check_measures(study)


def need_of(scenario: Scenario) -> Need:
    """Check a scenario against its models, and give all that it needs."""
    pairs = plan.pairs(scenario)
    check_truths(scenario, pairs)
    fits = {pair: fit_key(scenario, pair) for pair in pairs}
    truths = {pair: truth_key(scenario, pair) for pair in pairs}
    return Need(scenario, fits, truths, 0, plan.replicate_count(scenario))


def share_of(needs: Iterable[Need], number: int, shards: int) -> list[Need]:
    """Give one shard its share. Each takes a slice of every scenario, so unequal costs spread evenly."""
    return [
        replace(
            need,
            truths=need.truths if place % shards == number - 1 else {},
            start=need.stop * (number - 1) // shards,
            stop=need.stop * number // shards,
        )
        for place, need in enumerate(needs)
    ]


def keys_of(needs: Iterable[Need]) -> Keys:
    fits: dict[str, int] = {}
    truths: dict[str, None] = {}
    for need in needs:
        truths.update(dict.fromkeys(need.truths.values()))
        for key in need.fits.values():
            fits[key] = max(need.stop, fits.get(key, 0))
    return Keys(fits=fits, truths=list(truths))
