"""Remember what was computed for a population, which many scenarios often share."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

_KNOWN: OrderedDict[Hashable, Any] = OrderedDict()
_LIMIT = 5_000


def remembered[T](key: Hashable, compute: Callable[[], T]) -> T:
    """Give `compute()`, which must be small and depend on `key` alone."""
    try:
        _KNOWN.move_to_end(key)
        return _KNOWN[key]
    except KeyError:
        value = _KNOWN[key] = compute()
    if len(_KNOWN) > _LIMIT:
        _KNOWN.popitem(last=False)
    return value
