"""Check that a replicate's data, drawn again, are those behind its stored fits."""

import json

import numpy as np
lazy import pandas as pd

from simkit.errors import SimkitError
from simkit.running.keys import fit_key
from simkit.simulation import plan
from simkit.simulation.replicates import simulate
from simkit.store.folder import KEYS
from simkit.store.stored import Stored
from simkit.study.resolved import Scenario

_NEIGHBOURS = 8  # one replicate could have the same number of events by chance


def check_redrawn(stored: Stored, scenario: Scenario, replicate: int) -> None:
    """Refuse data that differ. No data are stored, so where the code has changed, refit and compare."""
    pairs, keys = plan.pairs(scenario), json.loads(stored.read_file(KEYS))["fits"]
    if all(fit_key(scenario, pair) in keys for pair in pairs):
        return
    start = max(replicate - _NEIGHBOURS, 0)
    stop = min(start + _NEIGHBOURS, plan.replicate_count(scenario))
    rows = stored.read_replicates([scenario.label], replicates=range(start + 1, stop + 1))
    earlier = {pair: cell for pair, cell in rows.groupby(["method", "estimand"]) if pair in pairs}
    again = simulate(scenario, start, stop, list(earlier)).rows
    # A fit that was since corrected differs on the same data, so one that agrees vouches for its variables.
    agreeing: set[str] = set()
    differing: set[str] = set() if earlier else {"the outcome"}
    for pair, cell in earlier.items():
        variables, now = scenario.method(pair[0]).formula.variables, again[pair]
        if not (_agree(cell["n_rows"], now.n_rows) and _agree(cell["n_events"], now.n_events)):
            differing |= variables
        elif (is_ok := (cell["status"] == "ok").to_numpy()).any():
            (agreeing if _agree(cell["estimate"][is_ok], now.estimate[is_ok]) else differing).update(
                variables
            )
    if unconfirmed := sorted(differing - agreeing):
        versions = ", ".join(f"{name} {version}" for name, version in stored.manifest["versions"].items())
        raise SimkitError(
            f"drawn again, the data of {', '.join(unconfirmed)} do not give the stored fits, so they may "
            f"not be the same. Install the versions that made these results ({versions}), or run the study "
            "again."
        )


def _agree(stored: pd.Series, now: np.ndarray) -> bool:
    return np.allclose(stored.to_numpy(float, na_value=np.nan), now, rtol=1e-6, atol=1e-8, equal_nan=True)
