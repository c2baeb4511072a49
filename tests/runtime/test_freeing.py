"""A closed matrix leaves no scratch files, without any help from the cycle collector."""

import gc
import os
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io

import peermv
from peermv import scratch
from peermv.matrices import open_rows, row_source

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

A = peermv.load("diffusion2d:20")
X = np.cos(np.arange(400))


@pytest.fixture(scope="module")
def net():
    with peermv.local(2) as network:
        yield network


@pytest.fixture
def path(tmp_path):
    scipy.io.mmwrite(tmp_path / "a.mtx", A)
    return tmp_path / "a.mtx"


@pytest.fixture(autouse=True)
def scratch_bytes(net, tmp_path, monkeypatch):
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(row_source, "SMALL_SIZE", 0)
    monkeypatch.setattr(scratch, "_SMALLEST_BYTES", 1)

    def count():
        assert net.peers  # after the closing, which doesn't wait
        links = list(Path("/proc/self/fd").iterdir())
        return sum(link.stat().st_size for link in links if str(folder) in os.path.realpath(link))

    gc.disable()
    yield count
    gc.enable()


@pytest.mark.parametrize("method", ["contiguous", "gfsnz"])
@pytest.mark.parametrize("kind", ["file", "function"])
def test_closing_frees_the_disk_and_keeps_the_report(net, path, scratch_bytes, kind, method):
    given = path if kind == "file" else peermv.Rows(A.shape, lambda start, stop: A[start:stop])
    with net.distribute(given, method) as D:
        D.update(given)
        np.testing.assert_allclose(D.solve(A @ X, "cg", "jacobi", rtol=1e-11).x, X, atol=1e-7)
        report, owner = D.report(), D.partition.owner.copy()
        assert scratch_bytes() > 0
    assert scratch_bytes() == (0 if method == "contiguous" else owner.nbytes)
    assert D.report() | {"peers_at_end": 2} == report
    np.testing.assert_array_equal(D.partition.owner, owner)
    with pytest.raises(peermv.JobError, match="closed"):
        _ = D.partition.ghosts


def test_a_source_that_was_passed_in_stays_usable(net, path):
    source = open_rows(path)
    for _ in range(2):
        with net.distribute(source) as D:
            D.update(source)
            np.testing.assert_allclose(D @ X, A @ X, atol=1e-12)
