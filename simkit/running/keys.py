"""Hashes of all that a fit or a truth depends on, so that stored results are reused only while they hold."""

from functools import cache
from importlib.metadata import version

from simkit.language.tree import spell
from simkit.language.user_code import UserFunction
from simkit.numerics.compilation import fingerprint
from simkit.simulation.groups import known_groups
from simkit.simulation.plan import Pair, Target, targets
from simkit.simulation.replicates import variables_read
from simkit.study.process import Process, digest, portable_digest
from simkit.study.resolved import Scenario, Statsmodels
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
    asked = (
        estimand.kind,
        "" if estimand.kind == "term" else estimand.name,
        target.terms,
        estimand.of,
        estimand.values,
    )
    validation = (process.validation, sorted(known_groups(scenario))) if estimand.kind == "metric" else ()
    draws = scenario.replicates or isinstance(target.analysis.method.estimator, UserFunction)
    seed = process.seed if draws else None
    data = (
        seed,
        process.sampling,
        [process.identities[name] for name in sorted(names)],
        selection,
        validation,
    )
    return portable_digest(_code(), data, _method(process, target), asked, estimand.groups)


def truth_key(scenario: Scenario, pair: Pair) -> str:
    return portable_digest(_code(), truth_inputs(scenario, pair))


def _method(process: Process, target: Target) -> object:
    method = target.analysis.method
    estimator = method.estimator
    if isinstance(estimator, UserFunction):  # it sees the columns' order, and may call simkit.fit
        return (
            estimator.definition,
            estimator.imports.definition,
            list(process.variables),
            method.formula.definition,
            fingerprint("simkit.analysis.fitting"),
        )
    library = version("statsmodels") if isinstance(estimator, Statsmodels) else ""
    return estimator, library, method.level, method.formula.definition


@cache
def _code() -> str:
    return digest(fingerprint(__name__), *map(version, ("numpy", "scipy", "numba")))
