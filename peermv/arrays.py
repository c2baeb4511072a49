"""Names for the array types that cross package boundaries."""

from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import scipy.sparse

if TYPE_CHECKING:
    Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
    Csr: TypeAlias = scipy.sparse.csr_array[Any, tuple[int, int]]
else:
    # Plain classes at run time, because message fields are decoded by their annotations.
    Array = np.ndarray
    Csr = scipy.sparse.csr_array
