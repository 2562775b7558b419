"""The groups whose effects are drawn anew in each replicate, and what a formula can tell of them."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

from simkit.data.layouts import layout_of
from simkit.data.projection import ModelSpace, held_groups
from simkit.language.formulas import Formula
from simkit.methods.protocol import CovariateSampling, Sampled
from simkit.study.process import KEEP, SET, Drawn, Process
from simkit.study.resolved import Scenario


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
        return Sampled(sets=SET)
    within = (process.formula.outcome,) if process.sampling.cases else ()
    behind = process.ancestry(formula.variables)
    if not (formula.has_strata and any(getattr(process.variables[name], "per", None) for name in behind)):
        return Sampled(within=within)
    strata_alone = ModelSpace(process, layout_of(process, replace(formula, terms=())), formula.strata, ())
    return Sampled(None, within, bool(held_groups(strata_alone, [formula.outcome, *formula.right_side])))


def covariate_sampling(process: Process, formula: Formula, exposure: str) -> CovariateSampling:
    """Tell how the rows that a contrast averages over vary between replicates."""
    covariates = formula.covariates - {exposure}
    groups = redrawn_groups(process, {*covariates, KEEP})
    groups |= redrawn_groups(process, formula.variables) & groups_with_terms(process, formula)
    thinned = KEEP in process.variables and KEEP not in process.held
    if covariates <= process.held and not (thinned or groups):
        return CovariateSampling(is_random=False)
    held = (
        () if process.sampling.by_outcome else sorted(process.held.intersection(process.ancestry(covariates)))
    )
    return CovariateSampling(True, tuple(held), process.sampling.n if thinned else 0, tuple(sorted(groups)))
