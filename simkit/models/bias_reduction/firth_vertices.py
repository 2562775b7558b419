"""Starts for Firth's search at the vertices of the region in which no row is predicted badly.

A row's margin is its linear predictor, signed so that it is positive when it agrees with the outcome. Under
separation the likelihood keeps every margin above about 1, and the penalty holds as many margins down to that
as there are free coefficients. So each maximum is near a vertex of the polyhedron in which no margin is less,
and far from the estimate those vertices lie along the extreme rays of the cone of separating directions.
A vertex costs one evaluation where a climb costs dozens, so the simplex method lists hundreds.
"""

import math
from typing import NamedTuple

import numpy as np

from simkit.models.bias_reduction.jeffreys import PENALISED
from simkit.numerics.algebra import combine, copy, dot, maximum
from simkit.numerics.arrays import Floats, Integers
from simkit.numerics.basis import Basis
from simkit.numerics.newton import ROUGH, Evaluate, Maxima, Sample, Work, sample_of
from simkit.numerics.vectors import aligned, entry, padded, routine

_HELD = -1  # in place of a row, among a vertex's constraints
_MARGIN = math.log(3)  # of a row with leverage 1, whose fitted risk is 3/4
_APART = 0.25  # as a share of the coefficients' length


class Effort(NamedTuple):
    vertices: int  # that are listed
    starts: int  # that are taken from them
    depth: float  # how far below the known maximum a start may be


class _Graph(NamedTuple):
    """The vertices found so far, of V at most, and the edges that leave one of them."""

    beta: Floats  # (V, K)
    active: Integers  # (V, K): the constraints, which are the rows whose margins are at their floors
    keys: Integers  # (V,): each identifies a set of constraints
    value: Floats  # (V,): the penalised log-likelihood
    waiting: Floats  # (V,): the same, or -inf once the vertex's edges have been followed
    edges: Floats  # (K, K): changes in beta, each of which relaxes one constraint
    normal: Floats  # (K,): of one constraint
    floor: Floats  # (N,): of each margin
    eta: Floats  # (N,)
    moved: Floats  # (N,): eta, one unit along an edge
    labels: Integers  # (N,): random numbers, which break ties between rows and add up to the keys


def vertices(
    basis: Basis, which: Integers, origin: Floats, known: Maxima, direction: Floats, effort: Effort
) -> Floats:
    """Give high vertices (J, starts, K), or NaN, that lie apart from each other and from the `known` maxima.

    The walk sets out from `origin`, and keeps direction'beta as it is there.
    """
    (J, K), N, V = origin.shape, basis.X.shape[2], padded(effort.vertices)
    starts = np.full((J, effort.starts, K), np.nan)
    (value, waiting), (floor, eta, moved) = aligned(2, V), aligned(3, N)
    graph = _Graph(
        np.zeros((V, K)),
        np.empty((V, K), dtype=np.int64),
        np.empty(V, dtype=np.int64),
        value,
        waiting,
        np.empty((K, K)),
        np.empty(K),
        floor,
        eta,
        moved,
        np.random.default_rng(0).integers(2**40, size=(N,)),
    )
    given = origin, known.beta, known.value - effort.depth, direction
    _vertices(PENALISED.pointer, basis, which, *given, PENALISED.work(basis), graph, starts)
    return starts


@entry
def _vertices(
    evaluate: Evaluate,
    basis: Basis,
    which: Integers,
    origins: Floats,
    maxima: Floats,
    lowest: Floats,
    directions: Floats,
    work: Work,
    graph: _Graph,
    starts: Floats,
) -> None:
    for job in range(len(which)):
        sample = sample_of(basis, which[job])
        k = sample.columns
        count = _walk(evaluate, sample, origins[job], directions[job], work, graph)
        _drop_near(graph, k, count, maxima[job])
        for s in range(starts.shape[1]):
            v = highest(graph.value)
            if v < 0 or graph.value[v] < lowest[job]:
                break
            for j in range(starts.shape[2]):
                starts[job, s, j] = graph.beta[v, j] if j < k else 0.0
            _drop_near(graph, k, count, graph.beta[v])


@routine
def _walk(
    evaluate: Evaluate, sample: Sample, origin: Floats, direction: Floats, work: Work, graph: _Graph
) -> int:
    """List vertices, always going on from the highest that is waiting, and give their number."""
    k = sample.columns
    for v in range(len(graph.value)):
        graph.value[v] = graph.waiting[v] = -math.inf
    if not _first_vertex(sample, origin, direction, graph):
        return 0
    graph.value[0] = _height(evaluate, sample, graph.beta[0], work)
    v, count = 0, 1
    while v >= 0 and count + k <= len(graph.value):
        graph.waiting[v] = -math.inf
        _set_edges(sample, direction, graph, v, k)
        for a in range(k):
            if (
                graph.active[v, a] != _HELD
                and _follow(sample, graph, v, a, 1.0, count)
                and _is_new(graph, k, count)
            ):
                graph.value[count] = graph.waiting[count] = _height(evaluate, sample, graph.beta[count], work)
                count += 1
        v = highest(graph.waiting)
    return count


@routine
def _height(evaluate: Evaluate, sample: Sample, beta: Floats, work: Work) -> float:
    value = evaluate(sample, beta, work, ROUGH)
    return value if value > -math.inf else -math.inf  # never NaN


@routine
def _drop_near(graph: _Graph, k: int, count: int, beta: Floats) -> None:
    """Strike out the vertices from which a climb would probably end where that from `beta` does."""
    reach = _APART**2 * dot(beta, beta, k)
    for v in range(count):
        square = 0.0
        for j in range(k):
            square += (graph.beta[v, j] - beta[j]) ** 2
        if square <= reach:
            graph.value[v] = -math.inf


@routine
def _first_vertex(sample: Sample, beta: Floats, direction: Floats, graph: _Graph) -> bool:
    """Set floors that admit `beta`, and move until enough constraints are active. Say if that worked."""
    k = sample.columns
    combine(sample.X, k, sample.n, beta, sample.offset, graph.eta)
    for i in range(sample.n):
        graph.floor[i] = min(_MARGIN, (2 * sample.y[i] - 1) * graph.eta[i]) - 1e-14 * graph.labels[i]
    copy(beta, graph.beta[0], k)
    for a in range(k):
        if a == 0 and dot(direction, direction, k) > 0:
            graph.active[0, a] = _HELD
            continue
        _set_edges(sample, direction, graph, 0, a)
        if not (_follow(sample, graph, 0, a, 1.0, 0) or _follow(sample, graph, 0, a, -1.0, 0)):
            return False
    return _is_new(graph, k, 0)


@routine
def _set_edges(sample: Sample, direction: Floats, graph: _Graph, v: int, constraints: int) -> None:
    """Invert the first `constraints` of a vertex by Gauss-Jordan steps. Any further edges keep them all."""
    k, edges, normal = sample.columns, graph.edges, graph.normal
    combine(sample.X, k, sample.n, graph.beta[v], sample.offset, graph.eta)
    for a in range(k):
        for j in range(k):
            edges[a, j] = 1.0 if j == a else 0.0
    for a in range(constraints):
        i = graph.active[v, a]
        for j in range(k):
            normal[j] = direction[j] if i == _HELD else (2 * sample.y[i] - 1) * sample.X[j, i]
        chosen, pivot = a, 0.0
        for b in range(a, k):
            rate = dot(edges[b], normal, k)
            if abs(rate) > abs(pivot):
                chosen, pivot = b, rate
        for j in range(k):
            edges[chosen, j], edges[a, j] = edges[a, j], edges[chosen, j] / pivot
        for b in range(k):
            if b != a:
                rate = dot(edges[b], normal, k)
                for j in range(k):
                    edges[b, j] -= rate * edges[a, j]


@routine
def _follow(sample: Sample, graph: _Graph, v: int, a: int, side: float, new: int) -> bool:
    """Go along edge `a` of vertex `v` until another margin falls to its floor. Say whether any does."""
    k, length, row = sample.columns, math.inf, -1
    combine(sample.X, k, sample.n, graph.edges[a], graph.eta, graph.moved)
    for i in range(sample.n):
        sign = 2 * sample.y[i] - 1
        room, fall = (
            max(sign * graph.eta[i] - graph.floor[i], 0.0),
            side * sign * (graph.eta[i] - graph.moved[i]),
        )
        if fall > 1e-7 and fall * length > room:
            length, row = room / fall, i
    if row < 0:
        return False
    for j in range(k):
        graph.beta[new, j] = graph.beta[v, j] + side * length * graph.edges[a, j]
        graph.active[new, j] = graph.active[v, j]
    graph.active[new, a] = row
    return True


@routine
def _is_new(graph: _Graph, k: int, v: int) -> bool:
    """Give vertex `v` its key, and say whether no earlier one has it."""
    key = 0
    for a in range(k):
        if graph.active[v, a] != _HELD:
            key += graph.labels[graph.active[v, a]]
    graph.keys[v] = key
    other = 0
    while graph.keys[other] != key:
        other += 1
    return other == v


@routine
def highest(values: Floats) -> int:
    """Give the place of the highest value, or -1 if all are -inf."""
    best, place = maximum(values, len(values)), 0
    if not best > -math.inf:
        return -1
    while values[place] != best:
        place += 1
    return place
