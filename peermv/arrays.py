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


def as_dense(value: Any) -> Array:
    """SciPy's functions take a sparse vector where a dense one is due, and so do ours."""
    sparse: Any = value
    return np.asarray(sparse.toarray() if scipy.sparse.issparse(value) else value)
