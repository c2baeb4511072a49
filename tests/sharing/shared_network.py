"""A simulated network with several users, each on a host of their own."""

import asyncio
import inspect

import numpy as np

import peermv
from peermv.coordinator.options import JobOptions, Setting
from peermv.drivers.runner import JobRunner
from peermv.drivers.solve import solve
from peermv.links import parse_network
from peermv.matrices.row_source import RowsInMemory
from peermv.peer.job_control import cancel_job, list_jobs
from peermv.peer.membership.roster import Founders
from peermv.peer.node import Node, PeerSettings
from peermv.planning import fragment_bytes
from peermv.simulator.faults import FaultEvent
from peermv.simulator.hosts import Hosts
from peermv.simulator.loop import VirtualLoop

A = peermv.load("poisson2d:20")
A_BYTES = fragment_bytes(A.shape[0], A.nnz, 8)
USERS = ("ada", "bob", "cy", "dee", "eve")


class Member:
    """A node, and the means to act on its host."""

    def __init__(self, network, number, settings):
        self.network, self.number, self.host = network, number, network.hosts.add()
        self.node = self.host.process.context.run(Node, self.host.world, settings)
        self.host.process.context.run(self.node.start)

    def do(self, function, *arguments):
        async def call():
            result = function(*arguments)
            return await result if inspect.isawaitable(result) else result

        return asyncio.create_task(call(), context=self.host.process.context.copy())

    def suffer(self, kind):
        self.network.hosts.apply(FaultEvent(0, kind, (self.number,)))

    def distribute(self, matrix=A, **options):
        setting = Setting("simulated", self.network.links, host_of=self.network.numbers.__getitem__)
        return self.do(self.node.submit, RowsInMemory(matrix), JobOptions(products=10, **options), setting)

    def perform(self, job, driver, *arguments, **options):
        return self.do(job.perform, driver.__name__, lambda: driver(JobRunner(job), *arguments, **options))

    def solve(self, job, matrix=A, **options):
        """Checks the answer."""

        async def checked():
            x = np.cos(np.arange(matrix.shape[0]))
            result = await self.perform(job, solve, matrix @ x, rtol=1e-10, **options)
            assert result.converged, result.reason
            np.testing.assert_allclose(result.x, x, atol=1e-6)
            return result

        return asyncio.create_task(checked())

    async def jobs(self):
        return {one.id: one for one in await self.do(list_jobs, self.node, self.node.membership.others())}

    def cancel(self, job_id):
        return self.do(cancel_job, self.node, self.node.membership.others(), job_id)


class SharedNetwork:
    """`room` is all peers' memory, counted in copies of A. Users are attributes."""

    def __init__(self, loop, peers, room, links, seed):
        self.links = parse_network(links)
        self.hosts, self.peer_bytes = Hosts(loop, self.links, seed), int(room * A_BYTES / peers)
        self.members, self.numbers = [], {}
        self.users = [self._add(PeerSettings(False, 1, 10**9, "laptop", 0, user=name)) for name in USERS]
        vars(self).update(zip(USERS, self.users, strict=True))
        self.peers = [self._add_peer() for _ in range(peers)]
        founders = Founders(member.node.member for member in self.members)
        for member in self.members:
            member.host.process.context.run(member.node.membership.seed, founders)

    def _add(self, settings):
        self.members.append(member := Member(self, len(self.members), settings))
        self.numbers[member.node.id] = member.number
        return member

    def _add_peer(self):
        return self._add(PeerSettings(True, 1, self.peer_bytes, "server", 0))

    async def add_peer(self):
        self.peers.append(peer := self._add_peer())
        await peer.do(peer.node.join, [self.peers[0].host.transport.address])

    @property
    def reserved_bytes(self):
        return sum(peer.node.worker.reserved_bytes for peer in self.peers)


def play(story, peers=2, room=1.5, links="lan", seed=0, within_s=2000):
    """Run `story(network)` in virtual time."""
    loop = VirtualLoop()

    async def main():
        async with asyncio.timeout(within_s):
            return await story(SharedNetwork(loop, peers, room, links, seed))

    try:
        return loop.run_until_complete(main())
    finally:
        loop.close()
