"""Rules of thumb for how much work and memory a job takes, before any of it is done."""

import math

from peermv.arrays import Csr
from peermv.errors import require_choice
from peermv.matrices.row_source import RowSource
from peermv.partitioning import Partition
from peermv.planning.transfers import MAX_NEIGHBOURS
from peermv.solvers.descriptor import Workspace

JOBS = ("multiply", "solve", "lstsq", "eigen", "svd", "pagerank")

# Reference seconds of each method: to start, for each fragment, for each row, and for each stored entry.
_PARTITION_COSTS = {
    "fsnr": (100e-6, 0.0, 0.1e-9, 0.0),
    "gfsnr": (100e-6, 1e-6, 0.1e-9, 0.0),
    "fsnz": (100e-6, 1.3e-6, 0.1e-9, 0.0),
    "gfsnz": (400e-6, 30e-6, 150e-9, 0.0),
    "s-gfsnz": (400e-6, 30e-6, 170e-9, 0.0),
    "contiguous": (200e-6, 7e-6, 0.1e-9, 0.0),
    "balanced": (500e-6, 150e-6, 170e-9, 0.0),
    "rcm": (0.1, 7e-6, 0.0, 100e-9),
    "hypergraph": (0.3, 0.0, 0.0, 4e-6),
    "clustered": (1.5, 0.02, 200e-9, 200e-9),
}
_COARSEST_ROWS_A_FRAGMENT = 160  # Mt-KaHyPar shrinks the hypergraph to this before it cuts
_RESERVED_VECTORS = 17  # enough for CG, and the rows' ids
_ASSEMBLED_ENTRY_BYTES = 72  # of a further operator, while its columns are renumbered


def partition_seconds(method: str, rows: int, nnz: int, count: int, volume: float = 0.0) -> float:
    """Reference seconds to cut a matrix. The user's own method is unknown, so it counts as nothing.

    `hypergraph` takes several times as long when the `volume` that it can't avoid is large.
    """
    start_s, fragment_s, row_s, entry_s = _PARTITION_COSTS.get(method, (0.0, 0.0, 0.0, 0.0))
    if method == "hypergraph":
        coarsest = min(1.0, _COARSEST_ROWS_A_FRAGMENT * count / rows)
        entry_s += coarsest * math.log2(count) * min(6e-6 + 100e-6 * volume / max(nnz, 1), 50e-6)
    return start_s + count * fragment_s + rows * row_s + nnz * entry_s


def cut_seconds(partition: Partition) -> float:
    """Reference seconds of a cut that has been made."""
    A, method = partition.source, partition.method
    volume = partition.volume if method == "hypergraph" else 0
    return partition_seconds(method, A.shape[0], A.nnz, partition.count, volume)


def measuring_seconds(rows: int, nnz: int) -> float:
    """Reference seconds to count the traffic of a partition."""
    return 500e-6 + rows * 10e-9 + nnz * 5e-9


def fragment_bytes(rows: int, nnz: int, itemsize: int, columns: int = 0) -> int:
    """What a peer reserves for a fragment: CSR as it arrives, its own format, and a solver's vectors.

    Those of its own `columns` that outnumber its rows each take an id and entries of two vectors.
    """
    entry_bytes = max(itemsize, 8)
    vector_bytes = _RESERVED_VECTORS * rows * entry_bytes + max(0, columns - rows) * (2 * entry_bytes + 4)
    return int(2 * (nnz * (itemsize + 4) + rows * 4) + vector_bytes)


def fragment_sizes(partition: Partition) -> list[int]:
    """What each of its fragments reserves."""
    A, own_columns = partition.source, partition.column_counts
    shapes = zip(partition.row_counts.tolist(), partition.loads.tolist(), own_columns.tolist(), strict=True)
    return [fragment_bytes(rows, nnz, A.dtype.itemsize, columns) for rows, nnz, columns in shapes]


def run_bytes(
    workspace: Workspace, rows: int, halo_entries: int, peers: int, itemsize: int, more_entries: int
) -> int:
    """What a run takes on a peer besides its fragments. `more_entries` are those of further operators."""
    vector_entries = workspace.vectors * rows + 2 * workspace.width * halo_entries
    small_entries = workspace.dense + min(peers, MAX_NEIGHBOURS) * workspace.summed
    return itemsize * (vector_entries + small_entries) + _ASSEMBLED_ENTRY_BYTES * more_entries


def expected_products(A: Csr | RowSource, job: str) -> int:
    """How many products a job is likely to take, when the user doesn't say."""
    job = require_choice("job", job, JOBS)
    if job == "multiply":
        return 1
    if job == "pagerank":
        return 100  # 0.85 ** 100 is about 1e-7
    if job in ("lstsq", "svd"):  # two an iteration
        return min(max(2 * math.isqrt(min(A.shape)), 100), 1000)
    # Krylov methods take about twice the diameter of a 2-D mesh; eigenvalues take several such runs.
    iterations = min(max(2 * math.isqrt(A.shape[0]), 50), 5000)
    return iterations if job == "solve" else 3 * iterations
