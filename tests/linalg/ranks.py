"""Peers without sockets: each rank is an asyncio task, and parcels meet in memory."""

import asyncio
import copy

import numpy as np

from peermv.coordinator.decomposition import Decomposition
from peermv.linalg import Communicator, LocalOperator
from peermv.linalg.fragment import CsrArrays, Ids
from peermv.linalg.sum_routes import ALL_TO_ALL
from peermv.matrices import as_csr
from peermv.partitioning import Partition
from peermv.peer.worker.building import placed_fragment
from peermv.protocol.messages import Place


def contiguous(rows, count):
    return np.arange(rows) * count // rows


class Inline:
    """A processor whose work takes no time."""

    threads, timed, may_compile = 1, False, True

    async def run(self, cost_s, function, *args):
        return function(*args)

    run_slow = run

    def waiting(self, what, awaited):
        return awaited


class Hub:
    """Delivers in rounds, once every rank waits. So `delays` counts one-way delays, as if work took none."""

    def __init__(self, size, route=ALL_TO_ALL, rng=None):
        self.communicators = [Communicator(rank, size, route, Port(self, rank)) for rank in range(size)]
        self.delays, self.sent, self.rng, self._queue = 0, [], rng, []

    def post(self, source, rank, parcel):
        if not self._queue:
            asyncio.get_running_loop().call_soon(self._deliver)
        self.sent.append((source, rank, parcel))
        arrived = copy.copy(parcel)
        arrived.values = parcel.values.flatten()  # as pipes deliver it
        self._queue.append((source, rank, arrived))

    def _deliver(self):
        """With `rng`, in any order, and some of them in a later round, or then again."""
        batch, self._queue = self._queue, []
        self.delays += 1
        if self.rng:
            self.rng.shuffle(batch)
        for source, rank, parcel in batch:
            luck = self.rng.random() if self.rng else 1
            if luck < 0.4:
                self.post(source, rank, parcel)
            if luck > 0.3:
                self.communicators[rank].on_parcel(source, parcel)

    async def each(self, function, *columns):
        """`function(communicator, ...)` on every rank, as one run."""
        run = self.communicators[0].run + 1
        for communicator in self.communicators:
            communicator.begin(run)
        tasks = list(map(asyncio.ensure_future, map(function, self.communicators, *columns)))
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task, communicator in zip(tasks, self.communicators, strict=True):
                task.cancel()
                communicator.end()


class Port:
    def __init__(self, hub, rank):
        self.hub, self.rank = hub, rank

    def send(self, rank, parcel):
        assert rank != self.rank
        self.hub.post(self.rank, rank, parcel)

    async def reach(self, ranks):
        pass

    async def poll(self):
        return False


class Spread(Hub):
    """A matrix on ranks. Row i is in fragment `owner[i]`, and `holdings[r]` lists rank r's fragments."""

    def __init__(self, matrix, owner, holdings=None, *, format="auto", **options):
        owner = np.unique(owner, return_inverse=True)[1]
        self.partition = Partition(as_csr(matrix, copy=False), owner, int(owner.max()) + 1, "test")
        holdings = holdings or [[number] for number in range(self.partition.count)]
        super().__init__(len(holdings), **options)
        source, decomposition = self.partition.source, Decomposition(self.partition)
        self.portions = decomposition.portions(holdings)

        def fragment(number):
            ids = decomposition.fragments[number]
            rows, column_ids = source.rows(ids.rows).copy(), None if ids.own is ids.rows else Ids.of(ids.own)
            request = Place(number, 0, rows.nnz, Ids.of(ids.rows), format, 1, column_ids, CsrArrays.of(rows))
            return placed_fragment(None, request, Inline(), 2**40)

        self.operators = [
            LocalOperator(
                source.shape, list(map(fragment, portion.fragments)), portion.plan, communicator, Inline()
            )
            for portion, communicator in zip(self.portions, self.communicators, strict=True)
        ]

    async def on_operators(self, function):
        return await self.each(lambda _, A: function(A), self.operators)
