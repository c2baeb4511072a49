import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import scipy.sparse.linalg
from typer.testing import CliRunner

import peermv
from peermv.cli.app import app
from peermv.drivers.checkpoint_file import CheckpointFile
from peermv.matrices.fingerprint import MODULUS, fingerprint
from peermv.matrices.row_source import RowsInMemory
from tests.solvers.problems import convection

A = peermv.load("poisson2d:30")
B = np.ones(900)


@pytest.fixture(scope="module")
def net():
    with peermv.simulate(2) as net:
        yield net


def residual(x, b=B):
    return np.linalg.norm(b - A @ x) / np.linalg.norm(b)


@pytest.mark.parametrize("exchange", ["direct", "star"])
def test_a_checkpoint_that_cannot_be_written_costs_one_notice(net, tmp_path, caplog, exchange):
    folder = tmp_path / "scratch"
    folder.mkdir()
    file = CheckpointFile(folder / "x.npy", RowsInMemory(A), B)
    shutil.rmtree(folder)
    assert residual(net.distribute(A, exchange=exchange).solve(B, checkpoint=file).x) <= 1e-8
    assert caplog.text.count("checkpoint wasn't saved") == 1


def test_a_solve_without_a_start_goes_on_from_its_own_checkpoint(net, tmp_path):
    D, path = net.distribute(A), tmp_path / "x.npy"
    D.solve(B, rtol=1e-5, checkpoint=path)
    D.solve(B, preconditioner="jacobi", maxiter=2, checkpoint=path)
    assert residual(np.load(path)) <= 1e-5
    again = D.solve(B[:, np.newaxis], rtol=1e-5, checkpoint=path)
    assert (again.converged, again.iterations, again.x.shape) == (True, 0, (len(B), 1))


def test_another_problems_unfinished_checkpoint_is_refused(net, tmp_path):
    path = tmp_path / "x.npy"
    net.distribute(A).solve(B, preconditioner="jacobi", maxiter=2, checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(peermv.InputError, match="another problem: its matrix differs"):
        net.distribute(A * 1.001).solve(B, x0=np.load(path), checkpoint=path)
    assert path.read_bytes() == before
    net.distribute(A.tocoo().astype(np.float32)).solve(B, x0=np.load(path), checkpoint=path)
    assert residual(np.load(path)) <= 1e-8


@pytest.mark.parametrize("maxiter", [None, 3])
def test_a_loop_of_solves_may_use_one_file(net, tmp_path, caplog, maxiter):
    D = net.distribute(A)
    for b in np.random.default_rng(0).normal(size=(3, 900)):
        x = D.solve(b, preconditioner="jacobi", maxiter=maxiter, checkpoint=tmp_path / "x.npy").x
        assert np.array_equal(np.load(tmp_path / "x.npy"), x)
    assert caplog.text.count("another problem") == 1


@pytest.mark.parametrize("solver", ["cg", "gmres"])
@pytest.mark.parametrize("iterations", [2, 10, 100])
def test_a_file_without_a_label_is_judged_by_its_residual(tmp_path, solver, iterations):
    path = tmp_path / "x.npy"
    np.save(path, getattr(scipy.sparse.linalg, solver)(A, B, maxiter=iterations)[0])
    CheckpointFile(path, RowsInMemory(A), B)
    for matrix, b in [(3 * A, B), (A, A @ B), (A, np.ones((900, 2))), (A[:9, :9], B[:9])]:
        with pytest.raises(peermv.InputError, match="doesn't look like a checkpoint"):
            CheckpointFile(path, RowsInMemory(matrix), b)


@pytest.mark.parametrize("name", ["x.npy", "x.npy.gz", "x.mtx", "x.txt", "x.csv", "x.tsv.gz", "x"])
@pytest.mark.parametrize("shape", [(900,), (900, 2)])
@pytest.mark.parametrize("unit", [1, 1 - 2j])
def test_a_checkpoint_is_a_standard_file(tmp_path, name, shape, unit):
    path, x = tmp_path / name, unit * np.random.default_rng(0).normal(size=shape)
    CheckpointFile(path, RowsInMemory(A), np.ones(shape)).write(x)
    assert np.array_equal(peermv.read_vectors(path), x)
    readers = {"x.npy": np.load, "x.mtx": scipy.io.mmread, "x.txt": lambda path: np.loadtxt(path, x.dtype)}
    if name in readers:
        assert np.array_equal(readers[name](path).reshape(shape), x)
    CheckpointFile(path, RowsInMemory(A), np.ones(shape))
    with pytest.raises(peermv.InputError, match="its right-hand side differs"):
        CheckpointFile(path, RowsInMemory(A), x)


def test_fingerprints_add_up_from_pieces_and_notice_any_change():
    rng = np.random.default_rng(1)
    M = scipy.sparse.random_array((3000, 400), density=0.06, format="csr", rng=rng)
    whole = fingerprint(M)
    assert (fingerprint(M[1234:], 1234) + fingerprint(M[:1234])) % MODULUS == whole
    assert fingerprint(M.toarray()) == fingerprint(M.astype(complex)) == whole
    nudged = M.copy()
    nudged.data[-1] = np.nextafter(nudged.data[-1], 2)
    others = [nudged, -M, 1j * M, M.T.tocsr(), M[rng.permutation(3000)]]
    assert len({whole, *map(fingerprint, others)}) == 6


def test_labels_of_version_1_keep_their_meaning():
    assert fingerprint(np.array([[1, 0], [2.5, -1j]])) == 0xB23B52E83F71638B


def test_the_command_keeps_another_problems_solution(net, tmp_path):
    path = tmp_path / "x.npy"
    net.distribute(A).solve(B, checkpoint=path)
    before = path.read_bytes()
    solve = [sys.executable, "-m", "peermv", "solve", "poisson2d:30", "--checkpoint", path, "--x0", path]
    done = subprocess.run(solve, capture_output=True, text=True)
    assert (done.returncode, path.read_bytes()) == (2, before)
    assert "Name another checkpoint file" in done.stderr


def test_the_command_solves_with_the_transpose_down_to_atol(tmp_path):
    matrix, file = (1 + 2j) * convection(5), tmp_path / "x.npy"
    scipy.io.mmwrite(tmp_path / "A.mtx", matrix)
    words = ["solve", tmp_path / "A.mtx", "--peers=2", "--simulate", "--network=lan", "--json"]
    words += ["--solver=gmres", "--preconditioner=none", "--rtol=0", "--checkpoint", file]

    def run(*more):
        return CliRunner().invoke(app, [*map(str, words), *more])

    done = run("--transpose", "--atol=1e-2")
    assert done.exit_code == 0, done.output
    assert 1e-5 < np.linalg.norm(matrix.T @ (1 - np.load(file))) <= 1e-2
    assert json.loads(run("--transpose", "--atol=1e-2").stdout)["iterations"] == 0
    assert "another problem" in str(run("--atol=1e-2").exception)
