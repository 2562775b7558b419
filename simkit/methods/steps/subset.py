"""Analyse only the rows that meet a condition."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from simkit.design.batch import Batch
from simkit.errors import SimkitError
from simkit.language.expressions import Expression
from simkit.language.functions import is_label
from simkit.methods.protocol import Answers, Context, Data, Estimator, Question, Traits
from simkit.methods.step import Step
from simkit.numerics.arrays import Flags


@dataclass(frozen=True, eq=False)
class Subset(Step):
    condition: Expression

    @cached_property
    def traits(self) -> Traits:
        return replace(self.inner.traits.reading(self.condition), subset=self.condition)

    def estimate(self, context: Context, data: Data, questions: Sequence[Question]) -> Answers:
        return self.inner.estimate(
            context, data.derived(("subset", self.condition), self._rows_of), questions
        )

    def large_sample(self, plain: Estimator) -> Estimator | None:
        return self.inner.large_sample(plain)  # limits are found on the subset's own population

    def in_words(self, context: Context) -> str:
        return f"Only the rows in which {self.condition.text} are analysed."

    def _rows_of(self, batch: Batch) -> Batch:
        return batch.keep_rows(meets(self.condition, batch))


def meets(condition: Expression, batch: Batch) -> Flags:
    """Flag the rows in which a condition holds. As in R, one that is missing does not."""
    values = np.broadcast_to(condition.evaluate(batch.columns), batch.shape)
    if is_label(values) or not ((values == 0) | (values == 1) | np.isnan(values))[batch.present].all():
        raise SimkitError(
            f"`subset` must be true or false in each row, but {condition.text} has other values. "
            'Write a comparison, such as age > 50 or sex == "f".'
        )
    return (values == 1) & batch.present
