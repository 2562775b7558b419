"""A step: an estimator that does something to the data, or to the answers, around another estimator."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from simkit.estimands.rows import Inference
from simkit.inference.estimates import Status
from simkit.language.expressions import Expression
from simkit.language.tree import spell
from simkit.methods.protocol import Context, Estimator, Question, Traits
from simkit.models.contract import Model
from simkit.numerics.arrays import Floats
from simkit.source_hash import source_hash


@dataclass(frozen=True, eq=False)
class Step(Estimator):
    """A subclass adds its options as fields, and `estimate`. What else it leaves alone is left to `inner`."""

    inner: Estimator

    @staticmethod
    def model_options(
        model: Model | None, given: Mapping[str, Any], steps: Collection[str]
    ) -> dict[str, Any]:
        """Refuse a model or options that make no sense with the step, and give those that it needs.

        `model` is None for statsmodels or a function, and `steps` names all the method's steps.
        """
        return {}

    @property
    def options(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)[1:]}

    @cached_property
    def traits(self) -> Traits:
        return self.inner.traits.reading(
            *(each for each in self.options.values() if isinstance(each, Expression))
        )

    def key(self) -> object:
        options = [
            spell(each.root) if isinstance(each, Expression) else each for each in self.options.values()
        ]
        return source_hash(type(self).__module__), tuple(options), self.inner.key()

    def check(self, context: Context) -> tuple[str, ...]:
        return self.inner.check(context)

    def can_answer(self, question: Question) -> bool:
        return self.inner.can_answer(question)

    def large_sample(self, plain: Estimator) -> Estimator | None:
        return None

    def in_words(self, context: Context) -> str:
        """Say what the step did, for the notes under a fit."""
        options = ", ".join(
            f"{name} = {getattr(value, 'text', value)}" for name, value in self.options.items()
        )
        return f"{type(self).__name__}: {options}."


def steps_of(estimator: Estimator) -> list[Step]:
    """List an estimator's steps, in the order in which they run."""
    return [estimator, *steps_of(estimator.inner)] if isinstance(estimator, Step) else []


def detail(values: Floats) -> Inference:
    """Give a step's by-product (R,) as an estimand's answer."""
    se, lower, upper, p_value = np.full((4, len(values)), np.nan)
    status = np.where(np.isfinite(values), Status.OK, Status.DEGENERATE).astype(np.int8)
    return Inference(values, se, lower, upper, p_value, status)
