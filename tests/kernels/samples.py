"""Small matrices of many structures, and a fragment's product to compare with SciPy's."""

import numpy as np
import scipy.sparse as sp

from peermv.kernels import FragmentMatrix


def grid(*sides):
    """Constant coefficients: each point is linked to all its neighbours, diagonal ones included."""
    matrix = sp.eye_array(1)
    for side in sides:
        matrix = sp.kron(
            matrix, sp.diags_array([-1.0, 3.0, -2.0], offsets=[-1, 0, 1], shape=(side, side)), "csr"
        )
    return sp.csr_array(matrix)


def with_random_values(matrix, dtype=np.float64, seed=0):
    rng = np.random.default_rng(seed)
    matrix = sp.csr_array(matrix).astype(dtype)
    matrix.data[:] = vector(matrix.nnz, dtype, rng)
    return matrix


def scattered(rows, columns, nnz, seed=0):
    rng = np.random.default_rng(seed)
    places = rng.integers(rows, size=nnz), rng.integers(columns, size=nnz)
    return sp.csr_array((rng.normal(size=nnz), places), shape=(rows, columns))


def tiled(size, nodes=40):
    return with_random_values(sp.kron(scattered(nodes, nodes, 5 * nodes), np.ones((size, size))))


def symmetric(matrix):
    return sp.csr_array(matrix + matrix.T)


def vector(length, dtype=np.float64, rng=None):
    rng = rng or np.random.default_rng(1)
    parts = rng.normal(size=(2, length))
    return (parts[0] + 1j * parts[1] if np.dtype(dtype).kind == "c" else parts[0]).astype(dtype)


def fragment(matrix, own_columns=None, format="auto", products=1000, threads=1, timed=False):
    own_columns = matrix.shape[1] if own_columns is None else own_columns
    return FragmentMatrix(matrix, own_columns, format=format, products=products, threads=threads, timed=timed)


def product(fragment, x):
    rows, own_columns = fragment.own_block.shape
    out = np.full(rows, np.nan, x.dtype)
    fragment.multiply_own(x[:own_columns].copy(), out)
    fragment.add_ghost(x[own_columns:].copy(), out)
    return out


def assert_like_scipy(fragment, matrix, x):
    tolerance = 2000 * np.finfo(x.dtype).eps
    got, expected = product(fragment, x), matrix @ x
    assert got.dtype == expected.dtype
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(got), part(expected), rtol=tolerance, atol=tolerance)
