import os

# The tests run in several processes, which BLAS threads would only slow down.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ["COLUMNS"] = "120"  # tables are laid out to fit the terminal

import pytest  # noqa: E402

import simkit  # noqa: E402
from simkit.simulation import plan, replicates  # noqa: E402
from simkit.study.reading import read_study  # noqa: E402
from simkit.truths import rules  # noqa: E402


class Toy:
    """A study of one scenario, written in a line or two."""

    def __init__(self, variables, formula="y ~ x", methods=None, estimands=None, top=None, **data):
        self.document = {
            "seed": 1,
            "replicates": 10,
            "data": {"variables": variables, **data},
            "formula": formula,
            "methods": methods or {"ml": "logistic"},
            **({"estimands": estimands} if estimands else {}),
            **(top or {}),
        }
        self.scenario = read_study(self.document).scenarios[0]

    def dataset(self, replicate=1):
        return replicates.dataset(self.scenario, replicate)

    def rows(self, count, start=0):
        return replicates.simulate(self.scenario, start, start + count, plan.pairs(self.scenario)).rows

    def truths(self):
        return rules.truths(self.scenario, plan.pairs(self.scenario))

    def run(self, count=None):
        return simkit.run(self.document, replicates=count, jobs=1, progress=False)


@pytest.fixture
def toy():
    return Toy
