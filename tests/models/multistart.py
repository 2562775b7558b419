"""Maximise Firth's penalised likelihood by BFGS from random starts. This shares no code with simkit."""

import numpy as np
from numba import njit
from scipy.stats import chi2

compiled = njit(cache=True, error_model="numpy", fastmath={"reassoc", "contract", "arcp"})


def shortfalls(X, y, estimate, lower, upper, starts, rng, level=0.95):
    """Search for points that contradict a fit. X is (rows, columns), and has full rank.

    Give the gain on its maximum; by how much each limit (2, columns) was passed, as a share of the interval's
    width, by a point above the cut-off; and whether the search reached the cut-off at each limit.
    """
    top, width = penalised_value(X, y, estimate), upper - lower
    cut_off, limits = top - chi2.ppf(level, 1) / 2, np.array([lower - 1e-4 * width, upper + 1e-4 * width])
    # Free climbs find the parts of the region that lie wholly beyond a limit.
    ends = [climbs(X, y, estimate, 3 * starts, rng, top)]
    reached = np.zeros(limits.shape, dtype=bool)
    for (side, term), limit in np.ndenumerate(limits):
        ends.append(climbs(X, y, estimate, starts, rng, cut_off, term, limit))
        reached[side, term] = ends[-1][0].max() > cut_off - 0.02
    values, points = map(np.concatenate, zip(*ends, strict=True))
    inside = np.vstack([estimate, points[values > cut_off]])
    passed = np.array([lower - inside.min(axis=0), inside.max(axis=0) - upper]) / width
    return penalised_value(X, y, points[values.argmax()]) - top, passed, reached


def climbs(X, y, estimate, starts, rng, claim, term=None, at=0.0):
    """Give the values and coefficients where the climbs end, with `term` held `at` a value if it is given.

    Climbs that are well below `claim` stop early, so only values near it are precise.
    """
    Q, R = np.linalg.qr(X)
    to_terms = np.linalg.inv(R)
    held = np.zeros(len(R)) if term is None else to_terms[term]
    length = np.linalg.norm(held) or 1.0
    scale = np.linalg.slogdet(R)[1]
    signed = np.ascontiguousarray(Q.T * (2 * y - 1))
    values, ends = np.empty(starts), np.empty((starts, len(R)))
    _multistart(signed, R @ estimate, held / length, at / length, claim - scale, rng, values, ends)
    return values + scale, ends @ to_terms.T


def penalised_value(X, y, beta):
    """Give the penalised log-likelihood, by a QR decomposition."""
    margin = (2 * y - 1) * (X @ beta)
    R = np.linalg.qr(X * np.exp(-np.logaddexp(margin / 2, -margin / 2))[:, None], mode="r")
    return np.log(np.abs(np.diag(R))).sum() - np.logaddexp(0, -margin).sum()


@compiled
def _multistart(Z, estimate, held, at, claim, rng, values, ends):
    """Z is (columns, rows), with the signs of the outcomes. Start in three ways by turns."""
    p, n = Z.shape
    best, top, own = estimate + (at - _dot(held, estimate)) * held, -np.inf, np.empty(0)
    for start in range(len(values)):
        beta = estimate.copy()
        if start % 3 == 1:  # anywhere, at any scale
            beta = np.exp(rng.uniform(-1, 2)) * (beta + rng.uniform(0, 2 * n**0.5) * rng.standard_normal(p))
        elif start % 3 == 2:  # about the best so far
            beta = best + rng.uniform(0.05, 1) * (_dot(best, best) / p + n) ** 0.5 * rng.standard_normal(p)
        beta += (at - _dot(held, beta)) * held
        if start % 3 == 0 and start:  # the fit that gives all the leverage to a few random rows
            leverages = np.zeros(n)
            for _ in range(rng.integers(1, p + 1)):
                leverages[rng.integers(0, n)] = rng.uniform(0, 1) ** 2
            _bfgs(Z, beta, held, leverages, np.inf)
        value = _bfgs(Z, beta, held, own, claim)
        values[start] = value if np.isfinite(value) else -np.inf
        for a in range(p):
            ends[start, a] = beta[a]
        if values[start] > top:
            top, best = value, beta


@compiled
def _bfgs(Z, beta, held, leverages, claim):
    p, n = Z.shape
    rows = np.empty((p + 3, n))
    score, new_score, step, trial, change, bent = np.empty((6, p))
    value = _evaluate(Z, beta, leverages, score, rows)
    inverse = n * (np.eye(p) - np.outer(held, held))
    for _ in range(200):
        for a in range(p):
            step[a] = _dot(inverse[a], score)
        along = _dot(step, held)
        for a in range(p):
            step[a] -= along * held[a]
        slope, length = _dot(step, score), 1.0
        if not slope > 1e-10 + 1e-5 * min(max(claim - value, 0.0), 1.0):
            break
        while True:
            for a in range(p):
                trial[a] = beta[a] + length * step[a]
            new_value = _evaluate(Z, trial, leverages, new_score, rows)
            if new_value > value + 1e-4 * length * slope:
                break
            length *= 0.3
            if length < 1e-8:
                return value
        for a in range(p):
            step[a], change[a] = trial[a] - beta[a], score[a] - new_score[a]
            beta[a], score[a] = trial[a], new_score[a]
        value, curvature = new_value, _dot(step, change)
        if curvature < 1e-3 * length * slope:  # not concave along this step, so take a longer one
            inverse *= 2
            continue
        for a in range(p):
            bent[a] = _dot(inverse[a], change) / curvature
        factor = (1 + _dot(bent, change)) / curvature
        for a in range(p):
            for b in range(p):
                inverse[a, b] += factor * step[a] * step[b] - bent[a] * step[b] - step[a] * bent[b]
    return value


@compiled
def _evaluate(Z, beta, leverages, score, rows):
    """Give the value and set the score. With fixed `leverages` the function is concave.

    Far from the data every weight underflows, so they are taken relative to the largest.
    """
    p, n = Z.shape
    margin, miss, h = rows[p], rows[p + 1], rows[p + 2]
    margin[:] = 0.0
    for a in range(p):
        for i in range(n):
            margin[i] += Z[a, i] * beta[a]
    nearest = np.inf
    for i in range(n):
        nearest = min(nearest, abs(margin[i]))
    value, product, largest = 0.0, 1.0, np.exp(-nearest)
    for i in range(n):
        relative = np.exp(max(nearest - abs(margin[i]), -60.0))
        odds = relative * largest
        miss[i] = (odds if margin[i] > 0 else 1.0) / (1 + odds)
        value += min(margin[i], 0.0)
        product *= 1 + odds
        h[i] = relative / (1 + odds) ** 2
    value -= np.log(product)
    if len(leverages):
        for i in range(n):
            h[i] = leverages[i]
            if h[i] > 0:
                value += h[i] * (np.log(max(miss[i], 1 - miss[i])) - abs(margin[i]) / 2)
    else:
        value += _half_log_determinant(Z, h, rows) - p * nearest / 2
    for i in range(n):
        miss[i] += h[i] * (miss[i] - 0.5)
    for a in range(p):
        score[a] = _dot(Z[a], miss)
    return value


@compiled
def _half_log_determinant(Z, weights, U):
    """Orthonormalise the weighted columns by Gram and Schmidt's method. Turn `weights` into leverages."""
    p, n = Z.shape
    for i in range(n):
        weights[i] = np.sqrt(weights[i])
    for a in range(p):
        for i in range(n):
            U[a, i] = Z[a, i] * weights[i]
    weights[:] = 0.0
    product = 1.0
    for a in range(p):
        square = 0.0
        for i in range(n):
            square += U[a, i] * U[a, i]
        product *= square
        for b in range(a + 1, p):
            part = 0.0
            for i in range(n):
                part += U[a, i] * U[b, i]
            part /= square
            for i in range(n):
                U[b, i] -= part * U[a, i]
        for i in range(n):
            weights[i] += U[a, i] * U[a, i] / square
    return np.log(product) / 2


@compiled
def _dot(a, b):
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total
