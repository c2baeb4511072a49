"""How far the values have moved from those for which the coarse space was made."""

import numpy as np

from peermv.arrays import Array, Csr
from peermv.linalg import LocalOperator
from peermv.linalg.vectors import random_vector

_KEPT_UP_TO = 0.02  # in the mean; about what a change of the entries by a tenth gives
_GROSS_CHANGE, _FEW_ROWS = 0.2, 4  # each such row may cost an iteration


def imprint_of(rows: Csr, sizes: Array) -> Array:
    """A random combination of each row's entries, over its size."""
    imprint: Array = rows @ random_vector(np.arange(rows.shape[1]), 0, 0) / np.where(sizes, sizes, 1)
    return imprint


async def has_drifted(A: LocalOperator, imprint: Array, original: Array) -> bool:
    """Whether any peer's rows have changed much in the mean, or more than a few in all have grossly."""
    changes = np.abs(imprint - original)
    own = [not changes.mean() <= _KEPT_UP_TO, np.count_nonzero(changes > _GROSS_CHANGE)]
    drifted_peers, gross_rows = await A.sum(own)
    return bool(drifted_peers or gross_rows > _FEW_ROWS)
