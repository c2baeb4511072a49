"""One seeded detached job in the simulator, under strikes on its coordinator, its standby and all else."""

import asyncio
import contextvars
import os
import random
from contextlib import ExitStack
from unittest import mock

import numpy as np

import peermv
from peermv.client.collection import Collector
from peermv.client.submission import Order, submit_detached
from peermv.coordinator import checkpoint_gap
from peermv.coordinator.options import JobOptions, Setting
from peermv.links import parse_network
from peermv.matrices import source_of
from peermv.peer.job_control import cancel_job
from peermv.peer.keeper import coordination, service
from peermv.simulator.cluster import SimulatedCluster
from peermv.simulator.faults import FaultEvent
from tests.solvers.iterations import richardson

HANG_AFTER_S = 3000  # of virtual time; the strikes are over within 400
CALM_AFTER_S = 90
# Each with about how long an undisturbed job takes on it.
NETWORKS = {
    "latency=5ms,bandwidth=100Mbit": 0.6,
    "latency=20ms,bandwidth=2Mbit,jitter=5ms": 3.0,
    "internet": 15.0,
}
JOBS = ("solve", "solve", "columns", "power", "multiply", "eigen", "pagerank", "run")
STRIKES = ("crash", "crash", "crash", "stall", "cut", "split", "disconnect", "power cut", "join", "submitter")


def run_detached_schedule(seed, describe=lambda text: None):
    rng = random.Random(f"detached {seed}")
    peers, links, kind = rng.randint(1, 6), rng.choice(list(NETWORKS)), rng.choice(JOBS)
    order, check = _order(kind, rng)
    describe(f"detached {kind} on {peers} peers, {links}, {order.options}")
    cluster = SimulatedCluster(peers, parse_network(links), seed)
    errors = []
    cluster.loop.set_exception_handler(lambda _, context: errors.append(context))
    strikes = Strikes(cluster, rng, NETWORKS[links], describe)
    with ExitStack() as stack:
        stack.callback(cluster.close)
        stack.enter_context(mock.patch.object(os, "fsync", lambda _: None))
        # So that so short a job has checkpoints.
        stack.enter_context(mock.patch.object(checkpoint_gap, "SMALLEST_COST_S", 0.0))
        gaps = {"SHORTEST_SAVING_GAP_S": NETWORKS[links] / 10, "MIRRORING_GAP_IN_COSTS": 0}
        stack.enter_context(mock.patch.multiple(coordination, **gaps))
        report = _job_then_calm(cluster, strikes, order, check, rng)
    assert not errors, errors[0]
    counts = {name: report.get(name, 0) for name in ("recoveries", "rebalances", "takeovers")}
    return counts | {"faults": len(cluster.applied)}


def _job_then_calm(cluster, strikes, order, check, rng):
    if rng.random() < 0.25:
        strikes.start()  # while the job is being handed over
    setting = Setting("simulated", patience_s=HANG_AFTER_S)
    job = cluster.run(_in_time(submit_detached(cluster.submitter, setting, order))).manifest.id
    strikes.spares_submitter = False
    strikes.start()
    report = {}
    if rng.random() < 0.15:
        cluster.run(asyncio.sleep(rng.uniform(0, strikes.horizon_s)))
        _ask(cluster, lambda node: _cancel_if_found(node, job))
    else:
        outcome = _ask(cluster, Collector(job).look)
        check(outcome["result"])
        report = outcome["report"]
        strikes.calm_down()
        _require_settled(strikes.living(), job, "done")
        check(_ask(cluster, Collector(job).look)["result"])
        _ask(cluster, lambda node: _cancel_if_found(node, job))
    strikes.calm_down()
    _require_settled(strikes.living(), job, "cancelled")
    with mock.patch.object(service, "KEPT_FOR_S", 0.0):
        for host, node in strikes.living().items():
            cluster.loop.call_soon(node.keeper.review_soon, context=cluster.hosts[host].process.context)
        cluster.run(asyncio.sleep(10))
    for node in strikes.living().values():
        assert not list(node.settings.storage.store.path.glob("*/*/")), "a job outlived its time"
    return report


async def _in_time(coroutine):
    async with asyncio.timeout(HANG_AFTER_S):
        return await coroutine


def _ask(cluster, question):
    """Until there is an answer, from whichever submitter there is."""
    while cluster.loop.time() < HANG_AFTER_S:
        node = cluster.submitter
        try:
            if answer := cluster.run(_in_time(question(node))):
                return answer
        except asyncio.CancelledError:
            assert node is not cluster.submitter
    raise AssertionError("the job never ended")


async def _cancel_if_found(node, job):
    """As a user does: again and again, until the job is listed as cancelled by one of its keepers."""
    try:
        await cancel_job(node, node.membership.others(), job)
    except peermv.InputError:
        await asyncio.sleep(2)
        return False
    try:
        await Collector(job).look(node)
    except peermv.JobError as error:
        assert "cancelled" in str(error)
        return True
    return False


def _require_settled(living, job, state):
    kept = [node.keeper.jobs[job] for node in living.values() if job in node.keeper.jobs]
    assert [one.manifest.state for one in kept] == [state] * min(2, len(living)), "too few or too many copies"
    assert sum(one.leads for one in kept) == 1 and len({one.manifest for one in kept}) == 1
    for node in living.values():
        assert not node.worker.assignments and not node.jobs, "a fragment outlived its job"
        manifest = node.keeper.jobs[job].manifest if job in node.keeper.jobs else None
        expected = {"job.json", *(file.name for file in manifest.files)} if manifest else set()
        assert {path.name for path in node.settings.storage.store.path.glob("*/*/*")} == expected


def _has_cancellation(node):
    return any(job.manifest.state == "cancelled" for job in node.keeper.jobs.values())


class Strikes:
    """Faults that aim at whoever has a role just then.

    A disk with the only copy of the job, or of its cancellation, always comes back.
    """

    def __init__(self, cluster, rng, horizon_s, describe):
        self.cluster, self.horizon_s, self.spares_submitter = cluster, horizon_s, True
        self._rng, self._describe = random.Random(rng.random()), describe
        self._down, self._gone, self._tasks = set(), set(), []

    def living(self):
        return {host: node for host, node in enumerate(self.cluster.nodes) if host and host not in self._down}

    def start(self):
        if not self._tasks:
            self._spawn(self._strike_again_and_again())

    def calm_down(self):
        while not all(task.done() for task in self._tasks):
            self.cluster.loop.run_until_complete(asyncio.gather(*self._tasks))
        self.cluster.run(asyncio.sleep(CALM_AFTER_S))

    def _spawn(self, coroutine):
        self._tasks.append(self.cluster.loop.create_task(coroutine, context=contextvars.Context()))

    async def _strike_again_and_again(self):
        rng = self._rng
        for _ in range(rng.randint(1, 5)):
            # On the heels of the last, within the job, or about when a silence is noticed.
            await asyncio.sleep(
                rng.choice([0.02, 0.3, 0.3, 0.6, 15 / self.horizon_s]) * rng.random() * self.horizon_s
            )
            if self.living():
                self._strike(rng.choice(STRIKES), self._target(), 60 * 300 ** -rng.random())

    def _target(self):
        living, role = self.living(), self._rng.choice(["leader", "leader", "standby", "any"])
        in_role = [
            host
            for host, node in living.items()
            if any(job.leads == (role == "leader") for job in node.keeper.jobs.values())
        ]
        return self._rng.choice(in_role if in_role and role != "any" else list(living))

    def _strike(self, kind, host, duration_s):
        rng, cluster = self._rng, self.cluster
        self._describe(f"{cluster.loop.time():.3f} s: {kind} host {host} for {duration_s:.3g} s")
        if kind == "crash":
            others = [
                node for at, node in enumerate(cluster.nodes) if at and at != host and at not in self._gone
            ]
            is_spare = not self.spares_submitter and any(node.keeper.jobs for node in others)
            if _has_cancellation(cluster.nodes[host]):
                is_spare = is_spare and any(map(_has_cancellation, others))
            self._crash(host, None if is_spare and rng.random() < 0.6 else duration_s)
        elif kind == "power cut":
            for one in self.living():
                self._crash(one, duration_s * rng.uniform(0.5, 1.5))
        elif kind == "stall":
            process = cluster.hosts[host].process
            cluster.apply(FaultEvent(0, "stall", (host,)))
            self._later(duration_s, lambda: cluster.loop.resume(process))
        elif kind in ("cut", "split"):
            side = {
                host,
                *(one for one in range(len(cluster.nodes)) if kind == "split" and rng.random() < 0.4),
            }
            cut = tuple(sorted(side)), None, rng.choice(["both", "both", "in", "out"])
            cluster.apply(FaultEvent(0, "cut", *cut))
            self._later(duration_s, lambda: cluster.apply(FaultEvent(0, "heal", *cut)))
        elif kind != "submitter":
            cluster.apply(FaultEvent(0, kind, (len(cluster.nodes) if kind == "join" else host,)))
        elif not self.spares_submitter:
            cluster.apply(FaultEvent(0, "crash", (0,)))

    def _crash(self, host, downtime_s):
        self._down.add(host)
        self.cluster.apply(FaultEvent(0, "crash", (host,)))
        if downtime_s is None:
            self._gone.add(host)
        else:
            self._later(downtime_s, lambda: (self.cluster.restart(host), self._down.remove(host)))

    def _later(self, delay_s, action):
        async def act():
            await asyncio.sleep(delay_s)
            action()

        self._spawn(act())


def _order(kind, rng):
    """The job, and a check of its result against NumPy's."""
    A = peermv.load("diffusion2d:12")
    A = abs(A) if kind == "pagerank" else A / abs(A).sum(axis=1).max()
    x, dense, rows = np.cos(np.arange(A.shape[0])), A.toarray(), A.shape[0]
    exchange = rng.choice(["direct"] * 6 + ["star"] * (kind != "run"))
    if kind in ("solve", "columns"):
        b = x if kind == "solve" else np.column_stack([x, x[::-1], x])
        preconditioner = rng.choice(["none", "jacobi", "block", *["auto", "amg"] * (exchange == "direct")])
        solver = rng.choice(["auto", "cg", "pipecg", "bicgstab", "gmres"])
        job = "solve", {"b": b, "solver": solver, "preconditioner": preconditioner, "rtol": 1e-10}
        field, expected, tolerance = "x", np.linalg.solve(dense, b), 1e-6
    elif kind in ("power", "multiply"):
        power, block = 60 if kind == "power" else 1, np.column_stack([x, x[::-1]])
        job = "multiply", {"x": block, "power": power}
        field, expected, tolerance = "y", np.linalg.matrix_power(dense, power) @ block, 1e-9
    elif kind == "eigen":
        job = kind, {"k": 1}
        field, expected, tolerance = "values", np.linalg.eigvalsh(dense)[-1:], 1e-7
    elif kind == "pagerank":
        job, walk = (kind, {}), (dense / dense.sum(axis=1, keepdims=True)).T
        field, tolerance = "ranks", 1e-6
        expected = np.linalg.solve(np.eye(rows) - 0.85 * walk, np.full(rows, 0.15 / rows))
    else:
        state = {"x": np.zeros(rows), "b": x, "steps": 0}
        job = kind, {"function": richardson, "state": state, "omega": 1.0, "tolerance": 0.0, "most": 60}
        expected = sum(np.linalg.matrix_power(np.eye(rows) - dense, step) for step in range(60)) @ x
        field, tolerance = "state", 1e-10

    def check(result):
        assert result.get("converged", True), result["reason"]
        found = result[field]["x"] if kind == "run" else result[field]
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * abs(expected).max())

    method = rng.choice(["auto", "contiguous", "gfsnz"])
    options = JobOptions(method, exchange=exchange, products=1, fragments=rng.choice([None, None, 7]))
    return Order(job[0], source_of(A, copy=False), options, job[1]), check
