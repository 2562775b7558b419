"""Fit one model to one data set: a batch of one, through the kernels that studies use."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from simkit.analysis.batch_fit import BatchFit, is_batch
from simkit.analysis.fitted import Fitted, settings_of
from simkit.analysis.outcomes import Coded, code_outcome, label
from simkit.analysis.results import Fit
from simkit.analysis.sample import Sample, as_table, plain_sample, take_sample
from simkit.design.batch import CODED_OUTCOME, Batch
from simkit.design.layout import Layout, make_layout
from simkit.design.matrices import Design, Outcome
from simkit.errors import SimkitError
from simkit.estimands.rows import NUMBERS
from simkit.files.data_files import Table
from simkit.language.formulas import Formula, parse_for_columns
from simkit.language.tree import Name
from simkit.methods.built_in import BuiltIn
from simkit.methods.catalogue import STEPS
from simkit.methods.composing import built_in, steps_among, with_steps
from simkit.methods.fitting_ahead import CURRENT
from simkit.methods.protocol import Context, Data, Estimator, Question
from simkit.models.registry import MODELS
from simkit.study.table_columns import AFFIRMATIVE


def fit(
    formula: str,
    data: Any,
    model: str = "logistic",
    *,
    weights: Any = None,
    event: Any = None,
    order: Sequence[Any] | None = None,
    seed: int = 1,
    **options: Any,
) -> Any:
    """Fit `formula` to a DataFrame, a mapping of columns or the table in a file.

    Rows with a missing value are left out. `weights`, a column's name or an array, says how many times
    each row counts. `event` is the level of a binary outcome that counts as 1, and `order` lists the levels
    of an ordinal or multinomial one. `options` are those of a study's method, such as `interval`, and its
    steps, such as `bootstrap`, whose random numbers follow from `seed`.

    This gives a `Fit`, or a `BatchFit` if the columns are arrays of replicates by rows.
    """
    is_plain = isinstance(model, str) and all(isinstance(each, str | float) for each in options.values())
    estimator = _remembered(model, *options.items()) if is_plain else estimator_for(model, options)
    if not is_batch(data):
        return fit_each([estimator], formula, data, weights, event, order, seed)[0]
    if event is not None or order is not None:
        raise SimkitError("a batch's outcome is already coded, so it takes no `event` or `order`.")
    return BatchFit(estimator, _parsed(formula, data, estimator, weights), data, weights, seed)


@lru_cache(maxsize=256)
def _remembered(model: str, *options: tuple[str, Any]) -> Estimator:
    return estimator_for(model, dict(options))


def estimator_for(model: str, options: Mapping[str, Any]) -> Estimator:
    steps = steps_among(options)
    return with_steps(built_in(model, {k: v for k, v in options.items() if k not in STEPS}, steps), steps)


def fit_each(
    estimators: Sequence[Estimator],
    formula: str,
    data: Any,
    weights: Any = None,
    event: Any = None,
    order: Sequence[Any] | None = None,
    seed: int = 1,
) -> list[Fit]:
    """Fit estimators that have the same steps to the same rows."""
    if isinstance(seed, bool) or not isinstance(seed, Integral) or seed < 0:
        raise SimkitError(f"the seed must be a whole number, 0 or more, not {seed!r}.")
    traits, data = estimators[0].traits, data if isinstance(data, pd.DataFrame) else as_table(data)
    parsed = _parsed(formula, data.frame if isinstance(data, Table) else data, estimators[0], weights)
    sample = plain_sample(parsed, data) if weights is None and not traits.expressions else None
    sample = sample or take_sample(parsed, data, weights, traits)
    return [_fit_sample(parsed, sample, estimator, event, order, int(seed)) for estimator in estimators]


def _parsed(formula: str, columns: Any, estimator: Estimator, weights: Any) -> Formula:
    weighting = set(weight.names if (weight := estimator.traits.sampling_weights) else ())
    if isinstance(weights, str):
        weighting.add(weights)
    for each in estimator.traits.expressions:
        if each.text in columns and each.root != Name(each.text):
            raise SimkitError(
                f"{each.text} is a column, but reads as arithmetic. For the column, write `{each.text}`."
            )
    return parse_for_columns(formula, columns, weighting)


def _fit_sample(
    formula: Formula, sample: Sample, estimator: Estimator, event: Any, order: Sequence[Any] | None, seed: int
) -> Fit:
    if formula.others and (event is not None or order is not None):
        raise SimkitError("cbind() has the events first, so it takes no `event` or `order`.")
    if sample.outcome_labels:
        event, order = _by_value_or_label(sample, event, order)
    model = MODELS[settings_of(estimator).model]
    is_coded = sample.typed is None and event is None and order is None and "categories" not in model.outcomes
    if is_coded:
        outcome = Coded(sample.outcome_values, "binary", ("0", "1"))
    else:
        outcome = code_outcome(sample.outcome, model, sample.source, event, order)
    context = Context(
        layout=make_layout(formula, sample.batch, sample.levels),
        outcome=outcome.kind,
        categories=max(2, len(outcome.labels)),
        seed=seed,
        is_one_data_set=True,
    )
    terms = _questions(estimator, context.layout, context.outcome, context.categories)
    details = [Question("detail", name) for name in estimator.traits.details]
    data = Data(
        Batch(
            sample.batch.columns | {CODED_OUTCOME: outcome.y[None]}, sample.batch.n_rows, sample.batch.weights
        )
    )
    if formula.has_strata and not formula.others:
        _check_matched_weights(data.design(context), sample.source)
    if isinstance(estimator, BuiltIn):
        names, ahead = [each.terms[0] for each in terms], CURRENT.get() if is_coded else None
        estimates = ahead.estimates(estimator, context, sample.batch, names) if ahead else None
        estimates = estimates or estimator.fit(context, data, names, whole=True).estimates
        return Fit(Fitted(sample, outcome, estimator, context, data, data.design(context), estimates, {}))
    # Steps may replace what the model itself says.
    answers = estimator.estimate(context, data, [*terms, *details])
    found = {question.name: float(answers.inferences[question].estimate[0]) for question in details}
    given = [answers.inferences[term] for term in terms]
    numbers: dict[str, Any] = {
        name: np.stack([getattr(each, name) for each in given], axis=1) for name in NUMBERS
    }
    estimates = replace(answers.estimates, **numbers)
    return Fit(Fitted(sample, outcome, estimator, context, data, answers.design, estimates, found))


@lru_cache(maxsize=256)
def _questions(estimator: Estimator, layout: Layout, outcome: Outcome, categories: int) -> list[Question]:
    """Check that the estimator suits the formula, once for many data sets, and list its terms."""
    terms = estimator.check(Context(layout=layout, outcome=outcome, categories=categories))
    return [Question.for_term(term) for term in terms]


def side_by_side(models: Sequence[str], own_options: Mapping[str, Any], **options: Any) -> list[Estimator]:
    """Give each model the common options, and those of `own_options` that are its own."""
    own_options = {name: value for name, value in own_options.items() if value is not None}
    owned = {model: MODELS[model].options if model in MODELS else {} for model in models}
    # One that no model owns goes to them all, to be refused with the reason.
    strays = own_options.keys() - {name for names in owned.values() for name in names}
    return [
        estimator_for(model, options | {k: v for k, v in own_options.items() if k in names or k in strays})
        for model, names in owned.items()
    ]


def _by_value_or_label(sample: Sample, event: Any, order: Sequence[Any] | None) -> tuple[Any, Any]:
    """Let the levels of a labelled outcome be named either way."""
    labels = sample.outcome_labels
    if event is None and order is None and labels.get(0, "").casefold() in AFFIRMATIVE:
        raise SimkitError(
            f"{sample.source}: the outcome {sample.outcome.name!r} has the label {labels[0]!r} on 0, so its "
            "event is 0 by the labels and 1 by the values. Say which, with `event` (--event)."
        )
    if is_numeric_dtype(sample.outcome):
        levels = {text.casefold(): value for value, text in labels.items()}
    else:
        levels = {label(value): text for value, text in labels.items()}
        levels |= {text.casefold(): text for text in labels.values()}
    if event is not None:
        event = levels.get(label(event).casefold(), event)
    if order is not None:
        order = [levels.get(label(name).casefold(), name) for name in order]
    return event, order


def _check_matched_weights(design: Design, source: str) -> None:
    """Refuse weights that may count whole matched sets, as in a table of the four kinds of pair."""
    if design.strata is None or design.weights is None:
        return
    weights, strata = design.weights[0], np.unique(design.strata[0], return_inverse=True)[1]
    least = np.full(strata.max() + 1, np.inf)
    np.minimum.at(least, strata, weights)
    copies = weights / least[strata]
    # Like controls of one set may share a row, whose weight is then a multiple of the case's.
    one_case_each = (np.bincount(strata, copies * design.y[0]) == 1).all() and (copies % 1 == 0).all()
    if (least != 1).any() and (one_case_each or (copies == 1).all()):
        raise SimkitError(
            f"{source}: the weights have two readings. A weight of {least.max():g} throughout a stratum may "
            f"stand for {least.max():g} separate matched sets, or for one large stratum with that many "
            "copies of each row. Give each subject a row, with the number of its own set, and no weights."
        )
