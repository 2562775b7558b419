"""Fit one model to one data set: a batch of one, through the kernels that studies use."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from pandas.api.types import is_numeric_dtype

from simkit.analysis.fitted import Fitted
from simkit.analysis.outcomes import code_outcome, label
from simkit.analysis.results import Fit
from simkit.analysis.sample import Sample, take_sample
from simkit.design.batch import CODED_OUTCOME
from simkit.design.layout import make_layout
from simkit.design.matrices import Design
from simkit.errors import SimkitError
from simkit.inference.estimates import Settings
from simkit.language.formulas import Formula, parse_formula
from simkit.methods.built_in import BuiltIn
from simkit.methods.protocol import Context, Data, Question
from simkit.models.registry import MODELS, make_settings
from simkit.study.table_columns import AFFIRMATIVE


def fit(
    formula: str,
    data: Any,
    model: str = "logistic",
    *,
    weights: Any = None,
    event: Any = None,
    order: Sequence[Any] | None = None,
    **options: Any,
) -> Fit:
    """Fit `formula` to a DataFrame, a mapping of columns or the table in a file.

    Rows with a missing value are left out. `weights`, a column's name or an array, says how many times
    each row counts. `event` is the level of a binary outcome that counts as 1, and `order` lists the levels
    of an ordinal or multinomial one. `options` are those of a study's method, such as `interval`.
    """
    settings = make_settings(model, **options)
    parsed = parse_formula(formula)
    return fit_sample(parsed, take_sample(parsed, data, weights), settings, event, order)


def fit_sample(
    formula: Formula,
    sample: Sample,
    settings: Settings,
    event: Any = None,
    order: Sequence[Any] | None = None,
) -> Fit:
    """Fit a model to rows that are already chosen and checked."""
    if sample.outcome_labels:
        event, order = _by_value_or_label(sample, event, order)
    outcome = code_outcome(sample.outcome, MODELS[settings.model], sample.source, event, order)
    layout = make_layout(formula, sample.batch, sample.levels)
    context = Context(
        layout=layout, outcome=outcome.kind, categories=max(2, len(outcome.labels)), is_one_data_set=True
    )
    estimator = BuiltIn(settings)
    questions = [Question("term", "", (term,)) for term in estimator.check(context)]
    data = Data(replace(sample.batch, columns=sample.batch.columns | {CODED_OUTCOME: outcome.y[None]}))
    _check_matched_weights(data.design(context), sample.source)
    answers = estimator.estimate(context, data, questions)
    return Fit(Fitted(sample, outcome, layout, answers.design, settings, answers.estimates))


def side_by_side(models: Sequence[str], own_options: Mapping[str, Any], **options: Any) -> list[Settings]:
    """Give each model the common options, and those of `own_options` that are its own."""
    own_options = {name: value for name, value in own_options.items() if value is not None}
    owned = {model: MODELS[model].options if model in MODELS else {} for model in models}
    # One that no model owns goes to them all, to be refused with the reason.
    strays = own_options.keys() - {name for names in owned.values() for name in names}
    return [
        make_settings(model, **options, **{k: v for k, v in own_options.items() if k in names or k in strays})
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
