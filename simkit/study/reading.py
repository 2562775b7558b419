"""Read a study: file or dict -> checked keys -> scenarios with every factor filled in."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

from simkit.errors import SimkitError, unknown
from simkit.language.parsing import WORD
from simkit.study import yaml_text
from simkit.study.analyses import resolve_estimands, resolve_formula, resolve_methods
from simkit.study.covariate_table import CovariateTable
from simkit.study.labels import check_compared, possible_labels
from simkit.study.process import SET, Column, Process, check_cells
from simkit.study.python_values import plain
from simkit.study.resolved import Method, Scenario, Study
from simkit.study.sampling import (
    check_fixed,
    resolve_correlations,
    resolve_require,
    resolve_sampling,
)
from simkit.study.scenarios import expand
from simkit.study.schema import DataEntry, StudyFile, long_form, validate
from simkit.study.scope import Scope
from simkit.study.source import KeyPath, Source, in_scenario, placed, read_bytes
from simkit.study.uses import Use, find_uses, formula_parts, labels_in, process_parts
from simkit.study.variables import Variables, resolve_variables

MAX_REPLICATES = 1_000_000_000


def read_study(
    study: str | PathLike[str] | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    replicates: int | str | None = None,
) -> Study:
    """Read and check a study. An override's key is a factor's name or a dotted path, such as `data.n`."""
    lines: dict[KeyPath, int] = {}
    files: dict[str, bytes] = {}
    if isinstance(study, Mapping):
        path, document = None, plain(study, files)
    elif isinstance(study, str | PathLike):
        path = Path(study)
        if not os.path.isfile(path) and os.path.isfile(f"{path}.yaml"):
            raise SimkitError(f"{path} is no study file. Did you mean {path}.yaml?")
        document, lines = yaml_text.read_yaml(read_bytes(path, yaml_text.MAX_BYTES), str(path))
    else:
        raise SimkitError(f"a study is a path or a dict, not {type(study).__name__}.")
    if not isinstance(document, dict):
        raise SimkitError(
            f"{path} is no study: it needs keys such as `data` and `methods`. `simkit new` writes one."
        )
    changes = {**(overrides or {}), **({} if replicates is None else {"replicates": replicates})}
    for key, value in changes.items():
        changed = _override(document, key, plain(value, files, tuple(key.split("."))))
        lines = {other: line for other, line in lines.items() if other[: len(changed)] != changed} | {
            changed: 0
        }
    document.setdefault("name", path.stem if path else "study")
    return _resolve(Source(document, path, lines, files))


def restore_study(document: Mapping[str, Any], files: Mapping[str, bytes]) -> Study:
    """Read a study again from what a results folder keeps of it."""
    return _resolve(Source(plain(document, {}), files=dict(files), sealed=True))


def parse_override(text: str) -> tuple[str, Any]:
    """Read KEY=VALUE, whose value is YAML."""
    key, equals, value = text.partition("=")
    if not (equals and key.strip() and value.strip()):
        raise SimkitError(f"--set needs KEY=VALUE, such as n=[20, 50] or data.n=100, not {text!r}.")
    return key.strip(), yaml_text.read_yaml(value.encode(errors="replace"), f"--set {key.strip()}")[0]


def _override(document: dict[str, Any], key: str, value: Any) -> KeyPath:
    factors = document.get("factors")
    factors = factors if isinstance(factors, dict) else {}
    path = ("factors", key) if key in factors else tuple(key.split("."))
    if path[0] not in StudyFile.model_fields:
        cause = unknown("factor or key", path[0], [*factors, *StudyFile.model_fields])
        if "scenarios" in document:
            cause += " A column of `scenarios` cannot be set; choose among its rows by setting `skip`."
        raise SimkitError(f"cannot set {key}: {cause}")
    if path[0] == "factors" and len(path) == 2:
        if path[1] not in factors:
            raise SimkitError(f"cannot set {key}: {unknown('factor', path[1], factors)}")
        if isinstance(factors[path[1]], list) and not isinstance(value, list):
            value = [value]  # it stays a level, so that a bare word stays a label
    if path[0] == "measures":
        document.setdefault("measures", {})
    holder = document
    for depth, part in enumerate(path[:-1]):
        if part not in holder:
            raise SimkitError(f"cannot set {key}: {unknown('section', part, holder)}")
        if depth == 1:
            holder[part] = long_form(path[0], holder[part])
        if not isinstance(holder[part], dict):
            raise SimkitError(f"cannot set {key}: {part} has no keys. Set {'.'.join(path[: depth + 1])}.")
        holder = holder[part]
    if value is None:
        holder.pop(path[-1], None)
    else:
        holder[path[-1]] = value
    return path


def _resolve(source: Source) -> Study:
    file = validate(source)
    with source.at("name"):
        name = file.name or ""
        if name.strip(". ") == "" or re.search(r"[/\\\x00-\x1f]", name) or len(name) > 200:
            raise SimkitError(
                f"{name[:200]!r} cannot name a folder of results. Use a few words, without slashes."
            )
    with source.at("replicates"):
        replicates = None if file.replicates == "exact" else _replicates(file.replicates, source)
    grid = expand(file, source)
    resolver = _Resolver(file, source, list(grid.rows[0]))
    scenarios = []
    for row, factors, label in zip(grid.rows, grid.typed, grid.labels, strict=True):
        with in_scenario(label):
            process, methods, estimands = resolver.resolve(Scope(source, row))
        if methods and estimands != ():
            scenarios.append(Scenario(label, factors, process, methods, estimands, replicates))
    if not scenarios:
        raise SimkitError(f"{source.where('methods')}: `where` leaves nothing to run in any scenario.")
    published = source.folder / file.published if file.published else None
    return Study(
        name, file.aim, file.seed, replicates, tuple(grid.rows[0]), grid.varying, tuple(scenarios),
        file.measures, file.failures, file.mcse, published, source,
    )  # fmt: skip


def _replicates(given: Any, source: Source) -> int:
    if isinstance(given, str) and re.fullmatch(WORD, given):
        raise SimkitError(f"it is a count, or `exact` to enumerate every outcome, not {given!r}.")
    count = Scope(source, {}).count(given)
    if count > MAX_REPLICATES:
        raise SimkitError(f"the limit is {MAX_REPLICATES:,}.")
    return count


class _Resolver:
    """Resolves each section once for each value of the factors that it mentions."""

    def __init__(self, file: StudyFile, source: Source, factors: list[str]) -> None:
        self.file, self.source = file, source
        with source.at("data", "table"):
            self.table = CovariateTable(file.data.table, source) if file.data.table else None
        data = source.document["data"]
        of_variables = [data.get(key) for key in ("variables", "table", "keep")]
        sections = {
            "variables": of_variables,
            "correlations": [of_variables, data.get("correlations")],
            "methods": [file.formula, source.document["methods"]],
            "estimands": source.document.get("estimands"),
        }
        words = {
            name: set(re.findall(WORD, str(part).replace("\\n", " "))) for name, part in sections.items()
        }
        self.mentioned = {name: [factor for factor in factors if factor in words[name]] for name in sections}
        self.known: dict[Any, Any] = {}
        self.places = {key: source.where("data", key) for key in DataEntry.model_fields}
        self.places |= {key: source.where(key) for key in ("data", "formula", "replicates")}

    def once[T](self, section: str, scope: Scope, resolve: Callable[[], T], also: Any = None) -> T:
        key = (section, also, *[scope.factors[name] for name in self.mentioned[section]])
        if key not in self.known:
            self.known[key] = resolve()
        return self.known[key]

    def resolve(self, scope: Scope) -> tuple[Process, tuple[Method, ...], Any]:
        file = self.file
        variables = self.once("variables", scope, lambda: resolve_variables(file.data, scope, self.table))
        blocks = variables.blocks
        methods = self.once(
            "methods", scope, lambda: resolve_methods(file, scope, blocks), tuple(blocks.items())
        )
        estimands = self.once("estimands", scope, lambda: resolve_estimands(file, scope))
        return self.process(scope, variables, methods), methods, estimands

    def process(self, scope: Scope, variables: Variables, methods: tuple[Method, ...]) -> Process:
        data, at = self.file.data, self.source.at
        with at("data"):
            sampling = resolve_sampling(data, scope, variables)
        formula = self.formula(scope, variables, methods)
        extras: dict[str, Any] = {}
        if data.correlations:
            with at("data", "correlations"):
                extras["correlations"] = self.once(
                    "correlations", scope, lambda: resolve_correlations(data.correlations, scope, variables)
                )
        if data.require is not None:
            with at("data", "require"):
                extras["require"] = resolve_require(data.require, scope, variables)
        if data.validation is not None:
            with at("data", "validation"):
                extras["validation"] = scope.count(data.validation)
                check_cells(extras["validation"], len(variables.defined))
        analysed = formula.variables.union(*(method.variables for method in methods))
        process = Process(
            self.file.seed, variables.defined, sampling, formula, variables.blocks,
            resample=bool(data.table and data.table.resample), analysed=analysed, places=self.places,
            **extras,
        )  # fmt: skip
        if data.fixed:
            with at("data", "fixed"):
                process = replace(process, fixed=frozenset(variables.members(data.fixed)))
                check_fixed(process)
        return self.with_columns_as_used(process, methods, scope)

    def with_columns_as_used(self, process: Process, methods: tuple[Method, ...], scope: Scope) -> Process:
        """Read the table's columns as they are used, and check comparisons with labels."""
        if not (self.table or any(map(possible_labels, process.variables.values()))):
            return process
        names = process.ancestry(process.analysed | process.selectors)
        formulas = {process.formula, *(method.formula for method in methods)}
        of_steps = [(each.root, Use.NUMBER) for method in methods for each in method.traits.expressions]
        uses = find_uses(chain(process_parts(process, names), of_steps, *map(formula_parts, formulas)))
        columns = {}
        for name in names:
            variable, own = process.variables[name], uses.get(name, frozenset())
            with placed(variable.place):
                if self.table and variable.place == self.table.place:
                    columns[name] = self.table.column_as_used(name, own, scope.factors)
                elif labels_in(own) and (labels := possible_labels(variable)):
                    check_compared(name, labels_in(own), labels, are_all=isinstance(variable, Column))
        return replace(process, variables={**process.variables, **columns}) if columns else process

    def formula(self, scope: Scope, variables: Variables, methods: tuple[Method, ...]) -> Any:
        """Give the study's formula, and check the names in it and in the methods' own."""
        file, at = self.file, self.source.at
        made = {SET} if file.data.matched else set()
        if made & variables.defined.keys():
            raise SimkitError(
                f"{self.places['matched']}: it makes the column `set`, so no variable can have that name."
            )
        with at("formula"):
            own = {entry.formula for entry in file.methods.values()}
            selects = file.data.require is not None or not (file.data.n or variables.lengths)
            if not file.formula and (None in own or (selects and len(own) > 1)):
                raise SimkitError("the study needs a formula, such as `y ~ x`.")
            text = file.formula or next(iter(file.methods.values())).formula
            formula = resolve_formula(str(text), scope, variables.blocks)
            variables.check_names(formula.variables - made)
        for method in methods:
            if method.formula is not formula:
                with at("methods", method.label, "formula"):
                    variables.check_names(method.formula.variables - made)
            with at("methods", method.label):
                for expression in method.traits.expressions:
                    variables.check_names(expression.names)
        return formula
