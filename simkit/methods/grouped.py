"""The step that a formula with cbind(events, others) implies. It comes before all the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from simkit.design.trials import as_trials
from simkit.errors import SimkitError
from simkit.methods.protocol import Answers, Context, Data, Estimator, Question
from simkit.methods.step import Step


@dataclass(frozen=True, eq=False)
class Grouped(Step):
    def check(self, context: Context) -> tuple[str, ...]:
        if self.traits.is_own_code:
            raise SimkitError(
                "a function gets the rows as they are drawn, and reads the counts itself. Give it a formula "
                "of its own, with the events alone on the left."
            )
        return self.inner.check(context)

    def estimate(self, context: Context, data: Data, questions: Sequence[Question]) -> Answers:
        formula = context.layout.formula
        trials = data.derived((formula.outcome, formula.others), partial(as_trials, formula))
        return self.inner.estimate(context, trials, questions)

    def large_sample(self, plain: Estimator) -> Estimator | None:
        inner = self.inner.large_sample(plain)
        return inner and replace(self, inner=inner)
