"""Find a scenario by the values of its factors, as a user would type them."""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from simkit.errors import SimkitError, unknown


class ScenarioFinder:
    """An index of scenarios, given as {label: factors}. `scenario` stands for the label itself."""

    def __init__(self, scenarios: Mapping[str, Mapping[str, Any]]) -> None:
        self._scenarios = scenarios
        self._labels: dict[str, dict[Any, set[str]]] = defaultdict(lambda: defaultdict(set))
        for label, factors in scenarios.items():
            for name, value in {**factors, "scenario": label}.items():
                self._labels[name][value].add(label)

    def find(self, wanted: Mapping[str, Any]) -> str:
        """Give the label of the one scenario that has these values."""
        matching = [self._with(name, value) for name, value in wanted.items()]
        labels = set.intersection(*matching) if matching else set(self._scenarios)
        if len(labels) == 1:
            return labels.pop()
        given = ", ".join(f"{name}={value}" for name, value in wanted.items())
        if not labels:
            raise SimkitError(f"no scenario has {given} together.")
        first, second = [label for label in self._scenarios if label in labels][:2]
        name = next(
            name for name, value in self._scenarios[first].items() if self._scenarios[second][name] != value
        )
        raise SimkitError(
            f"{len(labels)} scenarios {f'have {given}' if given else 'exist'}. "
            f"Say which by its factors, as in {name}={self._scenarios[first][name]}."
        )

    def _with(self, name: str, given: Any) -> set[str]:
        if name not in self._labels:
            raise SimkitError(unknown("factor", name, self._labels))
        levels = self._labels[name]
        if isinstance(next(iter(levels)), str):
            found = [level for level in levels if level == str(given)]
        else:
            number = _as_number(given)
            # A computed level, such as 0.1 + 0.2, is found by the digits that anyone would type.
            found = (
                [number] if number in levels else [x for x in levels if math.isclose(x, number, rel_tol=1e-9)]
            )
        if not found:
            shown = [level if isinstance(level, str) else f"{level:.12g}" for level in levels]
            listed = ", ".join(shown[:12]) + (", ..." if len(shown) > 12 else ".")
            raise SimkitError(f"no scenario has {name}={given}. Its values are: {listed}")
        return set().union(*(levels[level] for level in found))


def _as_number(given: Any) -> float:
    try:
        return float({"true": 1, "false": 0}.get(str(given).lower(), given))
    except TypeError, ValueError:
        return math.nan
