"""The kernels of `smoother` for a panel of vectors. They fill the time that one vector waits for a row."""

import numpy as np

from peermv.arrays import Array
from peermv.kernels.lanes import add_scaled, lanes_kernel, store, zeros
from peermv.kernels.panels import LANES, STRIP


@lanes_kernel
def sweep_down(starts: Array, columns: Array, values: Array, inverse: Array, b: Array, x: Array) -> None:
    width, flat_b, flat_x = x.shape[1], b.reshape(-1), x.reshape(-1)
    for row in range(np.uint64(len(b))):
        for first in range(0, width, STRIP):
            own = np.int64(row) * width + first
            total = add_scaled(zeros(flat_x, LANES), inverse[row], flat_b, own)
            for entry in range(starts[row], starts[row + np.uint64(1)]):
                total = add_scaled(total, -values[entry], flat_x, columns[entry] * width + first)
            store(total, flat_x, own)


@lanes_kernel
def find_residual(starts: Array, columns: Array, values: Array, inverse: Array, x: Array, r: Array) -> None:
    width, flat_x, flat_r = x.shape[1], x.reshape(-1), r.reshape(-1)
    for row in range(np.uint64(len(r))):
        diagonal = np.divide(-1.0, inverse[row])
        for first in range(0, width, STRIP):
            total = zeros(flat_x, LANES)
            for entry in range(starts[row], starts[row + np.uint64(1)]):
                total = add_scaled(total, diagonal * values[entry], flat_x, columns[entry] * width + first)
            store(total, flat_r, np.int64(row) * width + first)


@lanes_kernel
def restrict(starts: Array, rows: Array, weights: Array, r: Array, coarse: Array) -> None:
    width, flat_r, flat_coarse = r.shape[1], r.reshape(-1), coarse.reshape(-1)
    flat_coarse[(len(starts) - 1) * width :] = 0
    for column in range(np.uint64(len(starts) - 1)):
        for first in range(0, width, STRIP):
            total = zeros(flat_r, LANES)
            for entry in range(starts[column], starts[column + np.uint64(1)]):
                total = add_scaled(total, np.conj(weights[entry]), flat_r, rows[entry] * width + first)
            store(total, flat_coarse, np.int64(column) * width + first)


@lanes_kernel
def prolong(
    starts: Array,
    rows: Array,
    weights: Array,
    ghost_starts: Array,
    ghost_columns: Array,
    ghost_weights: Array,
    coarse: Array,
    x: Array,
) -> None:
    width, flat_coarse, flat_x = x.shape[1], coarse.reshape(-1), x.reshape(-1)
    for column in range(np.uint64(len(starts) - 1)):
        for entry in range(starts[column], starts[column + np.uint64(1)]):
            for first in range(0, width, STRIP):
                own = rows[entry] * width + first
                total = add_scaled(zeros(flat_x, LANES), 1.0, flat_x, own)
                total = add_scaled(total, weights[entry], flat_coarse, np.int64(column) * width + first)
                store(total, flat_x, own)
    ghosts = len(ghost_starts) - 1
    for ghost in range(ghosts):
        for first in range(0, width, STRIP):
            own = (len(x) - ghosts + ghost) * width + first
            total = add_scaled(zeros(flat_x, LANES), 1.0, flat_x, own)
            for entry in range(ghost_starts[ghost], ghost_starts[ghost + 1]):
                other = ghost_columns[entry] * width + first
                total = add_scaled(total, ghost_weights[entry], flat_coarse, other)
            store(total, flat_x, own)


@lanes_kernel
def sweep_up(
    lower_starts: Array,
    lower_columns: Array,
    lower_values: Array,
    upper_starts: Array,
    upper_columns: Array,
    upper_values: Array,
    inverse: Array,
    b: Array,
    x: Array,
    out: Array,
) -> None:
    width, flat_b, flat_x, flat_out = x.shape[1], b.reshape(-1), x.reshape(-1), out.reshape(-1)
    one = np.uint64(1)
    for step in range(len(b)):
        row = np.uint64(len(b) - 1 - step)
        for first in range(0, width, STRIP):
            own = np.int64(row) * width + first
            total = add_scaled(zeros(flat_x, LANES), inverse[row], flat_b, own)
            for entry in range(lower_starts[row], lower_starts[row + one]):
                total = add_scaled(total, -lower_values[entry], flat_x, lower_columns[entry] * width + first)
            later = np.uint64(upper_starts[row + one])
            while later > upper_starts[row]:
                later -= one
                total = add_scaled(total, -upper_values[later], flat_x, upper_columns[later] * width + first)
            store(total, flat_x, own)
            store(total, flat_out, own)
