"""The quick routes to a draw against the plain ones."""

import numpy as np
import pytest
from scipy import stats

from simkit.data.inversion import from_scores
from simkit.language.distributions import DISTRIBUTIONS, standard_normal

WHOLE = (-np.inf, np.inf)
SCORES = np.concatenate([np.random.default_rng(0).uniform(-4, 4, 3000), [-3.5, 0, 3.5]])


@pytest.mark.parametrize(
    ("name", "arguments", "law"),
    [
        ("gamma", (2, 0.5, *WHOLE), stats.gamma(2, scale=0.5)),
        ("gamma", (0.05, 1, *WHOLE), stats.gamma(0.05)),
        ("beta", (2, 5, *WHOLE), stats.beta(2, 5)),
        ("beta", (0.1, 0.1, *WHOLE), stats.beta(0.1, 0.1)),
        ("t", (1.5, *WHOLE), stats.t(1.5)),
        ("normal", (486, 142, 100, 600), stats.truncnorm(-386 / 142, 114 / 142, 486, 142)),
    ],
)
def test_interpolated_quantiles_agree_with_scipy_and_keep_their_limits(name, arguments, law):
    values = from_scores(DISTRIBUTIONS[name], SCORES, arguments)
    np.testing.assert_allclose(values, law.ppf(stats.norm.cdf(SCORES)), rtol=1e-12, atol=1e-300)
    assert law.support()[0] <= values.min() and values.max() <= law.support()[1]


def test_a_distribution_of_one_value_gives_just_that():
    assert set(from_scores(DISTRIBUTIONS["uniform"], SCORES, (0.3, 0.3, *WHOLE))) == {0.3}


def test_normal_scores_are_numpys():
    ours, theirs = (np.random.Generator(np.random.SFC64(1)) for _ in range(2))
    np.testing.assert_array_equal(standard_normal(ours, (3, 50_000)), theirs.standard_normal((3, 50_000)))
    assert ours.random() == theirs.random()
