import numpy as np
import pytest

import peermv
from tests.compose.stack import docker, wait_until

pytestmark = [pytest.mark.docker, pytest.mark.timeout(900)]

MATRIX = "poisson2d:100"


def test_a_detached_solve_outlives_all_containers(stack, folder):
    solve = "solve", MATRIX, "--solver=cg", "--preconditioner=jacobi", "--network=latency=40ms", "--detach"
    submitted = stack.client(*solve)
    assert submitted["copies"] == 2
    peers = stack.containers("peer")
    docker("rm", "--force", *peers)
    stack.compose("up", "--detach", "--scale", f"peer={len(peers)}", "peer")
    wait_until(lambda: stack.logs().count("is ready") >= len(peers), "the new peers")

    assert stack.client("result", submitted["job"], "--out=x.npy", folder=folder)["converged"]
    A = peermv.load(MATRIX)
    b = A @ np.ones(A.shape[0])
    assert np.linalg.norm(b - A @ np.load(folder / "x.npy")) <= 1e-8 * np.linalg.norm(b)
