"""Random numbers by name, so that no stream depends on how much of another was used."""

from functools import lru_cache
from hashlib import blake2b

import numpy as np


def digest(*parts: object) -> str:
    """Hash plain values."""
    return blake2b(repr(parts).encode(), digest_size=16).hexdigest()


def generator(seed: int, name: object, *counters: int) -> np.random.Generator:
    """Open the stream with this name and these counters."""
    key = (*_words(name), *counters)
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=key)))


@lru_cache(maxsize=4096)
def _words(name: object) -> tuple[int, ...]:
    return tuple(np.frombuffer(bytes.fromhex(digest(name)), "<u4").tolist())
