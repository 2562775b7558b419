"""Count the very sparse data sets on which a search from ten times as many starts improves Firth's fit.

Run `python -m benchmarks.firth_misses` from the project's folder. It takes about five minutes.
"""

from unittest.mock import patch

import numpy as np

from simkit.models import firth_search
from simkit.models.contract import Floats, Request
from simkit.models.firth import fit_firth
from simkit.models.registry import make_settings
from tests.models.sparse import sparse_design

SEED = 2027  # the search was not tuned on these data
# Data sets, covariates, and the fewest and most rows.
SHAPES = [(1500, 3, 8, 60), (1200, 5, 10, 80), (600, 8, 14, 100), (500, 10, 16, 120)]
THOROUGH = {"_SCATTER": 40, "_LATER_SCATTER": 6, "_RUGGED": 0, "_DEPTH": 4, "_BREADTH": 8, "_INWARD": 4}


def slope(shape: tuple[int, int, int, int], always_search: bool) -> Floats:
    design, request = sparse_design(SEED, *shape), Request(frozenset({"x1"}))
    fit = fit_firth(design, make_settings("firth"), request, always_search)
    return np.array([fit.estimate, fit.lower, fit.upper, fit.p_value])[:, :, 1]


def main() -> None:
    print(f"{'covariates':>10}{'data sets':>11}{'estimate':>10}{'interval':>10}{'p-value':>9}")
    for shape in SHAPES:
        usual = slope(shape, always_search=False)
        with patch.multiple(firth_search, _scatter=firth_search._scatter.__wrapped__, **THOROUGH):
            thorough = slope(shape, always_search=True)
        change, least = thorough - usual, 1e-5 * (thorough[2] - thorough[1])
        estimates, intervals = np.abs(change[0]) > least, np.fmax(-change[1], change[2]) > least
        counts = f"{estimates.sum():>10}{intervals.sum():>10}{(np.abs(change[3]) > 1e-5).sum():>9}"
        print(f"{shape[1]:>10}{shape[0]:>11}{counts}", flush=True)


if __name__ == "__main__":
    main()
