"""One scenario's data-generating process, and the keys that say when two are the same."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from simkit.errors import SimkitError
from simkit.language.distributions import DISTRIBUTIONS
from simkit.language.expressions import Expression
from simkit.language.formulas import Formula
from simkit.language.tree import Call, spell
from simkit.language.user_code import UserFunction
from simkit.numerics.random_streams import digest

KEEP = "(keep)"  # `keep` is drawn as one more variable, under a name that no study can use
SET = "set"  # the column that numbers matched sets
MAX_CELLS = 50_000_000  # rows times columns of one data set

_LONG_FRACTION = re.compile(r"\d+\.\d{7,}(?:e[-+]\d+)?")


def portable_digest(*parts: object) -> str:
    """Hash plain values with fractions to 12 digits, since the last bits of log(2) vary by processor."""
    return digest(_LONG_FRACTION.sub(lambda number: f"{float(number[0]):.12g}", repr(parts)))


def check_cells(rows: float, columns: int) -> None:
    """Refuse a data set that is too large to hold."""
    if rows > MAX_CELLS / max(columns, 1):
        shown = f"{rows:,.0f}" if rows < 1e15 else "so many"
        raise SimkitError(f"{shown} rows by {columns:,} columns is over the limit of {MAX_CELLS:,} cells.")


@dataclass(frozen=True, eq=False)
class Variable:
    name: str
    place: str  # in the study file, for messages

    @cached_property
    def parents(self) -> frozenset[str]:
        return frozenset()

    @cached_property
    def draws(self) -> int:
        """Count the random numbers that it takes for each row."""
        return 0

    def definition(self, digits: int) -> object:
        raise NotImplementedError


@dataclass(frozen=True, eq=False)
class Column(Variable):
    """A column of a table, a literal column or a fixed allocation."""

    values: NDArray[Any]
    contents: str  # their hash
    levels: tuple[Any, ...] = ()  # of a table's factor, in order

    def definition(self, digits: int) -> object:
        return self.contents


@dataclass(frozen=True, eq=False)
class Drawn(Variable):
    """An expression, with or without draws."""

    expression: Expression
    per: str | None = None

    @cached_property
    def parents(self) -> frozenset[str]:
        return self.expression.names | ({self.per} if self.per else frozenset())

    @cached_property
    def draw_calls(self) -> tuple[Call, ...]:
        return tuple(call for call in self.expression.special_calls if call.function in DISTRIBUTIONS)

    @cached_property
    def draws(self) -> int:
        return len(self.draw_calls)

    def definition(self, digits: int) -> object:
        return spell(self.expression.root, digits), self.per


@dataclass(frozen=True)
class Coefficient:
    """A term of a regression. The intercept's key is empty."""

    key: tuple[str, ...]  # the same for every spelling of the term
    category: int  # of a multinomial outcome; otherwise 1
    value: float
    column: Expression


@dataclass(frozen=True, eq=False)
class Regression(Variable):
    family: str
    link: str
    coefficients: tuple[Coefficient, ...]  # as listed, zeros included; sorted, so that sums have one order
    offset: Expression | None = None
    prevalence: float | None = None
    auc: float | None = None
    cap: bool = False
    cutpoints: tuple[float, ...] = ()
    categories: int = 2

    @cached_property
    def generating(self) -> tuple[Coefficient, ...]:
        return tuple(each for each in self.coefficients if each.value != 0)

    @cached_property
    def parents(self) -> frozenset[str]:
        names = [each.column.names for each in self.generating] + [self.offset.names if self.offset else ()]
        return frozenset().union(*names)

    @cached_property
    def draws(self) -> int:
        return 1

    def definition(self, digits: int) -> object:
        terms = tuple((float(each.category), each.value, each.column.root) for each in self.generating)
        solved = (self.prevalence or 0.0, self.auc or 0.0)
        rest = (self.offset.root if self.offset else 0.0, solved, self.cutpoints)
        return self.family, self.link, self.cap, self.categories, spell((terms, rest), digits)


@dataclass(frozen=True, eq=False)
class Computed(Variable):
    """A user's function of all earlier variables."""

    function: UserFunction
    earlier: tuple[str, ...]

    @cached_property
    def parents(self) -> frozenset[str]:
        return frozenset(self.earlier)

    @cached_property
    def draws(self) -> int:
        return 1

    def definition(self, digits: int) -> object:
        return self.function.definition, self.earlier


@dataclass(frozen=True)
class Correlation:
    members: tuple[str, ...]
    matrix: tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class Sampling:
    """How rows are chosen: `n`, or `events`, or `cases` and `controls`, which may be matched."""

    n: int = 0
    events: int = 0
    cases: int = 0
    controls: int = 0  # for each case, if matched
    matched_by: tuple[str, ...] = ()

    @property
    def by_outcome(self) -> bool:
        return not self.n


@dataclass(frozen=True, eq=False)
class Process:
    seed: int
    variables: Mapping[str, Variable]  # in the order of drawing
    sampling: Sampling
    formula: Formula  # the study's: it says what an event is, and judges separation for `require`
    blocks: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    correlations: tuple[Correlation, ...] = ()
    fixed: frozenset[str] = frozenset()
    resample: bool = False  # the table's rows are drawn with replacement
    require: Expression | None = None
    validation: int = 0
    analysed: frozenset[str] = frozenset()  # what any method's formula or steps read
    places: Mapping[str, str] = field(default_factory=dict)  # of the keys of `data`, and of `formula`
    original: Process | None = None  # the one that draws the data, if this has another `keep` for a truth

    @cached_property
    def held(self) -> frozenset[str]:
        """Name the variables that are the same in every replicate."""
        held = set(self.fixed)
        for name, variable in self.variables.items():
            if (
                not self.resample
                if isinstance(variable, Column)
                else not variable.draws and variable.parents <= held
            ):
                held.add(name)
        return frozenset(held)

    @cached_property
    def levels(self) -> dict[str, tuple[Any, ...]]:
        """Give the levels of the factors whose order a table has set."""
        columns = (each for each in self.variables.values() if isinstance(each, Column))
        return {column.name: column.levels for column in columns if column.levels}

    @cached_property
    def selectors(self) -> frozenset[str]:
        """Name the variables that decide which rows and data sets are analysed."""
        names = set(self.sampling.matched_by) | ({KEEP} & self.variables.keys())
        if self.sampling.by_outcome:
            names |= self.formula.outcome.names
        if self.require:
            names |= self.formula.variables | self.require.names
        return frozenset(names & self.variables.keys())

    @cached_property
    def stream_keys(self) -> dict[str, str]:
        """Key each variable's random stream. Constants count to 12 digits, so spelling does not matter."""
        return self._keys(12, {}, digest)

    @cached_property
    def identities(self) -> dict[str, str]:
        """Key each variable's distribution. Equal keys mean equal populations, in any scenario."""
        extras: dict[str, object] = {}
        for name, variable in self.variables.items():
            if name in self.fixed or isinstance(variable, Computed):  # their population is a drawn sample
                imports = variable.function.imports.definition if isinstance(variable, Computed) else ()
                extras[name] = (self.seed, self.sampling, name in self.fixed, imports)
            elif isinstance(variable, Column):
                extras[name] = (self.resample, variable.levels)
        return self._keys(17, extras, portable_digest)

    def copula_key(
        self, correlation: Correlation, digits: int = 12, hashed: Callable[..., str] = digest
    ) -> str:
        own = [self.variables[name].definition(digits) for name in correlation.members]
        return hashed(correlation.members, spell(correlation.matrix, digits), own)

    def ancestry(self, names: Iterable[str]) -> list[str]:
        """Give variables with all their ancestors, in the order of drawing."""
        wanted = set(names)
        for name in reversed(list(self.variables)):
            if name in wanted:
                wanted |= self.variables[name].parents
        return [name for name in self.variables if name in wanted]

    def descendants(self, ancestor: str) -> set[str]:
        found = {ancestor}
        for name, variable in self.variables.items():
            if not found.isdisjoint(variable.parents):
                found.add(name)
        return found - {ancestor}

    def _keys(self, digits: int, extras: Mapping[str, object], hashed: Callable[..., str]) -> dict[str, str]:
        copulas: dict[str, str] = {}
        for correlation in self.correlations:
            copulas |= dict.fromkeys(correlation.members, self.copula_key(correlation, digits, hashed))
        keys: dict[str, str] = {}
        for name, variable in self.variables.items():
            parents = sorted([keys[parent] for parent in variable.parents])
            keys[name] = hashed(
                name, variable.definition(digits), parents, copulas.get(name), extras.get(name)
            )
        return keys
