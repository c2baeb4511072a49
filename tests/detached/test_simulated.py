"""Detached jobs through the Python API, on simulated peers with real stores."""

import asyncio
import errno
import logging
import os
import shutil

import networkx
import numpy as np
import pytest
import scipy.io
import scipy.sparse
import scipy.sparse.linalg

import peermv
from peermv.client import submission
from peermv.drivers.arguments import RowSums
from peermv.peer.keeper import coordination, kept_job, service, store
from peermv.peer.keeper.bundles import pack
from peermv.simulator import cluster as clusters
from peermv.simulator.faults import FaultEvent
from tests.recovery.detached_schedules import run_detached_schedule
from tests.recovery.schedules import _put_behind_nat
from tests.solvers.iterations import richardson

A = peermv.load("diffusion2d:20")
B = np.cos(np.arange(400))
X = scipy.sparse.linalg.spsolve(A.tocsc(), B)
SLOW = "latency=100ms"
PLAIN_CG = {"solver": "cg", "preconditioner": "none", "rtol": 1e-10}


def wait(net, seconds):
    net._bridge.run(lambda: asyncio.sleep(seconds))


def keepers(net, job):
    """The hosts that have it, the leader first."""
    crashed = {host for event in net._cluster.applied if event.kind == "crash" for host in event.peers}
    nodes = {host: node for host, node in enumerate(net._cluster.nodes) if host and host not in crashed}
    kept = {host: node.keeper.jobs[job.id] for host, node in nodes.items() if job.id in node.keeper.jobs}
    return sorted(kept, key=lambda host: not kept[host].leads)


def files(net, host, job):
    return sorted(net._cluster.nodes[host].settings.storage.store.path.glob(f"*/{job.id}/*"))


def crash(net, *hosts, restart=False):
    net._cluster.apply(FaultEvent(0, "crash", hosts))
    for joining in [net._cluster.restart(host) for host in hosts if restart]:
        net._cluster.loop.run_until_complete(joining)


def spoil(paths, suffix):
    for path in paths:
        if path.name.endswith(suffix):
            contents = bytearray(path.read_bytes())
            contents[-3] ^= 0x10
            path.write_bytes(contents)


@pytest.mark.parametrize("peers", [1, 2, 3])
def test_every_peer_works_and_two_keep_the_job(peers, caplog):
    with peermv.simulate(peers) as net:
        job = net.submit("solve", A, b=B, method="contiguous", **PLAIN_CG)
        assert len(keepers(net, job)) == job.copies == min(peers, 2)
        assert ("Only one member" in caplog.text) == (peers == 1)
        np.testing.assert_allclose(job.result().x, X, atol=1e-6)
        assert (job.state, job.report()["peers"], job.report()["job"]) == ("done", peers, job.id)


def test_each_kind_gives_what_its_call_gives():
    wide = scipy.sparse.random_array((30, 50), density=0.2, dtype=complex, format="coo", rng=0)
    graph = networkx.gnp_random_graph(40, 0.1, seed=1, directed=True)
    state = {"x": np.zeros(400), "b": B, "steps": 0}
    with peermv.simulate(3) as net:
        product = net.submit("multiply", wide, x=list(range(50)))
        power = net.submit("multiply", A, x=B, power=3)
        pairs = net.submit("eigen", "poisson2d:10", k=2, which="smallest")
        ranks = net.submit("pagerank", networkx.to_scipy_sparse_array(graph), damping=0.7)
        own = net.submit("run", A / 1e4, function=richardson, state=state, omega=1.0, tolerance=0.0, most=2)
        short = net.submit("solve", A, b=B, maxiter=3, **PLAIN_CG)
        np.testing.assert_allclose(product.result(), wide @ np.arange(50))
        np.testing.assert_allclose(power.result(), A @ (A @ (A @ B)))
        np.testing.assert_allclose(
            pairs.result().values, np.linalg.eigvalsh(peermv.load("poisson2d:10").toarray())[:2]
        )
        np.testing.assert_allclose(ranks.result(), list(networkx.pagerank(graph, 0.7, tol=1e-12).values()))
        np.testing.assert_allclose(own.result().state["x"], 2 * B - A @ B / 1e4)
        assert not short.result() and short.result().iterations == 3
        assert (short.state, own.state) == ("failed", "done")


def test_a_matrix_and_its_vectors_may_be_files_or_a_function(tmp_path):
    scipy.io.mmwrite(tmp_path / "A.mtx", A)
    np.save(tmp_path / "b.npy", 1j * B)
    with peermv.simulate(3, SLOW) as net:
        for source in (
            tmp_path / "A.mtx",
            peermv.Rows(A.shape, lambda start, stop: A[start:stop], block_rows=64),
        ):
            job = net.submit("solve", source, b=tmp_path / "b.npy", preconditioner="lu")
            np.testing.assert_allclose(job.result().x, 1j * X, atol=1e-6)
        np.testing.assert_allclose(net.submit("solve", "poisson2d:9", b=RowSums()).result().x, 1, atol=1e-6)


def test_a_matrix_that_changes_as_it_is_sent_leaves_nothing_behind(monkeypatch):
    changing = A.copy()

    def pack_then_change(value):
        packed = pack(value)
        changing.data[0] += 1
        return packed

    monkeypatch.setattr(submission, "pack", pack_then_change)
    with peermv.simulate(2) as net:
        with pytest.raises(peermv.JobError, match="changed while") as raised:
            net.submit("solve", changing, b=B)
        assert "--disk" not in str(raised.value)
        assert not any(list(node.settings.storage.store.path.glob("*/*/")) for node in net._cluster.nodes[1:])


def test_keepers_behind_nat_take_over_and_serve_the_result():
    with peermv.simulate(3, SLOW) as net:
        for host in (0, 2, 3):
            _put_behind_nat(net._cluster, host, net._cluster.nodes[1])
        net._cluster.nodes[1].settings.storage.store._limit_bytes = 0
        wait(net, 2)
        job = net.submit("solve", A, b=B, **PLAIN_CG)
        with pytest.raises(TimeoutError):
            job.result(timeout=10)
        crash(net, keepers(net, job)[0])
        np.testing.assert_allclose(job.result().x, X, atol=1e-6)
        assert job.report()["takeovers"] == 1


def test_a_users_method_runs_on_the_submitter_alone():
    calls = []

    def stripes(A, k, seed):
        calls.append(k)
        return np.arange(A.shape[0]) % k

    with peermv.simulate(3, SLOW) as net:
        job = net.submit("solve", A, b=B, method=stripes, **PLAIN_CG)
        crash(net, keepers(net, job)[0])
        np.testing.assert_allclose(job.result().x, X, atol=1e-6)
        assert calls == [3] and job.report()["fragments"] == 3


@pytest.mark.parametrize(
    ("kind", "arguments", "message"),
    [
        ("invert", {}, "Choose from"),
        ("solve", {}, "missing a required argument: 'b'"),
        ("solve", {"b": B[1:]}, "400 rows"),
        ("solve", {"b": B * np.nan}, "NaN"),
        ("solve", {"b": B, "solver": "qr"}, "Unknown solver"),
        ("solve", {"b": B, "tol": 1}, "unexpected keyword argument 'tol'"),
        ("solve", {"b": B, "callback": print}, "takes no callback"),
        ("solve", {"b": B, "fragments": 401}, "can't make 401"),
        ("solve", {"b": B, "method": "metis"}, "Unknown method"),
        ("eigen", {"k": 401}, "k can be at most"),
        ("pagerank", {}, "negative"),
        ("run", {"function": print, "state": {}}, "async generator"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_stored(kind, arguments, message):
    with peermv.simulate(2) as net:
        with pytest.raises(peermv.InputError, match=message):
            net.submit(kind, A, **arguments)
        assert net.jobs() == []


@pytest.mark.parametrize("memory_bytes", [5_000, 20_000])
def test_a_job_that_can_never_fit_is_refused(monkeypatch, memory_bytes):
    monkeypatch.setattr(clusters, "MEMORY_BYTES", memory_bytes)
    with peermv.simulate(2) as net, pytest.raises(peermv.InputError, match="--memory"):
        net.submit("solve", A, b=B)


def test_a_functions_error_reaches_whoever_asks():
    async def broken(A, state):
        yield 1 / 0

    with peermv.simulate(2) as net, pytest.raises(peermv.IterationError, match="ZeroDivisionError"):
        net.submit("run", A, function=broken, state={}).result()


@pytest.mark.parametrize("columns", [1, 3])
def test_the_standby_goes_on_from_the_checkpoint_and_finds_a_new_standby(columns):
    b = np.column_stack([np.roll(B, shift) for shift in range(columns)])
    with peermv.simulate(4, SLOW) as net:
        calm = net.submit("solve", A, b=b, **PLAIN_CG).result()
        job = net.submit("solve", A, b=b, **PLAIN_CG)
        for _ in range(2):
            wait(net, 0.4 * calm.seconds)
            leader, standby = keepers(net, job)
            crash(net, leader)
            wait(net, 5)
            assert len(keepers(net, job)) == 2 and keepers(net, job)[0] == standby
        result = job.result()
        np.testing.assert_allclose(
            result.x, scipy.sparse.linalg.spsolve(A.tocsc(), b).reshape(b.shape), atol=1e-6
        )
        assert job.report()["takeovers"] == 2
        assert result.seconds < 0.4 * calm.seconds and result.iterations < 1.15 * calm.iterations


def test_of_two_coordinators_one_stands_down_when_the_partition_heals():
    with peermv.simulate(4, "latency=400ms") as net:
        job = net.submit("solve", A, b=B, **PLAIN_CG)
        leader, standby = keepers(net, job)
        side = (standby, next(host for host in (1, 2, 3, 4) if host not in (leader, standby)))
        net._cluster.apply(FaultEvent(0, "cut", side))
        wait(net, 40)
        assert sum(len(node.jobs) for node in net._cluster.nodes) == 2 and len(keepers(net, job)) == 4
        net._cluster.apply(FaultEvent(0, "heal", side))
        wait(net, 30)
        assert sum(len(node.jobs) for node in net._cluster.nodes) == 1 and len(keepers(net, job)) == 2
        np.testing.assert_allclose(job.result().x, X, atol=1e-6)


def test_a_job_waits_for_the_peers_that_have_its_room(monkeypatch):
    monkeypatch.setattr(clusters, "MEMORY_BYTES", 400_000)
    big, b = peermv.load("poisson2d:60"), np.ones(3600)
    with peermv.simulate(4, SLOW) as net:
        job = net.submit("solve", big, b=b, **PLAIN_CG)
        away = [host for host in (1, 2, 3, 4) if host != keepers(net, job)[1]]
        crash(net, *away)
        wait(net, 100)
        assert job.state == "waiting"
        for host in away:
            net._cluster.restart(host)
        np.testing.assert_allclose(big @ job.result().x, b, atol=1e-7)


def test_jobs_that_do_not_fit_together_take_turns(monkeypatch):
    monkeypatch.setattr(clusters, "MEMORY_BYTES", 90_000)
    with peermv.simulate(2, SLOW) as net:
        first, second = (net.submit("solve", A, b=factor * B, **PLAIN_CG) for factor in (1, 2))
        listed = {job["job"]: (job["state"], job["waiting_for"]) for job in net.jobs()}
        assert listed == {first.id: ("running", []), second.id: ("waiting", [first.id])}
        np.testing.assert_allclose(second.result().x, 2 * X, atol=1e-6)
        np.testing.assert_allclose(first.result().x, X, atol=1e-6)


def test_a_job_that_loses_every_coordinator_fails_in_the_end(monkeypatch):
    monkeypatch.setattr(coordination, "MOST_SETBACKS", 1)
    monkeypatch.setattr(coordination, "SHORTEST_SAVING_GAP_S", 1000)
    with peermv.simulate(4, SLOW) as net:
        job = net.submit("solve", A, b=B, **PLAIN_CG)
        for _ in range(2):
            crash(net, keepers(net, job)[0])
            wait(net, 8)
        with pytest.raises(peermv.JobError, match="lost 2 coordinators in a row"):
            job.result()


def test_a_job_is_found_while_the_peers_come_back_one_by_one():
    with peermv.simulate(3, SLOW) as net:
        job = net.submit("multiply", A, x=B)
        first, second = keepers(net, job)
        crash(net, first, second)
        crash(net, 6 - first - second, restart=True)
        net._cluster.loop.call_later(2, net._cluster.restart, second)
        np.testing.assert_allclose(net.job(job.id).result(), A @ B)


def test_the_submitter_can_crash():
    with peermv.simulate(3, SLOW, faults="crash submitter at 2s") as net:
        np.testing.assert_allclose(net.submit("solve", A, b=B, **PLAIN_CG).result().x, X, atol=1e-6)
        assert net._cluster.applied
    with peermv.simulate(3, SLOW, faults="crash submitter at 2s") as net:
        with pytest.raises(peermv.JobError, match="submitter crashed"):
            net.distribute(A).solve(B, **PLAIN_CG)
        np.testing.assert_allclose(net.distribute(A) @ B, A @ B)


def test_a_results_age_outlasts_restarts_and_passes_to_new_keepers(monkeypatch):
    monkeypatch.setattr(service, "ENDED_EVERY_S", 3)
    monkeypatch.setattr(service, "KEPT_FOR_S", 120)
    monkeypatch.setattr(kept_job, "SAVE_AGE_EVERY_S", 1)
    with peermv.simulate(3) as net:
        job = net.submit("multiply", A, x=B)
        job.result()
        wait(net, 50)
        crash(net, 1, 2, 3, restart=True)
        wait(net, 20)
        crash(net, next(host for host in (1, 2, 3) if files(net, host, job)))
        wait(net, 40)
        np.testing.assert_allclose(net.job(job.id).result(), A @ B)
        wait(net, 30)
        assert not any(one["detached"] for one in net.jobs())


def test_a_result_stays_for_30_days_whatever_the_calendars_say(monkeypatch):
    monkeypatch.setattr(service, "ENDED_EVERY_S", 3)
    with peermv.simulate(2) as net:
        job = net.submit("multiply", A, x=B)
        job.result()
        (record,) = net.jobs()
        assert record["state"] == "done" and record["kept_until"] == pytest.approx(30 * 86400, abs=5)
        monkeypatch.setattr(service, "KEPT_FOR_S", 100)
        for node in net._cluster.nodes[1:]:  # their calendars are put right
            monkeypatch.setattr(node.keeper, "_now", lambda: 2e9)
        for seconds, count in ((90, 2), (20, 0)):
            wait(net, seconds)
            assert len(keepers(net, job)) == count
        assert not files(net, 1, job) + files(net, 2, job)
        with pytest.raises(peermv.InputError, match="30 days"):
            net.job(job.id)
        with pytest.raises(peermv.InputError, match="30 days"):
            job.result()


def test_a_keeper_that_was_off_does_not_bring_a_cancelled_job_back():
    with peermv.simulate(3, SLOW) as net:
        job = net.submit("solve", A, b=B, **PLAIN_CG)
        absent = keepers(net, job)[1]
        crash(net, absent)
        job.cancel()
        crash(net, *{1, 2, 3} - {absent}, restart=True)
        net._cluster.restart(absent)
        wait(net, 30)
        assert {path.name for host in (1, 2, 3) for path in files(net, host, job)} == {"job.json"}
        assert job.state == "cancelled" and not any(node.worker.assignments for node in net._cluster.nodes)
        with pytest.raises(peermv.JobError, match="cancelled by user@host-0"):
            job.result()


@pytest.mark.parametrize("suffix", [".npy", "job.json"])
@pytest.mark.parametrize("when", ["running", "done"])
def test_a_damaged_copy_is_mended_and_two_give_an_error(when, suffix):
    for damaged in (1, 2):
        with peermv.simulate(2, SLOW) as net:
            job = net.submit("solve", A, b=B, **PLAIN_CG)
            wait(net, 5 if when == "running" else 100)
            assert job.state == when
            for host in keepers(net, job)[:damaged]:
                spoil(files(net, host, job), suffix)
            crash(net, 1, 2, restart=True)
            if damaged == 2:
                with pytest.raises(peermv.JobError, match="is damaged"):
                    job.result()
                wait(net, 20)
                assert job.state == net.jobs()[0]["state"] == "failed"
                continue
            np.testing.assert_allclose(job.result().x, X, atol=1e-6)
            wait(net, 20)
            first, second = ([path.read_bytes() for path in files(net, host, job)] for host in (1, 2))
            assert first == second


def test_full_stores_refuse_a_job_until_one_is_cancelled(monkeypatch):
    monkeypatch.setattr(clusters, "DISK_BYTES", 70_000)
    with peermv.simulate(2, SLOW) as net:
        first = net.submit("solve", A, b=B, **PLAIN_CG)
        with pytest.raises(peermv.JobError, match=r"too full.*--disk"):
            net.submit("solve", A, b=2 * B)
        first.cancel()
        np.testing.assert_allclose(net.submit("solve", A, b=2 * B, **PLAIN_CG).result().x, 2 * X, atol=1e-6)


@pytest.mark.parametrize("when", ["submitting", "running"])
def test_a_disk_that_fills_up_gives_an_error(monkeypatch, when):
    def no_space(store, draft):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with peermv.simulate(2, SLOW) as net, pytest.raises(peermv.JobError, match="No space left"):
        job = net.submit("solve", A, b=B, **PLAIN_CG) if when == "running" else None
        monkeypatch.setattr(store.Store, "flush", no_space)
        (job or net.submit("solve", A, b=B)).result()


@pytest.mark.parametrize("seed", [*range(11), 301, 1993])
def test_seeded_strikes_on_coordinators_and_standbys(seed, caplog):
    caplog.set_level(logging.INFO)
    assert run_detached_schedule(seed, print)["faults"]


def test_a_coordinator_runs_no_method_that_a_job_names(monkeypatch, tmp_path):
    (tmp_path / "cutter.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()\ncut = None\n")
    monkeypatch.setattr(submission, "_storable", lambda options, *_: options)
    with peermv.simulate(2) as net, pytest.raises(peermv.InputError) as raised:
        net.submit("solve", A, b=B, method=f"{tmp_path / 'cutter.py'}:cut").result()
    assert not (tmp_path / "ran").exists() and "only on its submitter" in str(raised.value)


@pytest.mark.parametrize("own", ["sound", ".npy", "job.json", "cancelled elsewhere"])
def test_of_two_copies_in_a_shared_store_the_better_stays(own):
    """Two peers kept the job in one folder, and only one of them is started again."""
    with peermv.simulate(2) as net:
        job = net.submit("solve", A, b=B, **PLAIN_CG)
        job.result()
        wait(net, 5)
        first, second = (net._cluster.nodes[host].settings.storage.store.path for host in (1, 2))
        crash(net, 1)
        if own == "cancelled elsewhere":
            job.cancel()
        crash(net, 2)
        spoil(files(net, 1, job), own)
        shutil.copytree(second / "shelf-0", first / "shelf-1")
        net._cluster.loop.run_until_complete(net._cluster.restart(1))
        keeper = net._cluster.nodes[1].keeper
        net._cluster.loop.call_soon(lambda: keeper.spawn(keeper._keep_adopting()))
        wait(net, 70)
        assert len(list(first.glob(f"*/{job.id}"))) == 1
        if own == "cancelled elsewhere":
            assert [path.name for path in files(net, 1, job)] == ["job.json"] and job.state == "cancelled"
        else:
            np.testing.assert_allclose(job.result().x, X, atol=1e-6)


@pytest.mark.parametrize("kind", ["eigen", "run", "pagerank"])
def test_the_room_that_is_set_aside_holds_the_result(monkeypatch, kind):
    n, submitted = 3000, []
    monkeypatch.setattr(submission, "_require_disk", lambda manifest, _: submitted.append(manifest))
    state = {"x": np.zeros(n), "b": np.ones(n), "steps": 0, "more": np.arange(float(n))}
    arguments = {
        "eigen": {"maxiter": 2},
        "run": {"function": doubling, "state": state},
        "pagerank": {},
    }[kind]
    notes = {"nodes": np.array([f"node {at}" for at in range(n)], object)} if kind == "pagerank" else {}
    with peermv.simulate(1) as net:
        job = net._submit(kind, scipy.sparse.diags_array(np.arange(1.0, n + 1)), arguments, notes)
        kept = net._cluster.nodes[1].keeper.jobs[job.id]
        job.result()
        assert 8 * n < sum(file.size_bytes for file in kept.manifest.result) <= submitted[0].result_bytes


@pytest.mark.parametrize(
    ("kind", "shape", "arguments"),
    [
        ("eigen", (3000, 3000), {"k": 4, "which": "magnitude", "maxiter": 30}),
        ("svd", (6000, 40), {"k": 3}),
        ("lstsq", (9000, 3000), {"b": np.ones((9000, 2)) * 1j, "maxiter": 2}),
        ("lstsq", (40, 6000), {"b": np.ones(40), "maxiter": 2}),
        ("multiply", (3000, 9000), {"x": np.ones((9000, 3))}),
    ],
)
def test_the_room_that_is_set_aside_follows_the_result_s_shape_and_type(monkeypatch, kind, shape, arguments):
    submitted = []
    monkeypatch.setattr(submission, "_require_disk", lambda manifest, _: submitted.append(manifest))
    matrix = scipy.sparse.random_array(shape, density=2 / min(shape), rng=0)
    with peermv.simulate(1) as net:
        job = net.submit(kind, matrix - matrix.T if kind == "eigen" else matrix, **arguments)
        kept = net._cluster.nodes[1].keeper.jobs[job.id]
        job.result()
        taken_bytes = sum(file.size_bytes for file in kept.manifest.result)
    assert taken_bytes <= submitted[0].result_bytes <= taken_bytes + 2 * submission.REPORT_BYTES


async def doubling(A, state):
    state["x"] += 2
    yield
