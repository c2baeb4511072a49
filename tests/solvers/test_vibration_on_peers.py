"""K x = λ M x through the client: with losses, on slow links, detached, and from the command line."""

import numpy as np
import pytest
import scipy.io
import scipy.linalg
import scipy.sparse as sp

import peermv
from tests.real import report
from tests.solvers.structures import clamped

K, M, MOTIONS = clamped(8, 2, 2)
LOWEST = scipy.linalg.eigh(K.toarray(), M.toarray(), eigvals_only=True)[:4]


def assert_lowest(result):
    assert result, result.reason
    np.testing.assert_allclose(result.values, LOWEST, rtol=1e-9)
    np.testing.assert_allclose(result.vectors.T @ M @ result.vectors, np.eye(4), atol=1e-9)


def test_the_mass_matrix_comes_back_after_each_loss():
    with peermv.simulate(4, network="latency=20ms", faults="crash 1 at 1.5s; crash 2 at 3s") as net:
        result = net.distribute(K, fragments=4).eigen(4, "smallest", M=M)
    assert_lowest(result)
    assert result.recoveries == 2


def test_a_detached_job_takes_it_along():
    with peermv.simulate(3, network="lan") as net:
        assert_lowest(net.submit("eigen", K, k=4, which="smallest", M=M.toarray(), modes=MOTIONS).result())
        with pytest.raises(peermv.InputError, match="positive definite"):
            net.submit("eigen", K, M=M - 0.9 * sp.diags_array(M.diagonal()))


def test_a_peer_counts_its_memory(monkeypatch):
    monkeypatch.setattr("peermv.simulator.cluster.MEMORY_BYTES", 2_000_000)
    with peermv.simulate(1, network="lan") as net:
        D = net.distribute(K)
        assert D.eigen(1, M=M)
        with pytest.raises(peermv.Error, match="--memory"):
            D.eigen(1, M=np.eye(216) + 1e-3)


@pytest.mark.parametrize("place", [["--peers", 2], ["--peers", 3, "--simulate", "--detach"]])
def test_the_command(tmp_path, place):
    for name, matrix in (("K.mtx", K), ("M.mtx", M)):
        scipy.io.mmwrite(tmp_path / name, matrix, symmetry="symmetric")
    np.savetxt(tmp_path / "motions.txt", MOTIONS)
    files = [tmp_path / "K.mtx", "--mass", tmp_path / "M.mtx", "--out", tmp_path / "modes.npy"]
    files += [one for option in ("--v0", "--modes") for one in (option, tmp_path / "motions.txt")]
    done = report("eigen", *files, "-k", 4, "--which", "smallest", "--network", "latency=1ms", *place)
    np.testing.assert_allclose(done["values"], LOWEST, rtol=1e-9)
    vectors = np.load(tmp_path / "modes.npy")
    np.testing.assert_allclose(vectors.T @ M @ vectors, np.eye(4), atol=1e-9)
