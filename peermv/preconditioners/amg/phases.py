"""Whether a matrix's signs mean what a real one's do, or its unknowns each have a phase of their own."""

import numpy as np

from peermv.arrays import Array
from peermv.linalg.rank_matrix import RankMatrix

_SAMPLED_ROWS = 10_000
_NEARLY_REAL = 0.5  # an entry's imaginary part over its real part
_TURNED_SHARE = 0.01  # of the rows' magnitudes may lie in other entries


async def is_nearly_real(A: RankMatrix) -> bool:
    """All ranks get the same answer."""
    if A.rows.values.dtype.kind == "f":
        return True
    own = await A.processor.run_slow(min(A.seconds(10), 1e-3), _turned_rows, A)
    sampled, turned = await A.communicator.start_sum(own)
    return bool(turned <= _TURNED_SHARE * sampled)


def _turned_rows(A: RankMatrix) -> Array:
    """Of a sample: how many rows there are, and the sum of their shares that are far from real."""
    rows = A.rows.picked(np.arange(0, A.height, 1 + A.height // _SAMPLED_ROWS))
    row, sizes = rows.row_of_each_entry(), np.abs(rows.values)
    is_turned = np.abs(rows.values.imag) > _NEARLY_REAL * np.abs(rows.values.real)
    whole, turned = (np.bincount(row, one, rows.height) for one in (sizes, sizes * is_turned))
    return np.array([rows.height, (turned / np.where(whole > 0, whole, 1)).sum()])
