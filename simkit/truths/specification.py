"""How a method's model stands to the regression that made its outcome."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from simkit.data.possible_rows import PossibleRows
from simkit.data.projection import ModelSpace, held_groups, is_spanned, project
from simkit.language.expressions import Expression
from simkit.language.tree import Call, Name, Node
from simkit.simulation.plan import Analysis
from simkit.study.process import KEEP, SET, Drawn, Process, Regression
from simkit.truths.generating import CONSTANT, Part, TruePredictor, generating_link


@dataclass(frozen=True, eq=False)
class Specification:
    process: Process
    analysis: Analysis
    regression: Regression

    @cached_property
    def predictors(self) -> dict[int, TruePredictor]:
        """Give the true linear predictor of each category but the first, or the only one."""
        count = self.regression.categories if self.regression.family == "multinomial" else 2
        return {
            category: TruePredictor(self.regression, category, self.space) for category in range(1, count)
        }

    @cached_property
    def left_out(self) -> list[Part]:
        return [part for predictor in self.predictors.values() for part in predictor.left_out]

    @property
    def left_out_text(self) -> str:
        return ", ".join(dict.fromkeys(part.column.text for part in self.left_out))

    @property
    def has_generating_link(self) -> bool:
        return self.analysis.method.traits.link == generating_link(self.regression)

    @property
    def is_selected_by_outcome(self) -> bool:
        return bool(self.process.sampling.cases) or self._is_behind({KEEP})

    @property
    def is_right(self) -> bool:
        """Tell a model that holds the whole linear predictor, and nothing that is drawn from the outcome."""
        covariates = self.analysis.method.formula.covariates
        return self.has_generating_link and not self._is_behind(covariates) and not self.left_out

    @cached_property
    def is_right_in_sample(self) -> bool:
        """Tell a model that is also right for the rows as sampled, but for the intercept among cases."""
        process, regression, sampling = self.process, self.regression, self.process.sampling
        correlated = any(regression.name in correlation.members for correlation in process.correlations)
        if not self.is_right or regression.cap or correlated or self._is_behind({KEEP, *sampling.matched_by}):
            return False
        behind = process.ancestry(self.analysis.method.formula.covariates)
        if any(effect.name in behind for effect in self.random_effects):
            return False  # a mixed model takes its random effects to be independent of the covariates
        if not sampling.cases:
            return True
        # Sampling by outcome adds a constant to the log odds in each matched set (Prentice and Pyke 1979).
        if process.formula.outcome != self.analysis.method.formula.outcome or regression.link != "logit":
            return False
        if sampling.matched_by:
            return {Expression(Name(name)) for name in sampling.matched_by} <= set(self.space.strata)
        return self.analysis.layout.formula.has_intercept or is_spanned(project(self.space, [CONSTANT]))[0]

    @cached_property
    def group_effects_left_out(self) -> frozenset[str]:
        """Name the `per` variables that move the linear predictor and that the model does not hold."""
        names = self.process.ancestry(name for part in self.left_out for name in part.column.names)
        drawn = [self.process.variables[name] for name in names]
        effects = {each.name: each.per for each in drawn if isinstance(each, Drawn) and each.per}
        if not effects:
            return frozenset()
        held = held_groups(self.space, [part.column for part in self.left_out])
        covariates = self.analysis.method.formula.covariates
        return frozenset(name for name, groups in effects.items() if groups not in held) - covariates

    def leaves_out_only(self, effects: frozenset[str]) -> bool:
        """Tell whether the model would be right if these variables did not vary."""
        rows = PossibleRows(self.process, effects, 256, at_median=effects)
        if any(np.ptp(rows.columns[name]) > 0 for name in effects):
            return False  # their centre moves with something else
        columns = [part.column for part in self.left_out]
        return bool(is_spanned(project(self.space, columns, at_median=effects)).all())

    @cached_property
    def random_effects(self) -> list[Drawn]:
        """Give the variables that a mixed model's random intercept stands for."""
        method = self.analysis.method
        groups = method.traits.random_intercept
        causes = (
            self.process.variables[name]
            for name in sorted(self.regression.parents - method.formula.covariates)
        )
        return [each for each in causes if isinstance(each, Drawn) and each.per and each.parents == {groups}]

    @cached_property
    def space(self) -> ModelSpace:
        process, method, layout = self.process, self.analysis.method, self.analysis.layout
        strata, implicit = list(method.formula.strata), []
        if str(method.traits.link).startswith("cumulative") and not method.formula.has_intercept:
            implicit.append(CONSTANT)
        implicit += [Expression(Name(effect.name), f"({effect.name})") for effect in self.random_effects]
        sets = Expression(Name(SET))
        has_indicators = any(factor.expression == sets for factor in layout.levels)
        if process.sampling.matched_by and (sets in strata or has_indicators):
            strata = [part for part in strata if part != sets]
            strata += [Expression(Name(name)) for name in process.sampling.matched_by]
        return ModelSpace(process, layout, tuple(strata), tuple(implicit))

    def _is_behind(self, names: frozenset[str] | set[str]) -> bool:
        return self.regression.name in self.process.ancestry(names)


@lru_cache(maxsize=64)
def specification_of(process: Process, analysis: Analysis) -> Specification | None:
    """Give None where the method's outcome is no regression variable."""
    formula = analysis.method.formula
    root = _risk_behind(process, formula.outcome, formula.others) if formula.others else formula.outcome.root
    outcome = process.variables[root.name] if isinstance(root, Name) else None
    return Specification(process, analysis, outcome) if isinstance(outcome, Regression) else None


def _risk_behind(process: Process, events: Expression, others: Expression) -> Node | None:
    """Give y, where the events are binomial(trials, risk(y)) and the others are the rest of those trials."""

    def definition(node: Node) -> Node:
        variable = process.variables.get(node.name) if isinstance(node, Name) else None
        return variable.expression.root if isinstance(variable, Drawn) and not variable.per else node

    match definition(events.root):
        case Call("binomial", (trials, Call("risk", (Name(name) as regression,)))):
            is_rest = definition(others.root) == Call("-", (trials, events.root))
            is_correlated = any(events.names & set(each.members) for each in process.correlations)
            if is_rest and not is_correlated and name not in process.ancestry(Expression(trials).names):
                return regression
    return None
