from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import peermv
from tests.compose.stack import PEERS, docker, wait_until

pytestmark = [pytest.mark.docker, pytest.mark.timeout(900)]

MATRIX = "poisson2d:200"


def is_iterating(stack):
    """The demo's finished job is listed too."""
    return any(job["state"] == "running" and job["iterations"] for job in stack.client("status")["jobs"])


def test_a_solve_survives_the_death_of_a_quarter_of_the_peers(stack, folder):
    victims = stack.containers("peer")[: max(1, PEERS // 4)]
    # The latency makes the solve last 15 s or more on any machine.
    solve = "solve", MATRIX, "--solver=cg", "--preconditioner=jacobi", "--network=latency=25ms", "--out=x.npy"

    with ThreadPoolExecutor() as pool:
        solving = pool.submit(stack.client, *solve, folder=folder)
        wait_until(lambda: solving.done() or is_iterating(stack), "the solve to start")
        docker("kill", *victims)
        report = solving.result()

    assert (report["peers"], report["peers_at_end"]) == (PEERS, PEERS - len(victims))
    assert report["recoveries"] >= 1
    A = peermv.load(MATRIX)
    b = A @ np.ones(A.shape[0])
    assert np.linalg.norm(b - A @ np.load(folder / "x.npy")) <= 1e-8 * np.linalg.norm(b)
    wait_until(
        lambda: len(stack.client("status")["peers"]) == PEERS - len(victims), "status to drop the dead"
    )
