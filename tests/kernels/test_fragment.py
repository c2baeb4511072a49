import numpy as np
import pytest
import scipy.sparse as sp

from peermv.errors import InputError
from peermv.jit import Kernel
from peermv.kernels import choice
from peermv.kernels.blocks import csr_bytes, split_columns
from peermv.kernels.product import CompiledProduct
from peermv.matrices import load
from tests.kernels.samples import (
    assert_like_scipy,
    fragment,
    grid,
    product,
    scattered,
    symmetric,
    tiled,
    vector,
    with_random_values,
)
from tests.shared import manifest

LONG_JOB = 10**6
TYPES = [np.float32, np.float64, np.complex64, np.complex128]


@pytest.mark.parametrize("matrix_type", TYPES)
@pytest.mark.parametrize("vector_type", TYPES)
@pytest.mark.parametrize("own_columns", [0, 100, 300])
def test_every_product_without_numba(matrix_type, vector_type, own_columns):
    matrix = with_random_values(scattered(200, 300, 5000), matrix_type)
    stored, dtype = fragment(matrix, own_columns), np.result_type(matrix_type, vector_type)
    assert not stored.compiled
    assert_like_scipy(stored, matrix, vector(300, dtype))
    block = vector(900, dtype).reshape(300, 3)
    got = np.empty(
        (stored.own_block.shape[0], *block.shape[1:]), np.result_type(stored.own_block.dtype, block)
    )
    stored.multiply_own(block[:own_columns], got)
    stored.add_ghost(block[own_columns:], got)
    np.testing.assert_allclose(got, matrix @ block, atol=1e-4)
    for y in (vector(200, dtype), block[:200]):
        for conjugate, operator in ((False, matrix.T), (True, matrix.conj().T)):
            own, ghost = stored.multiply_transposed(y, conjugate)
            assert len(own) == own_columns
            np.testing.assert_allclose(np.concatenate([own, ghost]), operator @ y, atol=1e-4)


@pytest.mark.parametrize("format", ["auto", "stencil", "dia", "sell"])
def test_unsorted_repeated_and_read_only_entries_are_left_as_they_are(format):
    arrays = np.arange(1.0, 8), np.array([3, 1, 0, 1, 2, 3, 2]), np.array([0, 4, 4, 7])
    for array in arrays:
        array.flags.writeable = False
    matrix = sp.csr_array(arrays, shape=(3, 4))
    for own_columns in (2, 4):
        assert product(fragment(matrix, own_columns, format), 10.0 ** np.arange(4)).tolist() == [
            1063,
            0,
            7200,
        ]
    assert matrix.indices.tolist() == [3, 1, 0, 1, 2, 3, 2]


def test_ghost_columns_past_32_bits():
    matrix = sp.csr_array(
        (np.array([2.0, 3.0]), np.array([0, 2**33]), np.array([0, 2])), shape=(1, 2**33 + 1)
    )
    stored = fragment(matrix, 1)
    assert stored.own_block.toarray().tolist() == [[2.0]]
    assert stored.ghost_block.entries.indices.tolist() == [2**33 - 1]


@pytest.mark.parametrize("format", ["auto", "csr"])
def test_vectors_of_the_wrong_length_never_reach_a_kernel(format):
    stored = fragment(grid(10), 6, format)
    for call, x_length, out_length in [
        (stored.multiply_own, 5, 10),
        (stored.multiply_own, 6, 9),
        (stored.add_ghost, 3, 10),
    ]:
        with pytest.raises(ValueError, match="Expected x"):
            call(np.ones(x_length), np.ones(out_length))


def test_an_unknown_format_is_refused_with_the_choices():
    with pytest.raises(InputError, match=r"coo.*auto, csr"):
        fragment(grid(3), format="coo")


STRUCTURES = {
    "stencil": lambda: grid(150, 150),
    "dia": lambda: symmetric(with_random_values(grid(150, 150))),
    "bnd": lambda: with_random_values(
        sp.diags_array([1.0] * 301, offsets=range(-150, 151), shape=(1500, 1500))
    ),
    "bsr": lambda: tiled(3, 4000),
    "sell": lambda: scattered(60_000, 60_000, 400_000),
}


@pytest.mark.parametrize("expected", STRUCTURES)
def test_auto_follows_the_structure_with_no_stopwatch(expected, monkeypatch):
    monkeypatch.delattr(CompiledProduct, "measure_seconds")
    matrix = STRUCTURES[expected]()
    stored = fragment(matrix, products=LONG_JOB)
    assert stored.format == expected
    assert stored.own_cost_s < fragment(matrix, products=1).own_cost_s


@pytest.mark.parametrize("structure", STRUCTURES)
def test_a_tuned_half_is_right_and_holds_little_over_twice_its_csr(structure):
    matrix = STRUCTURES[structure]()
    half = matrix[: matrix.shape[0] // 2]
    stored = fragment(half, half.shape[0], products=LONG_JOB, threads=2, timed=True)
    assert stored.compiled
    assert_like_scipy(stored, half, vector(half.shape[1]))
    assert 12 * half.nnz <= stored.nbytes <= 2.2 * csr_bytes(fragment(half, products=1).own_block)


def test_the_trial_overrules_the_prediction_if_the_job_can_afford_it(monkeypatch):
    timed = []

    def later_is_faster(self, repeats):
        timed.append(self)
        return -len(timed)

    monkeypatch.setattr(CompiledProduct, "measure_seconds", later_is_faster)
    monkeypatch.setattr("peermv.kernels.cost.NUMBA_LOAD_S", 0)
    matrix = STRUCTURES["bsr"]()
    assert fragment(matrix, products=10, timed=True).format == "csr"
    assert fragment(matrix, products=100, timed=True).format == "bsr"
    assert not timed
    assert fragment(matrix, products=LONG_JOB, timed=True).format != "bsr"


def test_a_stencil_of_short_runs_does_not_end_the_search():
    chains = grid(60_000) + scattered(60_000, 60_000, 6000).sign() ** 2  # like a road map
    plans = choice._likely_plans(fragment(chains, products=1).own_block, LONG_JOB, threads=1)
    assert {"stencil", "sell"} <= set(plans)


def test_after_prepare_no_product_compiles(monkeypatch):
    matrix = scattered(3000, 3000, 30_000)
    stored = fragment(matrix, 1500, "csr")
    stored.prepare(np.complex64)
    call = Kernel.__call__

    def without_compiling(kernel, *args):
        known = list(kernel.dispatcher.signatures)
        result = call(kernel, *args)
        assert kernel.dispatcher.signatures == known
        return result

    monkeypatch.setattr(Kernel, "__call__", without_compiling)
    assert_like_scipy(stored, matrix, vector(3000, np.complex128))


@pytest.mark.parametrize(
    "entry",
    [entry for entry in manifest("real") if entry["file"].endswith(".mtx.gz")],
    ids=lambda e: e["file"],
)
def test_public_matrices_in_the_tuned_formats(entry):
    from peermv.matrices import load

    matrix = load(entry["path"])
    x = np.cos(np.arange(matrix.shape[1])).astype(matrix.dtype)
    for format in ("auto", "csr", "sell", "stencil"):
        stored = fragment(matrix, matrix.shape[1] * 2 // 3, format, products=LONG_JOB)
        assert np.linalg.norm(product(stored, x)) == pytest.approx(entry["check"], rel=1e-9)


@pytest.mark.parametrize(
    ("format", "own_columns", "dtype"),
    [("sell", 700, float), ("csr", 1400, complex), ("stencil", 1590, float), ("dia", 1600, float)],
)
def test_compiled_transposed_products(format, own_columns, dtype, monkeypatch):
    monkeypatch.setattr("peermv.kernels.choice._FEW_GHOSTS", 10 if format == "sell" else 10**9)
    is_banded = format in ("stencil", "dia")
    matrix = load("poisson2d:40") if is_banded else with_random_values(scattered(1600, 1600, 60_000), dtype)
    stored = fragment(matrix, own_columns, format=format, products=1000)
    stored.prepare_transposed(np.dtype(dtype))
    block = vector(3200, dtype).reshape(2, 1600).T
    for y in (block[:, 0], block):
        own = np.full((own_columns, *y.shape[1:]), np.nan, dtype, "F")
        _, ghost = stored.multiply_transposed(y, True, own)
        np.testing.assert_allclose(np.concatenate([own, ghost]), matrix.conj().T @ y, atol=1e-11)


def test_many_ghosts_are_split_off_alike(monkeypatch):
    matrix = with_random_values(scattered(900, 700, 3000), float)
    own, ghost = split_columns(matrix, 300)
    monkeypatch.setattr("peermv.kernels.blocks._MANY_GHOSTS", -1)
    monkeypatch.setattr("peermv.kernels.blocks.numba_is_loaded", lambda: True)
    quick_own, quick_ghost = split_columns(matrix, 300)
    np.testing.assert_array_equal(quick_ghost.rows, ghost.rows)
    assert (quick_own != own).nnz == (quick_ghost.entries != ghost.entries).nnz == 0
