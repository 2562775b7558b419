"""What every way of estimating has in common. It turns a batch of replicates into answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from simkit.design.batch import CODED_OUTCOME, Batch
from simkit.design.layout import Layout
from simkit.design.matrices import Design, Outcome
from simkit.errors import SimkitError
from simkit.estimands.rows import Inference
from simkit.inference.estimates import Estimates
from simkit.language.expressions import Expression
from simkit.numerics.arrays import Codes


@dataclass(frozen=True)
class Traits:
    """What planning and truths need to know of an estimator."""

    scale: str  # of its coefficients
    link: str | None  # None where simkit cannot tell, as for a user's function on a scale of its own
    level: float
    outcomes: tuple[Outcome, ...] = ("binary", "count", "continuous", "categories")
    variables: frozenset[str] = frozenset()  # that it reads beyond its formula
    is_random: bool = False
    is_own_code: bool = False  # it sees every variable, and may report terms of its own invention
    limit_model: str | None = None  # the plain model with the same limit as n grows
    ordinary_model: str | None = None  # the plain model with its link, whether or not their limits agree
    is_marginal: bool = False  # like GEE, it aims at the ordinary model's limit by other means
    is_consistent: bool = False  # it converges to the coefficients whenever its model is right
    random_intercept: str | None = None  # the groups of a mixed model
    groups: str | None = None  # the variable within whose values it takes rows to be dependent
    expressions: tuple[Expression, ...] = ()  # over rows, that its steps read
    subset: Expression | None = None
    sampling_weights: Expression | None = None
    details: tuple[str, ...] = ()  # its steps' by-products
    reads_factors: bool = False
    is_batched: bool = False  # it needs each block of replicates whole
    r_versions: tuple[tuple[str, str], ...] = ()  # of R and the packages that it uses

    def reading(self, *expressions: Expression) -> Traits:
        variables = self.variables.union(*(each.names for each in expressions))
        return replace(self, variables=variables, expressions=(*expressions, *self.expressions))


class Sampled(NamedTuple):
    """How a study samples its rows, which a resample must follow."""

    whole: str | None = None  # the column that numbers what is drawn whole, such as matched sets
    within: tuple[
        Expression, ...
    ] = ()  # whose counts are fixed, as the outcome's are in a case-control study
    strata_are_groups: bool = False  # the formula's strata hold a `per` effect
    has_small_strata: bool = False


class CovariateSampling(NamedTuple):
    """How the rows that a contrast averages over vary between replicates."""

    is_random: bool = True
    held: tuple[str, ...] = ()  # variables behind them that do not
    thinned_from: int = 0  # the number of held rows, if a random `keep` leaves only some
    groups: tuple[str, ...] = ()  # whose rows share a draw


class Question(NamedTuple):
    """An estimand, in one method's terms."""

    kind: str  # term, contrast, metric, test or detail
    name: str
    terms: tuple[
        str, ...
    ] = ()  # its names for the term, for those of a joint test, or for a returned contrast
    of: str = ""
    values: tuple[Any, ...] = ()
    groups: int = 10
    covariates: CovariateSampling = CovariateSampling()

    @classmethod
    def for_term(cls, term: str) -> Question:
        return cls("term", "", (term,))


@dataclass(frozen=True, eq=False, kw_only=True)
class Context:
    """A formula's columns, and the facts about the data that hold in every replicate."""

    layout: Layout
    outcome: Outcome
    categories: int
    seed: int = 0
    stream: tuple[object, ...] = ()  # gives each scenario's estimators their own random numbers
    shared_stream: tuple[object, ...] = ()  # the same for all methods with one outcome, as for resamples
    levels: Mapping[str, Sequence[Any]] = frozendict()  # of factors whose order is not alphabetical
    is_one_data_set: bool = False  # every coefficient is then reported as R would, whatever is aliased
    is_enumerated: bool = False
    factors: Mapping[str, Any] = frozendict()  # the scenario's, for a user's function
    block: int = 1  # so many consecutive replicates go to a batched function together
    sampled: Sampled | None = None  # None for real data


@dataclass(eq=False)
class Data:
    """Consecutive replicates, with the design matrices that their methods share."""

    batch: Batch
    start: int = 0
    validation: Batch | None = None
    estimates_only: bool = False  # no error, interval or test of a term or contrast will be read
    _designs: dict[Any, Design] = field(default_factory=dict, init=False)
    _derived: dict[Any, Data] = field(default_factory=dict, init=False)

    def derived(self, key: object, change: Callable[[Batch], Batch], validation_too: bool = True) -> Data:
        """Change the batches, once for all the methods that give this `key`."""
        if key not in self._derived:
            validation = change(self.validation) if self.validation and validation_too else self.validation
            self._derived[key] = replace(self, batch=change(self.batch), validation=validation)
        return self._derived[key]

    def design(self, context: Context, scored: bool = False) -> Design:
        """Give the design that is fitted, or the one on which predictions are `scored`."""
        batch = self.validation if scored and self.validation else self.batch
        key = (context.layout, context.categories, batch)
        if key not in self._designs:
            design = context.layout.design(batch, self.batch, categories=context.categories)
            _check_outcome(design, batch, context)
            self._designs[key] = design
        return self._designs[key]


class Answers(NamedTuple):
    inferences: dict[Question, Inference]
    design: Design  # that was fitted
    estimates: Estimates
    traceback: str = ""  # of the first exception that someone else's code raised
    warned: Codes | None = None  # (R,): 1 where R gave a warning


class Estimator(ABC):
    """A single fit, or a step around another estimator."""

    @property
    @abstractmethod
    def traits(self) -> Traits: ...

    @abstractmethod
    def key(self) -> object:
        """Give plain values that change whenever its results could, its own code included."""

    @abstractmethod
    def check(self, context: Context) -> tuple[str, ...]:
        """Refuse a formula or an outcome that does not suit it, and give the terms that it reports."""

    @abstractmethod
    def can_answer(self, question: Question) -> bool:
        """Tell whether it has what a contrast, metric or test needs."""

    @abstractmethod
    def estimate(self, context: Context, data: Data, questions: Sequence[Question]) -> Answers:
        """Answer for each replicate, with bits that depend on no other replicate or question."""

    def large_sample(self, plain: Estimator) -> Estimator | None:
        """Wrap a plain model in whatever of this estimator still matters as n grows; None if unknown."""
        return plain


def _check_outcome(design: Design, batch: Batch, context: Context) -> None:
    """The outcome's kind was judged on points of the population, which can miss a rare value."""
    if context.outcome == "continuous" or CODED_OUTCOME in batch.columns:
        return
    y, most = design.y, np.inf if context.outcome == "count" else context.categories - 1
    odd = (y != 0) & (y != 1)
    if odd.any() and (odd := odd & batch.present & ((y < 0) | (y > most) | (y != np.floor(y)))).any():
        raise SimkitError(
            f"the outcome is {y[odd][0]:g} in a few rows, "
            f"though nearly always a whole number from 0 to {most:g}."
        )
