"""Little traffic without the whole matrix: cluster its rows, cut the clusters, and smooth the borders."""

from contextlib import suppress
from functools import partial

import numpy as np
from scipy.sparse import csr_array

from peermv.arrays import GOLDEN_RATIO, Array, Csr, Selection
from peermv.choices import METHODS
from peermv.errors import JobError
from peermv.matrices.limits import require_memory
from peermv.matrices.row_source import RowSource
from peermv.partitioning.balanced import balanced
from peermv.partitioning.clustering import Clustering, NoStructureError, first_column_node, renumber
from peermv.partitioning.hypergraph import IMBALANCE, cut_nets
from peermv.partitioning.rcm import cut_in_order
from peermv.partitioning.rows import fill_empty_fragments
from peermv.partitioning.smoothing import smooth
from peermv.partitioning.tally import tally

BYTES_PER_NODE = 24
MOST_CLUSTERS = 2**14
LINKS_A_CLUSTER = 10
MOST_CLUSTERS_A_SHARE = 64  # of the slowest peer
# No cluster is to weigh more than one of so many equal ones, or the loads couldn't be evened out.
FEWEST_CLUSTERS = 2**10
FEWEST_CLUSTERS_A_SHARE = 24


def clustering_bytes(shape: tuple[int, int]) -> int:
    return BYTES_PER_NODE * (first_column_node(shape) + shape[1])


def clustered(source: RowSource, speeds: Array, seed: int) -> Array | None:
    """The owner of each row, or None if clusters can't beat a contiguous cut."""
    if len(speeds) == 1 or not source.nnz:
        return None
    require_memory(clustering_bytes(source.shape), f"The clustered method, for {source.shape[0]:,} rows,")
    rng = np.random.default_rng(seed).spawn(1)[0]  # the matrix may have been shuffled with this very seed
    shares = min(int(speeds.sum() / speeds.min()), 4 * len(speeds))
    most = max(MOST_CLUSTERS, MOST_CLUSTERS_A_SHARE * shares)
    fewest = max(FEWEST_CLUSTERS, FEWEST_CLUSTERS_A_SHARE * shares)
    clusters = Clustering(source, rng)
    try:
        clusters.coarsen(most, -(-source.nnz // fewest))
    except NoStructureError:
        return None
    if len(clusters.loads) < len(speeds):
        return None
    links = _links(source, clusters.label, len(clusters.loads), LINKS_A_CLUSTER * most)
    owner, row_owner = clusters.label, clusters.label[: source.shape[0]]
    renumber(owner, _cut_clusters(*links, clusters.loads.astype(np.int64), speeds))
    if len(owner) == len(row_owner):
        smooth(source, owner, clusters.row_loads, (1 + IMBALANCE) * source.nnz * speeds / speeds.sum())
    fill_empty_fragments(clusters.row_loads, row_owner, speeds, source.scratch)
    return row_owner


def _links(source: RowSource, label: Array, count: int, most: int) -> tuple[Array, Array]:
    """Pairs of clusters, and the number of entries between each. Beyond `most`, the lightest are left out."""
    blocks = source.each_block(
        partial(_crossing_entries, count),
        by_rows=[label[: source.shape[0]]],
        by_columns=[label[first_column_node(source.shape) :]],
    )
    pairs = weights = np.empty(0, np.int64)
    for keys, counts in tally((keys for _, keys in blocks), source.scratch):
        pairs, weights = np.append(pairs, keys), np.append(weights, counts)
        if len(pairs) > most:
            kept = np.sort(np.argsort(weights + pairs * GOLDEN_RATIO % 1, kind="stable")[-most:])
            pairs, weights = pairs[kept], weights[kept]
    return np.stack(np.divmod(pairs, count), axis=1), weights


def _crossing_entries(count: int, _: Selection, block: Csr, label: Array, column_label: Array) -> Array:
    own, other = label.repeat(np.diff(block.indptr)), column_label.take(block.indices)
    own, other = own[own != other], other[own != other]
    keys: Array = np.minimum(own, other).astype(np.int64) * count + np.maximum(own, other)
    return keys


def _cut_clusters(pairs: Array, weights: Array, loads: Array, speeds: Array) -> Array:
    count, prefix = len(loads), np.append(0, loads.cumsum())
    if not len(pairs) or count == len(speeds):
        return balanced(prefix, speeds, count)
    if "hypergraph" in METHODS:
        starts = 2 * np.arange(len(pairs) + 1)
        nets = csr_array((np.ones(pairs.size, bool), pairs.ravel(), starts), shape=(len(pairs), count))
        with suppress(JobError):  # its threads may find no room under a limit on addresses
            return cut_nets(nets, weights, prefix, speeds, np.arange(count))
    return cut_in_order(csr_array((weights, (pairs[:, 0], pairs[:, 1])), shape=(count, count)), loads, speeds)
