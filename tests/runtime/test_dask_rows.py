"""`peermv.Rows.from_dask`, on a cluster of real processes whose scheduler is in this one."""

import os
import pickle
import signal
import time
import traceback
from itertools import pairwise

import numpy as np
import pytest
import scipy.sparse as sp

import peermv
from peermv.matrices import dask_rows, dask_tasks, source_of
from peermv.matrices.dask_tasks import StagedRows
from peermv.matrices.summary import MatrixSummary

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")
BaseIOStream = pytest.importorskip("tornado.iostream").BaseIOStream

A = peermv.load("diffusion2d:30")
X = np.cos(np.arange(900))
BOUNDS = [0, 100, 100, 333, 600, 900]


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        dask.config.set(
            {"distributed.scheduler.work-stealing": False}
        ),  # so that blocks are where they are put
        distributed.LocalCluster(**options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def net(client):
    with peermv.on_dask(client) as network:
        yield network


@pytest.fixture
def stays_there(monkeypatch):
    monkeypatch.setattr(dask_rows.DaskRows, "rows", lambda *_: pytest.fail("rows came to the submitter"))


def delayed(matrix, form="csr", bounds=BOUNDS):
    def rows(start, stop):
        return matrix[start:stop].asformat(form)

    return [dask.delayed(rows)(*pair) for pair in pairwise(bounds)]


def tasks(client):
    return set(client.cluster.scheduler.tasks)


def eventually(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.02)
    pytest.fail("it never happened")


def test_shuffled_equations_are_matched_where_they_are(net, stays_there):
    rng = np.random.default_rng(0)
    shuffled = (A @ sp.diags_array(2 ** rng.uniform(-2, 2, 900))).tocsr()[rng.permutation(900)]
    D = net.distribute(peermv.Rows.from_dask(delayed(shuffled, bounds=[0, 400, 900])), "contiguous")
    result = D.solve(X, preconditioner="block", maxiter=100)
    assert np.linalg.norm(X - shuffled @ result.x) <= 1e-8 * np.linalg.norm(X)


@pytest.mark.parametrize(("method", "form"), [("auto", "csr"), ("gfsnz", "coo")])
def test_products_solves_and_updates(net, stays_there, tmp_path, method, form):
    D = net.distribute(peermv.Rows.from_dask(delayed(A, form)), method, fragments=3)
    np.testing.assert_allclose(D @ X, A @ X, atol=1e-12)
    result = D.solve(A @ X, "cg", "jacobi", rtol=1e-11, checkpoint=tmp_path / "x.npy")
    np.testing.assert_allclose(result.x, X, atol=1e-7)
    D.update(peermv.Rows.from_dask(delayed(2j * A, bounds=[0, 450, 900])))
    np.testing.assert_allclose(D.H @ X, -2j * A.T @ X, atol=1e-12)
    with pytest.raises(peermv.InputError, match="another pattern: rows 0 to 449"):
        D.update(peermv.Rows.from_dask(delayed(sp.tril(A).tocsr())))
    D.update(3 * A)
    np.testing.assert_allclose(D @ X, 3 * A @ X, atol=1e-12)


def test_solves_with_the_transpose_leave_the_rows_there_and_nothing_behind(client, net, stays_there):
    before, skewed = tasks(client), (A + 0.3 * (1 + 1j) * sp.triu(A, 1)).tocsr()
    with net.distribute(peermv.Rows.from_dask(delayed(skewed))) as D:
        for operator, matrix in (D.T, skewed.T), (D.H, skewed.conj().T), (D.T.H, skewed.conj()):
            result = operator.solve(X, "gmres", "block")
            assert result and np.linalg.norm(X - matrix @ result.x) <= 1e-8 * np.linalg.norm(X)
    eventually(lambda: tasks(client) <= before)


@pytest.mark.parametrize("seed", range(4))
def test_flipped_blocks_agree_with_scipy(client, seed):
    rng = np.random.default_rng(seed)
    dense = sp.random_array((60, 60), density=0.1, rng=rng, dtype=[float, complex][seed % 2]).toarray()
    dense[:, 15 * seed : 15 * seed + 15] = dense[20:35] = 0
    blocks = delayed(sp.csr_array(dense), bounds=[0, *sorted(rng.integers(60, size=5)), 60])
    source = source_of(peermv.Rows.from_dask(blocks), copy=True, for_peers=False)
    for flip, expected in (
        ((True, False), dense.T),
        ((True, True), dense.conj().T),
        ((False, True), dense.conj()),
    ):
        np.testing.assert_array_equal(source.flipped(*flip).whole().toarray(), expected)
    source.close()


@pytest.mark.parametrize(("band", "most_tasks"), [(3, 130), (100, 320)])
def test_a_transpose_takes_no_task_for_each_pair_of_blocks(client, monkeypatch, band, most_tasks):
    dense = np.tril(np.triu(np.random.default_rng(0).integers(3, size=(100, 100)), -band), band)
    matrix = sp.csr_array(dense)
    matrix.data -= 1  # stored zeros stay, since the peers count them too
    rows = peermv.Rows.from_dask(delayed(matrix, bounds=range(0, 101, 5)))
    source, submitted = source_of(rows, copy=True, for_peers=False), []
    submit = source._futures.submit
    monkeypatch.setattr(source._futures, "submit", lambda *task: submitted.append(1) or submit(*task))
    found = source.flipped(True, False).whole()
    assert found.nnz == matrix.nnz and not (found != matrix.T).nnz
    assert len(submitted) <= most_tasks and source._futures.held == set(source._stored.values())
    source.close()


@pytest.mark.parametrize("seed", range(3))
def test_work_on_blocks_agrees_with_scipy_for_narrow_and_wide_windows(client, monkeypatch, seed):
    monkeypatch.setattr(dask_rows, "_PIECE_ROWS", 16)
    rng = np.random.default_rng(seed)
    scattered = sp.random_array((30, 90), density=0.1, rng=rng)
    matrix = sp.vstack([sp.eye_array(20, 90, k=40), sp.csr_array((10, 90)), scattered]).tocsr()
    blocks = delayed(matrix, bounds=[0, *sorted(rng.integers(60, size=2)), 60])
    source = source_of(peermv.Rows.from_dask(blocks), copy=True, for_peers=False)
    x, ids = rng.random((90, 2)), np.flatnonzero(rng.random(60) < 0.4)
    np.testing.assert_allclose(MatrixSummary(source).product(x), matrix @ x)
    np.testing.assert_array_equal(source.rows(ids).toarray(), matrix[ids].toarray())
    np.testing.assert_array_equal(source.prefix, matrix.indptr)
    source.close()


@pytest.mark.parametrize("method", ["auto", "rcm"])
def test_a_cut_needs_no_network(client, method):
    cut = peermv.partition(peermv.Rows.from_dask(client.compute(delayed(A))), 3, method)
    own = peermv.partition(A, 3, cut.method)
    assert (cut.owner.tolist(), cut.volume) == (own.owner.tolist(), own.volume)


def test_blocks_stay_where_they_are_and_the_submitter_moves_few_bytes(client, net, stays_there, monkeypatch):
    def rows(start):
        return source_of("banded:20000,hbw=100", copy=False).rows(slice(start, start + 2500))

    moved = []
    for name in "read_bytes", "read_into", "write":  # all that the client and the scheduler send and receive
        method = getattr(BaseIOStream, name)

        def counted(stream, data, *args, method=method, **options):
            moved.append(data if isinstance(data, int) else memoryview(data).nbytes)
            return method(stream, data, *args, **options)

        monkeypatch.setattr(BaseIOStream, name, counted)
    matrix, workers = peermv.load("banded:20000,hbw=100"), sorted(client.nthreads())
    for order in workers, workers[::-1]:
        moved.clear()
        blocks = [client.submit(rows, 2500 * at, workers=order[at // 4], pure=False) for at in range(8)]
        D = net.distribute(peermv.Rows.from_dask(blocks), "fsnr", products=1)
        assert 20_000 < sum(moved) + D.report()["setup_bytes"] < 0.05 * 12 * matrix.nnz
        pids, ids = client.run(os.getpid), {peer.pid: peer.id for peer in net.peers}
        assert D._job.deployment.holders == [ids[pids[worker]] for worker in order]
        np.testing.assert_allclose(D @ np.ones(20000), matrix.sum(axis=1), atol=1e-11)


@pytest.mark.parametrize("offsets", [[0, 1], [-150, 0, 150], [0, 700, 1500, 2900], [0, 2**20]])
def test_about_one_vector_of_terms_reaches_the_submitter(client, monkeypatch, offsets):
    monkeypatch.setattr(dask_rows, "_PIECE_ROWS", 500)
    rng, width, sizes = np.random.default_rng(0), max(4000, 2 * offsets[-1] * (offsets[-1] > 4000)), []
    columns = (np.arange(4000)[:, None] + offsets) % width
    pointers = len(offsets) * np.arange(4001)
    matrix = sp.csr_array((rng.random(columns.size), columns.ravel(), pointers), (4000, width))
    blocks = [client.submit(sp.csr_array, matrix[at : at + 2000], pure=False) for at in (0, 2000)]
    source, y = source_of(peermv.Rows.from_dask(blocks), copy=True, for_peers=False), rng.random(4000)
    result = source._futures.result

    def measured(*arguments):
        sizes.append(len(pickle.dumps(found := result(*arguments))))
        return found

    monkeypatch.setattr(source._futures, "result", measured)
    np.testing.assert_allclose(MatrixSummary(source).adjoint_product(y), matrix.T @ y, atol=1e-12)
    assert sum(sizes) < 1.4 * 8 * min(width, 2 * matrix.nnz) and max(sizes) < 16 * 1600
    assert source._futures.held == set(source._stored.values())
    source.close()


def test_a_piece_gets_only_the_stretches_that_it_reads(client, monkeypatch):
    monkeypatch.setattr(dask_rows, "_PIECE_ROWS", 100)
    matrix, counts = sp.lil_array(sp.eye_array(900)), []
    matrix[:, -1] = 2
    source = source_of(peermv.Rows.from_dask(delayed(matrix, bounds=[0, 900])), copy=True, for_peers=False)
    submit = source._futures.submit

    def counted(task, *needed):
        if task.func is dask_tasks.applied:
            counts.append(len(needed) - 1)
        return submit(task, *needed)

    monkeypatch.setattr(source._futures, "submit", counted)
    np.testing.assert_allclose(MatrixSummary(source).product(X), matrix @ X, atol=1e-12)
    assert counts == [2] * 6 + [0] * 3
    source.close()


def test_nothing_stays_on_the_cluster(client, net):
    eventually(lambda: not tasks(client))
    rows = peermv.Rows.from_dask(delayed(A))
    D = net.distribute(rows, "gfsnz")
    eventually(lambda: len(tasks(client)) == 2 * 4)  # each block with rows, and its recipe
    earlier = tasks(client)
    D.update(peermv.Rows.from_dask(delayed(2 * A)))
    eventually(lambda: not earlier & tasks(client))
    D.close()
    with pytest.raises(peermv.InputError) as kept_frames:
        net.distribute(rows, fragments=901)
    eventually(lambda: not tasks(client))
    D = net.distribute(rows)
    net.close()
    eventually(lambda: not tasks(client))
    eventually(lambda: set(client.run(lambda dask_worker: len(dask_worker.data)).values()) == {0})
    assert kept_frames.value and len(client.cluster.scheduler.clients) == 2  # Dask has one of its own


def test_bad_blocks_are_named(client, net):
    def broken_assembly():
        raise KeyError("no such element")

    good = delayed(A)
    for bad, message in [
        (dask.delayed(broken_assembly)(), "task of block 5 raised KeyError: 'no such element'"),
        (dask.delayed(str)(), "Block 5 is a str"),
        (dask.delayed(np.ones)((2, 30)), "Block 5 has 30 columns, and block 0 has 900"),
        (dask.delayed(np.full)((2, 900), np.nan), r"Block 5 .* A\[900, 0\] .* is nan"),
    ]:
        with pytest.raises(peermv.InputError, match=message) as caught:
            net.distribute(peermv.Rows.from_dask([*good, bad]))
        assert ("in broken_assembly" in "".join(traceback.format_exception(caught.value))) == (
            "Key" in message
        )
    eventually(lambda: not tasks(client))
    for blocks, message in ([], "at least one"), ([A], "Block 0 is a csr_array"), (good[0], "takes a list"):
        with pytest.raises(peermv.InputError, match=message):
            peermv.Rows.from_dask(blocks)


def test_other_peers_fetch_nothing():
    with peermv.simulate(2) as net, pytest.raises(peermv.InputError, match=r"peermv\.on_dask"):
        net.distribute(peermv.Rows.from_dask(delayed(A)))
    with pytest.raises(peermv.InputError, match="Only the peers that on_dask started"):
        StagedRows("network", [("key", 0, 0)], 900, "d").pieces()


def test_after_a_worker_is_killed_only_blocks_that_come_back_the_same_serve(client, net, stays_there):
    doomed = min(client.nthreads())
    restless = [dask.delayed(lambda block: block * np.random.random(), pure=False)(one) for one in delayed(A)]
    scattered = client.scatter([A[:450], A[450:]], workers=[doomed], hash=False)
    D, D_restless, D_scattered = (
        net.distribute(peermv.Rows.from_dask(blocks)) for blocks in (delayed(A), restless, scattered)
    )
    pid = client.run(os.getpid)[doomed]
    result = D.solve(
        A @ X, "cg", "none", 1e-11, callback=lambda step, _: step == 1 and os.kill(pid, signal.SIGKILL)
    )
    np.testing.assert_allclose(result.x, X, atol=1e-7)
    np.testing.assert_allclose(D @ X, A @ X, atol=1e-12)
    assert D.peers_in_use == 1
    with pytest.raises(peermv.InputError, match="block 0 again, and it has other entries"):
        D_restless @ X
    with pytest.raises(peermv.JobError, match=r"lost block 0.*scattered data"):
        D_scattered @ X
    client.wait_for_workers(2)
