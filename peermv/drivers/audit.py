"""Finding the peers that return wrong numbers, by products whose answers the submitter knows."""

import numpy as np

from peermv.arrays import Array, Csr, count_of, row_magnitudes
from peermv.coordinator.job import Job
from peermv.kernels.cost import product_seconds
from peermv.matrices.summary import MatrixSummary
from peermv.scratch import stretches

PROBES = 3
ROUNDING_MARGIN = 8


async def drop_faulty_peers(job: Job) -> bool:
    """Probe every fragment, expel the holders of those that answer wrongly, and say if there were any."""
    rng, summary = np.random.default_rng(job.world.rng.getrandbits(64)), job.summary
    rows, columns = summary.shape
    for _ in range(PROBES):
        x = summary.scratch.empty(columns, summary.dtype)
        for part in stretches(columns):
            x[part] = rng.uniform(0.5, 1.0, count_of(part)) * rng.choice([-1, 1], count_of(part))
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


def _wrong_rows(summary: MatrixSummary, x: Array, y: Array) -> Array:
    is_wrong = summary.scratch.empty(len(y), bool)
    for rows, flags in summary.source.each_block(_differing, by_rows=[y], by_columns=[x]):
        is_wrong[rows] = flags
    return is_wrong


@np.errstate(all="ignore")
def _differing(_: slice, block: Csr, y: Array, x: Array) -> Array:
    """Rows that differ by more than any order of summing their terms could explain. No |x| is above 1."""
    expected, limits = block @ x, np.finfo(np.float64)
    rounding = (np.diff(block.indptr) + 1) * (limits.eps * row_magnitudes(block) + limits.smallest_normal)
    is_wrong: Array = ~(np.abs(y - expected) <= ROUNDING_MARGIN * rounding) & np.isfinite(expected + rounding)
    return is_wrong
