"""Detached jobs through the commands, on real peers."""

import csv
import socket

import networkx
import numpy as np
import pytest
import scipy.io
import scipy.sparse.linalg

import peermv
from tests.detached.keepers import has_checkpoint, manifest_in
from tests.real import command, eventually, report
from tests.solvers.iterations import richardson


def test_a_job_outlives_its_submitter_and_all_peers(peers, tmp_path):
    A, b = peermv.load("diffusion2d:25"), np.cos(np.arange(625))
    scipy.io.mmwrite(tmp_path / "A.mtx", A)
    np.save(tmp_path / "b.npy", b)
    store = tmp_path / "store"  # which both share, as under Compose
    first, second = peers.network(2, "--store", store)
    join = "--join", first.address
    solve = "solve", tmp_path / "A.mtx", "--b", tmp_path / "b.npy", "--solver=cg", "--preconditioner=none"
    submitted = report(*solve, "--method=contiguous", "--network=latency=15ms", "--detach", *join)
    job = submitted["job"]
    assert submitted["copies"] == 2 == len(list(store.glob(f"*/{job}")))
    eventually(lambda: has_checkpoint(store, job))
    peers.close()

    peers.ready(peers.start("--store", store, listen=second.address))
    join = "--join", second.address
    found = report("result", job[:6], "--out", tmp_path / "x.npy", *join)
    assert (found["job"], found["converged"], found["takeovers"], found["peers"]) == (job, True, 1, 1)
    np.testing.assert_allclose(
        np.load(tmp_path / "x.npy"), scipy.sparse.linalg.spsolve(A.tocsc(), b), atol=1e-5
    )
    (listed,) = report("jobs", *join)
    assert (listed["job"], listed["state"]) == (job, "done") and listed["kept_until"]

    assert report("cancel", job, *join)["state"] == "cancelled"
    gone = command("result", job, *join)
    assert gone.returncode == 1 and "was cancelled by" in gone.stderr


def test_a_peer_on_another_port_has_a_job_only_until_its_own_peer_is_back(peers):
    def listed(peer):
        with peermv.join(peer.address, work=False) as net:
            return [one["job"] for one in net.jobs() if one["detached"]]

    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    peers.ready(peers.start(listen=address))
    with peermv.join(address, work=False) as net:
        job = net.submit("multiply", 2 * np.eye(3), x=np.arange(3.0))
        job.result()
    peers.close()
    (other,) = peers.network(1)
    assert listed(other) == [job.id]
    peers.ready(first := peers.start(listen=address))
    eventually(lambda: listed(first) == [job.id])
    assert listed(other) == []
    with peermv.join(address, work=False) as net:
        np.testing.assert_array_equal(net.job(job.id).result(), [0, 2, 4])


def test_each_kind_prints_as_its_own_command_does(peers, tmp_path):
    (peer,) = peers.network(1, "--allow", "tests.solvers.iterations")
    join = "--join", peer.address
    graph = networkx.DiGraph([("ada", "bo"), ("bo", "cy"), ("cy", "ada"), ("di", "ada"), ("ada", "cy")])
    (tmp_path / "links.csv").write_text("from,to\n" + "".join(f"{a},{b}\n" for a, b in graph.edges))
    submitted = command("pagerank", tmp_path / "links.csv", "--detach", *join)
    assert "Only one member has" in submitted.stderr and "peermv result" in submitted.stderr
    printed = command("result", submitted.stdout.strip(), "--out", tmp_path / "ranks.csv", *join).stdout
    assert "top nodes: ada" in printed
    ranks = {node: float(rank) for node, rank in list(csv.reader((tmp_path / "ranks.csv").open()))[1:]}
    assert ranks == pytest.approx(networkx.pagerank(graph, tol=1e-12))

    A = peermv.load("poisson2d:6")
    job = report("eigen", "poisson2d:6", "-k", 2, "--detach", *join)["job"]
    assert report("result", job, *join)["values"] == pytest.approx(np.linalg.eigvalsh(A.toarray())[:-3:-1])

    async def forbidden(A, state):
        yield

    with peermv.join(peer.address, work=False) as net:
        state = {"x": np.zeros(36), "b": np.ones(36), "steps": 0}
        job = net.submit("run", A, function=richardson, state=state, omega=0.2, tolerance=1e-9, most=10_000)
        np.testing.assert_allclose(A @ job.result().state["x"], 1, atol=1e-8)
        with pytest.raises(peermv.InputError, match="No code is sent"):
            net.submit("run", A, function=forbidden, state={})
        with pytest.raises(peermv.InputError, match="doesn't allow the module"):
            net.submit("run", A, function=elsewhere, state={}).result()
    assert manifest_in(next((tmp_path / "data/peermv/stores").iterdir()), job.id)["state"] == "done"


async def elsewhere(A, state):
    yield


def test_local_peers_keep_jobs_while_they_last():
    A, b = peermv.load("poisson2d:30"), np.ones(900)
    with peermv.local(2) as net:
        np.testing.assert_allclose(
            A @ net.submit("solve", A, b=b, method="contiguous").result().x, b, atol=1e-6
        )


def test_a_simulated_submitter_may_crash_once_the_job_is_detached(tmp_path):
    simulated = "--simulate", "--peers=3", "--network=latency=50ms", "--faults=crash submitter at 1s"
    found = report(
        "multiply", "poisson2d:9", "--power=30", "--detach", "--out", tmp_path / "y.npy", *simulated
    )
    expected = np.linalg.matrix_power(peermv.load("poisson2d:9").toarray(), 30).sum(axis=1)
    np.testing.assert_allclose(np.load(tmp_path / "y.npy"), expected)
    assert found["norm"] == pytest.approx(np.linalg.norm(expected))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["solve", "poisson2d:5", "--detach"], "--detach needs --join"),
        (["solve", "poisson2d:5", "--detach", "--join={}", "--out=x.npy"], "Give --out to `peermv result`"),
        (["solve", "poisson2d:5", "--detach", "--join={}", "--checkpoint=x.npy"], "Leave out --checkpoint"),
        (["peer", "--listen={}", "--store=file"], "isn't a folder"),
    ],
)
def test_options_that_cannot_work_are_refused(token, tmp_path, arguments, message):
    (tmp_path / "file").write_text("mine")
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*own.getsockname())
        refused = command(*(one.format(address) for one in arguments), cwd=tmp_path)
    assert refused.returncode == 2 and message in refused.stderr


def test_a_result_never_overwrites_an_input_of_its_job(peers, tmp_path, monkeypatch):
    A, b = peermv.load("poisson2d:5"), np.cos(np.arange(25))
    scipy.io.mmwrite(tmp_path / "A.mtx", A)
    np.save(tmp_path / "b.npy", b)
    (peer,) = peers.network(1, "--store", tmp_path / "store")
    join = "--join", peer.address
    job = report("solve", tmp_path / "A.mtx", "--b", tmp_path / "b.npy", "--detach", *join)["job"]
    (tmp_path / "A.mtx").rename(tmp_path / "moved.mtx")
    np.save(tmp_path / "b.npy", 2 * b)
    for name, role in (("moved.mtx", "the matrix"), ("b.npy", "--b")):
        before = (tmp_path / name).read_bytes()
        refused = command("result", job, "--out", tmp_path / name, *join)
        assert (tmp_path / name).read_bytes() == before
        assert refused.returncode == 2 and f"({role})" in refused.stderr
    np.save(tmp_path / "x.npy", b)
    report("result", job, "--out", tmp_path / "x.npy", *join)
    np.testing.assert_allclose(A @ np.load(tmp_path / "x.npy"), b, atol=1e-6)
    with peermv.join(peer.address, work=False) as net, monkeypatch.context() as patch:
        patch.setenv("HOME", str(tmp_path))
        job = net.submit("solve", tmp_path / "moved.mtx", b="~/b.npy").id
    assert "(b)" in command("result", job, "--out", tmp_path / "b.npy", *join).stderr
    np.testing.assert_array_equal(np.load(tmp_path / "b.npy"), 2 * b)


def test_a_peer_that_cannot_make_its_default_store_works_and_keeps_nothing(peers, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "file"))  # modes wouldn't stop root
    homeless = peers.start()
    peers.ready(homeless, peers.start("--join", homeless.address, "--store", tmp_path / "store"))
    assert "keeps no detached jobs" in homeless.log.read_text()
    with peermv.join(homeless.address, wait=2, work=False) as net:
        job = net.submit("multiply", np.diag([2.0, 3.0]), x=[1, 1], method="contiguous")
        assert (job.result().tolist(), job.copies, job.report()["peers"]) == ([2, 3], 1, 2)
