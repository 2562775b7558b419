"""Tell from the way that variables are drawn, with no computing, that a term's limit is 0."""

from simkit.design.layout import Layout
from simkit.study.process import KEEP, SET, Drawn, Process

_HELD = "(held)"  # a table's columns, and whatever else is held, may be associated in any way


def is_unrelated(process: Process, layout: Layout, term: str) -> bool:
    """Tell a term with a factor that is independent of the outcome and of all that bears on it.

    The score of a column f(related) g(unrelated) is that of f times the mean of g. So where the formula
    holds each such f as well, the fit without the unrelated factors solves every score equation.
    """
    formula = layout.formula
    given = [formula.outcome, *formula.offsets, *formula.strata]
    related = _related(process, {name for part in given for name in part.names} | process.selectors - {KEEP})
    unrelated = {factor for factor in formula.factors if related.isdisjoint(factor.expression.names)}
    if any(not factor.expression.names <= related for factor in set(formula.factors) - unrelated):
        return False
    columns = set(map(frozenset, layout.columns))
    if formula.strata:
        columns.add(frozenset())
    if any(frozenset(part for part in each if part[0] not in unrelated) not in columns for each in columns):
        return False
    return any(factor in unrelated for factor, _ in layout.columns[layout.terms.index(term)])


def _related(process: Process, names: set[str]) -> set[str]:
    """Give all the variables that are linked to these by a common cause, a correlation or selection."""
    links = [set(correlation.members) for correlation in process.correlations]
    for name, variable in process.variables.items():
        # A group's draw does not depend on the group's label.
        parents = variable.expression.names if isinstance(variable, Drawn) else variable.parents
        links.append({name, *parents})
        if name in process.held or not (variable.draws or parents):
            links.append({name, _HELD})
    related = names | {KEEP, SET}
    while more := {name for link in links if link & related for name in link} - related:
        related |= more
    return related
