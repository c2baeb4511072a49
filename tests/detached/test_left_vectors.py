"""`peermv result --left`, on a real peer."""

import numpy as np
import scipy.linalg

import peermv
from tests.real import command, report
from tests.solvers.rectangles import scattered


def test_both_sides_of_an_svd_are_fetched(peers, tmp_path):
    A, (peer,) = scattered(60, 25, 4), peers.network(1, "--store", tmp_path / "store")
    with peermv.join(peer.address, work=False) as net:
        svd, fit = net.submit("svd", A, k=3).id, net.submit("lstsq", A, b=np.ones(60)).id
    options = "--join", peer.address, "--left", tmp_path / "left.npy"

    refused = command("result", fit, *options)
    assert refused.returncode and "--left is for the vectors of an svd" in refused.stderr
    values = report("result", svd, *options, "--out", tmp_path / "right.npy")["values"]
    np.testing.assert_allclose(values, scipy.linalg.svdvals(A.toarray())[:3])
    left, right = np.load(tmp_path / "left.npy"), np.load(tmp_path / "right.npy")
    np.testing.assert_allclose(A @ right, left * values, atol=1e-10)
