"""A block's product in a compiled format."""

import cmath
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from peermv.arrays import Array, Csr
from peermv.kernels.blocks import ScipyProduct
from peermv.kernels.formats import csr
from peermv.kernels.storage import FormatPlan
from peermv.kernels.threads import MIN_SHARE_S, run_shares


class CompiledProduct:
    """Converts `block` as planned, and multiplies by it on up to `threads` threads."""

    def __init__(self, block: Csr, plan: FormatPlan, threads: int) -> None:
        self.stored = plan.convert()
        self.arguments = self.stored.arguments
        self.cost_s = plan.product_s
        self._block = block
        work = self.stored.work_before
        shares = max(1, min(threads, int(plan.product_s / MIN_SHARE_S)))
        inner = np.searchsorted(work, np.arange(1, shares) * (work[-1] / shares)) if shares > 1 else ()
        self._bounds = [0, *sorted({int(unit) for unit in inner} - {0, len(work) - 1}), len(work) - 1]

    def prepare(self, dtype: np.dtype[np.generic]) -> None:
        nothing = np.empty(0, dtype)
        self.stored.kernel(0, 0, *self.arguments, nothing, nothing)

    def __call__(self, x: Array, out: Array) -> None:
        stored, bounds = self.stored, self._bounds
        if len(bounds) == 2:
            checksums = [stored.kernel(0, bounds[1], *self.arguments, x, out)]
        else:
            checksums = run_shares(stored.kernel, bounds, *self.arguments, x, out)
        if stored.padded and not cmath.isfinite(sum(checksums)):
            ScipyProduct(self._block)(x, out)

    def transposed(self) -> Callable[[Array, Array], None]:
        """out += blockᵀ y. Any row may add anywhere, so it takes one thread."""
        kernel = self.stored.transposed
        return csr.transposed_product(self._block) if kernel is None else partial(kernel, *self.arguments)

    def measure_seconds(self, repeats: int) -> float:
        """The shortest of some products: other load only ever adds time."""
        rows, columns = self._block.shape
        x, out = np.ones(columns, self._block.dtype), np.empty(rows, self._block.dtype)
        self(x, out)
        times = []
        for _ in range(repeats):
            start = time.perf_counter()
            self(x, out)
            times.append(time.perf_counter() - start)
        return min(times)
