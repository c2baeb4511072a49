"""Where convection outweighs diffusion, Gauss-Seidel diverges. Just enough diffusion is added there."""

import numpy as np

from peermv.arrays import Array
from peermv.jit import kernel
from peermv.linalg.sparse_rows import SparseRows


def upwind(rows: SparseRows, mirrored: Array) -> Array:
    """Change the real parts of A and its mirror alike. It gives the lower of each pair."""
    values, mirrors = np.ascontiguousarray(rows.values.real), np.ascontiguousarray(mirrored.real)
    _add_diffusion(rows.starts, rows.columns, values, mirrors, couplings := np.empty_like(values))
    if mirrored.dtype.kind == "c":
        rows.values.real[...], mirrored.real[...] = values, mirrors
    return couplings


@kernel()
def _add_diffusion(starts: Array, columns: Array, values: Array, mirrored: Array, couplings: Array) -> None:
    for row in range(len(starts) - 1):
        added = row_sum = 0.0
        for entry in range(starts[row], starts[row + 1]):
            value, mirror = values[entry], mirrored[entry]
            diffusion = max(0.0, abs(value - mirror) + min(value + mirror, 0.0)) / 2
            values[entry], mirrored[entry] = value - diffusion, mirror - diffusion
            couplings[entry] = min(value, mirror) - diffusion
            added += diffusion
            row_sum += value
        # At an outflow boundary the row has lost its positive entry, and would add up to less than zero.
        added += min(added, max(0.0, -row_sum))
        for entry in range(starts[row], starts[row + 1]):
            if columns[entry] == row:
                values[entry] += added
                mirrored[entry] += added
