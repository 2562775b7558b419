"""The groups whose effects are drawn anew in each replicate, and what a formula can tell of them."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

import numpy as np

from simkit.data.layouts import layout_of, population_sample
from simkit.data.projection import ModelSpace, held_groups
from simkit.data.samples import expected_rows
from simkit.design.batch import GROUPED_ROW, distinct_rows
from simkit.language.formulas import Formula
from simkit.methods.protocol import CovariateSampling, Sampled
from simkit.study.process import KEEP, SET, Column, Drawn, Process, Regression
from simkit.study.resolved import Scenario

_SMALL_STRATUM = 10  # resampling within m rows shrinks a variance by (m - 1) / m


def redrawn_groups(process: Process, names: Iterable[str]) -> frozenset[str]:
    """Name the groups that have a fresh draw of something behind these variables."""
    variables = (process.variables[name] for name in process.ancestry(names) if name not in process.held)
    return frozenset(each.per for each in variables if isinstance(each, Drawn) and each.per)


@lru_cache(maxsize=256)
def groups_with_terms(process: Process, formula: Formula) -> frozenset[str]:
    """Name the groups that each have a coefficient, as centres and their regions have in C(centre)."""
    if not any(getattr(process.variables[name], "per", None) for name in process.ancestry(formula.variables)):
        return frozenset()
    return held_groups(ModelSpace(process, layout_of(process, formula), (), ()), [formula.outcome])


@lru_cache(maxsize=64)
def known_groups(scenario: Scenario) -> frozenset[str]:
    """Name the groups that some method knows by their labels, which a validation sample must meet again."""
    process = scenario.process
    drawn = [each for each in process.variables.values() if isinstance(each, Drawn)]
    read = set(process.formula.variables).union(*(method.formula.variables for method in scenario.methods))
    for variable in reversed(drawn):
        if variable.name in read and not variable.draws:
            read |= variable.parents
    by_label = frozenset(each.per for each in drawn if each.per and each.per in read)
    return by_label.union(*(groups_with_terms(process, method.formula) for method in scenario.methods))


def how_sampled(process: Process, formula: Formula) -> Sampled:
    if process.sampling.matched_by:
        return Sampled(whole=SET)
    within = (process.formula.outcome,) if process.sampling.cases else ()
    if not formula.has_strata:
        return Sampled(GROUPED_ROW if _has_random_rows(process, formula) else None, within)
    if any(getattr(process.variables[name], "per", None) for name in process.ancestry(formula.variables)):
        strata_alone = ModelSpace(process, layout_of(process, replace(formula, terms=())), formula.strata, ())
        if held_groups(strata_alone, [formula.outcome, *formula.right_side]):
            return Sampled(strata_are_groups=True)
    points = population_sample(process, {name for part in formula.strata for name in part.names})
    keys = [np.broadcast_to(part.evaluate(points.columns), points.shape)[0] for part in formula.strata]
    count = len(distinct_rows(keys, points.shape[1])[0])
    is_small = expected_rows(process)[1] < _SMALL_STRATUM * count and not formula.others
    return Sampled(within=within, has_small_strata=is_small)


def covariate_sampling(process: Process, formula: Formula, exposure: str) -> CovariateSampling:
    """Tell how the rows that a contrast averages over vary between replicates."""
    covariates = formula.covariates - {exposure}
    groups = redrawn_groups(process, {*covariates, KEEP})
    groups |= redrawn_groups(process, formula.variables) & groups_with_terms(process, formula)
    if _has_random_rows(process, formula, exposure):
        groups |= {GROUPED_ROW}
    thinned = KEEP in process.variables and KEEP not in process.held
    if covariates <= process.held and not (thinned or groups):
        return CovariateSampling(is_random=False)
    held = sorted(process.held.intersection(process.ancestry(covariates)))
    # If held rows differ in their chance of being kept, their spread is in part sampling variance after all.
    if process.sampling.by_outcome or (thinned and process.held.intersection(process.ancestry({KEEP}))):
        held = []
    return CovariateSampling(True, tuple(held), process.sampling.n if thinned else 0, tuple(sorted(groups)))


def _has_random_rows(process: Process, formula: Formula, exposure: str = "") -> bool:
    """Tell grouped data in which each row's trials share a draw: of a covariate, their number, or `keep`."""
    if not formula.others:
        return False
    behind = process.ancestry({*formula.variables, KEEP})
    drawn = {name for name in behind if process.variables[name].draws and name not in process.held}
    # A regression that is read only for its risk() adds no draw of its own.
    risks = {name for name in drawn if isinstance(process.variables[name], Regression)} - formula.variables
    is_resampled = process.resample and any(isinstance(process.variables[name], Column) for name in behind)
    return is_resampled or bool(drawn - risks - formula.outcome.names - {exposure})
