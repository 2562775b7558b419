"""Name a column of ours without taking the name from a study that already uses it."""

from collections.abc import Collection, Iterable


def free_name(name: str, factors: Iterable[str], measures: Collection[str]) -> str:
    """Add underscores until no column of the study's has the name. DuckDB ignores case, so this does too."""
    of_measures = [column for measure in measures for column in (measure, f"{measure}_mcse", f"n_{measure}")]
    taken = {column.casefold() for column in [*factors, *of_measures]}
    while name.casefold() in taken:
        name += "_"
    return name
