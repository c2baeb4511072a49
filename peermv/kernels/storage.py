"""What every format module provides.

Its `plan(block)` studies a canonical CSR block and returns a `FormatPlan`, without allocating the format.
`Plan.convert()` then returns the `Stored` arrays and their kernel.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from peermv.arrays import Array, Csr
from peermv.kernels import cost

# Numba tests every signed index for being negative, which costs a third of a kernel's time.
unsigned: Any = np.uint64


def as_unsigned(indices: Array) -> Array:
    return indices.view(f"u{indices.itemsize}")


@dataclass(frozen=True)
class Stored:
    """A block in one format, with its kernel.

    `kernel(first, last, *arguments, x, out)` sets the rows of `out` in units `first` to `last - 1`.

    A format with padding multiplies zeros that the matrix doesn't have, and 0 × ∞ is NaN. Its kernel returns
    the sum of its results, so that the caller can tell when that may have happened.

    `transposed(*arguments, y, out)` adds the transpose's product to `out`, from the same arrays.
    """

    kernel: Callable[..., Any]
    arguments: tuple[Any, ...]
    work_before: Array | range  # for each unit and for the end: lets threads take equal shares
    padded: bool = False
    transposed: Callable[..., Any] | None = None

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.arguments if isinstance(array, np.ndarray))


@dataclass(frozen=True)
class FormatPlan:
    """What a format would cost for a block, and the conversion to it."""

    nbytes: int  # an upper bound
    product_s: float
    convert: Callable[[], Stored]


def predict_product(block: Csr, nbytes: int, compute_ns: float) -> float:
    """Reference seconds for a format of `nbytes`, given what its instructions take in double precision."""
    vector_bytes = (block.shape[0] + min(block.shape[1], block.nnz)) * block.dtype.itemsize
    return cost.kernel_seconds(compute_ns * (2.5 if block.dtype.kind == "c" else 1), nbytes + vector_bytes)
