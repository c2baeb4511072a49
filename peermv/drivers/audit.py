"""Finding the peers that return wrong numbers, by products whose answers the submitter knows."""

import numpy as np

from peermv.arrays import Array
from peermv.coordinator.job import Job
from peermv.kernels.cost import product_seconds
from peermv.matrices.summary import MatrixSummary

PROBES = 3
ROUNDING_MARGIN = 8


async def drop_faulty_peers(job: Job) -> bool:
    """Probe every fragment, expel the holders of those that answer wrongly, and say if there were any."""
    rng, summary = np.random.default_rng(job.world.rng.getrandbits(64)), job.summary
    rows, columns = summary.shape
    for _ in range(PROBES):
        x = rng.uniform(0.5, 1.0, columns).astype(summary.dtype) * rng.choice([-1, 1], columns)
        y, portions = await job.products.multiply(x), job.deployment.portions
        is_wrong = await job.compute(
            4 * product_seconds(rows, summary.source.nnz), _wrong_rows, summary, x, y
        )
        culprits = [worker for worker, portion in portions.items() if is_wrong[portion.rows].any()]
        for worker in culprits:
            job.deployment.expel(worker.id, "it returned wrong numbers")
        if culprits:
            return True
    return False


@np.errstate(all="ignore")
def _wrong_rows(summary: MatrixSummary, x: Array, y: Array) -> Array:
    """Rows that differ by more than any order of summing their terms could explain."""
    expected, limits = summary.product(x), np.finfo(np.float64)
    terms = np.diff(summary.source.prefix) + 1
    rounding = terms * (limits.eps * summary.absolute_product(np.abs(x)) + limits.smallest_normal)
    is_wrong: Array = ~(np.abs(y - expected) <= ROUNDING_MARGIN * rounding) & np.isfinite(expected + rounding)
    return is_wrong
