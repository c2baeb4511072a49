"""What every method promises, and what `contiguous`, `balanced` and `rcm` add."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings

import peermv
from peermv.choices import METHODS, PAPER_METHODS
from peermv.partitioning import cut
from tests.partitioning.cases import ODD, requests, scattered, shuffled, with_loads
from tests.shared import manifest

QUICK = [method for method in METHODS if method not in ("hypergraph", "clustered")]
QUICK_WITH_SPEEDS = ["contiguous", "balanced", "rcm"]


def assert_whole(partition, A, count):
    assert partition.owner.shape == (A.shape[0],)
    assert set(partition.owner.tolist()) == set(range(count))
    assert partition.max_load >= partition.lower_bound


@pytest.mark.parametrize("method", QUICK)
@given(requests())
def test_every_row_has_an_owner_and_every_fragment_a_row(method, request):
    loads, count, speeds = request
    A = with_loads(loads)
    for given_speeds in (None, speeds) if method in QUICK_WITH_SPEEDS else (None,):
        partition = cut(A, count, method, speeds=given_speeds)
        assert_whole(partition, A, count)
        if method in ("fsnr", "gfsnr", "fsnz", "contiguous"):
            assert (np.diff(partition.owner) >= 0).all()


@pytest.mark.parametrize("method", QUICK)
@pytest.mark.parametrize("shape", ODD)
def test_odd_matrices(method, shape):
    for count in (1, 2, 5, 11, 12):
        assert_whole(cut(ODD[shape], count, method), ODD[shape], count)


@settings(max_examples=400)
@given(requests(most_rows=11))
def test_contiguous_equals_brute_force(request):
    loads, count, speeds = request
    A, rows = with_loads(loads), len(loads)
    bounds = [(0, *inner, rows) for inner in itertools.combinations(range(1, rows), count - 1)]
    every_cut = np.diff(A.indptr[np.array(bounds)])
    assert cut(A, count, "contiguous").max_load == every_cut.max(axis=1).min()
    finish = (cut(A, count, "contiguous", speeds=speeds).loads / speeds).max()
    assert finish == pytest.approx((every_cut / speeds).max(axis=1).min(), rel=1e-12)


@pytest.mark.parametrize("place", [0, 450, 900])
def test_contiguous_shares_out_the_rest_around_a_long_row(place):
    loads = np.insert(np.ones(900, dtype=int), place, 5000)
    assert np.sort(cut(with_loads(loads), 7, "contiguous").loads)[0] >= 140


@pytest.mark.parametrize("method", ["contiguous", "balanced"])
def test_empty_rows_are_shared_out(method):
    assert cut(ODD["all zero"], 4, method).row_counts.tolist() == [3, 3, 3, 3]


@pytest.mark.parametrize("method", QUICK_WITH_SPEEDS)
def test_shares_follow_speeds(method):
    A, speeds = peermv.load("mesh2d:3000"), np.array([1, 4, 2, 0.5])
    assert cut(A, 4, method, speeds=speeds).loads == pytest.approx(A.nnz * speeds / speeds.sum(), rel=0.01)


@pytest.mark.parametrize("method", ["contiguous", "balanced"])
def test_thousands_of_unequal_peers_with_two_rows_each(method):
    rng = np.random.default_rng(0)
    A = with_loads(rng.integers(1, 200, 10000))
    assert_whole(cut(A, 5000, method, speeds=rng.lognormal(size=5000)), A, 5000)


@settings(max_examples=150)
@given(requests())
def test_balanced_is_no_worse_than_its_start_or_any_rival(request):
    loads, count, speeds = request
    A = with_loads(loads)
    start, end = cut(A, count, "balanced", nit=0), cut(A, count, "balanced")
    assert end.max_load <= min(start.max_load, *(cut(A, count, rival).max_load for rival in PAPER_METHODS))
    ours, rival = ((cut(A, count, m, speeds=speeds).loads / speeds).max() for m in ("balanced", "contiguous"))
    assert ours <= rival * (1 + 1e-12)


@given(requests())
def test_no_step_of_balanced_raises_aimf(request):
    from peermv.partitioning.balanced import level
    from peermv.partitioning.trading import Fragments

    loads, count, _ = request
    fragments = Fragments(np.array(loads), np.arange(len(loads)) % count, count)
    for lightest in [False] * 10 + [True] * 10:
        before = np.ptp(fragments.loads)
        level(fragments, np.ones(count), 1, lightest=lightest)
        assert np.ptp(fragments.loads) <= before
        assert fragments.loads.tolist() == np.bincount(fragments.owner, loads).tolist()


def test_balanced_nears_the_lower_bound_with_five_rows_a_fragment():
    partition = cut(with_loads(np.random.default_rng(0).integers(1, 1300, 5000)), 1024, "balanced")
    assert partition.max_load <= 1.002 * partition.lower_bound


@pytest.mark.parametrize("entry", manifest("real"), ids=lambda entry: entry["file"])
def test_balanced_beats_the_five_on_public_matrices(entry):
    A = peermv.load(entry["path"])
    for count in (4, 32, 128):
        assert cut(A, count, "balanced").max_load <= min(cut(A, count, m).max_load for m in PAPER_METHODS)


def test_rcm_recovers_a_shuffled_band():
    A = peermv.load("banded:600,hbw=3")
    assert cut(shuffled(A), 6, "rcm").volume == cut(A, 6, "contiguous").volume == 5 * 2 * 3


def test_rcm_keeps_components_apart():
    A = shuffled(scipy.sparse.csr_array(scipy.sparse.block_diag([peermv.load("poisson2d:6")] * 8)))
    assert cut(A, 4, "rcm").volume == 0


def test_rcm_sees_past_a_full_row_and_column():
    A = peermv.load("banded:2000,hbw=1").tolil()
    A[7, :] = A[:, 7] = 1
    assert cut(shuffled(A.tocsr()), 4, "rcm").volume < 2000 + 30


def test_rcm_orders_a_rectangular_matrix():
    A = peermv.load("banded:600,hbw=3")[:, :597]
    assert cut(A[np.random.default_rng(0).permutation(600)], 6, "rcm").volume == 5 * 6


@pytest.mark.parametrize("method", QUICK)
def test_the_matrix_is_left_alone(method):
    A = scattered(30, 30, 0.2)
    for array in (A.data, A.indices, A.indptr):
        array.flags.writeable = False
    partition = cut(A, 4, method)
    assert partition.volume > 0 and partition.grid_traffic.volume > 0
    assert (scattered(30, 30, 0.2) != A).nnz == 0


def test_cutting_loads_no_heavy_library():
    script = (
        "import sys, peermv; from peermv.choices import METHODS; from peermv.partitioning import cut;"
        "A = peermv.load('poisson2d:8'); [cut(A, 2, method).volume for method in METHODS];"
        "print(*{'numba', 'mtkahypar', 'matplotlib'} & set(sys.modules), end='')"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert done.stdout == done.stderr == b""
