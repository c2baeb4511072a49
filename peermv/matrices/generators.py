"""The test matrices that can be made only whole. The same arguments give the same matrix."""

import math

import numpy as np
import scipy.sparse

from peermv.arrays import Array, Csr
from peermv.matrices.limits import index_type

# Added to the diagonal of the mesh's graph Laplacian, which is singular without it.
MESH_SHIFT = 0.01
# The share of nodes with degree d falls as d to the minus this, as in web and social graphs.
DEGREE_EXPONENT = 2.5


def mesh2d(points: int, rng: np.random.Generator) -> Csr:
    """The shifted Laplacian of a Delaunay mesh, with weights uniform in 0.5..1.5, in Hilbert order."""
    places = rng.random((points, 2))
    first, second = _delaunay_edges(places[np.argsort(_hilbert_distance(places), kind="stable")])
    upper = Csr((np.ones(len(first)), (first, second)), shape=(points, points))
    upper.data = rng.uniform(0.5, 1.5, upper.nnz)
    weights = upper + upper.T
    return Csr(scipy.sparse.diags_array(weights.sum(axis=1) + MESH_SHIFT, format="csr") - weights)


def random(size: int, density: float, rng: np.random.Generator) -> Csr:
    """Each row's load is uniform in 1..2·density·size − 1, and at most a full row."""
    loads = rng.integers(1, _highest_load(size, density), size, endpoint=True).clip(max=size)
    pointers = np.concatenate([[0], loads.cumsum()])
    # Sorted draws with repeats from a range shortened by the load become distinct once their rank is added.
    # That spreads columns evenly only while repeats are rare, so fuller rows are sampled one by one.
    if loads.max() ** 2 <= size:
        starts = np.repeat(np.arange(size) * size, loads)
        draws = np.sort(starts + rng.integers(0, np.repeat(size - loads, loads), endpoint=True))
        columns = draws - starts + np.arange(pointers[-1]) - np.repeat(pointers[:-1], loads)
    else:
        columns = np.empty(pointers[-1], index_type(size))
        for start, load in zip(pointers.tolist(), loads.tolist(), strict=False):
            columns[start : start + load] = np.sort(rng.choice(size, load, replace=False, shuffle=False))
    return _compressed(rng.uniform(-1, 1, len(columns)), columns, pointers)


def random_peak_bytes(size: int, density: float) -> float:
    """At least room to hold it twice, as for a matrix from a file, since any use of it makes a copy."""
    highest = _highest_load(size, density)
    entries = size * min(size, (1 + highest) / 2)
    if highest**2 <= size:
        return 40 * size + 48 * entries
    return 40 * size + 2 * (8 + np.dtype(index_type(size, int(entries))).itemsize) * entries


def _highest_load(size: int, density: float) -> int:
    return max(1, round(2 * density * size) - 1)


def powerlaw(nodes: int, degree: float, rng: np.random.Generator) -> Csr:
    """A directed Chung-Lu graph without loops, `degree` edges a node on average, in random order."""
    wanted = min(round(nodes * degree), nodes * (nodes - 1))
    weights = np.arange(1, nodes + 1) ** (-1 / (DEGREE_EXPONENT - 1))
    out_shares, in_shares = (rng.permutation(weights / weights.sum()) for _ in range(2))
    graph = Csr((nodes, nodes), dtype=bool)
    # Edges drawn twice are drawn again. A nearly complete graph would need ever more rounds, and stays short.
    for _ in range(20):
        missing = wanted - graph.nnz
        if missing <= wanted // 1000:
            break
        ids = np.arange(nodes, dtype=index_type(nodes))
        sources = np.repeat(ids, rng.multinomial(missing, out_shares))
        targets = rng.permutation(np.repeat(ids, rng.multinomial(missing, in_shares)))
        kept = sources != targets
        graph = graph + Csr((kept[kept], (sources[kept], targets[kept])), shape=graph.shape)
    return _compressed(np.ones(graph.nnz), graph.indices, graph.indptr)


def _compressed(values: Array, columns: Array, pointers: Array) -> Csr:
    size = len(pointers) - 1
    narrow = index_type(size, len(values))
    return Csr((values, columns.astype(narrow, copy=False), pointers.astype(narrow)), shape=(size, size))


def _delaunay_edges(places: Array) -> tuple[Array, Array]:
    """The lower and the higher end of each triangle's sides."""
    from scipy.spatial import Delaunay

    if len(places) < 4:
        first, second = np.triu_indices(len(places), 1)
        return first, second
    corners = np.sort(Delaunay(places).simplices, axis=1)
    return corners[:, [0, 0, 1]].ravel(), corners[:, [1, 2, 2]].ravel()


def _hilbert_distance(places: Array) -> Array:
    """How far along a Hilbert curve each point of the unit square lies."""
    levels = math.ceil(math.log(len(places), 4)) + 2
    last = (1 << levels) - 1
    x, y = (places.T * (last + 1)).astype(np.int64, order="C")
    distance = np.zeros(len(places), np.int64)
    for level in reversed(range(levels)):
        right, upper = (x >> level) & 1, (y >> level) & 1
        distance = (distance << 2) | ((3 * right) ^ upper)
        # The curve enters the two lower quadrants reflected in one diagonal or the other.
        flip = last * (right & ~upper)
        x, y = np.where(upper, x, y ^ flip), np.where(upper, y, x ^ flip)
    return distance
