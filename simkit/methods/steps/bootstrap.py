"""Repeat all that follows on resamples of each replicate, for errors, intervals and tests."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from simkit.design.batch import Batch
from simkit.design.resamples import Units
from simkit.errors import OptionError, SimkitError
from simkit.estimands.rows import NUMBERS
from simkit.inference.bootstrap import acceleration, bootstrap_inference, could_fill_a_tail
from simkit.inference.estimates import Estimates, Status
from simkit.language.expressions import Expression
from simkit.language.tree import Name
from simkit.methods.protocol import Answers, Context, Data, Estimator, Question, Traits
from simkit.methods.step import Step, detail
from simkit.models.contract import Model
from simkit.numerics.arrays import Floats
from simkit.numerics.random_streams import generator

FAILED_RESAMPLES = Question("detail", "failed_resamples")
MOST_RESAMPLES = 1_000_000
_CELLS = 2**18  # of the design matrices that are fitted at once


@dataclass(frozen=True, eq=False)
class Bootstrap(Step):
    resamples: int = 1000
    interval: Literal["percentile", "normal", "bca"] = "percentile"
    strata: Literal["as_sampled", "whole", "within"] = "as_sampled"

    def __post_init__(self) -> None:
        level = self.inner.traits.level
        # With fewer, a limit would lie beyond the most extreme resample.
        fewest = 2 if self.interval == "normal" else int(np.ceil(2 / (1 - level) - 1 - 1e-9))
        if not fewest <= self.resamples <= MOST_RESAMPLES:
            raise SimkitError(
                f"a {100 * level:.10g}% {self.interval} interval takes {fewest:,} to {MOST_RESAMPLES:,} "
                f"resamples, not {self.resamples:,}."
            )

    @staticmethod
    def model_options(
        model: Model | None, given: Mapping[str, Any], steps: Collection[str]
    ) -> dict[str, Any]:
        if replaced := [name for name in ("interval", "test", "covariance") if name in given]:
            raise OptionError(
                f"`bootstrap` replaces the model's errors, intervals and tests, so `{replaced[0]}` would do "
                "nothing. Leave it out; the bootstrap's own is chosen as in {interval: bca}.",
                replaced[0],
            )
        return {}

    @cached_property
    def traits(self) -> Traits:
        inner = self.inner.traits
        return replace(inner, is_random=True, details=(*inner.details, FAILED_RESAMPLES.name))

    def check(self, context: Context) -> tuple[str, ...]:
        if context.is_enumerated:
            raise SimkitError(
                "resamples are random, so `bootstrap` needs a count of replicates, not `exact`."
            )
        self._sampling(context)
        return self.inner.check(context)

    def can_answer(self, question: Question) -> bool:
        # A joint test would rest on the model's covariance, and pass for the bootstrap's.
        return question.name != "joint" and self.inner.can_answer(question)

    def large_sample(self, plain: Estimator) -> Estimator | None:
        return self.inner.large_sample(plain)

    def in_words(self, context: Context) -> str:
        whole, within = self._sampling(context)
        units = "single trials" if context.layout.formula.others else "rows"
        if whole:
            units = f"whole strata of {', '.join(whole)}"
        elif within:
            units += f" within {', '.join(part.text for part in within)}"
        return (
            f"Errors, {self.interval.replace('bca', 'BCa')} intervals and tests come from {self.resamples:,} "
            f"bootstrap resamples of {units}, with the seed {context.seed}."
        )

    def estimate(self, context: Context, data: Data, questions: Sequence[Question]) -> Answers:
        watched = self._slopes(context) if FAILED_RESAMPLES in questions else []
        resampled = list(dict.fromkeys([q for q in questions if q.kind in ("term", "contrast")] + watched))
        answers = self.inner.estimate(context, replace(data, estimates_only=True), [*questions, *watched])
        if not resampled:
            return answers
        originals = _estimates(answers, resampled)
        # A term that chance aliasing changes in a resample fails, unless the data have aliases too.
        has_aliases = context.is_one_data_set and (answers.estimates.status == Status.NOT_IDENTIFIED).any()
        inside = replace(context, is_one_data_set=bool(has_aliases))
        numbers = np.full((len(NUMBERS), *originals.shape), np.nan)
        numbers[0], failed = originals, np.full(len(originals), np.nan)
        for replicate in np.flatnonzero(np.isfinite(originals).any(axis=1)):
            original, batch = originals[replicate], data.batch.select(slice(replicate, replicate + 1))
            values, skew = self._resampled(inside, batch, data.start + int(replicate), resampled, original)
            for place in np.flatnonzero(np.isfinite(original)).tolist():
                numbers[1:, replicate, place] = bootstrap_inference(
                    original[place], values[:, place], self.interval, self.traits.level, skew[place]
                )
            counted = np.isfinite(original) & [question in watched for question in resampled]
            if counted.any():
                failed[replicate] = (~np.isfinite(values[:, counted])).any(axis=1).sum()
            if context.is_one_data_set:
                answers = answers._replace(
                    estimates=_of_resamples(answers.estimates, resampled, values, self.traits.level)
                )
        for place, question in enumerate(resampled):
            replaced = dict(zip(NUMBERS[1:], numbers[1:, :, place], strict=True))
            answers.inferences[question] = replace(answers.inferences[question], **replaced)
        answers.inferences[FAILED_RESAMPLES] = detail(failed)
        return answers

    def _resampled(
        self, context: Context, batch: Batch, replicate: int, questions: list[Question], original: Floats
    ) -> tuple[Floats, Floats]:
        """Give one replicate's estimates (resamples, questions), and their accelerations."""
        whole, within = self._sampling(context)
        units = Units(batch, whole, within)
        at_once = max(1, _CELLS // max(units.count, batch.shape[1] * len(context.layout.terms)))
        levels = {name: each for name, each in context.levels.items() if name not in whole}

        def estimates(batches: Iterator[Batch], purpose: str) -> Floats:
            stream, shared = ((*each, purpose, replicate) for each in (context.stream, context.shared_stream))
            inside = replace(context, stream=stream, shared_stream=shared, levels=levels, block=at_once)
            parts, start = [], 0
            for each in batches:
                data = Data(each, start, estimates_only=True)
                parts.append(_estimates(self.inner.estimate(inside, data, questions), questions))
                start += len(each.n_rows)
            return np.concatenate(parts)

        # Methods that analyse the same rows get the same resamples, which sharpens their comparison.
        rng = generator(context.seed, ("bootstrap", *context.shared_stream), replicate)
        values = estimates(units.resamples(rng, self.resamples, at_once), "bootstrap")
        if self.interval != "bca":
            return values, np.zeros(len(questions))
        groups, shares = units.jackknife_groups(rng)
        return values, acceleration(
            original, estimates(units.leaving_out(groups, at_once), "jackknife"), shares
        )

    def _slopes(self, context: Context) -> list[Question]:
        terms = self.inner.check(context)
        return [Question.for_term(term) for term in terms if term != "Intercept" or len(terms) == 1]

    def _sampling(self, context: Context) -> tuple[tuple[str, ...], tuple[Expression, ...]]:
        """Give the variables that label what is resampled whole, or else the strata to resample within."""
        formula, sampled = context.layout.formula, context.sampled
        if self.strata != "as_sampled" and not formula.has_strata:
            raise SimkitError("the bootstrap's `strata` is for a formula with strata().")
        if formula.has_strata and self.strata == "as_sampled" and sampled is None:
            raise SimkitError(
                "say how to resample the strata: bootstrap={'strata': 'whole'} for matched sets or clusters, "
                "or 'within' for a few strata that the design fixed."
            )
        if sampled and sampled.whole and self.strata != "within":
            return (sampled.whole,), ()
        if self.traits.groups:
            return _labels([Expression(Name(self.traits.groups), self.traits.groups)], context), ()
        if self.strata == "whole" or (self.strata == "as_sampled" and sampled and sampled.strata_are_groups):
            return _labels(formula.strata, context), ()
        if self.strata == "as_sampled" and sampled and sampled.has_small_strata:
            raise SimkitError(
                "the strata are so small that resampling within them would give intervals that are too "
                "short. Write `bootstrap: {strata: whole}`, or `within` if that is what you mean to study."
            )
        return (), (*formula.strata, *(sampled.within if sampled else ()))


def _labels(parts: Sequence[Expression], context: Context) -> tuple[str, ...]:
    """Name the variables that label a group, which each of its copies needs anew."""
    formula = context.layout.formula
    in_terms = [*(factor.expression for factor in formula.factors), *formula.offsets]
    for part in parts:
        if not isinstance(part.root, Name) or any(part.names & other.names for other in in_terms):
            raise SimkitError(
                f"`bootstrap` gives each copy of a group a new label, so {part.text} must be a variable that "
                "no term reads. Make a variable of its own that numbers the groups."
            )
    return tuple(name for part in parts for name in part.names)


def _estimates(answers: Answers, questions: Sequence[Question]) -> Floats:
    """Give the estimates (R, questions). An infinite one keeps its sign, and any other failure is NaN."""
    found = [answers.inferences[question] for question in questions]
    return np.stack(
        [np.where(each.status <= Status.INFINITE, each.estimate, np.nan) for each in found], axis=1
    )


def _of_resamples(
    estimates: Estimates, questions: Sequence[Question], values: Floats, level: float
) -> Estimates:
    """Give one data set's coefficients the covariance of their resamples, from which predictions follow."""
    asked = [Question.for_term(term) for term in estimates.terms]
    covariance = np.full((1, len(asked), len(asked)), np.nan)
    places = [place for place, question in enumerate(asked) if question in questions]
    places = [place for place in places if np.isfinite(estimates.estimate[0, place])]
    values = values[:, [questions.index(asked[place]) for place in places]]
    complete = np.isfinite(values).all(axis=1)
    if places and not could_fill_a_tail(complete, level):
        covariance[0][np.ix_(places, places)] = np.cov(values[complete], rowvar=False)
    return replace(estimates, covariance=covariance)
