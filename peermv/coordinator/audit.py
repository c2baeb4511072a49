"""Finding the peers that return wrong numbers, by products whose answers the submitter knows."""

import numpy as np

from peermv.arrays import Array, Csr
from peermv.coordinator.placement import Placement
from peermv.coordinator.star import Star
from peermv.kernels.cost import product_seconds
from peermv.protocol.world import World

PROBES = 3
ROUNDING_MARGIN = 8


async def drop_faulty_peers(matrix: Csr, placement: Placement, star: Star, world: World) -> bool:
    """Probe every fragment, expel the holders of those that answer wrongly, and say if there were any."""
    rng = np.random.default_rng(world.rng.getrandbits(64))
    dtype = np.result_type(matrix.dtype, np.float64)
    for _ in range(PROBES):
        x = rng.uniform(0.5, 1.0, matrix.shape[1]).astype(dtype) * rng.choice([-1, 1], matrix.shape[1])
        y = np.empty(matrix.shape[0], dtype)
        await star.multiply(x, y)
        shares = placement.shares
        is_wrong = await world.compute.run(4 * product_seconds(len(y), matrix.nnz), _wrong_rows, matrix, x, y)
        culprits = [worker for worker, share in shares.items() if is_wrong[share.rows].any()]
        for worker in culprits:
            placement.expel(worker.id, "it returned wrong numbers")
        if culprits:
            return True
    return False


@np.errstate(all="ignore")
def _wrong_rows(matrix: Csr, x: Array, y: Array) -> Array:
    """Rows that differ by more than any order of summing their terms could explain."""
    expected, limits = matrix @ x, np.finfo(np.float64)
    rounding = (np.diff(matrix.indptr) + 1) * (
        limits.eps * (abs(matrix) @ np.abs(x)) + limits.smallest_normal
    )
    is_wrong: Array = ~(np.abs(y - expected) <= ROUNDING_MARGIN * rounding) & np.isfinite(expected + rounding)
    return is_wrong
