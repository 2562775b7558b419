"""Write the true linear predictor as a combination of a method's columns, with the least set aside."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
lazy from scipy.sparse.csgraph import connected_components

from simkit.data.projection import (
    ModelSpace,
    Projection,
    combined_shares,
    independent_columns,
    is_spanned,
    project,
)
from simkit.data.regression import UNSOLVED, Solution, listed_intercept
from simkit.data.solving import solve
from simkit.errors import SimkitError
from simkit.language.expressions import Expression
from simkit.language.terms import factors_of, product_key
from simkit.language.tree import Call, Node
from simkit.numerics.arrays import Flags, Floats
from simkit.study.process import Regression
from simkit.truths.summands import collected, summands

CONSTANT = Expression(1.0, "Intercept")

_PREFIXES = frozendict({"ordinal": "cumulative_", "multinomial": "multinomial_"})
_MOST_FREE = 16  # terms whose every subset is tried


class Part(NamedTuple):
    """A summand of the true linear predictor, less the offset in the method's formula."""

    column: Expression
    number: float  # as listed, before `prevalence` and `auc` are solved
    kind: Literal["intercept", "slope", "offset"]

    def weight(self, solution: Solution) -> float:
        if self.kind == "intercept" and solution.intercept is not None:
            return solution.intercept
        return self.number * solution.scale if self.kind == "slope" else self.number


@dataclass(frozen=True, eq=False)
class TruePredictor:
    """The linear predictor of one category of the outcome, beside a method's model."""

    regression: Regression
    category: int
    space: ModelSpace

    @cached_property
    def left_out(self) -> list[Part]:
        """Give the fewest parts without which the rest is a combination of the model's columns."""
        kept = self._choices[0]
        return [part for part, keep in zip(self.projected, kept, strict=True) if not keep]

    def coefficient(self, term: str, solution: Solution, projection: Projection | None = None) -> float:
        """Give a term's coefficient in that combination, by the usual projection or by another."""
        direct = sum((part.weight(solution) for part in self._matched.get(term, ())), 0.0)
        if not self.projected:
            return direct
        projection = projection or self.projection
        weights = np.array([part.weight(solution) for part in self.projected]) * self._choices[0]
        place = self.space.terms.index(term)
        # A part that is a combination by itself is multiplied last, so that it keeps every digit.
        alone = is_spanned(self.projection)
        shares = [weights[index] * _shares_of(projection, index)[place] for index in np.flatnonzero(alone)]
        shares += [direct, combined_shares(projection, weights * ~alone)[place]]
        total = float(sum(shares))
        return total if abs(total) > 1e-10 * np.abs(shares).max() else 0.0

    def is_specified(self, term: str) -> bool:
        """Tell whether the regression says what a term's coefficient is, if only by listing it with 0."""
        if self.projected:
            place, together = self.space.terms.index(term), self._weights * ~is_spanned(self.projection)
            first, *others = (
                combined_shares(self.projection, together * kept)[place] for kept in self._choices
            )
            if not np.allclose(others, first, rtol=1e-9, atol=0):
                return False  # equally small choices disagree
        listed = [each for each in self.regression.coefficients if each.category == self.category]
        if any(self._term_of(each.column) == term for each in listed):
            return True
        if self.coefficient(term, UNSOLVED) != 0:
            return True
        return self._has_share(term, [CONSTANT, *(each.column for each in listed if each.value == 0)])

    def holds_intercept(self, term: str) -> bool:
        """Tell whether a term's coefficient moves with the intercept."""
        return self._has_share(term, [CONSTANT])

    def is_aliased(self, term: str) -> bool:
        """Tell whether a term's coefficient is not unique. A predictor in the formula's own terms has one."""
        return bool(self.projected and self.projection.aliased[self.space.terms.index(term)])

    @cached_property
    def projected(self) -> list[Part]:
        """Give the parts that are not simply columns of the model."""
        return [part for part in self._parts if self._term_of(part.column) is None]

    @cached_property
    def projection(self) -> Projection:
        return project(self.space, [part.column for part in self.projected])

    def solution(self) -> Solution:
        name = self.regression.name
        return solve(self.space.process, [name]).get(name, UNSOLVED)

    @cached_property
    def _parts(self) -> list[Part]:
        regression, intercept = self.regression, listed_intercept(self.regression, self.category)
        parts = [Part(CONSTANT, intercept, "intercept")] if intercept or regression.prevalence else []
        for each in regression.generating:
            if each.key and each.category == self.category:
                parts.append(Part(each.column, each.value, "slope"))
        own = summands(regression.offset.root) if regression.offset else {}
        fitted = (summands(Call("negative", (each.root,))) for each in self.space.layout.formula.offsets)
        for node, number in collected(term for each in (own, *fitted) for term in each.items()).items():
            names = " and ".join(sorted(Expression(node).names)) or "a constant"
            text = f"{names} in {'the' if node in own else 'its own'} offset"
            parts.append(Part(Expression(node, text), number, "offset"))
        return parts

    @cached_property
    def _matched(self) -> dict[str | None, list[Part]]:
        matched: dict[str | None, list[Part]] = {}
        for part in self._parts:
            matched.setdefault(self._term_of(part.column), []).append(part)
        return matched

    @cached_property
    def _weights(self) -> Floats:
        """Give the projected parts' numbers. They need solving only where parts may cancel each other."""
        residuals, noise = self.projection.residuals, self.projection.noise
        may_cancel = len(independent_columns(residuals, noise)) < np.sum(~is_spanned(self.projection))
        solution = self.solution() if may_cancel else UNSOLVED
        return np.array([part.weight(solution) for part in self.projected])

    @cached_property
    def _choices(self) -> list[Flags]:
        if not self.projected:
            return [np.zeros(0, bool)]
        return largest_combinations(self.projection, self._weights)

    def _has_share(self, term: str, columns: Iterable[Expression]) -> bool:
        matches = {column: self._term_of(column) for column in columns}
        if term in matches.values():
            return True
        others = [column for column, match in matches.items() if match is None]
        if not others:
            return False
        found, place = project(self.space, others), self.space.terms.index(term)
        return any(_shares_of(found, index)[place] for index in np.flatnonzero(is_spanned(found)))

    def _term_of(self, column: Expression) -> str | None:
        return self._terms_by_key.get(() if column == CONSTANT else product_key([column.root]))

    @cached_property
    def _terms_by_key(self) -> dict[tuple[str, ...], str]:
        """Key the model's columns as generating terms are keyed."""
        layout = self.space.layout
        terms: dict[tuple[str, ...], str] = {(): CONSTANT.text} if CONSTANT in self.space.implicit else {}
        for term, column in zip(layout.terms, layout.columns, strict=True):
            parts: list[Node] = []
            for factor, level in column:
                root = factor.expression.root
                root = root if level is None else Call("==", (root, level))
                parts += [Call("scale", (root,))] if factor.coding == "scale" else factors_of(root)
            terms[product_key(parts)] = term
        return terms


def generating_link(regression: Regression) -> str:
    """Name the link as the models do."""
    return _PREFIXES.get(regression.family, "") + regression.link


def largest_combinations(projection: Projection, weights: Floats) -> list[Flags]:
    """Flag the most parts whose weighted sum has no residual. Any further flags are equally large choices."""
    kept = is_spanned(projection) | (weights == 0)
    loose = np.flatnonzero(~kept)
    residuals = (projection.residuals * weights)[:, loose]
    noise = (projection.noise * np.abs(weights))[loose]
    basis = independent_columns(residuals, noise)
    if len(basis) == len(loose):
        return [kept]
    # Each residual in terms of the basis. Parts that are not linked here cannot help to cancel each other.
    lengths = np.linalg.norm(residuals, axis=0)
    relations = np.zeros((len(loose), len(loose)))
    relations[basis] = np.linalg.lstsq(residuals[:, basis] / lengths[basis], residuals / lengths)[0]
    count, sets = connected_components(np.abs(relations) > 1e-8, directed=False)
    ties = []
    for members in (np.flatnonzero(sets == number) for number in range(count)):
        best, *others = _cancelling(residuals[:, members], noise[members])
        kept[loose[members]] = best
        ties += [(loose[members], other) for other in others]
    choices = [kept]
    for places, other in ties:
        choices.append(kept.copy())
        choices[-1][places] = other
    return choices


def _cancelling(residuals: Floats, noise: Floats) -> Sequence[Flags]:
    """Give the largest subsets of these residuals that sum to 0."""
    if np.linalg.norm(residuals.sum(axis=1)) <= noise.sum():
        return [np.ones(len(noise), bool)]
    basis = independent_columns(residuals, noise)
    free = np.setdiff1d(np.arange(len(noise)), basis)
    if len(free) > _MOST_FREE:
        raise SimkitError(
            f"the {len(noise)} generating terms that the formula lacks repeat each other in too many ways "
            "to tell which of them it leaves out."
        )
    # A choice among the free residuals leaves only one way for those of the basis to cancel it.
    subsets = np.zeros((2 ** len(free), len(noise)), bool)
    subsets[:, free] = list(product((False, True), repeat=len(free)))
    relations = np.linalg.lstsq(residuals[:, basis], residuals[:, free])[0]
    subsets[:, basis] = subsets[:, free] @ relations.T < -0.5
    compact = np.linalg.qr(residuals, mode="r")
    subsets = subsets[np.linalg.norm(subsets @ np.transpose(compact), axis=1) <= subsets @ noise]
    sizes = subsets.sum(axis=1)
    return list(subsets[sizes == sizes.max()])


def _shares_of(projection: Projection, index: int | np.integer) -> Floats:
    return combined_shares(projection, 1.0 * (np.arange(len(projection.noise)) == index))
