"""Jobs on matrices that the submitter never holds, against SciPy."""

import sys

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg

import peermv
from peermv.drivers.arguments import RowSums
from peermv.preconditioners import PRECONDITIONERS
from peermv.solvers import SOLVERS
from tests.large.streamed import Streamed
from tests.recovery.test_real_faults import LIAR

pytestmark = pytest.mark.usefixtures("all_on_disk")

A = peermv.load("diffusion2d:24")
B = np.random.default_rng(0).random(576)
X = scipy.sparse.linalg.spsolve(A.tocsc(), B)
GENERATORS = ["poisson2d:19", "poisson3d:7", "diffusion2d:17,seed=4", "banded:200,hbw=9,seed=2"]


@pytest.fixture(scope="module")
def net():
    with peermv.local(3) as network:
        yield network


@pytest.mark.parametrize("seed", range(12))
def test_products_and_updates(net, seed):
    rng = np.random.default_rng(seed)
    rows, columns = rng.integers(50, 300, 2)
    matrix = scipy.sparse.random_array(
        (rows, columns if seed % 2 else rows), density=0.05, rng=rng, format="csr"
    )
    matrix = matrix * (1 + 2j) if seed % 3 == 0 else matrix
    method = ["auto", "balanced", "gfsnz", "fsnz"][seed // 3]
    x, y = rng.random((matrix.shape[1], 2)), rng.random(rows)
    with net.distribute(Streamed(matrix), method, fragments=5, products=1) as D:
        np.testing.assert_allclose(D @ x, matrix @ x, atol=1e-13)
        np.testing.assert_allclose(D.H @ y, matrix.conj().T @ y, atol=1e-13)
        matrix.data = rng.random(matrix.nnz)
        D.update(Streamed(matrix))
        np.testing.assert_allclose(D @ x[:, 0], matrix @ x[:, 0], atol=1e-13)
        with pytest.raises(peermv.InputError, match="another pattern"):
            D.update(Streamed(matrix[::-1]))


@pytest.mark.parametrize("method", ["auto", "balanced"])
@pytest.mark.parametrize("text", GENERATORS)
def test_peers_generate_the_matrix_that_load_gives(net, text, method):
    matrix = peermv.load(text)
    with net.distribute(text, method, products=1) as D:
        np.testing.assert_array_equal(D @ np.eye(matrix.shape[0]), matrix.toarray())


def test_a_generator_s_set_up_sends_next_to_nothing(monkeypatch):
    monkeypatch.undo()
    with peermv.simulate(2, "lan") as simulated:
        report = simulated.distribute("banded:20000,hbw=20", products=1).report()
    assert report["setup_bytes"] < 0.001 * 12 * report["nnz"]


@pytest.mark.parametrize(
    ("solver", "preconditioner"),
    [*((name, "jacobi") for name in SOLVERS), *(("auto", name) for name in ("auto", *PRECONDITIONERS))],
)
def test_every_solver_and_preconditioner(net, solver, preconditioner):
    result = net.distribute(Streamed(A), products=1).solve(B, solver, preconditioner, rtol=1e-10)
    assert result
    np.testing.assert_allclose(result.x, X, rtol=1e-6)


def test_the_other_calls(net):
    D = net.distribute(Streamed(abs(A)), products=1)
    np.testing.assert_allclose(D.power(B, 2), abs(A) @ (abs(A) @ B))
    np.testing.assert_allclose(D.eigen(2).values, np.linalg.eigvalsh(abs(A).toarray())[:-3:-1])
    follow = 0.85 * abs(A).toarray() / abs(A).sum(axis=1)[:, None]
    np.testing.assert_allclose(
        D.pagerank(), np.linalg.solve(np.eye(576) - follow.T, np.full(576, 0.15 / 576))
    )


def test_the_peers_make_the_default_b():
    with peermv.simulate(3, "lan") as simulated:
        D = simulated.distribute("diffusion2d:24", products=1)
        result = D.solve(RowSums(), "cg", "jacobi", rtol=1e-10)
        assert D.report()["bytes_by_kind"]["run"] < B.nbytes / 2
    np.testing.assert_allclose(result.x, 1, rtol=1e-6)


def test_vectors_come_from_files_and_go_to_one(net, tmp_path):
    np.save(tmp_path / "b.npy", np.stack([B, 2 * B], axis=1))
    np.savetxt(tmp_path / "x0.txt", np.stack([X, X], axis=1))
    D = net.distribute(Streamed(A), products=1)
    files = {"x0": tmp_path / "x0.txt", "out": tmp_path / "x.npy", "checkpoint": tmp_path / "kept.npy"}
    result = D.solve(str(tmp_path / "b.npy"), rtol=1e-10, **files)
    assert result.x.filename == tmp_path / "x.npy"
    for x in (result.x, np.load(tmp_path / "kept.npy")):
        np.testing.assert_allclose(x, np.stack([X, 2 * X], axis=1), rtol=1e-6)
    with pytest.raises(peermv.InputError, match="would destroy b"):
        D.solve(tmp_path / "b.npy", out=tmp_path / "b.npy")
    with pytest.raises(peermv.InputError, match="doesn't exist"):
        D.solve(B, out=tmp_path / "missing" / "x.npy")


@pytest.mark.parametrize("source", [lambda: "diffusion2d:24", lambda: Streamed(A)])
@pytest.mark.parametrize(
    ("faults", "left"), [("crash 1 at 0.15s", 3), ("crash 1 at 0.6s; crash 2 at 1.2s", 1)]
)
def test_recovery_asks_the_source_again(source, faults, left):
    with peermv.simulate(4, "latency=10ms,bandwidth=5Mbit,speeds=1:2:1:4", faults=faults) as simulated:
        D = simulated.distribute(source(), products=1)
        result = D.solve(B, "cg", "jacobi", rtol=1e-10)
        assert D.report()["peers_at_end"] == left
    np.testing.assert_allclose(result.x, X, rtol=1e-6)


def test_a_peer_that_returns_wrong_numbers_is_caught(peers, caplog):
    (first,) = peers.network(1)
    peers.ready(peers.start("--join", first.address, launcher=[sys.executable, "-c", LIAR]))
    with peermv.join(first.address, wait=2, work=False) as network:
        result = network.distribute("diffusion2d:24", products=1).solve(B, rtol=1e-10)
    np.testing.assert_allclose(result.x, X, rtol=1e-6)
    assert "because it returned wrong numbers" in caplog.text


def test_progress_rises_to_the_end_of_each_stage(net):
    shares = {}
    net.distribute(
        Streamed(A), products=1, progress=lambda stage, share: shares.setdefault(stage, []).append(share)
    )
    assert {stage: seen[-1] for stage, seen in shares.items()} == {"Uploading": 1.0, "Building": 1.0}
    assert len(shares["Uploading"]) > 5
    assert all(seen == sorted(seen) for seen in shares.values())


def test_too_large_a_matrix_is_refused_before_a_row_is_read(net, monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr("peermv.matrices.grids.TwentySevenPoint._range", None)
    with pytest.raises(peermv.InputError, match=r"needs .*B on the peers"):
        net.distribute("poisson3d:20000")


def test_a_file_of_b_may_change_during_the_solve(net, tmp_path):
    np.save(tmp_path / "b.npy", B)
    D = net.distribute(Streamed(A), products=1)
    result = D.solve(
        tmp_path / "b.npy", "cg", "jacobi", 1e-10, callback=lambda *_: np.save(tmp_path / "b.npy", -B)
    )
    np.testing.assert_allclose(result.x, X, rtol=1e-6)


def test_results_are_the_program_s_own_arrays(net):
    D = net.distribute(Streamed(abs(A)), products=1)
    for result in (D @ B, D.T @ B, D.power(B, 2), D.solve(B).x, D.pagerank()):
        assert result.flags.owndata


@pytest.mark.parametrize("method", ["contiguous", "gfsnz"])
def test_shuffled_equations_are_matched_as_in_memory(net, method):
    rng = np.random.default_rng(0)
    shuffled = (A @ scipy.sparse.diags_array(10 ** rng.uniform(-1, 1, 576))).tocsr()[rng.permutation(576)]
    result = net.distribute(Streamed(shuffled), method, fragments=4).solve(
        B, preconditioner="schwarz", maxiter=50
    )
    assert np.linalg.norm(B - shuffled @ result.x) <= 1e-8 * np.linalg.norm(B)


@pytest.mark.parametrize("source", [lambda text: text, lambda text: Streamed(peermv.load(text))])
def test_work_moves_off_a_peer_that_has_become_slow(source, monkeypatch):
    monkeypatch.setattr("peermv.scratch.STRETCH_ENTRIES", 5000)
    for module in ("row_source", "grids", "summary"):
        monkeypatch.setattr(f"peermv.matrices.{module}.BLOCK_ENTRIES", 20_000)
    b = np.cos(np.arange(22_500) ** 2.0)
    with peermv.simulate(3, "latency=10us,bandwidth=10Gbit,speeds=0.01") as simulated:
        D = simulated.distribute(source("diffusion2d:150"))
        simulated._bridge.engine().cluster.hosts[2].world.compute._speed /= 5
        result = D.solve(b, "cg", "jacobi", rtol=1e-3)
        assert D.report()["rebalances"] >= 1
        assert 2 * min(D.partition.loads) < max(D.partition.loads)
    assert np.linalg.norm(b - peermv.load("diffusion2d:150") @ result.x) <= 1e-3 * np.linalg.norm(b)
