"""What a study is told when a truth cannot be inferred."""

from collections.abc import Collection

from simkit.errors import SimkitError
from simkit.estimands.rows import Truth
from simkit.simulation.plan import Target
from simkit.study.process import Process, Regression


def must_say(target: Target, reason: str) -> SimkitError:
    return SimkitError(
        f"the truth for the method {target.analysis.method.label!r} cannot be inferred, because {reason}. "
        f"Give the estimand a `truth`: a number, a mapping by scale such as {{{target.scale}: 0.5}}, "
        "`limit` (the value to which the method converges), or `none`."
    )


def not_known_to_be_zero(target: Target, reason: str, limit: Truth | None, listing: str) -> SimkitError:
    """Refuse an effect that the study does not state. `listing` is the line that would state it, if any."""
    estimand = target.estimand
    if estimand.kind == "term":
        asked = f"term: {_quoted(estimand.name)}"
    else:
        asked = f"contrast: {estimand.name}, of: {_quoted(estimand.of)}"
    if limit is None or limit.source == "none":
        found, otherwise = "its limit cannot be computed", "Otherwise give that `truth` a number, or `none`."
    else:
        found = f"it converges to {limit.value:.4g}, not to 0"
        otherwise = f"To score the method against its limit, write the estimand as {{{asked}, truth: limit}}."
    as_zero = f"write the estimand as {{{asked}, truth: 0}}"
    remedy = f"add {listing}, or {as_zero}" if listing else as_zero
    return SimkitError(
        f"the truth for the method {target.analysis.method.label!r} cannot be inferred: {reason}, and "
        f"{found}. If the true effect is 0 and anything else is bias, {remedy}. {otherwise}"
    )


def listing_with_zero(process: Process, regression: Regression, term: str, names: Collection[str]) -> str:
    """Give the line that lists a term, which reads `names`, with 0; or nothing if no such line is valid."""
    order = list(process.variables)
    if regression.family == "multinomial" or not set(names) <= set(order[: order.index(regression.name)]):
        return ""
    return f"`{_quoted(term)}: 0` to the coefficients of {regression.name}"


def _quoted(name: str) -> str:
    """Write a term so that YAML reads it as text."""
    return name if name.isidentifier() else "'" + name.replace("'", "''") + "'"
