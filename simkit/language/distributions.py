"""The distributions that a variable can be drawn from. A new one is one entry of DISTRIBUTIONS."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special
lazy from scipy import stats

from simkit.numerics.arrays import Floats
from simkit.numerics.compilation import kernel


@dataclass(frozen=True, eq=False)
class Distribution:
    """Every function takes the parameters, which may be arrays, after its own arguments."""

    defaults: Mapping[str, float | None]  # the parameters in order; None where one must be given
    rule: str  # what `valid` tests, in words
    valid: Callable[..., Any]
    example: tuple[float, ...]  # valid parameters, which stand in for invalid ones
    sample: Callable[..., Any]  # (generator, shape)
    quantile: Callable[..., Any]  # (probability)
    cdf: Callable[..., Any] | None = None  # (value); continuous distributions have one, and can be truncated
    from_score: Callable[..., Any] | None = None  # (standard normal score), where that is quicker
    masses: Callable[..., list[Any]] | None = None  # the probabilities of 0, 1, ..., where they are few

    def split(self, arguments: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        """Part a call's arguments into the parameters and, if it is truncated, the two limits."""
        if self.cdf is None:
            return arguments, ()
        *parameters, lower, upper = arguments
        return parameters, () if np.all(lower == -np.inf) and np.all(upper == np.inf) else (lower, upper)

    @np.errstate(all="ignore")
    def accepts(self, arguments: Sequence[Any]) -> Any:
        """Flag the rows whose arguments can be drawn from."""
        parameters, limits = self.split(arguments)
        valid = self.valid(*parameters)
        if limits and self.cdf:
            valid = valid & (self.cdf(limits[1], *parameters) - self.cdf(limits[0], *parameters) > 1e-9)
        return valid

    def fault(self, name: str, arguments: Sequence[Any]) -> str:
        """Say what is wrong with one row's arguments, if anything."""
        if self.accepts(arguments):
            return ""
        parameters, limits = self.split(arguments)
        call = f"{name}({', '.join(f'{value:.6g}' for value in parameters)})"
        if not self.valid(*parameters):
            return f"{call} is impossible: it needs {self.rule}."
        return f"{call} has next to no probability between lower={limits[0]:g} and upper={limits[1]:g}."


def standard_normal(rng: np.random.Generator, shape: tuple[int, ...]) -> Floats:
    """Give what `rng.standard_normal` would. numba's build of the same algorithm is three times as fast."""
    scores = np.empty(shape)
    _fill_with_normals(rng, scores.reshape(-1))
    return scores


@kernel
def _fill_with_normals(rng: np.random.Generator, scores: Floats) -> None:
    for i in range(len(scores)):
        scores[i] = rng.standard_normal()


def _positive(value: Any) -> Any:
    return (value > 0) & (value < np.inf)


def _location_and_spread(location: Any, spread: Any) -> Any:
    return np.isfinite(location) & (spread >= 0) & (spread < np.inf)


def _probability(p: Any) -> Any:
    return (p >= 0) & (p <= 1)


def _sum_to_one(*probabilities: Any) -> Any:
    return (abs(sum(probabilities) - 1) < 1e-6) & (sum(1 * (p < 0) for p in probabilities) == 0)


def _shifted(mean: Any, sd: Any, scores: Any) -> Any:
    """Give mean + sd * scores in the memory of `scores`, and skip the steps that change nothing."""
    if np.ndim(sd) or sd != 1:
        scores *= sd
    if np.ndim(mean) or mean != 0:
        scores += mean
    return scores


def _category(u: Any, *probabilities: Any) -> Any:
    category, below = np.zeros(np.shape(u)), 0.0
    for p in probabilities[:-1]:
        below = below + p
        category += u >= below
    return category


def _count_quantile(name: str, u: Any, *parameters: Any) -> Any:
    law = getattr(stats, name)
    if not any(map(np.ndim, parameters)) and (most := law.ppf(1 - 1e-15, *parameters)) < 1e5:
        # Looking up a table is far quicker than inverting for each row.
        found = np.searchsorted(law.cdf(np.arange(most + 1), *parameters), u)
        return np.where(u == 1, law.support(*parameters)[1], np.minimum(found, most))
    return np.maximum(law.ppf(u, *parameters), 0)


def _t_quantile(u: Any, df: Any) -> Any:
    return np.copysign(np.where((u == 0) | (u == 1), np.inf, special.stdtrit(df, u)), u - 0.5)


DISTRIBUTIONS = frozendict(
    {
        "normal": Distribution(
            {"mean": 0.0, "sd": 1.0},
            "a finite mean and an sd of 0 or more",
            _location_and_spread,
            (0, 1),
            lambda rng, shape, mean, sd: _shifted(mean, sd, standard_normal(rng, shape)),
            lambda u, mean, sd: mean + sd * special.ndtri(u),
            cdf=lambda x, mean, sd: special.ndtr(np.divide(x - mean, sd)),
            from_score=lambda z, mean, sd: mean + sd * z,
        ),
        "lognormal": Distribution(
            {"meanlog": 0.0, "sdlog": 1.0},
            "a finite meanlog and an sdlog of 0 or more",
            _location_and_spread,
            (0, 1),
            lambda rng, shape, mean, sd: np.exp(_shifted(mean, sd, standard_normal(rng, shape))),
            lambda u, mean, sd: np.exp(mean + sd * special.ndtri(u)),
            cdf=lambda x, mean, sd: special.ndtr((np.log(np.maximum(x, 0)) - mean) / sd),
            from_score=lambda z, mean, sd: np.exp(mean + sd * z),
        ),
        "uniform": Distribution(
            {"low": 0.0, "high": 1.0},
            "finite limits with low <= high",
            lambda low, high: _location_and_spread(low, high - low),
            (0, 1),
            lambda rng, shape, low, high: _shifted(low, high - low, rng.random(shape)),
            lambda u, low, high: low + (high - low) * u,
            cdf=lambda x, low, high: np.clip(np.divide(x - low, high - low), 0, 1),
        ),
        "beta": Distribution(
            {"a": None, "b": None},
            "a and b above 0",
            lambda a, b: _positive(a) & _positive(b),
            (1, 1),
            lambda rng, shape, a, b: rng.beta(a, b, shape),
            lambda u, a, b: special.betaincinv(a, b, u),
            cdf=lambda x, a, b: special.betainc(a, b, np.clip(x, 0, 1)),
        ),
        "gamma": Distribution(
            {"shape": None, "scale": 1.0},
            "a shape and a scale above 0",
            lambda k, scale: _positive(k) & _positive(scale),
            (1, 1),
            lambda rng, shape, k, scale: rng.gamma(k, scale, shape),
            lambda u, k, scale: scale * special.gammaincinv(k, u),
            cdf=lambda x, k, scale: special.gammainc(k, np.maximum(x, 0) / scale),
        ),
        "exponential": Distribution(
            {"rate": 1.0},
            "a rate above 0",
            _positive,
            (1,),
            lambda rng, shape, rate: rng.standard_exponential(shape) / rate,
            lambda u, rate: -np.log1p(-u) / rate,
            cdf=lambda x, rate: -np.expm1(-rate * np.maximum(x, 0)),
        ),
        "t": Distribution(
            {"df": None},
            "a finite df above 0",
            _positive,
            (1,),
            lambda rng, shape, df: rng.standard_t(df, shape),
            _t_quantile,
            cdf=lambda x, df: special.stdtr(df, x),
        ),
        "bernoulli": Distribution(
            {"p": None},
            "a probability from 0 to 1",
            _probability,
            (0.5,),
            lambda rng, shape, p: (rng.random(shape) < p).astype(np.float64),
            lambda u, p: np.asarray((u > 1 - p) | (p == 1), dtype=np.float64),
            masses=lambda p: [1 - p, p],
        ),
        "binomial": Distribution(
            {"n": None, "p": None},
            "a whole n from 0 to 1e15 and a probability from 0 to 1",
            lambda n, p: (n >= 0) & (n <= 1e15) & (np.floor(n) == n) & _probability(p),
            (1, 0.5),
            lambda rng, shape, n, p: rng.binomial(np.asarray(n, np.int64), p, shape).astype(np.float64),
            lambda u, n, p: _count_quantile("binom", u, n, p),
        ),
        "poisson": Distribution(
            {"mean": None},
            "a mean from 0 to 1e15",
            lambda mean: (mean >= 0) & (mean <= 1e15),
            (1,),
            lambda rng, shape, mean: rng.poisson(mean, shape).astype(np.float64),
            lambda u, mean: _count_quantile("poisson", u, mean),
        ),
        # The list of probabilities is spread into one parameter for each category.
        "categorical": Distribution(
            {"probabilities": None},
            "probabilities of 0 or more that sum to 1",
            _sum_to_one,
            (),
            lambda rng, shape, *probabilities: _category(rng.random(shape), *probabilities),
            _category,
            masses=lambda *probabilities: list(probabilities),
        ),
    }
)
