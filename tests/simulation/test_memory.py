"""Python collects cycles seldom, so a batch that one holds would stay in memory by the hundred."""

import gc

from simkit.data.drawing import Drawing
from simkit.design.batch import Batch
from simkit.design.matrices import Design
from simkit.models.registry import MODELS


def test_no_batch_outlives_its_use(toy):
    variables = {
        "z": "sqrt(normal(2, 1))",
        "x": "bernoulli(0.5)",
        "s": "groups(10, 10)",
        "y": "bernoulli(0.4)",
    }
    methods = {
        name: {"model": name, "formula": "y ~ x" + " + strata(s)" * (model.strata == "required")}
        for name, model in MODELS.items()
        if "binary" in model.outcomes
    }
    study = toy(variables, methods=methods, keep="finite(z)", require="not separated")
    study.rows(50)  # compiling makes cycles of its own
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        study.rows(50)
        gc.collect()
        assert not [each for each in gc.garbage if isinstance(each, Drawing | Batch | Design)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
