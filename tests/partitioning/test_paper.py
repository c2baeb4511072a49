"""The paper's five against slow, literal versions of their descriptions, and against its table."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings

from peermv.choices import PAPER_METHODS
from peermv.partitioning import cut
from peermv.partitioning.dealing import deal
from tests.partitioning.cases import requests, with_loads


def spread(loads, owner):
    return np.ptp(np.bincount(owner, loads))


def tied(loads):
    return min(np.count_nonzero(loads == extreme) for extreme in (loads.max(), loads.min())) > 1


def literal_deal(rows, loads):
    loads, owner = np.array(loads), []
    for row in rows:
        owner.append(int(loads.argmin()))
        loads[owner[-1]] += row
    return owner


@given(requests())
def test_row_counts(request):
    loads, count, _ = request
    q, p = divmod(len(loads), count)
    sizes = [q + 1] * p + [q] * (count - p)
    assert cut(with_loads(loads), count, "fsnr").row_counts.tolist() == sizes
    assert sorted(cut(with_loads(loads), count, "gfsnr").row_counts, reverse=True) == sizes


def test_gfsnr_draws_its_longer_fragments_from_the_seed():
    A = with_loads([1] * 50)
    first, again, other = (cut(A, 20, "gfsnr", seed=seed).owner.tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("loads", "count", "owner"),
    [
        ([4, 4, 3, 5, 4], 2, [0, 0, 0, 1, 1]),  # 11 is nearer to 10 than 8 is
        ([5, 4, 6, 3, 2], 2, [0, 0, 1, 1, 1]),  # 9 is nearer than 15
        ([1, 1, 1, 50], 3, [0, 0, 1, 2]),  # every later fragment is left a row
    ],
)
def test_fsnz_construction(loads, count, owner):
    assert cut(with_loads(loads), count, "fsnz", nit=0).owner.tolist() == owner


@given(requests())
def test_greedy_construction(request):
    loads, count, _ = request
    for method, order in (("gfsnz", np.arange(len(loads))), ("s-gfsnz", np.argsort(loads, kind="stable"))):
        rows = np.array(loads)[order]
        expected = [*range(count), *literal_deal(rows[count:], rows[:count])]
        assert cut(with_loads(loads), count, method, nit=0).owner[order].tolist() == expected


@pytest.mark.parametrize("count", [3, 300])
def test_dealing_in_rounds_equals_dealing_singly(count):
    rng = np.random.default_rng(count)
    rows = np.concatenate((rng.integers(4, 6, 9000), rng.zipf(2, 20000) - 1, np.full(9000, 7)))
    start = rng.integers(-9, 9, count)
    deal(rows, start, owner := np.empty_like(rows))
    assert owner.tolist() == literal_deal(rows, start)


@pytest.mark.parametrize("method", PAPER_METHODS[1:])
@given(requests())
def test_each_step_of_refinement_lowers_aimf(method, request):
    loads, count, _ = request
    steps = [cut(with_loads(loads), count, method, nit=nit) for nit in range(6)]
    for before, after in itertools.pairwise(steps):
        moved = np.count_nonzero(before.owner != after.owner)
        assert moved in (0, 2 if "gfsnz" in method else 1)
        assert after.aimf < before.aimf or not moved or ("gfsnz" in method and tied(before.loads))
        assert after.max_load <= before.max_load and after.loads.min() >= before.loads.min()


@settings(max_examples=100)
@given(requests())
def test_a_swap_is_the_best_pair(request):
    loads, count, _ = request
    before, after = (cut(with_loads(loads), count, "gfsnz", nit=nit) for nit in (0, 1))
    best = before.aimf
    heavy, light = (np.flatnonzero(before.owner == f) for f in (before.loads.argmax(), before.loads.argmin()))
    for i, j in itertools.product(heavy, light):
        owner = before.owner.copy()
        owner[[i, j]] = owner[[j, i]]
        best = min(best, spread(loads, owner))
    assert after.aimf == best


@settings(max_examples=100)
@given(requests())
def test_fsnz_stops_only_when_no_boundary_move_helps(request):
    loads, count, _ = request
    done = cut(with_loads(loads), count, "fsnz", nit=10**6)
    for row in np.flatnonzero(np.diff(done.owner)):
        for moved, beside in ((row, row + 1), (row + 1, row)):
            if done.row_counts[done.owner[moved]] > 1:
                owner = done.owner.copy()
                owner[moved] = owner[beside]
                assert spread(loads, owner) >= done.aimf


@pytest.mark.parametrize(
    ("count", "medians"),
    [(64, (1.37, 1.023, 1.0000, 1.0001)), (1024, (7.99, 1.488, 1.149, 1.064))],
)
def test_median_rimf_on_random_row_loads(count, medians):
    found = []
    for seed in range(20):
        A = with_loads(np.random.default_rng(seed).integers(1, 1300, 5000))
        found.append([cut(A, count, method).rimf for method in ("fsnr", "fsnz", "gfsnz", "s-gfsnz")])
    assert np.median(found, axis=0) - 1 == pytest.approx(np.array(medians) - 1, rel=0.1, abs=1e-4)
