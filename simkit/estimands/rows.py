"""One estimand, by one method, across replicates."""

from dataclasses import dataclass
from math import nan

from simkit.numerics.arrays import Codes, Floats, Integers

NUMBERS = ("estimate", "se", "lower", "upper", "p_value")  # the columns of an inference beside its status


@dataclass(eq=False)
class Inference:
    """What a method says about an estimand. Each array is (R,), with NaN for what does not exist."""

    estimate: Floats
    se: Floats
    lower: Floats
    upper: Floats
    p_value: Floats
    status: Codes


@dataclass(eq=False)
class Rows(Inference):
    """An inference with the facts of each replicate's data set."""

    separation: Codes
    n_rows: Integers
    n_events: Floats  # the sum of a binary or count outcome, else NaN
    redraws: Integers  # data sets that `require` turned down before this one
    weight: Floats | None = None  # the outcome's probability, under enumeration
    warned: Codes | None = None  # 1 where R gave a warning


@dataclass(frozen=True)
class Truth:
    """The value that a method is scored against, on that method's scale."""

    value: float  # NaN where there is none
    se: float  # numerical error of a computed truth, else 0
    source: str  # given, generating, limit, population or none
    note: str = ""  # why there is none
    limit: float = nan  # what the method converges to, where that can be computed
    left_out: str = ""  # the generating terms that the method's formula lacks
