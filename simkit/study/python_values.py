"""Copy a study that came from Python into the plain values that YAML gives, within the same limits."""

from collections.abc import Mapping
from hashlib import sha256
from os import PathLike
from typing import Any

import numpy as np

from simkit.errors import SimkitError
from simkit.language.live_functions import as_file
from simkit.study import yaml_text
from simkit.study.source import MAX_FILE_BYTES, KeyPath


def plain(given: Any, files: dict[str, bytes], start: KeyPath = ()) -> Any:
    """A function or a DataFrame becomes one of the study's `files`, and its name takes its place."""
    count = 0

    def copy(value: Any, path: KeyPath) -> Any:
        nonlocal count
        count += 1
        if len(path) > yaml_text.MAX_DEPTH or count > yaml_text.MAX_VALUES:
            raise SimkitError(
                f"a study may nest {yaml_text.MAX_DEPTH} deep and hold {yaml_text.MAX_VALUES:,} values."
            )
        if isinstance(value, np.ndarray | np.generic):
            value = value.tolist()
        if isinstance(value, Mapping):
            return {str(key): copy(item, (*path, str(key))) for key, item in value.items()}
        if isinstance(value, list | tuple | range):
            return [copy(item, (*path, str(place))) for place, item in enumerate(value)]
        if value is None or isinstance(value, str | int | float):
            return value
        if isinstance(value, PathLike):
            return str(value)
        is_frame = hasattr(value, "to_parquet")
        match path:
            case (
                ("methods", _)
                | ("methods", _, "model")
                | ("data", "variables", _)
                | ("data", "variables", _, "function")
            ) if callable(value):
                reference, content = as_file(value)
                _add(files, reference.partition(":")[0], content, path)
                return reference
            case ("data", "table") if is_frame:
                return {"file": _table(value, files, path)}
            case ("data", "table", "file") if is_frame:
                return _table(value, files, path)
            case ("scenarios",) if is_frame:
                return copy(value.to_dict("records"), path)
        message = f"a study holds numbers, text, lists and dicts, not {type(value).__name__}."
        if callable(value):
            message += " A function may be a method's `model`, or a variable."
        elif is_frame:
            message += " A DataFrame may be the `table`, or the `scenarios`."
        raise SimkitError(f"in {'.'.join(path)}, {message}")

    return copy(given, start)


def _table(frame: Any, files: dict[str, bytes], path: KeyPath) -> str:
    try:
        content = (
            frame.reset_index(drop=not any(frame.index.names)).rename(columns=str).to_parquet(index=False)
        )
    except (TypeError, ValueError, NotImplementedError) as error:
        raise SimkitError(f"in {'.'.join(path)}, the DataFrame cannot be stored: {error}") from None
    name = f"DataFrame-{sha256(content).hexdigest()[:8]}.parquet"
    _add(files, name, content, path)
    return name


def _add(files: dict[str, bytes], name: str, content: bytes, path: KeyPath) -> None:
    if len(content) > MAX_FILE_BYTES:
        raise SimkitError(
            f"in {'.'.join(path)}, it holds {len(content):,} bytes, and the limit is {MAX_FILE_BYTES:,}."
        )
    files[name] = content
