"""A study with every factor filled in. Nothing after this point reads YAML or opens a user's file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from simkit.language.expressions import Expression
from simkit.language.formulas import Formula
from simkit.methods.protocol import Estimator, Traits
from simkit.study.process import Process
from simkit.study.source import Source

FactorValue = int | float | str
GivenTruth = float | str  # a number, "limit" or "none"


@dataclass(frozen=True)
class Method:
    """An analysis, applied to every replicate of a scenario."""

    label: str
    model: str  # as the study names it
    estimator: Estimator
    formula: Formula
    fallback: str | None = None
    drop_if: Expression | None = None
    place: str = field(default="", compare=False)  # in the study file, for messages

    @property
    def traits(self) -> Traits:
        return self.estimator.traits

    @property
    def variables(self) -> frozenset[str]:
        """Name what its formula and its steps read."""
        return self.formula.variables.union(*(each.names for each in self.traits.expressions))


@dataclass(frozen=True)
class Estimand:
    """What the methods are asked for."""

    label: str
    kind: Literal["term", "contrast", "metric", "test", "detail"]
    name: str  # the term, or which contrast, metric, test or detail
    of: str = ""  # a contrast's exposure
    values: tuple[Any, ...] = ()  # its reference and exposed values; none until they are given or chosen
    terms: tuple[str, ...] = ()  # of a joint test
    groups: int = 10  # of the Hosmer-Lemeshow test
    truth: GivenTruth | Mapping[str, GivenTruth] | None = None  # as given, perhaps by scale
    methods: tuple[str, ...] | None = None  # those that are asked for it; None for all
    population: str | None = None  # of a contrast: all or source, if the study says
    place: str = field(default="", compare=False)


@dataclass(frozen=True, eq=False)
class Scenario:
    """All that a worker needs. It pickles whole, with the user's functions and tables inside."""

    label: str  # such as "n=20, slope=0.5"; unique in its study
    factors: Mapping[str, FactorValue]
    process: Process
    methods: tuple[Method, ...]  # those whose `where` holds
    estimands: tuple[Estimand, ...] | None  # None: the formula's terms
    replicates: int | None  # None: enumerate every outcome

    def method(self, label: str) -> Method:
        return next(method for method in self.methods if method.label == label)

    def estimand(self, label: str) -> Estimand:
        if self.estimands is None:
            return Estimand(label, "term", label, place=self.process.places["formula"])
        return next(estimand for estimand in self.estimands if estimand.label == label)


@dataclass(frozen=True, eq=False)
class Study:
    """A checked study file."""

    name: str
    aim: str
    seed: int
    replicates: int | None  # None: enumerate every outcome
    factors: tuple[str, ...]  # every factor's name; each has one type (int, float or str) in all scenarios
    varying: tuple[str, ...]  # those that the study varies itself, and that tell its scenarios apart
    scenarios: tuple[Scenario, ...]
    measures: Mapping[str, str]
    failures: Literal["per_method", "listwise"]
    mcse: Literal["moment", "normal"]
    published: Path | None
    source: Source

    def where(self, *path: str) -> str:
        """Give the file and line of a key, to start an error message with."""
        return self.source.where(*path)
