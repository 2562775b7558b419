"""Write the data set, and the resamples that `simkit.fit` draws from it with the seed 1, for write.R."""

from pathlib import Path

import numpy as np
import pandas as pd

from simkit.design.batch import Batch
from simkit.design.resamples import Units
from simkit.numerics.random_streams import generator

rng, n = np.random.default_rng(2027), 120
a, x = rng.integers(0, 2, n), rng.normal(size=n).round(3)
y = (rng.random(n) < 1 / (1 + np.exp(1.2 - 0.6 * a - 0.4 * x))).astype(int)
w = (np.exp(rng.normal(0, 0.5, n)) * (2 - y)).round(3)
pd.DataFrame({"y": y, "a": a, "x": x, "w": w}).to_csv("data.csv", index=False)

(batch,) = Units(Batch({"y": y[None]}, np.array([n])), (), ()).resamples(
    generator(1, ("bootstrap",), 0), 200, 200
)
Path("resamples.txt").write_text("".join("".join(map(str, row)) + "\n" for row in batch.weights.astype(int)))
