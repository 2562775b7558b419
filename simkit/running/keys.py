"""Hashes of all that a fit or a truth depends on, so that stored results are reused only while they hold."""

from functools import cache
from importlib.metadata import version

from simkit.language.formulas import FormulaText
from simkit.language.tree import spell
from simkit.models.registry import code_of
from simkit.numerics.random_streams import digest
from simkit.simulation.groups import known_groups
from simkit.simulation.plan import Pair, targets
from simkit.simulation.replicates import variables_read
from simkit.source_hash import source_hash
from simkit.study.process import portable_digest
from simkit.study.resolved import Scenario
from simkit.truths.rules import truth_inputs


def fit_key(scenario: Scenario, pair: Pair) -> str:
    """Key a method's rows for an estimand. No label, and no count of replicates, is part of it."""
    target, process = targets(scenario)[pair], scenario.process
    estimand = target.estimand
    names = variables_read(process, target) | process.selectors
    if scenario.replicates is None:  # the outcomes are numbered by the patterns of all that is analysed
        names |= process.analysed
    selects = process.sampling.by_outcome or process.require
    selection = (
        process.formula.definition if selects else "",
        process.require and spell(process.require.root),
    )
    validation = (process.validation, sorted(known_groups(scenario))) if estimand.kind == "metric" else ()
    method = target.analysis.method
    seed = process.seed if scenario.replicates or method.traits.is_random else None
    data = (
        seed,
        process.sampling,
        [process.identities[name] for name in sorted(names)],
        selection,
        validation,
    )
    # A user's function sees the order of the columns.
    fitted = (
        method.estimator.key(),
        method.formula.definition,
        method.traits.is_own_code and (list(process.variables), str(FormulaText(method.formula))),
        method.traits.reads_factors and dict(scenario.factors),
        target.analysis.block,
    )
    return portable_digest(_code("simkit.simulation.replicates"), data, fitted, target.question)


def truth_key(scenario: Scenario, pair: Pair) -> str:
    plain = scenario.method(pair[0]).traits.ordinary_model
    return portable_digest(_code("simkit.truths.rules"), code_of(str(plain)), truth_inputs(scenario, pair))


@cache
def _code(module: str) -> str:
    return digest(source_hash(module), *map(version, ("numpy", "scipy", "numba")))
