"""A few neighbouring sums, held in SIMD registers.

LLVM vectorizes only an innermost loop, and a sparse row is too short for that. With lanes, a kernel works on
a strip of rows at once and loops over their entries. The bodies below say what each function means;
`lanes_llvm` compiles them to vector instructions for any processor, with no bounds checks.
"""

from typing import Any

import numpy as np

from peermv.arrays import Array
from peermv.jit import kernel

Width = tuple[int, ...]

# Fusing a multiplication with an addition is the only liberty: infinities and NaN keep their meaning.
lanes_kernel = kernel(extension="peermv.kernels.lanes_llvm", fastmath={"contract"})


def width(count: int) -> Width:
    """A tuple's length is part of its type, so the compiler knows it."""
    return (0,) * count


def zeros(like: Array, width: Width) -> Array:
    return np.zeros(len(width), like.dtype)


def add(sums: Array, others: Array) -> Any:
    return sums + others


def add_scaled(sums: Array, scale: Any, array: Array, start: int) -> Any:
    return sums + scale * array[start : start + len(sums)]


def add_products(sums: Array, left: Array, left_start: int, right: Array, right_start: int) -> Any:
    return sums + left[left_start : left_start + len(sums)] * right[right_start : right_start + len(sums)]


def store(sums: Array, array: Array, start: int) -> None:
    array[start : start + len(sums)] = sums


def total(sums: Array) -> Any:
    return sums.sum()


def prefetch(array: Array, index: int) -> None:
    """Start moving this element into the cache. An index outside the array is harmless."""
