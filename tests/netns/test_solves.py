"""Real peers on separate hosts, across a partition and behind NAT."""

import json
import select

import numpy as np
import pytest
import scipy.sparse.linalg

import peermv
from tests.netns.peers import LabNetwork

pytestmark = pytest.mark.netns

MATRIX = "poisson2d:60"
SUBMITTER = f"""
import json, sys
import numpy as np, peermv
A = peermv.load("{MATRIX}")
under_way = []

def announce(iteration, residual):
    if iteration >= 20 and not under_way:
        under_way.append(iteration)
        print("under way", flush=True)

with peermv.join(sys.argv[1], wait=int(sys.argv[2]), work=False) as net:
    D = net.distribute(A, method="contiguous")
    x = D.solve(np.cos(np.arange(A.shape[0])), "cg", "jacobi", callback=announce).x
    hidden = sum(peer.address is None for peer in net.peers)
    print(json.dumps(D.report() | {{"x": x.tolist(), "hidden": hidden}}))
"""


def start_solve(lab, submitter, hosts):
    network = LabNetwork(lab, hosts)
    program = network.start_python(submitter, "-c", SUBMITTER, network.entry, len(hosts))
    assert program.stdout.readline() == "under way\n"
    return program


def right_answer(program):
    report = json.loads(program.stdout.read())
    A = peermv.load(MATRIX)
    expected = scipy.sparse.linalg.spsolve(A.tocsc(), np.cos(np.arange(A.shape[0])))
    assert report["converged"]
    np.testing.assert_allclose(report["x"], expected, atol=1e-5)
    return report


@pytest.fixture
def slow_hosts(lab):
    """Slow enough that a solve lasts some seconds, and a fault is sure to strike during it."""
    return lambda count, **options: [lab.add_host(delay_s=0.005, **options) for _ in range(count)]


@pytest.mark.parametrize("both_ways", [True, False])
def test_the_submitters_side_of_a_partition_finishes_the_solve(lab, slow_hosts, both_ways):
    submitter, *hosts = slow_hosts(5)
    program = start_solve(lab, submitter, hosts)
    lab.partition(hosts[:2], [submitter, *hosts[2:]], both_ways=both_ways)  # the first member is lost too
    assert right_answer(program)["recoveries"] >= 1


def test_a_submitter_that_is_cut_off_finishes_once_the_partition_heals(lab, slow_hosts):
    submitter, *hosts = slow_hosts(4)
    program = start_solve(lab, submitter, hosts)
    lab.partition([submitter], hosts)
    answered, _, _ = select.select([program.stdout], [], [], 20)
    assert not answered
    lab.heal()
    assert right_answer(program)["recoveries"] == 0  # the peers went on, and finished meanwhile


def test_a_peer_on_a_thin_link_is_not_suspected(lab, slow_hosts):
    submitter, *hosts = slow_hosts(3) + slow_hosts(1, bytes_per_s=30_000)
    report = right_answer(start_solve(lab, submitter, hosts))
    assert (report["peers_at_end"], report["recoveries"]) == (report["peers"], 0)


@pytest.mark.parametrize("submitter_hidden", [False, True])
def test_two_peers_behind_nat_take_full_part(lab, slow_hosts, submitter_hidden):
    hosts = slow_hosts(2) + slow_hosts(2, behind_nat=True)
    report = right_answer(start_solve(lab, *slow_hosts(1, behind_nat=submitter_hidden), hosts))
    assert (report["peers"], report["hidden"], report["recoveries"]) == (4, 2, 0)
