"""Reverse Cuthill-McKee order, which brings entries near the diagonal, and then the best contiguous cut.

SciPy's own routine takes quadratic time on a hub, starts from no peripheral node, and breaks ties in a way
that depends on the processor. Its breadth-first search has none of these faults.
"""

import numpy as np
from scipy.sparse import block_array, csr_array

from peermv.arrays import Array, Csr
from peermv.partitioning.contiguous import contiguous
from peermv.partitioning.rows import in_own_order, owners_of, stable_order
from peermv.scratch import IN_MEMORY

# A node with this many times the square root of all nodes as neighbours would flatten the search's levels.
HUB_FACTOR = 10
_NARROW_ROWS = 0.02  # of a fragment's columns. About that share of the rows then crosses a cut


def rcm(A: Csr, speeds: Array) -> Array:
    """The owner of each row."""
    return cut_in_order(A, np.diff(A.indptr), speeds)


def cut_in_order(A: Csr, row_loads: Array, speeds: Array) -> Array:
    """The same for rows that weigh something other than their lengths."""
    if (order := _along_the_columns(A, len(speeds))) is None:
        order = _cuthill_mckee(_graph(A))[::-1]
        order = order[order < A.shape[0]]
    prefix = np.concatenate(([0], np.cumsum(row_loads[order])))
    return in_own_order(owners_of(contiguous(prefix, speeds)), order, IN_MEMORY)


def _along_the_columns(A: Csr, count: int) -> Array | None:
    """Stacked operators, such as a gradient's parts, have well numbered columns, and need no search."""
    if A.shape[0] == A.shape[1] or not A.nnz:
        return None
    first, last = (A.indices.take(places, mode="clip") for places in (A.indptr[:-1], A.indptr[1:] - 1))
    is_narrow = (last - first).clip(0).mean() * count <= _NARROW_ROWS * A.shape[1]
    return np.argsort(first, kind="stable") if is_narrow else None


def _graph(A: Csr) -> Csr:
    """The symmetric pattern without its hubs. Unless A is square, its columns are nodes after its rows."""
    pattern = csr_array((np.ones(A.nnz, dtype=np.bool_), A.indices, A.indptr), shape=A.shape)
    if A.shape[0] == A.shape[1]:
        graph = csr_array(pattern + pattern.T)
    else:
        blocks: list[list[Csr | None]] = [[None, pattern], [pattern.T.tocsr(), None]]
        graph = csr_array(block_array(blocks))
    degrees = np.diff(graph.indptr)
    hub = degrees > HUB_FACTOR * max(np.sqrt(len(degrees)), degrees.mean())
    if hub.any():
        graph.data[hub[graph.indices] | hub.repeat(degrees)] = False
        graph.eliminate_zeros()
    return graph


def _cuthill_mckee(graph: Csr) -> Array:
    """Each component breadth first from a far end, with a node's neighbours in order of degree."""
    from scipy.sparse.csgraph import connected_components

    # Once nodes are numbered by degree, a search in index order meets them in that order.
    by_degree = stable_order(np.diff(graph.indptr))
    graph = graph[by_degree].tocsc().T[by_degree]
    graph.data = np.ones(graph.nnz)  # the type that SciPy's searches would otherwise each convert to
    # The graph is symmetric, so these are its plain components, found without a transpose.
    count, component = connected_components(graph, connection="strong")
    starts = np.full(count, len(component))
    np.minimum.at(starts, component, np.arange(len(component)))
    order = _search(graph, starts)
    last_reached = np.zeros(count, dtype=np.int64)
    np.maximum.at(last_reached, component[order], np.arange(len(order)))
    order = _search(graph, order[last_reached])
    nodes: Array = by_degree[order[stable_order(component[order])]]
    return nodes


def _search(graph: Csr, starts: Array) -> Array:
    """Breadth-first order from all `starts` at once, by way of an extra node that points to them."""
    from scipy.sparse.csgraph import breadth_first_order

    root, edges = graph.shape[0], graph.nnz + len(starts)
    indices = np.concatenate((graph.indices, starts), dtype=graph.indices.dtype)
    indptr = np.concatenate((graph.indptr, [edges]), dtype=graph.indptr.dtype)
    rooted = csr_array((np.ones(edges), indices, indptr), shape=(root + 1, root + 1))
    order: Array = breadth_first_order(rooted, root, return_predecessors=False)[1:]
    return order
