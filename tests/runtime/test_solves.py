"""Solvers on real and simulated peers, under each exchange."""

import json
import re

import networkx
import numpy as np
import pytest
import scipy.sparse

import peermv
from tests.shared import manifest

A = peermv.load("diffusion2d:20")
B = np.cos(np.arange(400))


@pytest.fixture(scope="module")
def net():
    with peermv.local(3) as network:
        yield network


def true_residual(A, x, b):
    return np.max(np.linalg.norm(b - A @ x, axis=0) / np.linalg.norm(b, axis=0))


@pytest.mark.parametrize("exchange", ["direct", "star", "broadcast"])
@pytest.mark.parametrize("solver", ["cg", "pipecg", "bicgstab", "gmres"])
def test_every_solver_under_every_exchange(net, solver, exchange):
    D = net.distribute(A, "gfsnz", fragments=5, exchange=exchange)
    for preconditioner, b in (("none", B), ("jacobi", B * 1j + 1), ("block", np.column_stack([B, B**2]))):
        result = D.solve(b, solver, preconditioner)
        assert result.converged
        assert result.residual == pytest.approx(true_residual(A, result.x, b), rel=1e-3)
        assert result.residual <= 1e-8
        assert ("halo" in D.report()["bytes_by_kind"]) == (exchange == "direct")


def test_single_precision_is_solved_in_double(net):
    single = A.astype(np.float32)
    result = net.distribute(single).solve(B.astype(np.float32), rtol=1e-11)
    assert true_residual(single.astype(float), result.x, B.astype(np.float32).astype(float)) <= 1.1e-11


def test_the_callback_sees_every_iteration_and_may_end_the_call(net):
    D, seen = net.distribute(A), []
    result = D.solve(B, "cg", "jacobi", callback=lambda *step: seen.append(step))
    assert [iteration for iteration, _ in seen] == list(range(1, result.iterations + 1))
    assert seen[-1][1] <= 1e-8 < seen[0][1]
    with pytest.raises(ZeroDivisionError):
        D.solve(B, callback=lambda *_: 1 / 0)
    assert D.solve(B).converged


@pytest.mark.parametrize("exchange", ["direct", "star"])
def test_eigenvalues_and_pagerank(net, exchange):
    result = net.distribute(A, exchange=exchange).eigen(2, "smallest")
    np.testing.assert_allclose(result.values, np.linalg.eigvalsh(A.toarray())[:2], rtol=1e-7)
    links = peermv.load("powerlaw:300,degree=3")
    expected = networkx.pagerank(networkx.DiGraph(links), tol=1e-13, max_iter=500)
    ranks = net.distribute(links, "gfsnz", fragments=5, exchange=exchange).pagerank()
    np.testing.assert_allclose(ranks, [expected[node] for node in range(300)], rtol=1e-6)


def test_a_preconditioner_that_cannot_be_built_is_named(net):
    D = net.distribute(scipy.sparse.csr_array(np.eye(6)[::-1]))
    with pytest.raises(peermv.JobError, match="diagonal"):
        D.solve(np.ones(6), "gmres", "jacobi")
    assert D.solve(np.arange(6)).converged


def test_sums_through_collectors_give_the_same_iterations():
    with peermv.simulate(100, "lan") as many, peermv.simulate(2, "lan") as two:
        wide, narrow = (network.distribute(A, "contiguous") for network in (many, two))
        results = [D.solve(B, "cg", "jacobi", rtol=1e-3) for D in (wide, narrow)]
        assert wide.report()["messages_by_kind"]["sum"] < 1500 * (results[0].iterations + 2)  # of 9,900
    assert results[0].iterations == results[1].iterations
    np.testing.assert_allclose(results[0].x, results[1].x, atol=1e-8)


def test_a_crowd_of_local_peers_sums_through_a_tree():
    with peermv.local(10) as network:
        D = network.distribute(A, "contiguous")
        result = D.solve(B, "pipecg", "jacobi")
        assert true_residual(A, result.x, B) <= 1.001e-8
        assert D.report()["messages_by_kind"]["sum"] < 25 * result.iterations  # all-to-all would be 90
        np.testing.assert_allclose(D.eigen(1).values, np.linalg.eigvalsh(A.toarray())[-1:], rtol=1e-7)


def test_the_report_counts_the_halos_and_the_trace_has_every_peer(net, tmp_path):
    D = net.distribute(peermv.load("poisson2d:60"), "contiguous", trace=True)
    D.power(np.ones(3600) * 1e-20, 10)
    report = D.report()
    assert report["messages_by_kind"]["halo"] == 10 * D.partition.messages
    assert 0 < report["bytes_by_kind"]["halo"] - 10 * 8 * D.partition.volume < 150 * 10 * D.partition.messages
    assert sum(peer["bytes_sent"] for peer in report["per_peer"]) == report["bytes_sent"]
    D.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len({event["pid"] for event in events if event["name"] == "compute"}) == 3


def test_a_long_upload_is_announced(monkeypatch, caplog):
    monkeypatch.setattr("peermv.coordinator.cutter.LONG_UPLOAD_S", 0.1)
    with peermv.local(1, "latency=1ms,bandwidth=1Mbit") as network:
        network.distribute(A)
    assert re.search(r"Sending 2\d\.\d kB to the peers will take about \d\d\d ms", caplog.text)


def test_the_public_systems_solve_with_default_settings():
    """tests/solvers has them in more fragments, and with more right-hand sides."""
    others = ("sherman5", "add32", "young1c")
    entries = [entry for entry in manifest("real") if entry["spd"] or entry["file"].startswith(others)]
    if not entries:
        pytest.skip("the public matrices aren't here")
    with peermv.local(4) as network:
        for entry in entries:
            matrix = peermv.load(entry["path"])
            b = np.random.default_rng(0).standard_normal(entry["rows"])
            assert true_residual(matrix, network.distribute(matrix).solve(b).x, b) <= 1.001e-8, entry["file"]
