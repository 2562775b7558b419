"""Chi-squared tests: Hosmer-Lemeshow, Pearson, Breslow-Day, and the Wald test of several terms."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from simkit.design.matrices import Design, Outcome
from simkit.errors import SimkitError, unknown
from simkit.estimands.predictions import ROUNDING, fitted_means, overall_status
from simkit.estimands.rows import Inference
from simkit.estimands.sums import row_weights, sample_size, tally, total
from simkit.inference.estimates import Estimates, Status
from simkit.numerics.arrays import Codes, Floats, Integers
from simkit.numerics.compilation import kernel

TESTS = ("hosmer_lemeshow", "pearson", "breslow_day", "joint")


class ChiSquared(NamedTuple):
    """A test in each replicate. Each array is (R,)."""

    statistic: Floats
    df: Floats
    p_value: Floats
    status: Codes


def test_of_fit(
    name: str,
    link: str,
    estimates: Estimates,
    design: Design,
    terms: tuple[str, ...] = (),
    groups: int = 10,
    outcome: Outcome = "binary",
) -> Inference:
    """Give a test as an estimand: its statistic stands as the estimate. See `chi_squared`."""
    test = chi_squared(name, link, estimates, design, terms, groups, outcome)
    se, lower, upper = np.full((3, len(test.status)), np.nan)
    return Inference(test.statistic, se, lower, upper, test.p_value, test.status)


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def chi_squared(
    name: str,
    link: str,
    estimates: Estimates,
    design: Design,
    terms: tuple[str, ...] = (),
    groups: int = 10,
    outcome: Outcome = "binary",
) -> ChiSquared:
    """Run a test. `terms` are the coefficients of a joint test, and `groups` is for Hosmer-Lemeshow."""
    check_test(name, design.terms, design.strata is not None, outcome, groups)
    if name == "joint":
        statistic, df, status = _joint(estimates, terms)
    elif name == "breslow_day":
        statistic, df, status = _breslow_day(design)
    else:
        means, status = fitted_means(link, estimates, design, fitted_on=design)
        rank = (estimates.status != Status.NOT_IDENTIFIED).sum(axis=1)
        if name == "hosmer_lemeshow":
            statistic, df = _hosmer_lemeshow(np.nan_to_num(means), design, rank, groups)
        else:
            statistic, df = _pearson(means, design, rank, outcome)
    status[(status < Status.INFINITE) & ~(np.isfinite(statistic) & (df > 0))] = Status.DEGENERATE
    statistic = np.where(status < Status.INFINITE, statistic, np.nan)
    return ChiSquared(statistic, df, chdtrc(df, statistic), status)


def check_test(
    name: str, terms: tuple[str, ...], has_strata: bool, outcome: Outcome, groups: int = 10
) -> None:
    """Refuse a test that does not suit the design's terms or the outcome."""
    if name not in TESTS:
        raise SimkitError(unknown("test", name, TESTS))
    if name != "joint" and outcome != "binary" and (name, outcome) != ("pearson", "count"):
        counts = ", or a count" if name == "pearson" else ""
        raise SimkitError(f"the test {name!r} needs an outcome that is 0 or 1{counts}.")
    if name == "breslow_day" and not (has_strata and len(set(terms) - {"Intercept"}) == 1):
        raise SimkitError("the test 'breslow_day' needs one exposure and strata, as in y ~ x + strata(s).")
    if name == "hosmer_lemeshow" and not (isinstance(groups, int | np.integer) and groups >= 3):
        raise SimkitError(f"the Hosmer-Lemeshow test needs 3 or more groups, such as 10, not {groups!r}.")


def _hosmer_lemeshow(means: Floats, design: Design, rank: Integers, groups: int) -> tuple[Floats, Floats]:
    size, events, expected, risks = tally(means, means, design)
    filled = _merge_by_quantile(size, events, expected, risks, groups)
    # A model with a coefficient for each distinct risk fits them all, and leaves nothing to test.
    return _binomial_statistic(size, events, expected, filled), np.where(risks > rank, filled - 2.0, 0.0)


def _pearson(means: Floats, design: Design, rank: Integers, outcome: Outcome) -> tuple[Floats, Floats]:
    if outcome == "count":
        parts = np.where(means > 0, (design.y - means) ** 2 / means, np.nan)
        return total(parts, design), sample_size(design) - rank
    columns = design.X if design.offset is None else np.concatenate([design.X, design.offset[:, None]], 1)
    # Adding 0 turns -0 into 0, so that equal numbers have equal bits.
    patterns = tally(_row_hashes((columns + 0.0).view(np.uint64), design.n_rows), means, design)
    return _binomial_statistic(*patterns), (patterns.blocks - rank).astype(np.float64)


def _joint(estimates: Estimates, terms: tuple[str, ...]) -> tuple[Floats, Floats, Codes]:
    if not terms:
        raise SimkitError("a joint test needs `terms`: the coefficients that are all 0 under the null.")
    for term in terms:
        if term not in estimates.terms:
            raise SimkitError(unknown("term", term, estimates.terms))
    if estimates.covariance is None:
        raise SimkitError("a joint test needs the coefficients' covariance, which this model does not give.")
    chosen = sorted({estimates.terms.index(term) for term in terms})
    # An aliased term leaves the test, and takes its degree of freedom with it.
    kept = estimates.status[:, chosen] != Status.NOT_IDENTIFIED
    status = overall_status(np.where(kept, estimates.status[:, chosen], Status.OK))
    status[~kept.any(axis=1)] = Status.NOT_IDENTIFIED
    identity = np.eye(len(chosen))
    covariance = estimates.covariance[:, chosen][:, :, chosen]
    covariance = np.where(kept[:, :, None] & kept[:, None, :], covariance, identity)
    beta = np.where(kept, estimates.estimate[:, chosen], 0.0)
    return _wald_statistic(beta.copy(), covariance.copy()), kept.sum(axis=1, dtype=np.float64), status


def _breslow_day(design: Design) -> tuple[Floats, Floats, Codes]:
    assert design.strata is not None
    exposure = design.X[:, -1]
    used = (np.arange(exposure.shape[1]) < design.n_rows[:, None]) & (row_weights(design) > 0)
    low = exposure.min(axis=1, where=used, initial=np.inf, keepdims=True)
    high = exposure.max(axis=1, where=used, initial=-np.inf, keepdims=True)
    exposed = (exposure == high).astype(np.float64)
    size, cases, all_exposed, strata = tally(design.strata, exposed, design)
    exposed_cases = tally(design.strata, exposed * design.y, design).expected
    statistic, informative = _homogeneity(size, cases, all_exposed, exposed_cases, strata)
    statistic[(used & (exposure != low) & (exposure != high)).any(axis=1)] = np.nan
    return statistic, informative - 1.0, np.full(len(strata), Status.OK, dtype=np.int8)


@kernel
def _merge_by_quantile(
    size: Floats, events: Floats, expected: Floats, blocks: Integers, groups: int
) -> Integers:
    """Merge blocks of equal risk in place, cutting at R's default quantiles, and count the groups."""
    filled = np.zeros(len(blocks), np.int64)
    for r in range(len(blocks)):
        n, below, last = 0.0, 0.0, 0.0
        for k in range(blocks[r]):
            n += size[r, k]
        for k in range(blocks[r]):
            group = min(max(np.ceil(below * groups / (n - 1)), 1.0), groups)
            below += size[r, k]
            carried = 1.0 if group == last else 0.0
            filled[r] += group != last
            place, last = filled[r] - 1, group
            size[r, place] = carried * size[r, place] + size[r, k]
            events[r, place] = carried * events[r, place] + events[r, k]
            expected[r, place] = carried * expected[r, place] + expected[r, k]
    return filled


@kernel
def _binomial_statistic(size: Floats, events: Floats, expected: Floats, blocks: Integers) -> Floats:
    statistic = np.zeros(len(blocks))
    for r in range(len(blocks)):
        for k in range(blocks[r]):
            risk, gap = expected[r, k] / size[r, k], events[r, k] - expected[r, k]
            if abs(gap) <= ROUNDING * size[r, k]:
                continue  # also a risk of 0 or 1 that is borne out
            statistic[r] += gap * gap / (size[r, k] * risk * (1 - risk)) if 0 < risk < 1 else np.nan
    return statistic


@kernel
def _row_hashes(bits: Integers, n_rows: Integers) -> Integers:
    """Give each covariate pattern a 64-bit key, by SplitMix64's mixing steps."""
    hashes = np.zeros((bits.shape[0], bits.shape[2]), np.uint64)
    for r in range(bits.shape[0]):
        for j in range(bits.shape[1]):
            for i in range(n_rows[r]):
                mixed = hashes[r, i] + bits[r, j, i] + np.uint64(0x9E3779B97F4A7C15)
                mixed = (mixed ^ (mixed >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
                mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
                hashes[r, i] = mixed ^ (mixed >> np.uint64(31))
    return hashes.view(np.int64)


@kernel
def _wald_statistic(beta: Floats, covariance: Floats) -> Floats:
    """Give b'V^-1 b by elimination in place; NaN where V is singular."""
    statistic = np.zeros(len(beta))
    variances = np.empty(beta.shape[1])
    for r in range(len(beta)):
        b, V = beta[r], covariance[r]
        for k in range(len(b)):
            variances[k] = V[k, k]
        for k in range(len(b)):
            statistic[r] += b[k] * b[k] / V[k, k] if V[k, k] > 1e-13 * variances[k] else np.nan
            for j in range(k + 1, len(b)):
                share = V[j, k] / V[k, k]
                b[j] -= share * b[k]
                for m in range(k + 1, len(b)):
                    V[j, m] -= share * V[k, m]
    return statistic


@kernel
def _homogeneity(
    size: Floats, cases: Floats, exposed: Floats, exposed_cases: Floats, strata: Integers
) -> tuple[Floats, Integers]:
    """Compare each 2x2 table with the one that has its margins and the Mantel-Haenszel odds ratio."""
    statistic, informative = np.zeros(len(strata)), np.zeros(len(strata), np.int64)
    for r in range(len(strata)):
        concordant, discordant = 0.0, 0.0
        for k in range(strata[r]):
            n, m, e, a = size[r, k], cases[r, k], exposed[r, k], exposed_cases[r, k]
            concordant += a * (n - m - e + a) / n
            discordant += (m - a) * (e - a) / n
        ratio = concordant / discordant
        for k in range(strata[r]):
            n, m, e, a = size[r, k], cases[r, k], exposed[r, k], exposed_cases[r, k]
            if 0 < m < n and 0 < e < n:
                # The root of a (n - m - e + a) = ratio (m - a) (e - a), in the form that holds at ratio 1.
                linear = n + (ratio - 1) * (m + e)
                fitted = 2 * ratio * m * e / (linear + np.sqrt(linear**2 - 4 * ratio * (ratio - 1) * m * e))
                precision = 1 / fitted + 1 / (m - fitted) + 1 / (e - fitted) + 1 / (n - m - e + fitted)
                statistic[r] += (a - fitted) ** 2 * precision if 0 < ratio < np.inf else np.nan
                informative[r] += 1
    return statistic, informative
