"""The least traffic: the column-net model, partitioned by Mt-KaHyPar.

Each row is a vertex that weighs its load. Each column is a net over the rows that read it and the row that
holds it. A net that spans n fragments costs n - 1, so the total cost is exactly the partition's volume.
"""

import numpy as np
from scipy.sparse import csr_array, eye_array

from peermv.arrays import Array, Csr
from peermv.matrices.limits import require_memory
from peermv.partitioning.balanced import balanced, level
from peermv.partitioning.contiguous import contiguous
from peermv.partitioning.mtkahypar_process import partition_nets
from peermv.partitioning.rows import fill_empty_fragments, full_row_load, latest_finish, owners_of
from peermv.partitioning.trading import Fragments

IMBALANCE = 0.03
BYTES_PER_ROW = 600
MOST_WEIGHT = 2**29
# Nets this large never shrink as the hypergraph is coarsened, so they set the running time. When they hold
# more pins than the budget, a sample stands for them all.
LARGE_NET_PINS = 128
PIN_BUDGET = 150_000
PIN_BUDGET_PER_ROW = 16


def hypergraph(A: Csr, speeds: Array, seed: int) -> Array:
    """The owner of each row, with loads at most 3% above their shares where the rows allow it."""
    rows = A.shape[0]
    if len(speeds) in (1, rows) and (speeds == 1).all():
        return owners_of(contiguous(A.indptr, speeds))
    # Mt-KaHyPar's repeatable mode ignores its own seed, but depends on how vertices are numbered.
    order = np.random.default_rng(seed).permutation(rows) if seed else np.arange(rows)
    nets = _nets(A, order)
    if nets.nnz == 0 or len(speeds) == rows:
        return balanced(A.indptr, speeds, rows)
    require_memory(
        BYTES_PER_ROW * rows + nets.shape[0] * len(speeds) // 2,  # it counts each net's pins in each fragment
        f"The hypergraph method, for {rows:,} rows in {len(speeds):,} fragments,",
    )
    return cut_nets(*_thinned(nets, seed), A.indptr, speeds, order)


def cut_nets(nets: Csr, net_weights: Array, prefix: Array, speeds: Array, order: Array) -> Array:
    """The owners of rows with these sums of loads. The nets' vertex v is row `order[v]`."""
    row_loads = np.diff(prefix)
    weights = np.minimum(row_loads, full_row_load(row_loads, speeds))
    weights, net_weights = _narrowed(weights), _narrowed(net_weights)
    shares = weights.sum() * speeds / speeds.sum()
    caps = np.maximum(np.floor((1 + IMBALANCE) * shares), np.ceil(shares)).astype(np.int64)
    owner = np.empty(len(order), dtype=np.int32)
    owner[order] = partition_nets(nets, net_weights, weights[order], caps)
    fill_empty_fragments(row_loads, owner, speeds)
    return _within_balance(prefix, owner, speeds)


def _narrowed(weights: Array) -> Array:
    """Mt-KaHyPar adds weights in 32 bits."""
    narrowed: Array = -(-weights // (int(weights.sum()) // MOST_WEIGHT + 1))
    return narrowed


def _nets(A: Csr, order: Array) -> Csr:
    """A row for each net that can be cut, listing its vertices. Vertex v is row `order[v]` of A."""
    pins = csr_array((np.ones(A.nnz, dtype=np.bool_), A.indices, A.indptr), shape=A.shape)
    if A.shape[0] == A.shape[1]:
        pins = csr_array(pins + eye_array(A.shape[0], dtype=np.bool_, format="csr"))
    nets = pins[order].tocsc().T
    return nets[np.flatnonzero(np.diff(nets.indptr) > 1)]


def _thinned(nets: Csr, seed: int) -> tuple[Csr, Array]:
    """The nets to partition, and how many each stands for."""
    sizes = np.diff(nets.indptr)
    large = np.flatnonzero(sizes > LARGE_NET_PINS)
    stride = int(sizes[large].sum()) // max(PIN_BUDGET, PIN_BUDGET_PER_ROW * nets.shape[1]) + 1
    counts = np.ones(len(sizes), dtype=np.int32)
    counts[large] = 0
    counts[np.random.default_rng(seed).permutation(large)[::stride]] = stride
    kept = np.flatnonzero(counts)
    return nets[kept], counts[kept]


def _within_balance(prefix: Array, owner: Array, speeds: Array) -> Array:
    """Mend a cut that missed its balance, as one may when fragments have few rows."""
    row_loads = np.diff(prefix)
    goal = max((1 + IMBALANCE) * prefix[-1] / speeds.sum(), row_loads.max())
    if latest_finish(row_loads, owner, speeds) <= goal:
        return owner
    evenest = balanced(prefix, speeds, len(owner))
    reachable = latest_finish(row_loads, evenest, speeds)
    if reachable > goal:
        goal = (1 + IMBALANCE) * reachable
    level(Fragments(row_loads, owner, len(speeds)), speeds, len(owner), goal=goal)
    return owner if latest_finish(row_loads, owner, speeds) <= goal else evenest
