"""Rules of thumb for how much work and memory a job takes, before any of it is done."""

import math

from peermv.arrays import Csr
from peermv.errors import require_choice
from peermv.partitioning import Partition

JOBS = ("multiply", "solve", "eigen", "pagerank")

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
}
_COARSEST_ROWS_A_FRAGMENT = 160  # Mt-KaHyPar shrinks the hypergraph to this before it cuts
_RESERVED_VECTORS = 12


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
    A, method = partition.matrix, partition.method
    volume = partition.volume if method == "hypergraph" else 0
    return partition_seconds(method, A.shape[0], A.nnz, partition.count, volume)


def measuring_seconds(rows: int, nnz: int) -> float:
    """Reference seconds to count the traffic of a partition."""
    return 500e-6 + rows * 10e-9 + nnz * 5e-9


def fragment_bytes(rows: int, nnz: int, itemsize: int) -> int:
    """What a peer reserves for a fragment: CSR as it arrives, its own format, and a solver's vectors."""
    return int(2 * (nnz * (itemsize + 4) + rows * 4) + _RESERVED_VECTORS * rows * max(itemsize, 8))


def expected_products(A: Csr, job: str) -> int:
    """How many products a job is likely to take, when the user doesn't say."""
    job = require_choice("job", job, JOBS)
    if job == "multiply":
        return 1
    if job == "pagerank":
        return 100  # 0.85 ** 100 is about 1e-7
    # Krylov methods take about twice the diameter of a 2-D mesh; eigenvalues take several such runs.
    iterations = min(max(2 * math.isqrt(A.shape[0]), 50), 5000)
    return iterations if job == "solve" else 3 * iterations
