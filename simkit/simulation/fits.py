"""What any kind of method gives for a batch."""

from dataclasses import dataclass
from typing import Any

from simkit.inference.estimates import Estimates
from simkit.numerics.arrays import Flags


@dataclass
class Fits:
    estimates: Estimates
    # Whether, in each replicate, it is a plain regression, whose coefficients change meaning under aliasing.
    # A user's ridge regression, say, is not.
    drops_aliases: Flags | bool = True
    predictions: Any = None  # the means (R, N) and statuses (R,), where the method made them itself
    traceback: str = ""  # of the first exception
