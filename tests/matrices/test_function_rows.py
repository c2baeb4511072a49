"""`peermv.Rows`: a matrix that the user's function makes, one range at a time."""

import asyncio
import sqlite3
import sys
import threading
import time
import traceback
import tracemalloc
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import peermv
from peermv.client.bridge import Bridge, LoopThread
from peermv.matrices import function_rows, row_source, source_of

A = peermv.load("diffusion2d:30")
X = np.cos(np.arange(900))


@pytest.fixture(scope="module", autouse=True)
def nothing_is_small():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(row_source, "SMALL_SIZE", 0)
        yield


@pytest.fixture(scope="module")
def net():
    with peermv.local(3) as network:
        yield network


class Recorder:
    def __init__(self, matrix):
        self.matrix, self.calls = matrix, []

    def __call__(self, start, stop):
        self.calls.append((start, stop))
        return self.matrix[start:stop]


@given(
    st.tuples(st.integers(1, 90), st.integers(1, 40)),
    st.sampled_from([None, 1, 7]),
    st.sampled_from([0.0, 0.02, 0.4]),
    st.lists(st.sampled_from("?ifdFD"), min_size=1, max_size=3),
    st.sampled_from(["csr", "coo", "csc", "lil", "dense"]),
    st.sampled_from([2**24, 7]),
)
def test_rows_and_facts_are_those_of_the_stacked_blocks(shape, block_rows, density, types, form, longest):
    made = {}

    def f(start, stop):
        rng = np.random.default_rng(start)
        size = stop - start, shape[1]
        block = (rng.integers(1, 9, size) * (rng.random(size) < density)).astype(rng.choice(types))
        made[start, stop] = block * (1j if block.dtype.kind == "c" else True)
        return made[start, stop] if form == "dense" else sp.coo_array(made[start, stop]).asformat(form)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(row_source, "_LONGEST_PREFIX", longest)
        source = source_of(peermv.Rows(shape, f, block_rows=block_rows), copy=True)
        dense, ranges = np.vstack(list(made.values())), list(made)
        ids = np.flatnonzero(np.random.default_rng(0).random(shape[0]) < 0.5)
        for picked in slice(0, shape[0]), slice(shape[0] // 3, shape[0] // 2 + 1), ids:
            rows, reach = source.rows(picked), source.reach(picked)
            np.testing.assert_array_equal(rows.toarray(), dense[picked])
            assert rows.dtype == source.dtype and np.count_nonzero(dense[picked][:, reach]) == rows.nnz
    assert list(made) == ranges
    lengths = np.count_nonzero(dense, axis=1)
    before = np.append(0, lengths.cumsum())
    assert source.prefix.tolist() == [*before[: -1 : source.stride], before[-1]]
    assert (source.nnz, source.longest_row) == (lengths.sum(), lengths.max())
    assert dense[source.sample()].all() and len(source.sample()[0]) == 2048 * dense.any()
    if filled := [block.dtype for block in made.values() if block.any()]:
        assert source.dtype == np.result_type(*(float if one.kind in "bi" else one for one in filled))
        assert source.holds_integers == all(one.kind in "bi" for one in filled)


def test_the_sample_follows_the_entries():
    matrix = sp.vstack([sp.eye_array(300, 900), sp.eye_array(600, 900) + sp.eye_array(600, 900, k=1)]).tocsr()
    rows, _ = source_of(peermv.Rows(matrix.shape, Recorder(matrix), block_rows=50), copy=True).sample()
    assert (rows < 300).mean() == pytest.approx(300 / 1500, abs=0.03)


@pytest.mark.parametrize("method", ["auto", "contiguous", "gfsnz", "rcm"])
def test_a_solve_asks_only_for_the_first_ranges(net, method):
    f = Recorder(A)
    with net.distribute(peermv.Rows(A.shape, f, block_rows=100), method, fragments=12) as D:
        assert max(Counter(f.calls).values()) <= 7, "twelve fragments don't take a pass each"
        np.testing.assert_allclose(D.T @ X, A.T @ X, atol=1e-12)
        np.testing.assert_allclose(D.solve(A @ X, "cg", "jacobi", rtol=1e-11).x, X, atol=1e-7)
    assert set(f.calls) == set(pairwise(range(0, 901, 100)))


def test_a_small_matrix_is_copied_in_one_pass(net, monkeypatch):
    monkeypatch.setattr(row_source, "SMALL_SIZE", 10_000)
    buffer, calls = np.empty(A.nnz), []

    def f(start, stop):
        calls.append((start, stop))
        block = A[start:stop]
        buffer[: block.nnz] = block.data
        block.data = buffer[: block.nnz]
        return block

    np.testing.assert_allclose(net.distribute(peermv.Rows(A.shape, f)).solve(A @ X).x, X, atol=1e-4)
    assert len(calls) > 1 and [row for pair in calls for row in range(*pair)] == list(range(900))


def test_ranges_shrink_where_rows_are_long():
    f = Recorder(peermv.load("banded:3000,hbw=500"))
    peermv.partition(peermv.Rows(f.matrix.shape, f), 2, "contiguous")
    assert max(f.matrix[start:stop].nnz for start, stop in f.calls) < f.matrix.nnz / 3


def test_two_threads_never_call_one_function_at_once():
    inside = threading.Lock()

    def f(start, stop):
        assert inside.acquire(blocking=False)
        time.sleep(0.001)
        inside.release()
        return A[start:stop]

    def volume(_):
        return peermv.partition(peermv.Rows(A.shape, f, block_rows=100), 2, "fsnr").volume

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(volume, range(3))) == [60] * 3


def test_update_takes_a_function_that_already_gives_the_new_values(net):
    f = Recorder(A)
    D = net.distribute(peermv.Rows(A.shape, f))
    for factor, block_rows in (2, None), (1j, 77):
        f.matrix = factor * A
        D.update(peermv.Rows(A.shape, f, block_rows=block_rows))
        np.testing.assert_allclose(D @ X, factor * A @ X, atol=1e-12)
    other = A.copy()
    other.indices[other.indptr[500]] -= 1
    for matrix in (
        other,
        peermv.Rows(A.shape, Recorder(other)),
        peermv.Rows(A.shape, Recorder(other), block_rows=77),
    ):
        with pytest.raises(peermv.InputError, match="another pattern: rows 462 to 538"):
            D.update(matrix)
    f.matrix = None
    D.update(3 * A)
    with pytest.raises(peermv.InputError, match="another pattern: rows 500 to 599"):
        D.update(peermv.Rows(A.shape, Recorder(other), block_rows=100))
    np.testing.assert_allclose(D @ X, 3 * A @ X, atol=1e-12)


def broken_assembly(block):
    raise KeyError("no such element")


def with_nan(block):
    block.data[block.indptr[7] + 2] = np.nan
    return block


FAULTS = [
    (broken_assembly, "raised KeyError: 'no such element'"),
    (lambda block: block[:-1], r"shape is \(99, 900\).* \(100, 900\)"),
    (lambda block: block[:, :100], r"shape is \(100, 100\)"),
    (lambda block: None, "not NoneType"),
    (lambda block: block.toarray().astype(str), "real or complex numbers"),
    (with_nan, r"A\[407, 407\] .* is nan"),
]


def failing(fault, is_due):
    def f(start, stop):
        return fault(A[start:stop]) if start == 400 and is_due() else A[start:stop]

    return peermv.Rows(A.shape, f, block_rows=100)


@pytest.mark.parametrize(("fault", "message"), FAULTS)
def test_a_fault_of_the_function_names_the_range(net, fault, message):
    with pytest.raises(peermv.InputError, match=rf"f\(400, 500\).*{message}"):
        net.distribute(failing(fault, lambda: True))


@pytest.mark.parametrize(
    ("fault", "message"), [FAULTS[0], (lambda block: block * (1 + 2**-52), "other entries than the first")]
)
def test_a_fault_during_a_recovery_is_as_clear_and_can_be_mended(fault, message):
    is_due = False
    with peermv.simulate(3, faults="crash 2 at 0s") as net:
        D = net.distribute(failing(fault, lambda: is_due), "contiguous")
        is_due = True
        with pytest.raises(peermv.InputError, match=rf"f\(400, 500\).*{message}") as caught:
            D @ X
        shown = "".join(traceback.format_exception(caught.value))
        assert ("in broken_assembly" in shown) == (fault is broken_assembly)
        is_due = False
        np.testing.assert_allclose(D @ X, A @ X, atol=1e-12)


def test_the_first_pass_shows_progress_and_can_be_interrupted():
    def interrupt(_):
        raise KeyboardInterrupt

    shares = []
    with pytest.raises(KeyboardInterrupt):
        source_of(failing(interrupt, lambda: True), copy=True, progress=shares.append)
    assert shares == pytest.approx([1 / 9, 2 / 9, 3 / 9, 4 / 9])


@pytest.mark.parametrize(
    ("shape", "f", "message"),
    [(5, len, "a pair"), ((0, 3), len, "rows"), ((3, 2.5), len, "columns"), ((3, 3), A, "needs a function")],
)
def test_bad_arguments_are_refused_at_once(shape, f, message):
    with pytest.raises(peermv.InputError, match=message):
        peermv.Rows(shape, f)


def test_over_two_billion_mostly_empty_rows_are_cut_in_bounded_memory():
    size = 2**31 + 10**6
    filled = np.array([5, 2**30, 2**31 - 1000, 2**31 + 1000, 2**31 + 5000, size - 1])

    def f(start, stop):
        here = (start <= filled) & (filled < stop)
        if not here.any():
            return sp.coo_array((stop - start, size))
        return sp.coo_array(
            (np.ones(here.sum()), (filled[here] - start, filled[::-1][here])), (stop - start, size)
        )

    tracemalloc.start()
    try:
        cut = peermv.partition(peermv.Rows((size, size), f, block_rows=2**21), 3)
        ghosts, peak_bytes = cut.ghosts, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert cut.loads.tolist() == [2, 2, 2] and cut.row_counts.sum() == size
    assert cut.owners_of(filled).tolist() == [0, 0, 1, 1, 2, 2]
    assert [one.tolist() for one in ghosts] == [filled[4:].tolist(), [], filled[:2].tolist()]
    assert peak_bytes < 400e6


def test_over_two_billion_entries_are_counted_and_cut(monkeypatch):
    """Checking and copying them would take half a minute, so all blocks here are one."""
    height, width = 64 * 2100, 2**14
    block = sp.csr_array(np.ones((64, width)))
    facts = function_rows.facts_of(slice(0, 64), block, False, 1, 1)
    monkeypatch.setattr(function_rows, "facts_of", lambda rows, *_: facts._replace(rows=rows))
    monkeypatch.setattr(function_rows, "as_csr", lambda given, **_: given)
    monkeypatch.setattr(function_rows, "checksum", lambda _: 0)
    cut = peermv.partition(peermv.Rows((height, width), lambda *_: block, block_rows=64), 7, "contiguous")
    assert cut.loads.tolist() == [height * width // 7] * 7 and cut.loads.sum() > 2**31


def test_an_empty_complex_block_leaves_a_small_matrix_real(monkeypatch):
    monkeypatch.setattr(row_source, "SMALL_SIZE", 10_000)
    dense = np.diag([0.0] * 64 + [1.0] * 36)
    rows = peermv.Rows(dense.shape, lambda start, stop: dense[start:stop].astype(float if start else complex))
    np.testing.assert_array_equal(source_of(rows, copy=True).whole().toarray(), dense, strict=True)


@pytest.fixture(params=["local", "simulated"])
def any_net(request, net):
    if request.param == "local":
        yield net
    else:
        with peermv.simulate(3) as network:
            yield network


@pytest.mark.parametrize("method", ["auto", "gfsnz"])
def test_the_function_runs_on_the_callers_thread(any_net, method):
    with closing(sqlite3.connect(":memory:")) as database:

        def f(start, stop):
            return database.execute("select 2.0").fetchone()[0] * A[start:stop]

        rows = peermv.Rows(A.shape, f, block_rows=100)
        with any_net.distribute(rows, method) as D:
            D.update(rows)
            np.testing.assert_allclose(D.solve(2 * A @ X, "cg", "jacobi", rtol=1e-11).x, X, atol=1e-7)


@pytest.mark.parametrize("ending", [SystemExit, KeyboardInterrupt])
def test_an_exit_during_an_upload_ends_only_that_call(any_net, ending):
    stages = set()

    def end(_):
        raise ending

    rows = failing(end, lambda: "Building" in stages)
    with pytest.raises(ending):
        any_net.distribute(rows, "contiguous", progress=lambda stage, _: stages.add(stage))
    stages.clear()
    np.testing.assert_allclose(any_net.distribute(rows) @ X, A @ X, atol=1e-12)


def test_a_callback_may_use_the_network_and_the_function(any_net):
    rows, found = peermv.Rows(A.shape, Recorder(A), block_rows=100), []

    def progress(stage, _):
        if stage != "Reading" and not found:
            found.append(peermv.partition(rows, 2, "contiguous").volume)
            found.append(any_net.distribute(rows, "contiguous") @ X)

    np.testing.assert_allclose(
        any_net.distribute(rows, "contiguous", progress=progress) @ X, A @ X, atol=1e-12
    )
    assert found[0] == 60
    np.testing.assert_allclose(found[1], A @ X, atol=1e-12)


def test_a_callback_may_close_the_network_that_waits_for_rows():
    with peermv.simulate(2) as net, pytest.raises(peermv.Error, match="closed"):
        net.distribute(
            peermv.Rows(A.shape, Recorder(A)), progress=lambda stage, _: stage == "Building" and net.close()
        )


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_call_fails_once_the_loops_thread_has_ended():
    async def end_the_loop():
        asyncio.get_running_loop().call_soon(sys.exit)
        await asyncio.Event().wait()

    with closing(Bridge(LoopThread())) as bridge:
        for _ in range(2):
            with pytest.raises(peermv.NetworkError, match="thread has ended"):
                bridge.run(end_the_loop)


def test_a_detached_jobs_rows_are_made_on_the_callers_thread():
    threads = set()

    def f(start, stop):
        threads.add(threading.current_thread())
        return A[start:stop]

    with peermv.simulate(2) as net:
        job = net.submit("multiply", peermv.Rows(A.shape, f, block_rows=100), x=X)
        np.testing.assert_allclose(job.result(), A @ X, atol=1e-12)
    assert threads == {threading.current_thread()}
