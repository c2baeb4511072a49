"""The tentative prolongator: the near-null vectors, cut into pieces by the aggregates."""

from dataclasses import dataclass

import numpy as np

from peermv.arrays import Array
from peermv.jit import kernel
from peermv.linalg import LocalOperator
from peermv.linalg.rank_matrix import single
from peermv.linalg.sparse_rows import SparseRows, adding, product
from peermv.preconditioners.amg.aggregation import aggregate

BLOCK_SIZES = (6, 4, 3, 2)
_FULL_BLOCKS = 0.65  # of the entries of its blocks are stored if a size fits; a scalar mesh reaches a half
_SAMPLED_ROWS = 600
_DEPENDENT = 1e-8
_NODE_THRESHOLD = 0.08


@dataclass(frozen=True)
class Modes:
    """Near-null `vectors` as columns, and the node of each row. The rows of one node are consecutive."""

    vectors: Array
    nodes: Array


@dataclass(frozen=True)
class Tentative:
    """One rank's rows of it, whose `width` columns are all that rank's own."""

    rows: SparseRows
    width: int
    is_strong: Array  # for each entry of the matrix
    coarse_modes: Modes | None = None


async def finest_modes(A: LocalOperator, given: Array | None) -> Modes | None:
    """The given vectors, or else a constant for each unknown of a node. None is one constant."""
    ids, block = A.row_map.ids, A.parts[0].fragment.matrix.own_block
    middle = max(0, block.shape[0] - _SAMPLED_ROWS) // 2
    starts = block.indptr[middle : middle + _SAMPLED_ROWS + 1]
    rows = np.repeat(ids[middle : middle + len(starts) - 1], np.diff(starts)).astype(np.int64)
    columns = ids[block.indices[starts[0] : starts[-1]]]
    blocks = [len(np.unique(rows // size * A.shape[1] + columns // size)) for size in BLOCK_SIZES]
    entries, *blocks = await A.sum([len(columns), *blocks])
    fitting = (
        size
        for size, count in zip(BLOCK_SIZES, blocks, strict=True)
        if A.shape[0] % size == 0 and entries > _FULL_BLOCKS * count * size**2
    )
    size = next(fitting, 1)
    if given is None and size == 1:
        return None
    vectors = np.eye(size)[ids % size] if given is None else given
    dtype = np.result_type(A.dtype, np.float64)
    if dtype.kind != "c" and vectors.dtype.kind == "c":
        vectors = np.hstack([vectors.real, vectors.imag])
    return Modes(np.ascontiguousarray(vectors, dtype), ids // size)


def of_constants(
    rows: SparseRows, couplings: Array, mirrored: Array | None, scale: Array, threshold: float
) -> Tentative:
    """For a complex matrix the constant turns with the phase of each coupling, or of its Hermitian part."""
    count, of_row, parent, is_strong = aggregate(rows._replace(values=couplings), scale, threshold)
    is_member = of_row >= 0
    values = np.ones(rows.height, single(rows.values.dtype))
    if values.dtype.kind == "c":
        row_of_entry = rows.row_of_each_entry()
        to_parent = (rows.columns == parent[row_of_entry]) & (rows.columns != row_of_entry) & (couplings < 0)
        links = rows.values[to_parent]
        if mirrored is not None:
            links = couplings[to_parent] + 0.5j * (links + mirrored[to_parent]).imag
        values[row_of_entry[to_parent]] = -np.sign(links)
        values *= values[parent]
    starts = np.zeros(rows.height + 1, np.uint32)
    np.cumsum(is_member, out=starts[1:])
    if starts[-1] < rows.height:
        of_row, values = of_row[is_member], values[is_member]
    return Tentative(SparseRows.of(starts, of_row, values), count, is_strong)


def of_modes(rows: SparseRows, modes: Modes, scale: Array) -> Tentative:
    """Whole nodes are aggregated, by the sizes of the blocks between them."""
    is_first = np.diff(modes.nodes, prepend=-1) != 0
    node_of_row, nodes = np.cumsum(is_first) - 1, int(is_first.sum())
    node_of_column = np.concatenate([node_of_row, np.full(len(scale) - rows.height, nodes)]).astype(np.uint32)
    squares = SparseRows(rows.starts, np.empty_like(rows.columns), np.empty(len(rows.values)))
    _couple_nodes(*rows, scale, node_of_column, *squares[1:])
    graph = product(adding(node_of_row, nodes, np.dtype(np.float32)), squares, nodes + 1)
    found = aggregate(graph, np.ones(nodes + 1), _NODE_THRESHOLD**2)
    of_row, kinds = found.of_row[node_of_row], modes.vectors.shape[1]
    members = np.flatnonzero(of_row >= 0)
    order = members[np.argsort(of_row[members], kind="stable")]
    bounds = np.searchsorted(of_row[order], np.arange(found.count + 1))
    pieces, factors = modes.vectors[order], np.zeros((found.count, kinds, kinds), modes.vectors.dtype)
    _orthonormalize(pieces, bounds, factors)
    is_kept = np.einsum("aii->ai", factors) != 0
    numbers = np.cumsum(is_kept).reshape(is_kept.shape) - 1
    values, is_entry = (
        np.zeros(modes.vectors.shape, single(pieces.dtype)),
        np.zeros(modes.vectors.shape, bool),
    )
    values[order], is_entry[members] = pieces, is_kept[of_row[members]]
    starts = np.concatenate([[0], np.cumsum(is_entry.sum(axis=1))])
    tentative = SparseRows.of(starts, numbers[of_row[members]][is_entry[members]], values[is_entry])
    coarse_modes = Modes(factors[is_kept], np.nonzero(is_kept)[0])
    return Tentative(tentative, int(is_kept.sum()), np.ones(len(rows.values), bool), coarse_modes)


@kernel()
def _couple_nodes(
    starts: Array, columns: Array, values: Array, scale: Array, node_of: Array, nodes: Array, couplings: Array
) -> None:
    for row in range(len(starts) - 1):
        for entry in range(starts[row], starts[row + 1]):
            column = columns[entry]
            size = abs(values[entry]) * scale[row] * scale[column]
            nodes[entry], couplings[entry] = node_of[column], -size * size * (node_of[column] != node_of[row])


@kernel(fastmath={"reassoc", "contract"})
def _orthonormalize(vectors: Array, bounds: Array, factors: Array) -> None:
    """Gram-Schmidt within each run of rows. A dependent column becomes zero, as does its row of `factors`."""
    for piece in range(len(factors)):
        rows = range(bounds[piece], bounds[piece + 1])
        for column in range(vectors.shape[1]):
            before = after = 0.0
            for row in rows:
                before += abs(vectors[row, column]) ** 2
            for earlier in range(column):
                for row in rows:
                    factors[piece, earlier, column] += np.conj(vectors[row, earlier]) * vectors[row, column]
                for row in rows:
                    vectors[row, column] -= factors[piece, earlier, column] * vectors[row, earlier]
            for row in rows:
                after += abs(vectors[row, column]) ** 2
            norm = np.sqrt(after) if after > _DEPENDENT**2 * before else 0.0
            factors[piece, column, column] = norm
            for row in rows:
                vectors[row, column] *= 1 / norm if norm else 0.0
