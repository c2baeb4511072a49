"""The solvers on the product's own peers, in simulation."""

import numpy as np
import pytest

import peermv
from peermv.solvers import SOLVERS
from tests.solvers.problems import convection, hermitian, random_b, true_residual


@pytest.mark.parametrize("exchange", ["direct", "star", "broadcast"])
def test_every_job_under_every_exchange(exchange):
    matrix, graph = hermitian(7), abs(convection(7))
    b = random_b(matrix)
    with peermv.simulate(3, network="lan") as net:
        D = net.distribute(matrix, method="gfsnz", exchange=exchange)
        for solver in SOLVERS:
            for preconditioner in ("jacobi", "block"):
                result = D.solve(b, solver, preconditioner)
                assert result.converged and true_residual(matrix, b, result.x) <= 1e-8
        np.testing.assert_allclose(D.eigen(which="smallest").values, np.linalg.eigvalsh(matrix.toarray())[:3])
        G = net.distribute(graph, method="gfsnz", exchange=exchange)
        assert G.eigen().values == pytest.approx([np.abs(np.linalg.eigvals(graph.toarray())).max()])
        ranks = G.pagerank()
        np.testing.assert_allclose(0.85 * (ranks / graph.sum(axis=1)) @ graph + 0.15 / 49, ranks)


def test_pipecg_takes_one_delay_an_iteration():
    matrix = peermv.load("poisson2d:60")
    with peermv.simulate(8, network="latency=20ms") as net:
        D = net.distribute(matrix, method="contiguous")
        D.solve(np.ones(3600), "cg", "none", maxiter=1)  # opens the connections
        result = D.solve(matrix @ np.ones(3600), preconditioner="block")
    assert (result.converged, result.solver, result.preconditioner) == (True, "pipecg", "block")
    assert result.seconds <= 1.3 * 0.020 * result.iterations
