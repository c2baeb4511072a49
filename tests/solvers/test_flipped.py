"""Solves with the transpose and the adjoint, which the peers make among themselves."""

import numpy as np
import pytest
import scipy.sparse as sp

import peermv
from peermv.drivers.checkpoint_file import CheckpointFile
from peermv.matrices import row_source
from peermv.matrices.flipped_rows import Flip
from peermv.matrices.row_source import RowsInMemory
from peermv.preconditioners import PRECONDITIONERS
from tests.solvers.problems import convection, hermitian, random_b, true_residual

MATRIX = convection(12)
B = random_b(MATRIX)


def assert_solves(matrix, result, b=B):
    assert result.converged, result.reason
    assert true_residual(matrix, b, result.x) <= 1e-8


def test_every_preconditioner_follows_the_matrix_back_and_forth():
    matrix, newer, b = convection(4), convection(4, wind=0.3), B[:16]
    with peermv.simulate(3) as net:
        D = net.distribute(matrix, "gfsnz", fragments=5)
        for name in PRECONDITIONERS:
            assert_solves(matrix.T, D.T.solve(b, "gmres", name), b)
            assert_solves(matrix, D.solve(b, "gmres", name), b)
        assert_solves(matrix.T, D.H.solve(b), b)
        D.update(newer)
        assert_solves(newer.T, D.T.solve(b), b)
        assert_solves(newer, D.T.T.solve(b), b)


@pytest.mark.parametrize("matrix", [hermitian(12), sp.csr_array(MATRIX + 1j * MATRIX.T @ MATRIX)])
def test_complex_matrices(matrix):
    block = np.column_stack([B, 1j * B[::-1]])
    with peermv.simulate(2) as net:
        D = net.distribute(matrix, "contiguous")
        for operator, expected in (D.T, matrix.T), (D.H, matrix.conj().T), (D.T.H, matrix.conj()):
            assert_solves(expected, operator.solve(block), block)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_shuffled_equations_are_matched_after_transposing(is_streamed, monkeypatch):
    matrix = sp.csr_array(MATRIX[:, np.random.default_rng(0).permutation(len(B))])
    monkeypatch.setattr(row_source, "SMALL_SIZE", 10)
    monkeypatch.setattr("peermv.matrices.sorting.BUCKET_ENTRIES", 200)
    with peermv.simulate(3) as net:
        D = net.distribute(peermv.Rows(matrix.shape, lambda a, b: matrix[a:b]) if is_streamed else matrix)
        assert_solves(matrix.T, D.T.solve(B, preconditioner="block"))
        block = np.column_stack([B, B[::-1]])
        assert_solves(matrix.T, D.T.solve(block), block)


def test_a_recovery_transposes_again():
    with peermv.simulate(3, "latency=50ms", faults="crash 1 at 2s") as net:
        result = net.distribute(MATRIX, "contiguous").T.solve(B, "bicgstab", "jacobi")
    assert_solves(MATRIX.T, result)
    assert result.recoveries == 1


def test_a_checkpoint_knows_that_it_is_of_the_transpose(tmp_path):
    file = tmp_path / "x.npy"
    with peermv.simulate(2) as net:
        D = net.distribute(MATRIX)
        assert not D.T.solve(B, "gmres", "none", maxiter=3, checkpoint=file)
        with pytest.raises(peermv.InputError, match="another problem"):
            D.solve(B, checkpoint=file)
        assert_solves(MATRIX.T, D.T.solve(B, checkpoint=file))


def test_the_baselines_take_only_a_symmetric_matrix():
    symmetric = peermv.load("poisson2d:12")
    with peermv.simulate(2) as net:
        assert_solves(symmetric, net.distribute(symmetric, exchange="star").T.solve(B))
        with pytest.raises(peermv.InputError, match="exchange direct"):
            net.distribute(MATRIX, exchange="star").T.solve(B)


@pytest.mark.parametrize("mirrored", [1j, -1j, 1j + 5e-14])
def test_a_streamed_matrix_stands_for_its_transpose_only_if_they_are_equal(mirrored, monkeypatch):
    """The last is symmetric within rounding, and so nearly singular that the difference counts."""
    matrix = sp.csr_array([[1, 1j], [mirrored, -1 + 1e-7]])
    monkeypatch.setattr(row_source, "SMALL_SIZE", 0)
    with peermv.simulate(1) as net:
        D = net.distribute(peermv.Rows(matrix.shape, lambda a, b: matrix[a:b]))
        assert_solves(matrix.T, D.T.solve(B[:2]), B[:2])
        assert_solves(matrix.conj().T, D.H.solve(B[:2]), B[:2])


def test_a_file_without_a_label_is_judged_by_the_flipped_matrix(tmp_path):
    shift, b, file = 1j * np.roll(np.eye(4), 1, axis=0), np.eye(4)[0], tmp_path / "x.npy"
    flipped = {Flip(): shift, Flip(True): shift.T, Flip(False, True): -shift, Flip(True, True): -shift.T}
    for flip, matrix in flipped.items():
        np.save(file, x := np.linalg.solve(matrix, b))
        assert (
            CheckpointFile(file, RowsInMemory(sp.csr_array(shift)), b, flip=flip).saved_start() == x
        ).all()
        with pytest.raises(peermv.InputError, match="doesn't look like a checkpoint"):
            CheckpointFile(file, RowsInMemory(sp.csr_array(shift)), b, flip=Flip(not flip.transposed))
