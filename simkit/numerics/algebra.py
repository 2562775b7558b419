"""The linear algebra of one fit. `X` is (columns, rows), `n` is a multiple of eight, and `k` counts columns.

A call to BLAS or LAPACK costs more than these small problems do, and its bits can depend on its threads.
"""

import math

from simkit.numerics.arrays import Floats
from simkit.numerics.vectors import WIDTH, fma, if_above, inline, largest, load, routine, spread, store, total

_CHUNK = 512  # rows whose columns stay in the cache while every product is taken
_SMALLEST_PIVOT = 4e-15  # below this share of the diagonal, a pivot is rounding error


@routine
def combine(X: Floats, k: int, n: int, beta: Floats, offset: Floats, out: Floats) -> None:
    """Set `out` to the linear predictor."""
    if k == 0:
        for i in range(0, n, WIDTH):
            store(out, i, load(offset, i))
    for a in range(0, k, 4):
        a1, a2, a3 = min(a + 1, k - 1), min(a + 2, k - 1), min(a + 3, k - 1)
        b0, b1, b2, b3 = beta[a], beta[a1] * (a + 1 < k), beta[a2] * (a + 2 < k), beta[a3] * (a + 3 < k)
        before = out if a else offset
        for i in range(0, n, WIDTH):
            eta = fma(load(X, (a1, i)), b1, fma(load(X, (a, i)), b0, load(before, i)))
            if a + 2 < k:
                eta = fma(load(X, (a3, i)), b3, fma(load(X, (a2, i)), b2, eta))
            store(out, i, eta)


@routine
def maximum(values: Floats, n: int) -> float:
    """Give the largest of the first `n` values."""
    best = spread(-math.inf)
    for i in range(0, n, WIDTH):
        value = load(values, i)
        best = if_above(value, best, value, best)
    return largest(best)


@routine
def cross_products(X: Floats, k: int, n: int, w: Floats, r: Floats, XWX: Floats, Xr: Floats) -> None:
    """Set the lower triangle of X'WX, and X'r. Tiles of three by three keep their sums in registers."""
    for a in range(k):
        Xr[a] = 0.0
        for b in range(a + 1):
            XWX[a, b] = 0.0
    for start in range(0, n, _CHUNK):
        stop = min(start + _CHUNK, n)
        for a in range(0, k, 3):
            _diagonal_tile(X, a, k, start, stop, w, r, XWX, Xr)
            for b in range(0, a, 3):
                _tile(X, a, b, k, start, stop, w, XWX)


@inline
def _diagonal_tile(
    X: Floats, a: int, k: int, start: int, stop: int, w: Floats, r: Floats, XWX: Floats, Xr: Floats
) -> None:
    a1, a2 = min(a + 1, k - 1), min(a + 2, k - 1)
    s00 = s10 = s11 = s20 = s21 = s22 = r0 = r1 = r2 = spread(0.0)
    for i in range(start, stop, WIDTH):
        x0, x1, x2, wi, ri = load(X, (a, i)), load(X, (a1, i)), load(X, (a2, i)), load(w, i), load(r, i)
        w0, w1, w2 = x0 * wi, x1 * wi, x2 * wi
        s00, s10, s11 = fma(w0, x0, s00), fma(w1, x0, s10), fma(w1, x1, s11)
        s20, s21, s22 = fma(w2, x0, s20), fma(w2, x1, s21), fma(w2, x2, s22)
        r0, r1, r2 = fma(ri, x0, r0), fma(ri, x1, r1), fma(ri, x2, r2)
    XWX[a, a] += total(s00)
    Xr[a] += total(r0)
    if a + 1 < k:
        XWX[a1, a] += total(s10)
        XWX[a1, a1] += total(s11)
        Xr[a1] += total(r1)
    if a + 2 < k:
        XWX[a2, a] += total(s20)
        XWX[a2, a1] += total(s21)
        XWX[a2, a2] += total(s22)
        Xr[a2] += total(r2)


@inline
def _tile(X: Floats, a: int, b: int, k: int, start: int, stop: int, w: Floats, XWX: Floats) -> None:
    a1, a2 = min(a + 1, k - 1), min(a + 2, k - 1)
    s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = spread(0.0)
    for i in range(start, stop, WIDTH):
        wi = load(w, i)
        w0, w1, w2 = load(X, (a, i)) * wi, load(X, (a1, i)) * wi, load(X, (a2, i)) * wi
        x0, x1, x2 = load(X, (b, i)), load(X, (b + 1, i)), load(X, (b + 2, i))
        s00, s01, s02 = fma(w0, x0, s00), fma(w0, x1, s01), fma(w0, x2, s02)
        s10, s11, s12 = fma(w1, x0, s10), fma(w1, x1, s11), fma(w1, x2, s12)
        s20, s21, s22 = fma(w2, x0, s20), fma(w2, x1, s21), fma(w2, x2, s22)
    XWX[a, b] += total(s00)
    XWX[a, b + 1] += total(s01)
    XWX[a, b + 2] += total(s02)
    if a + 1 < k:
        XWX[a1, b] += total(s10)
        XWX[a1, b + 1] += total(s11)
        XWX[a1, b + 2] += total(s12)
    if a + 2 < k:
        XWX[a2, b] += total(s20)
        XWX[a2, b + 1] += total(s21)
        XWX[a2, b + 2] += total(s22)


@routine
def inner(X: Floats, j: int, n: int, r: Floats) -> float:
    """Give the inner product of column `j` and `r`."""
    even = odd = spread(0.0)
    for i in range(0, n - WIDTH, 2 * WIDTH):
        even = fma(load(X, (j, i)), load(r, i), even)
        odd = fma(load(X, (j, i + WIDTH)), load(r, i + WIDTH), odd)
    if n & WIDTH:
        even = fma(load(X, (j, n - WIDTH)), load(r, n - WIDTH), even)
    return total(even + odd)


@routine
def whiten(X: Floats, k: int, n: int, root: Floats, out: Floats, keep: bool, lengths: Floats) -> None:
    """Multiply each row by the lower triangular `root` and set its squared length.

    If `keep`, `out` has room for k + 2 columns and is left holding the products. Otherwise it needs three.
    """
    zero = spread(0.0)
    for start in range(0, n, _CHUNK):
        stop = min(start + _CHUNK, n)
        for a in range(0, k, 3):
            a1, a2, at = min(a + 1, k - 1), min(a + 2, k - 1), a if keep else 0
            for b in range(0, a, 3):
                c00, c01, c02 = root[a, b], root[a, b + 1], root[a, b + 2]
                c10, c11, c12 = root[a1, b], root[a1, b + 1], root[a1, b + 2]
                c20, c21, c22 = root[a2, b], root[a2, b + 1], root[a2, b + 2]
                for i in range(start, stop, WIDTH):
                    x0, x1, x2 = load(X, (b, i)), load(X, (b + 1, i)), load(X, (b + 2, i))
                    u0 = u1 = u2 = zero
                    if b:
                        u0, u1, u2 = load(out, (at, i)), load(out, (at + 1, i)), load(out, (at + 2, i))
                    store(out, (at, i), fma(x2, c02, fma(x1, c01, fma(x0, c00, u0))))
                    store(out, (at + 1, i), fma(x2, c12, fma(x1, c11, fma(x0, c10, u1))))
                    store(out, (at + 2, i), fma(x2, c22, fma(x1, c21, fma(x0, c20, u2))))
            c00, c10, c11 = root[a, a], root[a1, a], root[a1, a1]
            c20, c21, c22 = root[a2, a], root[a2, a1], root[a2, a2]
            second, third = 1.0 * (a + 1 < k), 1.0 * (a + 2 < k)
            for i in range(start, stop, WIDTH):
                x0, x1, x2 = load(X, (a, i)), load(X, (a1, i)), load(X, (a2, i))
                u0 = u1 = u2 = length = zero
                if a:
                    u0, u1, u2 = load(out, (at, i)), load(out, (at + 1, i)), load(out, (at + 2, i))
                    length = load(lengths, i)
                u0, u1 = fma(x0, c00, u0), fma(x1, c11, fma(x0, c10, u1)) * second
                u2 = fma(x2, c22, fma(x1, c21, fma(x0, c20, u2))) * third
                store(lengths, i, fma(u2, u2, fma(u1, u1, fma(u0, u0, length))))
                if keep:
                    store(out, (at, i), u0)
                    store(out, (at + 1, i), u1)
                    store(out, (at + 2, i), u2)


@inline
def dot(a: Floats, b: Floats, k: int) -> float:
    """Give the inner product of two short vectors."""
    result = 0.0
    for j in range(k):
        result += a[j] * b[j]
    return result


@inline
def copy(source: Floats, target: Floats, k: int) -> None:
    """Copy a short vector."""
    for j in range(k):
        target[j] = source[j]


@routine
def cholesky(A: Floats, k: int, L: Floats) -> float:
    """Factor the lower triangle of A as LL', with the reciprocals of L's diagonal in place of it.

    Return the smallest pivot over the largest diagonal element, which is not positive unless A is positive
    definite. A pivot lost in rounding is raised, so that L always gives a direction of ascent.
    """
    scale, smallest = 1e-100, math.inf
    for a in range(k):
        scale = max(scale, A[a, a])
    for a in range(k):
        pivot = A[a, a]
        for b in range(a):
            value = A[a, b]
            for c in range(b):
                value -= L[a, c] * L[b, c]
            value *= L[b, b]
            L[a, b] = value
            pivot -= value * value
        if not pivot >= smallest:
            smallest = pivot
        pivot = max(abs(pivot), _SMALLEST_PIVOT * scale)
        L[a, a] = math.sqrt(pivot) * (1.0 / pivot)  # so that neither slow operation waits for the other
    return smallest / scale


@routine
def update_factor(L: Floats, k: int, x: Floats) -> None:
    """Turn L from `cholesky` into the factor of LL' + xx', by Givens rotations. This overwrites `x`."""
    for a in range(k):
        diagonal = 1.0 / L[a, a]
        L[a, a] = 1.0 / math.sqrt(diagonal * diagonal + x[a] * x[a])
        cosine, sine = diagonal * L[a, a], x[a] * L[a, a]
        for b in range(a + 1, k):
            L[b, a], x[b] = cosine * L[b, a] + sine * x[b], cosine * x[b] - sine * L[b, a]


@inline
def forward(L: Floats, k: int, b: Floats, x: Floats) -> None:
    """Solve Lx = b, for L from `cholesky`. The two vectors may be the same."""
    for a in range(k):
        value = b[a]
        for c in range(a):
            value -= L[a, c] * x[c]
        x[a] = value * L[a, a]


@inline
def backward(L: Floats, k: int, b: Floats, x: Floats) -> None:
    """Solve L'x = b, for L from `cholesky`. The two vectors may be the same."""
    for a in range(k - 1, -1, -1):
        value = b[a]
        for c in range(a + 1, k):
            value -= L[c, a] * x[c]
        x[a] = value * L[a, a]


@routine
def invert_factor(L: Floats, k: int, root: Floats) -> None:
    """Set `root` to the inverse of L, so that root'root is the inverse of LL'."""
    for a in range(k):
        root[a, a] = L[a, a]
        for b in range(a):
            value = 0.0
            for c in range(b, a):
                value -= L[a, c] * root[c, b]
            root[a, b] = value * L[a, a]
            root[b, a] = 0.0


@routine
def project_out(Q: Floats, count: int, k: int, x: Floats, parts: Floats) -> float:
    """Take from `x` its `parts` along the first orthonormal rows of Q, and give the length that is left."""
    for a in range(count):
        parts[a] = 0.0
    for _ in range(2):  # the second pass removes the rounding error of the first
        for a in range(count):
            part = dot(Q[a], x, k)
            parts[a] += part
            for j in range(k):
                x[j] -= part * Q[a, j]
    return math.sqrt(dot(x, x, k))


@routine
def times_covariance(root: Floats, k: int, x: Floats, whitened: Floats, out: Floats) -> float:
    """Set `out` to Vx and give x'Vx, where V is root'root."""
    for a in range(k):
        whitened[a] = dot(root[a], x, a + 1)
    for j in range(k):
        out[j] = 0.0
        for a in range(j, k):
            out[j] += root[a, j] * whitened[a]
    return dot(whitened, whitened, k)
