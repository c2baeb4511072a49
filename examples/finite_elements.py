"""−Δu = 2π² sin(πx) sin(πy) on the unit square, with u = 0 on its boundary, by linear finite elements.

Dask's workers assemble the matrix in blocks of rows, and it never passes through this program.
"""

import numpy as np
import scipy.sparse
from dask.distributed import Client

import peermv

SIDE = 60  # unknowns along each side; the nodes with index 0 or SIDE + 1 are on the boundary
LINES_A_BLOCK = 10


def position(i, j):
    """The grid is warped, so that no two triangles are alike."""
    x, y = i / (SIDE + 1), j / (SIDE + 1)
    shift = 0.05 * np.sin(2 * np.pi * x) * np.sin(2 * np.pi * y)
    return x + shift, y + shift


def exact(x, y):
    return np.sin(np.pi * x) * np.sin(np.pi * y)


def assemble(first):
    """The rows of the matrix and of the right-hand side for the lines of nodes from `first` on."""
    last = min(first + LINES_A_BLOCK - 1, SIDE)
    # Every cell that touches those lines, as two triangles of three corners.
    cell_i, cell_j = (index.reshape(-1, 1, 1) for index in np.mgrid[first - 1 : last + 1, : SIDE + 1])
    i = (cell_i + np.array([[0, 1, 1], [0, 1, 0]])).reshape(-1, 3)
    j = (cell_j + np.array([[0, 0, 1], [0, 1, 1]])).reshape(-1, 3)
    corners = np.stack(position(i, j), axis=-1)
    edges = np.roll(corners, 1, axis=1) - np.roll(corners, -1, axis=1)  # each is opposite its corner
    areas = np.abs(np.linalg.det(edges[:, :2])) / 2
    stiffness = edges @ edges.transpose(0, 2, 1) / (4 * areas[:, None, None])
    load = 2 * np.pi**2 * exact(*position(i, j)) * areas[:, None] / 3

    is_unknown = (np.minimum(i, j) >= 1) & (np.maximum(i, j) <= SIDE)
    is_here = is_unknown & (first <= i) & (i <= last)
    row, column = (i - first) * SIDE + j - 1, (i - 1) * SIDE + j - 1
    element, a, b = np.nonzero(is_here[:, :, None] & is_unknown[:, None, :])
    shape = (last + 1 - first) * SIDE, SIDE**2
    block = scipy.sparse.csr_array((stiffness[element, a, b], (row[element, a], column[element, b])), shape)
    return block, np.bincount(row[is_here], load[is_here])


def main(client):
    parts = client.map(assemble, range(1, SIDE + 1, LINES_A_BLOCK))
    blocks = client.map(lambda part: part[0], parts)
    b = np.concatenate(client.gather(client.map(lambda part: part[1], parts)))
    with peermv.on_dask(client) as net:
        result = net.distribute(peermv.Rows.from_dask(blocks)).solve(b)
    assert result.converged, result.reason

    error = np.abs(result.x - exact(*position(*np.mgrid[1 : SIDE + 1, 1 : SIDE + 1])).ravel()).max()
    print(f"{result.iterations} iterations; the largest error is {error:.1e}")
    assert error < 5 / SIDE**2  # linear elements are of second order


if __name__ == "__main__":
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        main(client)
