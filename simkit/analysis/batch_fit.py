"""`simkit.fit` on many replicates at once, as a batched function calls it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from simkit.analysis.fitted import settings_of
from simkit.design.batch import Batch
from simkit.design.frames import Replicates
from simkit.design.layout import Layout, make_layout
from simkit.design.matrices import Outcome
from simkit.design.trials import as_trials
from simkit.errors import SimkitError, unknown
from simkit.estimands.contrasts import CONTRASTS
from simkit.estimands.predictions import fitted_means
from simkit.estimands.rows import NUMBERS, Inference
from simkit.inference.estimates import STATUS_LABELS
from simkit.language.formulas import Factor, Formula
from simkit.language.functions import is_label, numeric
from simkit.methods.batched_function import CALLED_FROM
from simkit.methods.protocol import Context, Data, Estimator, Question
from simkit.methods.steps.subset import meets
from simkit.models.registry import MODELS
from simkit.numerics.arrays import Floats


def is_batch(data: Any) -> bool:
    if isinstance(data, Replicates):
        return True
    return isinstance(data, Mapping) and any(np.ndim(each) == 2 for each in data.values())


class BatchFit(dict[str, dict[str, Any]]):
    """Each term's `estimate`, `se`, `lower`, `upper`, `p_value` and `status`, as arrays over replicates."""

    def __init__(self, estimator: Estimator, formula: Formula, data: Any, weights: Any, seed: int) -> None:
        self.scale, self.level = estimator.traits.scale, estimator.traits.level
        self._estimator, self._model = estimator, MODELS[settings_of(estimator).model]
        names, shared = formula.variables | estimator.traits.variables, None
        if isinstance(data, Replicates) and weights is None and not formula.others:
            shared = data.source_of(names)  # which spares the study a second test for separation
        batch = shared.batch if shared else as_trials(formula, _batch_of(data, names, weights))
        analysed = batch.keep_rows(meets(subset, batch)) if (subset := estimator.traits.subset) else batch
        outcome, categories = self._outcome(formula, analysed)
        layout = _layout(formula, analysed, is_whole=subset is None)
        self._data, self._analysed = shared or Data(batch), analysed
        self._context = Context(layout=layout, outcome=outcome, categories=categories, seed=seed)
        questions = [Question.for_term(term) for term in estimator.check(self._context)]
        answers = estimator.estimate(self._context, self._data, questions)
        super().__init__({each.terms[0]: _as_mapping(answers.inferences[each]) for each in questions})

    def contrast(self, name: str, of: str, values: Sequence[Any] | None = None) -> dict[str, Any]:
        """Give a standardised contrast in the same form as a term. Ratios are logarithms."""
        self._check_predicts()
        if name not in CONTRASTS:
            raise SimkitError(unknown("contrast", name, CONTRASTS))
        if of not in self._context.layout.formula.covariates:
            raise SimkitError(unknown("covariate", of, self._context.layout.formula.covariates))
        if name == "odds_ratio" and self._context.outcome != "binary":
            raise SimkitError(
                "an odds ratio needs a binary outcome. Ask for a risk_ratio or risk_difference."
            )
        if values is None and np.isin(self._data.batch.columns[of], (0, 1)).all():
            values = 0, 1
        if values is None or len(values) != 2:
            raise SimkitError(f"say which two values of {of} to compare, as values=(reference, exposed).")
        pair = tuple(value if isinstance(value, str) else float(value) for value in values)
        question = Question("contrast", name, of=of, values=pair)
        return _as_mapping(
            self._estimator.estimate(self._context, self._data, [question]).inferences[question]
        )

    def means(self, data: Any) -> Floats:
        """Give the predicted risk of each row of each replicate of `data`; NaN where a fit is not finite."""
        self._check_predicts()
        layout = self._context.layout
        # A question that needs the whole fit, of which no more than the coefficients is read.
        whole = self._estimator.estimate(self._context, self._data, [Question("metric", "brier")])
        rows = _batch_of(data, layout.formula.covariates, None, len(self._data.batch.n_rows))
        design = layout.design(rows, self._analysed, np.zeros(rows.shape))
        return fitted_means(self._model.link, whole.estimates, design, whole.design)[0]

    def _check_predicts(self) -> None:
        if not self._model.predicts:
            raise SimkitError(
                f"model {self._model.name!r} gives no mean for a row. Use one such as logistic."
            )

    def _outcome(self, formula: Formula, batch: Batch) -> tuple[Outcome, int]:
        y = np.broadcast_to(numeric(formula.outcome.evaluate(batch.columns)), batch.shape)[batch.present]
        if formula.others or ((y == 0) | (y == 1)).all():
            return "binary", 2
        if not ((y >= 0) & (y == np.floor(y))).all():
            return "continuous", 2
        if "categories" not in self._model.outcomes:
            return "count", 2
        if y.min() > 0:
            raise SimkitError(f"a batch's categories are coded 0, 1, 2, ..., but the lowest is {y.min():g}.")
        return "categories", int(y.max()) + 1


def _layout(formula: Formula, batch: Batch, is_whole: bool) -> Layout:
    """Take the calling study's levels for each column that still has no other values."""
    study = CALLED_FROM.get()
    if study is None:
        return make_layout(formula, batch)
    levels = {}
    for name in formula.covariates & study.levels.keys():
        seen = set(np.broadcast_to(batch.columns[name], batch.shape)[batch.present].tolist())
        if seen.issubset(study.levels[name]):
            levels[name] = [level for level in study.levels[name] if is_whole or level in seen]
    if is_whole:
        for factor in formula.factors:
            known = study.layout.levels.get(factor)
            if (
                known
                and factor.coding == "C"
                and np.isin(factor.expression.evaluate(batch.columns), known).all()
            ):
                formula = _with_levels(formula, factor, known)
    return make_layout(formula, batch, levels)


def _with_levels(formula: Formula, factor: Factor, levels: tuple[Any, ...]) -> Formula:
    listed = replace(factor, levels=levels)
    return replace(
        formula,
        terms=tuple(tuple(listed if each == factor else each for each in term) for term in formula.terms),
    )


def _batch_of(data: Any, names: frozenset[str], weights: Any, replicates: int = 1) -> Batch:
    wanted = sorted(names | {weights} if isinstance(weights, str) else names)
    if lacking := [name for name in wanted if name not in data]:
        raise SimkitError(unknown("column", lacking[0], data))
    columns = {name: np.atleast_2d(data[name]) for name in wanted}
    counts = (
        None if weights is None else np.atleast_2d(data[weights] if isinstance(weights, str) else weights)
    )
    shapes = [each.shape for each in (*columns.values(), counts) if each is not None]
    try:
        count, rows = np.broadcast_shapes((replicates, 1), *shapes)
    except ValueError:
        raise SimkitError(
            f"the arrays must all be replicates by rows, but have the shapes {set(shapes)}."
        ) from None
    for name, column in columns.items():
        typed = np.asarray(column, dtype=object if is_label(column) else np.float64)
        columns[name] = np.broadcast_to(typed, (len(typed), rows))
    if counts is not None:
        counts = np.broadcast_to(np.asarray(counts, np.float64), (count, rows))
        if not (np.isfinite(counts) & (counts >= 0)).all():
            raise SimkitError("a weight says how many times its row counts, so it is 0 or more, and finite.")
    return Batch(columns, np.full(count, rows), counts)


def _as_mapping(inference: Inference) -> dict[str, Any]:
    return {name: getattr(inference, name).copy() for name in NUMBERS} | {
        "status": STATUS_LABELS[inference.status]
    }
