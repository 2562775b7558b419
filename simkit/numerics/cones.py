"""Linear inequalities: the directions in which a likelihood rises for ever, and steps that stay feasible.

Both come down to the nearest point of a polyhedron, found by the dual method of Goldfarb and Idnani (1983),
which ends after finitely many steps and is not troubled by linearly dependent constraints.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.numerics.algebra import backward, combine, copy, dot, forward, maximum, project_out
from simkit.numerics.arrays import Codes, Flags, Floats, Integers
from simkit.numerics.vectors import WIDTH, aligned, entry, padded, routine

FINITE, RISING, FALLING, EITHER = 0, 1, 2, 3
POLYHEDRON_MATRICES = 9  # the room that `nearest_point` needs

# Cosines between a row and a direction: rounding error is below the first, a real gap above the second.
TIE, _GAP = 1e-10, 1e-8
_NOISY_TIE, NOISY_GAP = 20.0, 200.0  # the same as multiples of a basis's noise, where that is larger
_NOTHING = 1e-12  # what rounding leaves of a unit vector that projects on the apex


class Recession(NamedTuple):
    """What the directions of a cone can do."""

    strict: Flags  # (J, M): some direction makes this row's product positive
    signs: Codes  # (J, q): FINITE if no direction moves the term, else RISING, FALLING or EITHER


def recession(
    rows: Floats, noise: Floats, terms: Floats | None = None, guess: Floats | None = None
) -> Recession:
    """Describe each cone {d: row'd >= 0 for every row}.

    `rows` is (J, K, M), on well-scaled columns that are known to within `noise` (J,). Zero rows are ignored,
    and an equality is a row and its negative. `terms` (J, q, K) are the linear functions of d whose signs
    are wanted. A `guess` (J, K) that makes every product positive saves the search.
    """
    J, K, M = rows.shape
    terms = np.empty((J, 0, K)) if terms is None else np.ascontiguousarray(terms)
    guess = np.zeros((J, K)) if guess is None else guess
    found = Recession(np.zeros((J, M), dtype=np.bool_), np.zeros(terms.shape[:2], dtype=np.int8))
    work = aligned(K + 2, padded(M)), np.zeros((POLYHEDRON_MATRICES, K, K)), np.eye(K), np.empty(K)
    _recession(np.ascontiguousarray(rows), noise, terms, guess, *work, np.empty(M, dtype=np.int64), *found)
    return found


@entry
def _recession(
    rows: Floats,
    noise: Floats,
    terms: Floats,
    guess: Floats,
    A: Floats,
    spare: Floats,
    identity: Floats,
    d: Floats,
    source: Integers,
    strict: Flags,
    signs: Codes,
) -> None:
    k = len(d)
    zeros, products = A[k], A[k + 1]
    for job in range(len(rows)):
        m = _outward_normals(rows[job], A, source)
        n = (m + WIDTH - 1) & -WIDTH
        copy(guess[job], d, k)
        found, tie, gap = 0, max(TIE, _NOISY_TIE * noise[job]), max(_GAP, NOISY_GAP * noise[job])
        # Each direction found adds rows, until the rows that are left sum to a vector that none can increase.
        for attempt in range(m + 1):
            combine(A, k, n, d, zeros, products)
            least, before = gap * math.sqrt(dot(d, d, k)), found
            if attempt or maximum(products, n) <= 0:
                for i in range(m):
                    if products[i] < -least and not strict[job, source[i]]:
                        strict[job, source[i]] = True
                        found += 1
            if found == m or (attempt and found == before):
                break
            for j in range(k):
                d[j] = 0.0
                for i in range(m):
                    d[j] -= 0.0 if strict[job, source[i]] else A[j, i]
            _normalise(d)
            if not nearest_point(A, k, n, zeros, identity, d, products, spare, _NOTHING, tie) > _NOTHING**2:
                break
        for term in range(terms.shape[1]):
            for sign in range(RISING, EITHER):
                if signs[job, term] & sign:
                    continue
                for j in range(k):
                    d[j] = terms[job, term, j] if sign == RISING else -terms[job, term, j]
                _normalise(d)
                if nearest_point(A, k, n, zeros, identity, d, products, spare, gap, tie) > gap * gap:
                    signs[job, term] |= sign
                    _note_signs(terms[job], d, signs[job])


@routine
def _note_signs(terms: Floats, d: Floats, signs: Codes) -> None:
    """Record each term that the direction `d` clearly moves, which spares that term a projection."""
    k = len(d)
    for term in range(len(terms)):
        change = dot(terms[term], d, k)
        if change * change > 1e-6 * dot(terms[term], terms[term], k) * dot(d, d, k):
            signs[term] |= RISING if change > 0 else FALLING


@routine
def _outward_normals(rows: Floats, A: Floats, source: Integers) -> int:
    """Set A to minus the rows that are not zero, at unit length and followed by zeros, and count them."""
    m = 0
    for j in range(len(A)):
        for i in range(A.shape[1]):
            A[j, i] = 0.0
    for i in range(rows.shape[1]):
        square = 0.0
        for j in range(len(rows)):
            square += rows[j, i] ** 2
        if square > 0:
            factor = -1 / math.sqrt(square)
            for j in range(len(rows)):
                A[j, m] = factor * rows[j, i]
            source[m] = i
            m += 1
    return m


@routine
def _normalise(d: Floats) -> None:
    length = math.sqrt(dot(d, d, len(d)))
    if length > 0:
        for j in range(len(d)):
            d[j] /= length


@routine
def nearest_point(
    A: Floats,
    k: int,
    n: int,
    shift: Floats,
    L: Floats,
    d: Floats,
    excess: Floats,
    spare: Floats,
    least: float,
    tie: float,
) -> float:
    """Find the nearest point, in the metric LL', with A'd + shift <= 0 in every row. `d` comes in as L'd.

    Give that point's squared length in the metric, or NaN if there is none. Stop once it is below `least`.
    """
    normals, Q, R = spare[0], spare[1], spare[2]
    x, z, parts, multipliers, shifts = spare[3, 0], spare[4, 0], spare[5, 0], spare[6, 0], spare[7, 0]
    normal = spare[8, 0]
    copy(d, x, k)
    backward(L, k, x, d)
    active = 0
    for _ in range(100 + 10 * k * k):
        combine(A, k, n, d, shift, excess)
        worst, square = maximum(excess, n), dot(x, x, k)
        if square < least * least or worst <= tie * math.sqrt(dot(d, d, k)) + (0.0 if least else 1e-14):
            return square
        row = 0
        while excess[row] != worst:
            row += 1
        for j in range(k):
            normal[j] = A[j, row]
        forward(L, k, normal, normal)
        multiplier = 0.0
        while True:  # move along the active constraints to the new one, releasing those that stop pressing
            copy(normal, z, k)
            free = project_out(Q, active, k, z, parts)
            independent = active < k and free * free > 1e-25 * dot(normal, normal, k)
            move = (dot(normal, x, k) + shift[row]) / (free * free) if independent else math.inf
            if independent:
                copy(parts, R[active], active)
            released = -1
            for a in range(active - 1, -1, -1):
                for b in range(a + 1, active):
                    parts[a] -= R[b, a] * parts[b]
                parts[a] /= R[a, a]
                if parts[a] > 0 and multipliers[a] < move * parts[a]:
                    move, released = multipliers[a] / parts[a], a
            if not move < math.inf:
                return math.nan
            multiplier += move
            for a in range(active):
                multipliers[a] = max(multipliers[a] - move * parts[a], 0.0)
            if independent:
                for j in range(k):
                    x[j] -= move * z[j]
            if released < 0:
                break
            active -= 1
            for a in range(released, active):
                multipliers[a], shifts[a] = multipliers[a + 1], shifts[a + 1]
                copy(normals[a + 1], normals[a], k)
                copy(normals[a], Q[a], k)
                R[a, a] = project_out(Q, a, k, Q[a], R[a])
                for j in range(k):
                    Q[a, j] /= R[a, a]
        for j in range(k):
            normals[active, j], Q[active, j] = normal[j], z[j] / free
        R[active, active], multipliers[active], shifts[active] = free, multiplier, shift[row]
        active += 1
        for a in range(active):  # a long move leaves rounding error, so land on the active constraints again
            error = (dot(normals[a], x, k) + shifts[a]) / R[a, a]
            for j in range(k):
                x[j] -= error * Q[a, j]
        backward(L, k, x, d)
    return math.nan
