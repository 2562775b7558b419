"""Resolve the rest of `data`: how rows are sampled, what is correlated, and what is held fixed."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np

from simkit.errors import SimkitError, unknown
from simkit.language.expressions import Expression, parse
from simkit.language.tree import Call, Name, Node
from simkit.study.process import Column, Computed, Correlation, Process, Sampling, check_cells
from simkit.study.schema import CorrelationEntry, DataEntry
from simkit.study.scope import Scope, finite
from simkit.study.variables import Variables

# What `require` may ask of a data set, beside sum() and mean() of its columns.
DATA_SET_FACTS = ("separated", "separation", "events", "nonevents", "n_events", "n_rows")


def resolve_sampling(data: DataEntry, scope: Scope, variables: Variables) -> Sampling:
    """Settle the sample sizes."""
    sizes = {}
    for key in ("n", "events", "cases", "controls"):
        if (given := getattr(data, key)) is not None:
            with scope.source.at("data", key):
                sizes[key] = scope.count(given)
    schemes = [*sizes, "matched"] if data.matched else [*sizes]
    if schemes not in ([], ["n"], ["events"], ["cases", "controls"], ["matched"]):
        raise SimkitError(
            f"it has {' and '.join(schemes)}. Give `n`, or `events`, or `cases` with `controls`, "
            "or `matched`."
        )
    resampled = bool(data.table and data.table.resample)
    lengths = {
        name: length
        for name, length in variables.lengths.items()
        if not (resampled and variables.defined[name].place == scope.source.where("data", "table"))
    }
    if resampled and lengths:
        raise SimkitError(f"{next(iter(lengths))!r} fixes the rows, so the table cannot be resampled.")
    if schemes not in ([], ["n"]) and (lengths or data.fixed):
        raise SimkitError(
            f"rows are sampled by their outcome, so {next(iter(lengths or data.fixed))!r} cannot be the same "
            "in "
            "every replicate. Draw it at random, or give a table `resample: true`."
        )
    if data.matched:
        with scope.source.at("data", "matched"):
            by = variables.members(data.matched.by)
            if not by:
                raise SimkitError("`by` needs a variable.")
            sampling = Sampling(0, 0, scope.count(data.matched.sets), scope.count(data.matched.controls), by)
    elif schemes in ([], ["n"]):
        sampling = Sampling(_cohort_size(sizes.get("n"), lengths or ({} if sizes else variables.lengths)))
    else:
        sampling = Sampling(
            sizes.get("n", 0), sizes.get("events", 0), sizes.get("cases", 0), sizes.get("controls", 0)
        )
    controls = sampling.controls * (sampling.cases if sampling.matched_by else 1)
    check_cells(sampling.n + sampling.events + sampling.cases + controls, len(variables.defined))
    return sampling


def _cohort_size(n: int | None, lengths: dict[str, int]) -> int:
    known = ({"n": n} if n else {}) | {f"the length of {name}": length for name, length in lengths.items()}
    if not known:
        raise SimkitError("the sample size is missing. Give `n`, or `events`, or `cases` with `controls`.")
    (first, size), *others = known.items()
    for other, length in others:
        if length != size:
            raise SimkitError(f"{first} is {size}, but {other} is {length}.")
    if size < 1:
        raise SimkitError(f"{first} is 0, so there are no rows.")
    return size


def resolve_correlations(
    entries: Sequence[CorrelationEntry], scope: Scope, variables: Variables
) -> tuple[Correlation, ...]:
    """Give one matrix for each set of variables that the entries link. A later entry overrides a pair."""
    pairs: dict[frozenset[str], float] = {}
    for place, entry in enumerate(entries):
        with scope.source.at("data", "correlations", str(place)):
            members = variables.members(entry.among)
            if len(set(members)) < len(members):
                raise SimkitError("it names a variable twice.")
            for name in members:
                variable = variables.defined[name]
                if variable.draws != 1 or isinstance(variable, Computed) or getattr(variable, "per", None):
                    raise SimkitError(f"{name!r} must hold exactly one draw for each row to be correlated.")
            matrix = _matrix(entry.value, len(members), scope)
            pairs |= {
                frozenset((members[i], members[j])): matrix[i][j]
                for i, j in combinations(range(len(members)), 2)
            }
    linked: dict[str, set[str]] = {}
    for first, second in (pair for pair, value in pairs.items() if value):
        if second not in linked.get(first, ()):
            merged = linked.get(first, {first}) | linked.get(second, {second})
            linked |= dict.fromkeys(merged, merged)
    return tuple(
        _correlation(members, pairs) for members in sorted({tuple(sorted(each)) for each in linked.values()})
    )


def _correlation(members: tuple[str, ...], pairs: dict[frozenset[str], float]) -> Correlation:
    matrix = tuple(
        tuple(1.0 if a == b else pairs.get(frozenset((a, b)), 0.0) for b in members) for a in members
    )
    if (smallest := np.linalg.eigvalsh(matrix)[0]) < 1e-10:
        raise SimkitError(
            f"the correlation matrix of {', '.join(members[:10])} is not positive definite (its smallest "
            "eigenvalue "
            f"is {smallest:.3g}). Move the correlations towards 0; "
            f"a common one must exceed {-1 / (len(members) - 1):.3g}."
        )
    return Correlation(members, matrix)


def _matrix(given: Any, size: int, scope: Scope) -> list[list[float]]:
    if isinstance(given, list):
        matrix = [list(scope.numbers(row)) for row in given]
        if len(matrix) != size or any(len(row) != size for row in matrix):
            raise SimkitError(f"the matrix must have {size} rows of {size} numbers, one for each variable.")
        if size and not (np.array_equal(matrix, np.transpose(matrix)) and (np.diag(matrix) == 1).all()):
            raise SimkitError("the matrix must be symmetric, with 1 on its diagonal.")
        return matrix
    root = scope.expression(given, frozenset({"ar1"}))
    if root.names:
        raise SimkitError(unknown("factor", min(root.names), scope.factors))
    decays = isinstance(root.root, Call) and root.root.function == "ar1"
    value = finite(root.root.arguments[0] if decays and isinstance(root.root, Call) else root.root, given)
    if not -1 < value < 1:
        raise SimkitError(
            f"a correlation lies between -1 and 1, not at {value:g}; it would not be positive definite."
        )
    return [[value ** (abs(i - j) if decays else i != j) for j in range(size)] for i in range(size)]


def check_fixed(process: Process) -> None:
    """Refuse a fixed variable that something random would have to follow."""
    for name in sorted(process.fixed):
        if isinstance(process.variables[name], Column) and process.resample:
            raise SimkitError(f"{name!r} comes from a resampled table. Set `resample: false` to hold it.")
        if parent := min(process.variables[name].parents - process.held, default=None):
            raise SimkitError(f"{name!r} depends on {parent!r}, so that must be fixed too.")
    for correlation in process.correlations:
        free = set(correlation.members) - process.fixed
        if free and process.fixed.intersection(correlation.members):
            raise SimkitError(f"{min(free)!r} is correlated with a fixed variable, so it must be fixed too.")


def resolve_require(given: Any, scope: Scope, variables: Variables) -> Expression | None:
    """Read the condition on whole data sets. Its own words come before factors of the same name."""
    factors = {name: value for name, value in scope.factors.items() if name not in DATA_SET_FACTS}
    condition = parse(str(given), frozenset({"sum", "mean"})).bind(factors)
    if isinstance(condition.root, float) and condition.root:
        return None
    for call in condition.special_calls:
        variables.check_names(Expression(call).names)
    for name in sorted(_outside_sums(condition.root) - set(DATA_SET_FACTS)):
        if name in variables.defined:
            raise SimkitError(
                f"it judges whole data sets, so write sum({name}) or mean({name}); `keep` judges rows."
            )
        raise SimkitError(unknown("name", name, [*DATA_SET_FACTS, *factors]))
    return condition


def _outside_sums(node: Node) -> set[str]:
    if isinstance(node, Call) and node.function not in ("sum", "mean"):
        return set().union(*map(_outside_sums, node.arguments))
    return {node.name} if isinstance(node, Name) else set()
