"""Weight each row by how many it stands for. That adds no information, so errors are a sandwich."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from simkit.design.batch import Batch
from simkit.errors import OptionError, SimkitError
from simkit.language.expressions import Expression
from simkit.language.functions import numeric
from simkit.methods.protocol import Answers, Context, Data, Estimator, Question, Traits
from simkit.methods.step import Step, detail
from simkit.models.contract import Model
from simkit.numerics.arrays import Floats

EFFECTIVE_SIZE = Question("detail", "effective_size")


@dataclass(frozen=True, eq=False)
class SamplingWeights(Step):
    weight: Expression

    @staticmethod
    def model_options(
        model: Model | None, given: Mapping[str, Any], steps: Collection[str]
    ) -> dict[str, Any]:
        if model is None:
            cause = "it needs a built-in model. A function of your own can read the weights from its data"
        elif model.strata != "refused":
            cause = f"model {model.name!r} conditions on counts of rows, which cannot be weighted"
        elif given.get("algorithm") == "r_glm":
            cause = "R's glm would take the weights for numbers of rows. Leave out `algorithm`"
        elif "HC0" not in model.covariances:
            if "bootstrap" in steps:
                return {}
            cause = f"model {model.name!r} has no sandwich. Add `bootstrap`, or use a model such as logistic"
        elif given.get("covariance") == "model":
            cause = "the model's own covariance would take the weights for numbers of rows. Leave it out"
        elif given.get("interval") == "profile" or given.get("test", "wald") != "wald":
            cause = "a weighted likelihood gives no valid interval or test. Use wald, or `bootstrap`"
        else:
            return {"covariance": given.get("covariance", "HC0")}
        raise OptionError(f"with `sampling_weights`, {cause}.", "sampling_weights")

    @cached_property
    def traits(self) -> Traits:
        inner = self.inner.traits.reading(self.weight)
        return replace(inner, sampling_weights=self.weight, details=(*inner.details, EFFECTIVE_SIZE.name))

    def check(self, context: Context) -> tuple[str, ...]:
        if context.layout.formula.others:
            raise SimkitError(
                "with cbind(), `sampling_weights` may belong to whole groups or to their members, and the "
                "errors differ. Give each subject a row."
            )
        return self.inner.check(context)

    def can_answer(self, question: Question) -> bool:
        # The tests of fit are chi-squared only for counts of rows.
        return (question.kind != "test" or question.name == "joint") and self.inner.can_answer(question)

    @np.errstate(invalid="ignore")
    def estimate(self, context: Context, data: Data, questions: Sequence[Question]) -> Answers:
        # Predictions are scored on the same validation sample as those of the other methods.
        weighted = data.derived(("weights", self.weight), self._weighted, validation_too=False)
        answers = self.inner.estimate(context, weighted, questions)
        if EFFECTIVE_SIZE in questions:  # Kish's
            batch, weights = weighted.batch, weighted.batch.sampling_weights
            answers.inferences[EFFECTIVE_SIZE] = detail(batch.total(weights) ** 2 / batch.total(weights**2))
        return answers

    def large_sample(self, plain: Estimator) -> Estimator | None:
        inner = self.inner.large_sample(plain)
        return inner and replace(self, inner=inner)

    def in_words(self, context: Context) -> str:
        return f"Rows have the sampling weights {self.weight.text}."

    @np.errstate(invalid="ignore")
    def _weighted(self, batch: Batch) -> Batch:
        """Scale the weights to a mean of 1, so that a penalty and degrees of freedom go by the rows."""
        weightless = (numeric(self.weight.evaluate(batch.columns)) == 0) & batch.present
        if weightless.any():  # as in a subset, their levels are none of the model's
            batch = batch.keep_rows(batch.present & ~weightless)
        weights, counted = weights_of(self.weight, batch), replace(batch, weights=batch.row_weights)
        weights /= weights.max(axis=1, keepdims=True, initial=0.0)  # or their sum might overflow
        mean = counted.total(weights) / counted.total(1.0)
        return replace(counted, sampling_weights=np.where(weights > 0, weights / mean[:, None], 1.0))


def weights_of(weight: Expression, batch: Batch) -> Floats:
    """Give each row's weight, or refuse one that is negative or not finite."""
    weights = np.where(batch.row_weights > 0, numeric(weight.evaluate(batch.columns)), 0.0)
    if (wrong := ~np.isfinite(weights) | (weights < 0)).any():
        raise SimkitError(
            f"`sampling_weights` must be finite and not negative, but {weight.text} is "
            f"{weights[wrong][0]:.4g} in some rows."
        )
    return weights
