"""Smoothing the tentative prolongator by one step of Jacobi, so that it interpolates with little energy."""

from functools import partial

import numpy as np

from peermv.arrays import Array
from peermv.jit import kernel
from peermv.linalg.sparse_rows import SparseRows, filled

_FILTERED_WEIGHT = 1.6  # over a row's sum of magnitudes, which overestimates the spectral radius
_BLOCK_WEIGHT = 4 / 3  # over the spectral radius
_POWER_STEPS = 8
_LONGEST_ROW = 2000  # a hub isn't smoothed, or its row would fill all coarse levels


def smoothed(
    rows: SparseRows, lumps: Array, is_strong: Array, tentative: SparseRows, width: int, radius: float | None
) -> SparseRows:
    """(I − ω D⁻¹ A) T, where A keeps only its strong entries and adds the others' `lumps` to its diagonal.

    `tentative` has the ghosts' rows too. `radius` is that of D⁻¹ A, if the rows' magnitudes say too little.
    """
    step = partial(
        _jacobi_step, *rows, lumps, is_strong, _BLOCK_WEIGHT / radius if radius else 0.0, *tentative
    )
    return filled(step, (rows.height, width), tentative.values.dtype, 5 * len(tentative.values))


def spectral_radius(rows: SparseRows, scale: Array) -> float:
    """Of D⁻¹ A without the ghosts, by Lanczos' method. `scale` is D^-½."""
    matrix, own_scale = rows.as_scipy(len(scale)), scale[: rows.height]
    padded = np.zeros(len(scale), rows.values.dtype)
    basis = [np.random.default_rng(0).standard_normal(rows.height)]
    basis[0] /= np.linalg.norm(basis[0])
    projected = np.zeros((_POWER_STEPS + 1, _POWER_STEPS + 1))
    for step in range(min(_POWER_STEPS, rows.height)):
        padded[: rows.height] = own_scale * basis[-1]
        image = own_scale * (matrix @ padded)
        projected[step, step] = np.vdot(basis[-1], image).real
        for vector in basis[-2:]:
            image = image - np.vdot(vector, image) * vector
        if not (norm := np.linalg.norm(image)) > 1e-8:
            break
        projected[step + 1, step] = norm
        basis = [basis[-1], image / norm]
    return max(1.0, float(np.linalg.eigvalsh(projected)[-1]))


@kernel(fastmath={"reassoc", "contract"})
def _jacobi_step(
    starts: Array,
    columns: Array,
    values: Array,
    lumps: Array,
    is_strong: Array,
    weight: float,
    piece_starts: Array,
    piece_columns: Array,
    pieces: Array,
    out_starts: Array,
    out_columns: Array,
    out_values: Array,
    places: Array,
    first: int,
) -> int:
    one, end = np.uint64(1), np.uint64(out_starts[first])
    for row in range(first, len(starts) - 1):
        begin = end
        if begin + len(places) > len(out_columns):
            return row
        diagonal = magnitude = 0.0
        for entry in range(starts[row], starts[row + 1]):
            if columns[entry] == row:
                diagonal += values[entry].real
            elif is_strong[entry]:
                magnitude += abs(values[entry])
            else:
                diagonal += lumps[entry]
        size = abs(diagonal) if weight else (abs(diagonal) + magnitude) / _FILTERED_WEIGHT
        is_smoothed = magnitude > 0 and size > 0 and starts[row + 1] - starts[row] <= _LONGEST_ROW
        factor = (weight if weight else 1.0) / size if is_smoothed else 0.0
        for piece in range(piece_starts[row], piece_starts[row + 1]):
            out_columns[end], out_values[end] = piece_columns[piece], (1 - factor * diagonal) * pieces[piece]
            end += one
            places[piece_columns[piece]] = end
        if starts[row + 1] - starts[row] <= _LONGEST_ROW:
            for entry in range(starts[row], starts[row + 1]):
                middle = columns[entry]
                if not is_strong[entry] or middle == row:
                    continue
                share = -factor * values[entry]
                for piece in range(piece_starts[middle], piece_starts[middle + one]):
                    column = piece_columns[piece]
                    if places[column] > begin:
                        out_values[places[column] - one] += share * pieces[piece]
                    else:
                        out_columns[end], out_values[end] = column, share * pieces[piece]
                        end += one
                        places[column] = end
        out_starts[row + 1] = end
    return len(starts) - 1
