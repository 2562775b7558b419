"""Call an estimator that is written in R. A whole batch goes to R at once, and the answers stream back."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np

from simkit.design.batch import Batch, is_hidden
from simkit.design.layout import level_name
from simkit.errors import RunFailed, SimkitError
from simkit.inference.separation import separation_of
from simkit.language.formulas import FormulaText
from simkit.language.r_session import SCRIPT, Code, REnded, RError, Session, literal, session
from simkit.methods.protocol import Context, Data, Question, Traits
from simkit.methods.returned import Returned, WrongResult
from simkit.methods.single_fit import Fits, SingleFit
from simkit.methods.user_function import traits_of_own_code
from simkit.numerics.random_streams import generator
from simkit.source_hash import source_hash


@dataclass(frozen=True, eq=False)
class RFunction:
    """A function with the text of its files, so that a worker on another machine can run it."""

    file: str
    name: str
    texts: Mapping[str, str]  # its file, and those that it sources, by the names that it gives them
    code: str  # a hash of them without comments, and of the data files that they name
    data_files: tuple[str, ...]  # that it names
    packages: tuple[str, ...]
    versions: tuple[str, ...]  # such as "R 4.5.1", and of the packages with all that they import

    def parameters(self, r: Session) -> list[str]:
        """Run its file, once in each R process, and give the parameters that have no default."""
        key = self.code + self.name
        if key not in r.defined:
            if (found := tuple(r.ask("versions", self.packages))) != self.versions:
                raise RunFailed(
                    f"a worker has {', '.join(sorted(set(found) - set(self.versions)))}, "
                    "which the run did not begin with. Install the same R and packages on every machine."
                )
            try:
                r.defined[key] = r.ask("define", key, self.file, self.name, self.texts, self.data_files)
            except RError as error:
                raise SimkitError(f"cannot load {self.file}:{self.name}: {error}") from None
        return r.defined[key]


@dataclass(frozen=True, eq=False)
class RMethod(SingleFit):
    function: RFunction
    options: Mapping[str, Any]
    scale: str
    level: float

    @cached_property
    def traits(self) -> Traits:
        versions = tuple(each.partition(" ")[::2] for each in self.function.versions)
        reads_factors = any("factors" in text for text in self.function.texts.values())
        return traits_of_own_code(self.scale, self.level, reads_factors=reads_factors, r_versions=versions)

    def key(self) -> object:
        function, ours = self.function, (source_hash(__name__), sha256(SCRIPT.read_bytes()).hexdigest())
        return function.name, function.code, function.versions, sorted(self.options.items()), self.level, ours

    def check(self, context: Context) -> tuple[str, ...]:
        return context.layout.terms

    def can_answer(self, question: Question) -> bool:
        return question.kind == "contrast"

    def fit(self, context: Context, data: Data, terms: Sequence[str], whole: bool) -> Fits:
        batch, count = data.batch.repeated(), len(data.batch.n_rows)
        returned, warned = Returned(terms, count, data.start), np.zeros(count, np.int8)
        # Consecutive seeds, since R scrambles them, and random ones would repeat among many replicates.
        first = generator(context.seed, ("R", self.function.name, *context.stream)).integers(2**31 - 1)
        seeds = (first + data.start + np.arange(count)) % (2**31 - 1)
        names, done = {_as_r_names_it(term): term for term in context.layout.terms}, 0
        while done < count:
            r = session(self.function.code)
            arguments = self._arguments(self.function.parameters(r), context)
            columns, numbers = _packed(batch.select(slice(done, count)), seeds[done:], context)
            request = "estimate", self.function.code + self.function.name, columns, count - done, arguments
            try:
                for has_warned, kind, *fields in r.replies(*request, numbers=numbers):
                    warned[done] = int(has_warned)
                    _read(kind, fields, names, returned, done)
                    done += 1
            except REnded as error:  # a crash costs only the replicate that caused it
                returned.fail(done, str(error))
                done += 1
        estimates = returned.estimates()
        estimates.separation = separation_of(data.design(context))
        return Fits(estimates, False, traceback=returned.first_failure, warned=warned)

    def _arguments(self, asked: Sequence[str], context: Context) -> dict[str, Any]:
        formula = context.layout.formula
        constants = {name: value for name, value in context.factors.items() if name not in formula.variables}
        in_r = Code(f"as_formula({literal(str(FormulaText(formula)))}, {literal(constants)})")
        facts = {"formula": in_r, "level": self.level, "factors": context.factors}
        return {name: fact for name, fact in facts.items() if name in asked[1:]} | dict(self.options)


def _packed(batch: Batch, seeds: Any, context: Context) -> tuple[dict[str, Any], Any]:
    """Give each column's levels, if it has any, and all the numbers end to end."""
    columns: dict[str, Any] = {}
    numbers, present = [batch.n_rows, seeds], batch.present
    for name, column in batch.columns.items():
        if is_hidden(name):
            continue
        values: Any = np.broadcast_to(column, batch.shape)[present]
        columns[name] = None
        if values.dtype == object or name in context.levels:
            levels = context.levels.get(name, ())
            codes = {level: code for code, level in enumerate(levels, 1)}
            if strangers := set(values.tolist()) - codes.keys():
                raise SimkitError(
                    f"{name} takes the value {min(map(str, strangers))!r}, which is too rare to be a level."
                )
            values, columns[name] = (
                [codes[each] for each in values.tolist()],
                [level_name(each) for each in levels],
            )
        numbers.append(values)
    return columns, np.concatenate(numbers)


def _as_r_names_it(term: str) -> str:
    return "(Intercept)" if term == "Intercept" else re.sub(r"\[(?:T\.)?([^\]]*)\](?=:|$)", r"\1", term)


def _read(kind: str, fields: list[str], names: Mapping[str, str], returned: Returned, replicate: int) -> None:
    if kind == "error":
        returned.fail(replicate, f"Error in R: {fields[0]}")
        return
    try:
        result = _terms(kind, fields, names)
    except WrongResult as error:
        returned.fail(replicate, str(error), is_wrong_result=True)
    else:
        returned.read(result, replicate)


def _terms(kind: str, fields: list[str], names: Mapping[str, str]) -> dict[str, dict[str, Any]]:
    """Turn R's table into what a Python function returns."""
    columns = {}
    if kind == "table":
        length = (len(fields) - 1) // int(fields[0])
        columns = {
            fields[start]: fields[start + 1 : start + length] for start in range(1, len(fields), length)
        }
    if "term" not in columns:
        found = f"one with {', '.join(columns)}" if columns else f"a {fields[0]}"
        raise WrongResult(f"it must be a data frame with the columns term and estimate, not {found}.")
    terms = [text[1:] for text in columns.pop("term")]
    if len(set(terms)) < len(terms):
        raise WrongResult("it has two rows for one term.")
    # R names a condition's column after the level TRUE. Only without a FALSE is it the same column.
    if not any(")FALSE" in term for term in terms):
        terms = [re.sub(r"\)TRUE(?=:|$)", ")", term) for term in terms]
    return {
        names.get(term, term): {name: _value(cells[row]) for name, cells in columns.items()}
        for row, term in enumerate(terms)
    }


def _value(text: str) -> Any:
    if text in ("NA", "'NA"):
        return None
    return text[1:] if text.startswith("'") else float.fromhex(text)
