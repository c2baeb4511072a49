"""How far a peer's values have moved from those for which its coarse space was made."""

import numpy as np

from peermv.arrays import Array, Csr
from peermv.linalg.vectors import random_vector

_KEPT_UP_TO = 0.02  # in the mean; about what a change of the entries by a tenth gives


def imprint_of(rows: Csr, sizes: Array) -> Array:
    """A random combination of each row's entries, over its size."""
    imprint: Array = rows @ random_vector(np.arange(rows.shape[1]), 0, 0) / np.where(sizes, sizes, 1)
    return imprint


def has_drifted(imprint: Array, original: Array) -> bool:
    return not np.abs(imprint - original).mean() <= _KEPT_UP_TO
