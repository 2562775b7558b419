"""An estimator that is one fit of one formula, from whose coefficients every question is answered."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simkit.design.batch import Batch, constant_column, distinct_rows
from simkit.design.matrices import Design
from simkit.estimands.contrasts import PartlyHeld, standardised_contrast
from simkit.estimands.metrics import prediction_metric
from simkit.estimands.predictions import fitted_means, is_estimable
from simkit.estimands.rows import NUMBERS, Inference
from simkit.estimands.tests_of_fit import test_of_fit
from simkit.inference.estimates import Estimates, Status
from simkit.methods.protocol import Answers, Context, CovariateSampling, Data, Estimator, Question
from simkit.numerics.arrays import Codes, Flags, Floats


@dataclass
class Fits:
    """One model's fits to a batch."""

    estimates: Estimates
    drops_aliases: Flags | bool = True  # it leaves out aliased columns and still reports the rest
    predictions: tuple[Floats, Codes] | None = None  # risks and statuses, if it predicts by itself
    traceback: str = ""
    warned: Codes | None = None


class SingleFit(Estimator):
    @abstractmethod
    def fit(self, context: Context, data: Data, terms: Sequence[str], whole: bool) -> Fits:
        """Fit each replicate. `terms` need intervals and tests; a `whole` fit is needed for all else."""

    def estimate(self, context: Context, data: Data, questions: Sequence[Question]) -> Answers:
        questions = [question for question in dict.fromkeys(questions) if question.kind != "detail"]
        terms = [question.terms[0] for question in questions if _is_by_name(question)]
        fits = self.fit(context, data, terms, context.is_one_data_set or len(terms) < len(questions))
        inferences = {question: self._answer(context, data, fits, question) for question in questions}
        return Answers(inferences, data.design(context), fits.estimates, fits.traceback, fits.warned)

    def _answer(self, context: Context, data: Data, fits: Fits, question: Question) -> Inference:
        link, design, estimates = str(self.traits.link), data.design(context), fits.estimates
        if _is_by_name(question):
            return _term(context, fits, question.terms[0], link, design)
        match question.kind:
            case "contrast":
                batch, sampling = data.batch, question.covariates
                if data.estimates_only:
                    estimates, sampling = (
                        replace(estimates, covariance=None),
                        CovariateSampling(is_random=False),
                    )
                reference, exposed = (
                    context.layout.design(_with_value(batch, question.of, value), batch, design.y)
                    for value in question.values
                )
                labels = (
                    np.broadcast_to(batch.columns[name], batch.shape).ravel() for name in sampling.groups
                )
                groupings = [distinct_rows([each], len(each))[1].reshape(batch.shape) for each in labels]
                spread = sampling.is_random, self.traits.level, _partly_held(batch, sampling), groupings
                return standardised_contrast(
                    question.name, link, estimates, design, reference, exposed, *spread
                )
            case "metric":
                scored = data.design(context, scored=True)
                fits.predictions = fits.predictions or fitted_means(link, estimates, scored, design)
                return prediction_metric(question.name, *fits.predictions, scored)
        return test_of_fit(
            question.name, link, estimates, design, question.terms, question.groups, context.outcome
        )


def _is_by_name(question: Question) -> bool:
    """Tell what the fit itself reports: a term, or a contrast that a user's function returns."""
    return question.kind == "term" or (question.kind == "contrast" and bool(question.terms))


def category_and_column(term: str, link: str | None) -> tuple[int, str]:
    """Split a multinomial model's `2:x`. Any other term is its own column."""
    if link != "multinomial_logit":
        return 1, term
    category, _, column = term.partition(":")
    return int(category), column


def _term(context: Context, fits: Fits, term: str, link: str, design: Design) -> Inference:
    """Give a term's estimates, but for those that chance aliasing has made estimates of something else."""
    place, column = fits.estimates.terms.index(term), category_and_column(term, link)[1]
    inference = Inference(*[getattr(fits.estimates, name)[:, place] for name in (*NUMBERS, "status")])
    if column not in design.terms and link == "cumulative_logit":
        column = "Intercept"  # for which the cutpoints stand
    if context.is_one_data_set or column not in design.terms or not np.any(fits.drops_aliases):
        return inference
    aliased = ~is_estimable(design, column) & fits.drops_aliases
    if not aliased.any():
        return inference
    blank: dict[str, Any] = dict.fromkeys(vars(inference), np.nan) | {
        "status": np.int8(Status.NOT_IDENTIFIED)
    }
    return Inference(**{name: np.where(aliased, blank[name], each) for name, each in vars(inference).items()})


def _with_value(batch: Batch, name: str, value: Any) -> Batch:
    return replace(batch, columns=batch.columns | {name: constant_column(value, batch.shape[1])})


def _partly_held(batch: Batch, sampling: CovariateSampling) -> PartlyHeld | None:
    if not sampling.held:
        return None
    columns = (batch.columns[name] for name in sampling.held)
    keys = [column.astype(str) if column.dtype == object else column for column in columns]
    if not batch.present.all():
        keys.append(~batch.present)
    share = batch.n_rows / sampling.thinned_from if sampling.thinned_from else np.ones(len(batch.n_rows))
    return PartlyHeld(np.lexsort(np.broadcast_arrays(*keys), axis=1), share)
