"""What a fit is asked for, and what it gives."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np

from simkit.numerics.arrays import Codes, Floats


class Status(IntEnum):
    """How the fit of one term ended. Those before INFINITE have a finite estimate."""

    OK = 0
    BOUNDARY = 1
    MEDIAN_UNBIASED = 2
    ITERATION_LIMIT = 3
    FALSE_CONVERGENCE = 4
    NOT_SELECTED = 5
    INFINITE = 6
    UNDETERMINED = 7
    NOT_IDENTIFIED = 8
    DEGENERATE = 9
    NOT_CONVERGED = 10
    TOO_LARGE = 11
    ERROR = 12


class Separation(IntEnum):
    """A proven property of a binary outcome and a design matrix."""

    NOT_APPLICABLE = -1
    NONE = 0
    QUASI = 1
    COMPLETE = 2


STATUS_NAMES = tuple(status.name.lower() for status in Status)
STATUS_LABELS = np.array(STATUS_NAMES, dtype=object)  # to be indexed by an array of codes
SEPARATION_NAMES = ("none", "quasi", "complete")


@dataclass(frozen=True)
class Settings:
    """A model with every option checked and filled in."""

    model: str
    interval: str
    test: str
    level: float = 0.95
    covariance: str = "model"
    algorithm: str = "default"
    m: float | None = None  # log_f
    resolution: float | tuple[tuple[str, float], ...] | None = None  # exact: for all terms, or by term


@dataclass(frozen=True)
class Request:
    """What the caller will read. It saves work, and never changes a bit of what is returned."""

    terms: frozenset[str] | None = None  # those that need an interval and a test; None for all
    whole_fit: bool = False  # every coefficient, their covariance and the log-likelihood


@dataclass(eq=False)
class Estimates:
    """One model's fits to a batch. What does not exist is NaN."""

    terms: tuple[str, ...]
    estimate: Floats  # (R, q), as are the next five
    se: Floats
    lower: Floats
    upper: Floats
    p_value: Floats
    status: Codes
    separation: Codes  # (R,)
    covariance: Floats | None = None  # (R, q, q)
    log_likelihood: Floats | None = None  # (R,); its supremum under separation
    # Under sampling weights, a row moves the coefficients by bread @ x times its score.
    bread: Floats | None = None  # (R, q, q)
    scores: Floats | None = None  # (R, N or more)

    @classmethod
    def empty(cls, terms: tuple[str, ...], replicates: int) -> Self:
        """Make estimates for a kernel to fill in."""
        estimate, se, lower, upper, p_value = np.full((5, replicates, len(terms)), np.nan)
        status = np.full(estimate.shape, Status.ERROR.value, dtype=np.int8)
        separation = np.full(replicates, Separation.NOT_APPLICABLE.value, dtype=np.int8)
        return cls(terms, estimate, se, lower, upper, p_value, status, separation)
