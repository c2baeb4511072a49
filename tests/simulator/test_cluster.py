"""Whole jobs in virtual time."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse.linalg

import peermv
from peermv.links.tcp import set_up_s

REPLAY = """
import hashlib, json, sys
import numpy as np, peermv
A = peermv.load("poisson2d:24")
faults = "crash 1 at 0.5s; stall 1 at 1s for 2s; join 2 at 1.5s; cut 1 at 2s for 3s; disconnect 2 at 3s"
with peermv.simulate(6, "internet,jitter=3ms", seed=int(sys.argv[1]), faults=faults) as net:
    D = net.distribute(A, method="gfsnr")
    x = D.solve(np.cos(np.arange(A.shape[0])), preconditioner="jacobi").x
    solved = D.report()
    y = D.power(x, 3)
    print(json.dumps([solved, D.report(), hashlib.sha256(x.tobytes() + y.tobytes()).hexdigest()]))
"""


def solve(peers, network, matrix="poisson2d:32", method="contiguous", faults=None, **options):
    A = peermv.load(matrix)
    b = np.cos(np.arange(A.shape[0]))
    with peermv.simulate(peers, network, faults=faults) as net:
        D = net.distribute(A, method=method)
        result = D.solve(b, preconditioner="jacobi", **options)
        members = len(net.peers)
    if result.converged:
        np.testing.assert_allclose(result.x, scipy.sparse.linalg.spsolve(A.tocsc(), b), atol=1e-5)
    return result, D, members


def test_a_seed_replays_a_faulty_job_number_for_number_in_any_process():
    def start(seed, hash_seed):
        environment = os.environ | {"PYTHONHASHSEED": hash_seed}
        return subprocess.Popen([sys.executable, "-c", REPLAY, seed], env=environment, stdout=subprocess.PIPE)

    runs = [start("7", "1"), start("7", "2"), start("8", "1")]
    first, again, other = (json.loads(run.communicate()[0]) for run in runs)
    assert first[0]["converged"] and first[0]["recoveries"]
    assert first == again
    assert first[0]["seconds"] != other[0]["seconds"]


def test_a_seed_replays_in_one_process():
    first, again = (solve(5, "internet", method="rcm")[1].report() for _ in range(2))
    assert first == again


@pytest.mark.parametrize(("solver", "least", "most"), [("pipecg", 1, 1.3), ("cg", 2, 2.3)])
def test_one_way_delays_an_iteration(solver, least, most):
    result, _, _ = solve(8, "latency=20ms", solver=solver)
    assert result.converged
    assert least <= (result.seconds - set_up_s(0.04)) / result.iterations / 0.02 <= most


def test_a_bandwidth_bound_solve_takes_as_long_as_its_busiest_link():
    result, D, _ = solve(4, "bandwidth=1Mbit", "poisson2d:100", "gfsnz", solver="cg", maxiter=60)
    traffic = D.partition.traffic
    busiest_bytes = 8 * max(traffic.sum(axis=0).max(), traffic.sum(axis=1).max())
    assert 1 < result.seconds / (60 * busiest_bytes / 125_000) < 1.3


def test_slower_peers_take_longer_in_proportion():
    fast, slow = (solve(2, f"speeds={speed}", "poisson2d:100", solver="cg")[0] for speed in (1, 0.25))
    assert slow.seconds / fast.seconds == pytest.approx(4, rel=0.05)


def test_the_script_counts_from_the_first_computation():
    calm, _, _ = solve(4, "latency=200ms", solver="cg")
    stalled, _, _ = solve(4, "latency=200ms", solver="cg", faults="stall peer 2 at 2s for 2s")
    assert 1.5 < stalled.seconds - calm.seconds < 2.5


def test_newcomers_take_over_when_every_first_peer_has_crashed():
    result, _, members = solve(3, "latency=20ms", faults="join 2 at 0.2s; crash peers 1 2 3 at 1s")
    assert result.converged and result.recoveries and members == 2


def test_a_solve_outlives_its_peers_under_churn_and_closing_is_silent(caplog, recwarn):
    result, _, _ = solve(8, "latency=50ms", solver="cg", faults="lifetime=20s")
    assert result.converged and result.recoveries
    assert not [record for record in caplog.records if record.name == "asyncio"] and not recwarn
