import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

from peermv.choices import FORMATS
from peermv.errors import InputError
from peermv.kernels import product as product_module
from peermv.kernels.blocks import csr_bytes
from peermv.kernels.formats import plan_format
from peermv.kernels.product import CompiledProduct
from tests.kernels.samples import (
    assert_like_scipy,
    fragment,
    grid,
    scattered,
    symmetric,
    tiled,
    vector,
    with_random_values,
)

every_format = pytest.mark.parametrize("format", FORMATS)

MATRICES = {
    "grid": grid(7, 37),
    "short runs": grid(3, 5, 9),
    "one long run": grid(9000),
    "varying grid": with_random_values(grid(9, 21)),
    "symmetric grid": symmetric(with_random_values(grid(9, 21))),
    "scattered": scattered(300, 300, 1500),
    "graph": sp.csr_array(scattered(300, 300, 1500).sign() ** 2),
    "mostly empty": scattered(300, 300, 20),
    "wide": scattered(40, 700, 900),
    "tall": scattered(700, 9, 900),
    "dense": with_random_values(np.ones((11, 301))),
    "tiles of 2": tiled(2),
    "tiles of 3, cut": tiled(3)[1:-1, 1:-1],
    "tiles of 4": tiled(4),
    "one entry": sp.csr_array([[2.0]]),
    "no entries": sp.csr_array((5, 7)),
    "no rows": sp.csr_array((0, 7)),
    "no columns": sp.csr_array((5, 0)),
}


def test_the_formats_are_the_documented_ten():
    assert " ".join(FORMATS) == "csr csc msr msc bnd dia jad sell bsr stencil"


@every_format
def test_products_match_scipy_wherever_the_ghosts_begin(format):
    for matrix in MATRICES.values():
        columns = matrix.shape[1]
        for own_columns in {0, columns // 2, columns}:
            stored = fragment(matrix, own_columns, format)
            assert (stored.format, stored.compiled) == (format, True)
            assert_like_scipy(stored, matrix, vector(columns))


@every_format
def test_a_kernel_is_right_without_its_fallback_and_within_its_planned_size(format):
    for matrix in MATRICES.values():
        block = fragment(matrix).own_block
        plan = plan_format(format, block, threads=1)
        stored = plan.convert()
        # Beside the vectors lie NaNs, which a read out of bounds would pick up and a write would replace.
        x, out = (np.full(length + 64, np.nan) for length in block.shape[::-1])
        x[32:-32] = vector(block.shape[1])
        stored.kernel(0, len(stored.work_before) - 1, *stored.arguments, x[32:-32], out[32:-32])
        np.testing.assert_allclose(out, np.pad(matrix @ x[32:-32], 32, constant_values=np.nan), atol=1e-12)
        assert stored.nbytes <= plan.nbytes


@every_format
@given(
    rows=st.integers(1, 70),
    columns=st.integers(1, 70),
    offsets=st.sets(st.integers(-70, 70), max_size=8),
    strays=st.integers(0, 30),
    own_share=st.floats(0, 1),
    poison=st.sampled_from([1.0, np.inf, -np.inf, np.nan]),
    seed=st.integers(0, 1000),
)
def test_any_diagonals_and_stray_entries(format, rows, columns, offsets, strays, own_share, poison, seed):
    matrix = scattered(rows, columns, strays, seed)
    for offset in offsets:
        matrix = matrix + sp.csr_array(np.eye(rows, columns, offset) * (1 + abs(offset)))
    x = vector(columns)
    x[seed % columns] = poison
    assert_like_scipy(fragment(matrix, round(own_share * columns), format), matrix, x)


@every_format
@pytest.mark.parametrize("poison", [np.inf, np.nan])
def test_infinity_and_nan_reach_only_the_rows_that_read_them(format, poison):
    for name in ("grid", "symmetric grid", "scattered", "graph", "tiles of 3, cut"):
        matrix = MATRICES[name].copy()
        if name == "scattered":
            matrix.data[::3] = 0  # a stored zero does read its entry of x
        stored = fragment(matrix, format=format)
        for place in range(0, matrix.shape[1], 20):
            x = vector(matrix.shape[1])
            x[place] = poison
            assert_like_scipy(stored, matrix, x)


@every_format
def test_complex_and_single_precision(format):
    pairs = [(np.float32, np.complex128), (np.complex64, np.complex64)]
    if format in ("stencil", "dia"):  # between them they use all the vector instructions
        pairs += [(np.float32, np.float32), (np.float32, np.float64), (np.complex64, np.complex128)]
    for matrix_type, vector_type in pairs:
        constant = MATRICES["grid"] * (1 + 2j if np.dtype(matrix_type).kind == "c" else 1)
        varying = with_random_values(MATRICES["tiles of 3, cut"], matrix_type)
        for matrix in (constant.astype(matrix_type), varying, sp.csr_array(varying + varying.conj().T)):
            stored, x = fragment(matrix, format=format), vector(matrix.shape[1], vector_type)
            assert_like_scipy(stored, matrix, x)
            x[50] = np.inf
            assert_like_scipy(stored, matrix, x)


@every_format
def test_64_bit_indices(format):
    block = MATRICES["tiles of 3, cut"].copy()
    block.indices, block.indptr = block.indices.astype(np.int64), block.indptr.astype(np.int64)
    x, out = vector(block.shape[1]), np.empty(block.shape[0])
    CompiledProduct(block, plan_format(format, block, threads=1), threads=1)(x, out)
    np.testing.assert_allclose(out, block @ x, atol=1e-12)


@every_format
def test_threads_share_the_rows(format, monkeypatch):
    monkeypatch.setattr(product_module, "MIN_SHARE_S", 1e-9)
    for matrix in MATRICES.values():
        assert_like_scipy(fragment(matrix, format=format, threads=3), matrix, vector(matrix.shape[1]))
    shares = len(fragment(grid(20_000), format=format, threads=3)._multiply._bounds) - 1
    assert shares == (1 if format in ("csc", "msc") else 3)


@pytest.mark.parametrize("threads", [1, 4])
def test_sell_takes_small_panels_where_entries_crowd(threads):
    matrix = scattered(20_000, 30_000, 300_000)
    stored = fragment(matrix, 30_000, "sell", threads=threads)
    assert_like_scipy(stored, matrix, vector(30_000))
    stored.prepare_transposed(matrix.dtype)
    y = vector(20_000)
    np.testing.assert_allclose(stored.multiply_transposed(y, False)[0], matrix.T @ y, atol=1e-10)
    first_columns = stored._multiply.arguments[3][:, 0]
    assert set(first_columns) == set(range(0, 30_000, 4096))


@pytest.mark.parametrize("threads", [1, 4])
def test_sell_beyond_one_panel_and_window(threads):
    size = 150_000
    long_row = sp.csr_array(
        (np.ones(size // 3), np.arange(0, size, 3), [0] + [size // 3] * size), (size, size)
    )
    for matrix in (scattered(size, size, 400_000), grid(size) + scattered(size, size, 9000) + long_row):
        for own_columns in (size, size // 3):
            assert_like_scipy(fragment(matrix, own_columns, "sell", threads=threads), matrix, vector(size))


def stored_share(matrix, format):
    block = fragment(matrix).own_block
    return plan_format(format, block, threads=1).convert().nbytes / csr_bytes(block)


def test_structure_saves_bytes():
    varying = with_random_values(grid(50, 50))
    assert stored_share(grid(20, 20, 20), "stencil") < 0.02
    assert stored_share(symmetric(varying), "dia") < 0.6 * stored_share(varying, "dia") < 0.42
    assert stored_share(sp.csr_array(varying.sign() ** 2), "sell") < 0.25
    assert all(stored_share(tiled(3, 400)[cut:, cut:], "bsr") < 0.75 for cut in range(3))


@pytest.mark.parametrize("format", ["bnd", "dia"])
def test_a_format_that_would_blow_up_is_refused_before_it_allocates(format):
    fragment(grid(9), format=format)  # compiling allocates too
    matrix = scattered(20_000, 20_000, 40_000)
    tracemalloc.start()
    with pytest.raises(InputError, match=f"{format} format doesn't suit.*auto"):
        fragment(matrix, format=format)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 10 * csr_bytes(matrix)


def test_a_format_that_exceeds_the_free_memory_is_refused(monkeypatch):
    monkeypatch.setattr("peermv.machine.available_memory_bytes", lambda: 10**6)
    with pytest.raises(InputError, match="more memory than is free"):
        fragment(grid(700, 700), format="dia")
