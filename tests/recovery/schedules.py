"""One seeded job under one seeded schedule of faults, in the simulator."""

import asyncio
import random
from contextvars import Context
from functools import partial
from unittest import mock

import numpy as np
import scipy.sparse

import peermv
from peermv.coordinator import checkpoint_gap, rebalancing
from peermv.coordinator.options import JobOptions, Setting
from peermv.drivers.eigen import eigen
from peermv.drivers.own import run_own
from peermv.drivers.pagerank import pagerank
from peermv.drivers.power import power
from peermv.drivers.runner import JobRunner
from peermv.drivers.solve import solve
from peermv.links import parse_network
from peermv.matrices.row_source import RowsInMemory
from peermv.simulator.cluster import SimulatedCluster
from peermv.simulator.faults import FaultEvent
from tests.recovery.random_faults import random_faults
from tests.solvers.iterations import richardson

HANG_AFTER_S = 3000  # of virtual time; the faults are over within 100
CALM_AFTER_S = 120
# Each with about how long an undisturbed job takes on it.
NETWORKS = {
    "latency=1ms,bandwidth=100Mbit": 0.15,
    "latency=20ms,bandwidth=2Mbit,jitter=5ms": 3.0,
    "latency=2ms,bandwidth=1Gbit,speeds=0.1:0.02": 1.0,
    "internet": 15.0,
}
# Moves that would never pay on so small a matrix, so that faults strike during them too.
EAGER = {"WINDOW_S": 0.02, "SMALLEST_GAIN": 0.0, "MARGIN": 0.0, "WINDOWS_TO_CONVINCE": 1}
JOBS = ("cg", "pipecg", "fcg", "bicgstab", "gmres", "power", "multiply", "eigen", "pagerank", "own", "update")
STALL_S = 40


def run_schedule(seed, describe=lambda text: None):
    rng = random.Random(seed)
    peers, links, kind = rng.randint(2, 7), rng.choice(list(NETWORKS)), rng.choice(JOBS)
    options = JobOptions(
        method=rng.choice(["auto", "contiguous", "gfsnz"]),
        exchange=rng.choice(["direct"] * 4 + ["star", "broadcast"] * (kind != "own")),
        fragments=rng.choice([None, None, peers + 3]),
        products=1,  # keeps auto from starting a hypergraph partitioner
    )
    faults = random_faults(peers, seed, NETWORKS[links])
    describe(f"{kind} on {peers} peers, {links}, {options}\n" + "\n".join(map(str, faults.script)))
    cluster = SimulatedCluster(peers, parse_network(links), seed, faults)
    errors = []
    cluster.loop.set_exception_handler(lambda _, context: errors.append(context))
    if peers > 3 and rng.random() < 0.25:
        has_arrivals = any(incident.kind == "join" for incident in faults.script)  # they dial the submitter
        doomed = {peer for incident in faults.script if incident.kind == "crash" for peer in incident.peers}
        relay = rng.choice(
            [host for host in range(peers + 1) if host not in doomed]
        )  # one must stay dialable
        first_relay, *hidden = rng.sample(
            [host for host in range(has_arrivals, peers + 1) if host != relay], 3
        )
        for host in hidden:
            _put_behind_nat(cluster, host, cluster.nodes[first_relay])
    try:
        with (
            mock.patch.multiple(
                rebalancing, **(EAGER if rng.random() < 0.4 else {"MARGIN": rebalancing.MARGIN})
            ),
            # So that so short a job has checkpoints.
            mock.patch.multiple(checkpoint_gap, SMALLEST_COST_S=0.0, SHORTEST_GAP_IN_ROUND_TRIPS=0),
        ):
            outcome = cluster.run(_job_then_calm(cluster, parse_network(links), options, kind, rng))
        assert not errors, errors[0]
        return outcome | {"faults": len(cluster.applied)}
    finally:
        cluster.close()


def _put_behind_nat(cluster, host, relay):
    """As a failed dial-back leaves a peer: with no address, and a member as its relay."""
    cluster.hosts[host].transport.dialable = False
    announce = partial(cluster.nodes[host].membership.update_own, address=None, relay=relay.id)
    cluster.loop.call_soon(announce, context=cluster.hosts[host].process.context)


async def _job_then_calm(cluster, network, options, kind, rng):
    A = _matrix(kind)
    setting = Setting("simulated", network, patience_s=300, host_of=cluster.host_of)
    async with asyncio.timeout(HANG_AFTER_S):
        await asyncio.sleep(2)
        if rng.random() < 0.3:
            cluster.start_faults()  # while the fragments are being sent
        job = await cluster.submitter.submit(RowsInMemory(A), options, setting)
        cluster.start_faults()
        await job.perform(kind, lambda: _compute_and_check(job, A, kind, rng))
        report = job.report()
        for _ in range(5):
            if report["recoveries"]:
                break
            _stall_a_holder(cluster, job, rng, within_s=report["seconds"] / 2)  # the script missed the call
            await job.perform(kind, lambda: _compute_and_check(job, A, kind, rng))
            report = job.report()
        assert report["recoveries"], "nothing had to recover"
        await asyncio.sleep(CALM_AFTER_S)
        await job.perform("multiply", lambda: _compute_and_check(job, A, "multiply", rng))
        job.close()
        await asyncio.sleep(CALM_AFTER_S)
    crashed = {peer for event in cluster.applied if event.kind == "crash" for peer in event.peers}
    living = [node for host, node in enumerate(cluster.nodes) if host not in crashed]
    for node in living:
        assert not node.worker.assignments, "a fragment outlived its job"
        assert {node.id, *node.membership.roster.alive} == {one.id for one in living}, "rosters disagree"
    return {name: report[name] for name in ("seconds", "recoveries", "rebalances")}


def _stall_a_holder(cluster, job, rng, within_s):
    host, at_s = cluster.host_of(rng.choice(job.deployment.holders)), rng.uniform(0, within_s)
    for kind, delay_s in (("stall", at_s), ("resume", at_s + STALL_S)):
        cluster.loop.call_later(
            delay_s, _unless_crashed, cluster, FaultEvent(0, kind, (host,)), context=Context()
        )


def _unless_crashed(cluster, event):
    if not any(earlier.kind == "crash" and event.peers[0] in earlier.peers for earlier in cluster.applied):
        cluster.apply(event)


def _matrix(kind):
    A = peermv.load("diffusion2d:14")
    if kind in ("bicgstab", "gmres"):
        return scipy.sparse.csr_array(A + 0.2 * scipy.sparse.triu(A, 1))
    return abs(A) if kind == "pagerank" else A / abs(A).sum(axis=1).max()


async def _compute_and_check(job, A, kind, rng):
    x, dense = np.cos(np.arange(A.shape[0])), A.toarray()
    if kind == "multiply":
        for operation in ("plain", "transposed") * 10:
            expected = dense @ x if operation == "plain" else x @ dense
            np.testing.assert_allclose(await job.products.multiply(x, operation), expected, atol=1e-12)
    elif kind == "update":
        for factor in (2.0, -1.0, 3.0, 0.5, 1.0):
            await job.update(RowsInMemory(factor * A))
            expected = factor**3 * dense @ dense @ dense @ x
            np.testing.assert_allclose(await power(JobRunner(job), x, 3), expected, atol=1e-10)
    elif kind == "own":
        start = {"x": np.zeros(len(x)), "b": x, "steps": 0}
        result = await run_own(job, richardson, start, {"omega": 1.0, "tolerance": 0.0, "most": 60})
        expected = sum(np.linalg.matrix_power(np.eye(len(x)) - dense, step) for step in range(60)) @ x
        np.testing.assert_allclose(result.state["x"], expected, atol=1e-10)
    elif kind == "power":
        expected = np.linalg.matrix_power(dense, 80) @ x
        np.testing.assert_allclose(
            await power(JobRunner(job), x, 80), expected, atol=1e-9 * abs(expected).max()
        )
    elif kind == "eigen":
        result = await eigen(JobRunner(job), k=1, which="largest")
        assert result.converged, result.reason
        np.testing.assert_allclose(result.values, np.linalg.eigvalsh(dense)[-1:], rtol=1e-7)
    elif kind == "pagerank":
        walk = (dense / dense.sum(axis=1, keepdims=True)).T
        expected = np.linalg.solve(np.eye(len(x)) - 0.85 * walk, np.full(len(x), 0.15 / len(x)))
        np.testing.assert_allclose((await pagerank(JobRunner(job), damping=0.85)).ranks, expected, rtol=1e-6)
    else:
        on_peers = ["amg", "schwarz", "lu"] * (job.options.exchange == "direct")
        preconditioner = rng.choice(["none", "jacobi", "block", *on_peers])
        result = await solve(JobRunner(job), x, solver=kind, preconditioner=preconditioner)
        assert result.converged, result.reason
        assert np.linalg.norm(dense @ result.x - x) <= 1.001e-8 * np.linalg.norm(x)
