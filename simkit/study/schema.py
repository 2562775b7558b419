"""The keys of a study file. They check its shape, and give editors a JSON Schema."""

import math
from typing import Annotated, Any, Literal, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PlainValidator,
    Tag,
    ValidationError,
    WithJsonSchema,
    create_model,
    model_validator,
)

from simkit.errors import OptionError, unknown
from simkit.inference.links import LINKS
from simkit.language.user_code import REFERENCE
from simkit.methods.catalogue import STEPS
from simkit.methods.composing import options_of
from simkit.models.registry import MODELS
from simkit.study.source import PlacedError, Source

FAMILIES = ("binomial", "poisson", "ordinal", "multinomial")


def _single(value: Any) -> Any:
    if isinstance(value, str | int) or (isinstance(value, float) and not math.isnan(value)):
        return value
    raise ValueError(f"needs a number or an expression, not {_describe(value)}.")


def _one_or_list(value: Any) -> Any:
    return [_single(item) for item in value] if isinstance(value, list) else _single(value)


def _describe(value: Any) -> str:
    kinds = {list: "a list", dict: "a mapping", type(None): "nothing"}
    return kinds.get(type(value), repr(value)[:60])


def _suggesting(*words: str) -> Any:
    return Field(json_schema_extra={"examples": list(words)})


_SINGLE = {"type": ["number", "string", "boolean"]}  # no frozendict, as pydantic writes to it
Number = Annotated[Any, PlainValidator(_single), WithJsonSchema(_SINGLE)]  # or an expression over factors
Numbers = Annotated[
    Any,
    PlainValidator(_one_or_list),
    WithJsonSchema({"anyOf": [_SINGLE, {"type": "array", "items": _SINGLE}]}),
]
Names = Annotated[
    list[str],
    BeforeValidator(
        lambda value: [value] if isinstance(value, str) else value, json_schema_input_type=str | list[str]
    ),
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _know_every_key(cls, given: Any) -> Any:
        keys = [field.alias or name for name, field in cls.model_fields.items()]
        if isinstance(given, dict):
            for key in given:
                if key not in keys:
                    hint = " Put a space after the colon." if ":" in key else ""
                    raise ValueError(OptionError(unknown("key", key, keys) + hint, key))
                if given[key] is None:
                    raise ValueError(OptionError("it has no value. Give it one, or remove the key.", key))
        return given


class DrawEntry(Section):
    """A block of like variables, one draw for each group, or a user's function."""

    draw: Number = None
    """An expression. Left out, the block stands for columns of the table."""
    count: Number = None
    """Makes a block: x1 to xk."""
    per: str | None = None
    """Draw once for each value of this variable."""
    function: str | None = None
    """path/to/file.py:function, called as function(data, rng, **options) for each replicate."""
    options: dict[str, Any] = {}


class RegressionEntry(Section):
    """A variable drawn from a regression on earlier ones."""

    family: Annotated[str, _suggesting(*FAMILIES)] = "binomial"
    link: Annotated[str | None, _suggesting(*LINKS)] = None
    coefficients: dict[str, Numbers] = {}
    """By term or block."""
    offset: Number = None
    prevalence: Number = None
    """Solves the intercept."""
    auc: Number = None
    """Scales the slopes."""
    cap: bool = False
    """Move risks outside [0, 1] to the nearer end."""
    cutpoints: Numbers = None
    """Of an ordinal outcome."""


def _kind_of_variable(value: Any) -> str:
    if not isinstance(value, dict):
        return "(expression)"
    drawn, regressed = (len(value.keys() & kind.model_fields.keys()) for kind in (DrawEntry, RegressionEntry))
    return "(draw)" if drawn > regressed else "(regression)"


VariableEntry = Annotated[
    Annotated[Numbers, Tag("(expression)")]
    | Annotated[DrawEntry, Tag("(draw)")]
    | Annotated[RegressionEntry, Tag("(regression)")],
    Discriminator(_kind_of_variable),
]


class CorrelationEntry(Section):
    """The latent correlation of a Gaussian copula."""

    among: Names
    value: Any
    """A number, ar1(r) or a matrix."""


class TableEntry(Section):
    """Real covariates."""

    file: str
    match: Names = []
    """The columns that select each scenario's rows, named after factors."""
    resample: bool = False
    """Draw n rows with replacement."""


class MatchedEntry(Section):
    """Matched case-control sets, numbered in the column `set`."""

    by: Names
    sets: Number
    controls: Number = 1


class DataEntry(Section):
    """The data-generating process."""

    variables: dict[str, VariableEntry]
    """Drawn in order."""
    n: Number = None
    """The size of a cohort."""
    events: Number = None
    """Sample until this many events."""
    cases: Number = None
    controls: Number = None
    matched: MatchedEntry | None = None
    correlations: list[CorrelationEntry] = []
    fixed: Names = []
    """Variables drawn once and then held."""
    table: TableEntry | None = None
    keep: Number = None
    """Rows that fail it are dropped."""
    require: Number = None
    """Data sets that fail it are redrawn."""
    validation: Number = None
    """The size of a fresh sample for prediction metrics."""


def _step_key(name: str) -> Any:
    """A step checks its own options once the factors are known, so this shape only guides editors."""
    options = {
        key: {**_SINGLE, "examples": list(get_args(option.type))} for key, option in options_of(name).items()
    }
    mapping = {"type": "object", "properties": options, "additionalProperties": False}
    return Annotated[Any, WithJsonSchema({"anyOf": [_SINGLE, mapping]})], Field(None, description=STEPS[name])


_StepKeys: Any = create_model("StepKeys", __base__=Section, **{name: _step_key(name) for name in STEPS})


class MethodEntry(_StepKeys):
    """An analysis of each replicate."""

    model: Annotated[str, _suggesting(*MODELS, "statsmodels")]
    """A model's name, or path/to/file.py:function."""
    formula: str | None = None
    interval: Annotated[str | None, _suggesting("wald", "profile", "exact", "mid_p", "none")] = None
    test: Annotated[
        str | None, _suggesting("wald", "likelihood_ratio", "score", "central", "probability")
    ] = None
    level: Number = 0.95
    covariance: Annotated[str | None, _suggesting("model", "augmented", "HC0", "HC1", "HC2", "HC3")] = None
    algorithm: Annotated[str | None, _suggesting("r_glm")] = None
    m: Number = None
    """The degrees of freedom of log_f."""
    resolution: Any = None
    """Rounds covariates for exact regression: a number, or a mapping by term."""
    where: Number = None
    """The scenarios in which it runs."""
    fallback: str | None = None
    """The method to use where this one gives no finite estimate."""
    drop_if: str | None = None
    """Replicates in which this holds count as failures."""
    class_name: str | None = Field(None, alias="class")
    """Which of statsmodels' models."""
    options: dict[str, Any] = {}
    """For statsmodels, a user's function or a model's own options."""
    scale: Annotated[str | None, _suggesting("log_odds", "log_risk", "risk", "probit")] = None
    """The scale of a user's function's coefficients."""


class EstimandEntry(Section):
    """A target: one of term, contrast, metric, test and detail."""

    term: str | None = None
    contrast: Annotated[str | None, _suggesting("risk_ratio", "risk_difference", "odds_ratio")] = None
    metric: Annotated[
        str | None, _suggesting("auc", "brier", "calibration_slope", "calibration_intercept", "out_of_range")
    ] = None
    test: Annotated[str | None, _suggesting("hosmer_lemeshow", "pearson", "breslow_day", "joint")] = None
    detail: Annotated[str | None, _suggesting("failed_resamples", "effective_size")] = None
    """A step's by-product."""
    population: Annotated[str | None, _suggesting("all", "source")] = None
    """Whom a contrast averages over: `all` the rows that pass `keep`, or the `source` before it."""
    of: str | None = None
    """A contrast's exposure."""
    values: Numbers = None
    """Its reference and exposed values."""
    terms: Names = []
    """Of a joint test."""
    groups: Number = None
    """Of the Hosmer-Lemeshow test."""
    truth: Any = None
    """A number, `limit`, `none`, or a mapping of these by scale."""
    methods: Names | None = None
    """The methods that are asked for it. All, if left out."""
    where: Number = None
    """The scenarios in which it is wanted."""


def long_form(section: str, entry: Any) -> Any:
    """Let `ml: logistic` stand for `ml: {model: logistic}`, and `b: x` for `b: {term: x}`."""
    key = {"methods": "model", "estimands": "term"}.get(section)
    return {key: entry} if key and isinstance(entry, str) else entry


def _long_form(section: str) -> BeforeValidator:
    return BeforeValidator(lambda entry: long_form(section, entry))


class StudyFile(Section):
    """A simkit study."""

    name: str | None = None
    """Names the results folder. The file's name, if left out."""
    aim: str = ""
    seed: Annotated[int, Field(ge=0, lt=2**128)]
    replicates: Number
    """A count, or `exact` to enumerate every outcome."""
    factors: dict[str, Numbers] = {}
    """Lists are crossed. Text is an expression over earlier factors."""
    scenarios: Any = None
    """Rows that are listed, not crossed: a list of mappings, or a CSV file."""
    skip: Number = None
    """Scenarios in which it holds are left out."""
    data: DataEntry
    formula: str | None = None
    methods: Annotated[dict[str, Annotated[MethodEntry, _long_form("methods")]], Field(min_length=1)]
    estimands: dict[str, Annotated[EstimandEntry, _long_form("estimands")]] = {}
    """The formula's terms, if left out."""
    measures: dict[str, str] = {}
    """Your own, such as `100 * relative_bias` or `mean(estimate < truth)`."""
    failures: Literal["per_method", "listwise"] = "per_method"
    mcse: Literal["moment", "normal"] = "moment"
    published: str | None = None
    """A table of published figures, for `simkit reproduce`."""


def json_schema() -> dict[str, Any]:
    """Give the JSON Schema with which editors complete and check a study."""
    schema = StudyFile.model_json_schema()
    for section in ("methods", "estimands"):
        entries = schema["properties"][section]
        entries["additionalProperties"] = {"anyOf": [entries["additionalProperties"], {"type": "string"}]}
    variables = schema["$defs"]["DataEntry"]["properties"]["variables"]["additionalProperties"]
    variables["anyOf"] = variables.pop("oneOf")
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def is_function(text: Any) -> bool:
    """Tell whether a value names a user's function."""
    return isinstance(text, str) and REFERENCE.fullmatch(text) is not None


def validate(source: Source) -> StudyFile:
    """Check a study's keys and shapes, and report every fault at once."""
    try:
        return StudyFile.model_validate(source.document)
    except ValidationError as failure:
        raise PlacedError("\n".join(_explain(error, source) for error in failure.errors()[:10])) from None


def _explain(error: Any, source: Source) -> str:
    path = [str(part) for part in error["loc"] if part not in ("(expression)", "(draw)", "(regression)")]
    given = _describe(error["input"])
    match error["type"]:
        case "value_error":
            cause = error["ctx"]["error"].args[0]
            path += [cause.option] if isinstance(cause, OptionError) else []
            message = str(cause)
            if error["input"] is None and ":" in path[-1]:
                message += " Is a space missing after the colon?"
        case "missing":
            message = f"the key {path.pop()!r} is missing."
        case "literal_error":
            message = unknown(
                "choice",
                error["input"],
                error["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", "),
            )
        case "model_type" | "dict_type":
            message = f"needs keys with values, as in `key: value` with a space after the colon, not {given}."
        case "too_short":
            message = "needs at least one entry."
        case _:
            message = f"{error['msg'].replace('Input', 'it', 1)}, not {given}."
    return f"{source.where(*path)}: {message}"
