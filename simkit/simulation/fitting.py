"""Fit one method to a batch, and turn its coefficients into each estimand's rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from simkit.data.base_rows import distinct_rows
from simkit.design.batch import Batch, constant_column
from simkit.design.layout import Layout
from simkit.design.matrices import Design
from simkit.errors import SimkitError
from simkit.estimands.contrasts import PartlyHeld, standardised_contrast
from simkit.estimands.metrics import prediction_metric
from simkit.estimands.predictions import fitted_means, is_estimable
from simkit.estimands.rows import Inference, Rows
from simkit.estimands.tests_of_fit import test_of_fit
from simkit.inference.estimates import Estimates, Request, Separation, Settings, Status
from simkit.inference.separation import separation_of
from simkit.language.formulas import Formula
from simkit.language.user_code import UserFunction
from simkit.models.registry import fit_model
from simkit.numerics.arrays import Floats, Integers
from simkit.simulation.fits import Fits
from simkit.simulation.groups import groups_with_terms, redrawn_groups
from simkit.simulation.plan import Analysis, Target, category_and_column
from simkit.simulation.statsmodels_fits import fit_statsmodels
from simkit.simulation.user_fits import fit_user_function
from simkit.study.process import KEEP, Process
from simkit.study.resolved import Estimand


@dataclass
class Data:
    """Consecutive replicates, with the design matrices that their methods share."""

    process: Process
    start: int
    batch: Batch
    redraws: Integers
    weight: Floats | None
    validation: Batch | None
    tracebacks: dict[str, str]
    _designs: dict[Any, Design] = field(default_factory=dict)

    def design(self, analysis: Analysis, scored: bool = False) -> Design:
        """Give the design that is fitted, or the one on which predictions are `scored`."""
        batch = self.validation if scored and self.validation else self.batch
        key = (analysis.layout, analysis.categories, batch)
        if key not in self._designs:
            design = analysis.layout.design(batch, self.batch, categories=analysis.categories)
            _check_outcome(design, batch, analysis)
            self._designs[key] = design
        return self._designs[key]


def fit_targets(data: Data, targets: Sequence[Target]) -> list[Rows]:
    """Give the rows of each target. All belong to one method, which is fitted once."""
    analysis = targets[0].analysis
    design, fits = data.design(analysis), _fit(data, targets)
    if fits.traceback:
        data.tracebacks.setdefault(analysis.method.label, fits.traceback)
    if fits.predictions is None and any(target.estimand.kind == "metric" for target in targets):
        scored = data.design(analysis, scored=True)
        fits.predictions = fitted_means(str(analysis.method.link), fits.estimates, scored, design)
    facts = _facts(data, analysis, design, fits.estimates)
    return [Rows(**vars(_inference(data, target, fits)), **facts) for target in targets]


def _fit(data: Data, targets: Sequence[Target]) -> Fits:
    analysis = targets[0].analysis
    method, design, estimator = analysis.method, data.design(analysis), analysis.method.estimator
    terms = [target.terms[0] for target in targets if target.estimand.kind == "term"]
    whole_fit = len(terms) < len(targets)
    if isinstance(estimator, Settings):
        estimates = fit_model(design, estimator, Request(frozenset(terms), whole_fit))
        return Fits(estimates, drops_aliases=estimator.algorithm != "r_glm")  # that one says what R would
    if isinstance(estimator, UserFunction):
        scored = (data.validation or data.batch) if whole_fit else None
        fits = fit_user_function(estimator, method, data.process, data.batch, data.start, terms, scored)
    else:
        fits = fit_statsmodels(estimator, method, design, data.batch, analysis.terms)
    if analysis.outcome == "binary":
        fits.estimates.separation = separation_of(design)
    return fits


def term_inference(estimates: Estimates, term: str) -> Inference:
    place = estimates.terms.index(term)
    return Inference(*[getattr(estimates, each.name)[:, place] for each in fields(Inference)])


def at_both_values(layout: Layout, batch: Batch, estimand: Estimand, y: Floats) -> list[Design]:
    """Give the designs with everyone at a contrast's reference value, and with everyone exposed."""
    designs = []
    for value in estimand.values:
        column = constant_column(value, batch.shape[1])
        designs.append(layout.design(replace(batch, columns=batch.columns | {estimand.of: column}), batch, y))
    return designs


def _inference(data: Data, target: Target, fits: Fits) -> Inference:
    analysis, estimand, estimates = target.analysis, target.estimand, fits.estimates
    method, design = analysis.method, data.design(analysis)
    link = str(method.link)
    match estimand.kind:
        case "term":
            return _unless_aliased(fits, target, design)
        case "contrast":
            reference, exposed = at_both_values(analysis.layout, data.batch, estimand, design.y)
            covariates = method.formula.covariates - {estimand.of}
            random, held = _sampling_of_covariates(data, covariates)
            groupings = _groupings(data, method.formula, covariates)
            random = random or bool(groupings)
            return standardised_contrast(
                estimand.name,
                link,
                estimates,
                design,
                reference,
                exposed,
                random,
                method.level,
                held,
                groupings,
            )
        case "metric":
            means, status = fits.predictions
            return prediction_metric(estimand.name, means, status, data.design(analysis, scored=True))
    return test_of_fit(
        estimand.name, link, estimates, design, target.terms, estimand.groups, analysis.outcome
    )


def _sampling_of_covariates(data: Data, covariates: frozenset[str]) -> tuple[bool, PartlyHeld | None]:
    """Tell whether the rows that a contrast averages over vary between replicates, and what does not."""
    process, batch = data.process, data.batch
    thinned = KEEP in process.variables and KEEP not in process.held
    if covariates <= process.held and not thinned:
        return False, None
    held = [batch.columns[name] for name in sorted(process.held.intersection(process.ancestry(covariates)))]
    if not held or process.sampling.by_outcome:
        return True, None
    keys = [column.astype(str) if column.dtype == object else column for column in held]
    keys += [~batch.present] * (KEEP in process.variables)
    order = np.lexsort(np.broadcast_arrays(*keys), axis=1)
    return True, PartlyHeld(
        order, batch.n_rows / process.sampling.n if thinned else np.ones(len(batch.n_rows))
    )


def _groupings(data: Data, formula: Formula, covariates: frozenset[str]) -> list[Integers]:
    """Code the groups whose fresh draws move the predictions, through covariates, `keep` or their terms."""
    process, batch = data.process, data.batch
    names = redrawn_groups(process, {*covariates, KEEP})
    names |= redrawn_groups(process, formula.variables) & groups_with_terms(process, formula)
    labels = (np.broadcast_to(batch.columns[name], batch.shape).ravel() for name in sorted(names))
    return [distinct_rows([each], len(each))[1].reshape(batch.shape) for each in labels]


def _unless_aliased(fits: Fits, target: Target, design: Design) -> Inference:
    """Give a term's estimates, but for those that chance aliasing has made estimates of something else."""
    inference = term_inference(fits.estimates, target.terms[0])
    column = category_and_column(target.terms[0], target.analysis)[1]
    if column not in design.terms and target.analysis.method.link == "cumulative_logit":
        column = "Intercept"  # for which the cutpoints stand
    if column not in design.terms or not np.any(fits.drops_aliases):
        return inference
    aliased = ~is_estimable(design, column) & fits.drops_aliases
    if not aliased.any():
        return inference
    blank: dict[str, Any] = dict.fromkeys(vars(inference), np.nan)
    blank["status"] = np.int8(Status.NOT_IDENTIFIED)
    return Inference(**{name: np.where(aliased, blank[name], each) for name, each in vars(inference).items()})


def _facts(data: Data, analysis: Analysis, design: Design, estimates: Estimates) -> dict[str, Any]:
    batch, separation = data.batch, estimates.separation
    if analysis.outcome != "binary":
        separation = np.full_like(separation, Separation.NOT_APPLICABLE)
    if "totals" not in design.shared:
        whole = batch.weights is None and (batch.n_rows == batch.shape[1]).all()
        rows = batch.n_rows if batch.weights is None else batch.total(1.0).astype(np.int64)
        design.shared["totals"] = rows, design.y.sum(axis=1) if whole else batch.total(design.y)
    n_rows, n_events = design.shared["totals"]
    if analysis.outcome not in ("binary", "count"):
        n_events = np.full(len(n_rows), np.nan)
    return {
        "separation": separation,
        "n_rows": n_rows,
        "n_events": n_events,
        "redraws": data.redraws,
        "weight": data.weight,
    }


def _check_outcome(design: Design, batch: Batch, analysis: Analysis) -> None:
    """The outcome's kind was judged on points of the population, which can miss a rare value."""
    if analysis.outcome == "continuous":
        return
    y, most = design.y, np.inf if analysis.outcome == "count" else analysis.categories - 1
    odd = (y != 0) & (y != 1)
    if odd.any() and (odd := odd & batch.present & ((y < 0) | (y > most) | (y != np.floor(y)))).any():
        raise SimkitError(
            f"the outcome is {y[odd][0]:g} in a few rows, "
            f"though nearly always a whole number from 0 to {most:g}."
        )
