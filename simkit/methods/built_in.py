"""One of simkit's own models, as an estimator."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from simkit.errors import SimkitError
from simkit.inference.estimates import Request, Settings
from simkit.methods.protocol import Context, Data, Question, Traits
from simkit.methods.single_fit import Fits, SingleFit
from simkit.models.registry import MODELS, check_design, code_of, fit_model
from simkit.source_hash import source_hash


@dataclass(frozen=True)
class BuiltIn(SingleFit):
    settings: Settings

    @cached_property
    def traits(self) -> Traits:
        model = MODELS[self.settings.model]
        plain = model.large_sample or model.name
        is_exact = self.settings.resolution is None  # rounded covariates have another limit
        return Traits(
            *(model.scale, model.link, self.settings.level, model.outcomes),
            limit_model=plain if is_exact else None,
            ordinary_model=plain,
            is_consistent=is_exact,
        )

    def key(self) -> object:
        return self.settings, source_hash(__name__), code_of(self.settings.model)

    def check(self, context: Context) -> tuple[str, ...]:
        formula, terms = context.layout.formula, context.layout.terms
        shape = {"has_strata": formula.has_strata, "has_offset": formula.has_offset}
        check_design(self.settings, terms=terms, outcome=context.outcome, **shape)
        binomial = MODELS[self.settings.model].outcomes == ("binary",)
        if formula.others and binomial and self.settings.covariance.startswith("HC"):
            raise SimkitError(
                "with cbind(), a sandwich may take whole groups or their members to be independent, and the "
                "errors differ. Give each subject a row, or use the model's own covariance."
            )
        return MODELS[self.settings.model].reported_terms(terms, context.categories)

    def can_answer(self, question: Question) -> bool:
        return question.name in ("joint", "breslow_day") or MODELS[self.settings.model].predicts

    def fit(self, context: Context, data: Data, terms: Sequence[str], whole: bool) -> Fits:
        settings = self._for_estimates_only if data.estimates_only else self.settings
        estimates = fit_model(data.design(context), settings, Request(frozenset(terms), whole))
        return Fits(estimates, drops_aliases=self.settings.algorithm != "r_glm")  # that one says what R would

    @cached_property
    def _for_estimates_only(self) -> Settings:
        model = MODELS[self.settings.model]
        test = "wald" if "wald" in model.tests else self.settings.test
        covariance = "model" if "model" in model.covariances else self.settings.covariance
        return replace(self.settings, interval="none", test=test, covariance=covariance)
