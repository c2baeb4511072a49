"""Predicted seconds to partition, to distribute and to multiply. Arithmetic only: no sockets, no clock."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from peermv.arrays import Array
from peermv.choices import EXCHANGES
from peermv.kernels.cost import build_seconds, product_seconds, receiving_seconds, vector_seconds
from peermv.linalg.communicator import TICKS_BETWEEN_ROLL_CALLS
from peermv.links import LinkModel
from peermv.partitioning import Partition
from peermv.planning.arithmetic import Arithmetic, probe_arithmetic
from peermv.planning.grouping import default_holders
from peermv.planning.layout import Layout, count_layout, crossing_shares
from peermv.planning.losses import NO_STALLS, Stalls
from peermv.planning.reductions import Reduction, best_reduction
from peermv.planning.transfers import Links, wire_bytes
from peermv.planning.workload import cut_seconds

_INDEX_BYTES = 4
_PRODUCTS_A_ROLL_CALL = TICKS_BETWEEN_ROLL_CALLS // 2  # a product and its iteration each count a tick


@dataclass(frozen=True)
class Prediction:
    """The predicted times of a job's parts."""

    partition_s: float
    distribute_s: float
    product_s: dict[str, float]  # by exchange: one of a long series of products
    reduction_s: float  # one sum over all peers
    connecting_s: float  # what the peers' first run waits for their connections to each other


def predict(
    partition: Partition,
    network: LinkModel,
    holders: Sequence[int] | None = None,
    *,
    itemsize: int | None = None,
    products: int | None = None,
) -> Prediction:
    """What a partition costs when peer `holders[f]` has fragment f. By default that is peer f, unless
    sites share links: then neighbouring fragments are in one site, as in a job.

    Products are in CSR, unless `products` says how many are expected. Then they are in the format of `auto`.
    `itemsize` is the bytes of a value, by default as in the partition's matrix.
    """
    holders = default_holders(partition, network) if holders is None else holders
    model = CostModel(
        count_layout(partition, holders, itemsize), network, probe_arithmetic(partition, products)
    )
    return Prediction(
        partition_s=cut_seconds(partition) / network.submitter.speed,
        distribute_s=model.distribute_s(),
        product_s={exchange: model.product_s(exchange) for exchange in EXCHANGES},
        reduction_s=model.reduction.seconds,
        connecting_s=model.connecting_s(),
    )


class CostModel:
    """The steps of a job on one layout. Those that peers take on their own map start times to end times."""

    def __init__(self, layout: Layout, network: LinkModel, arithmetic: Arithmetic | None = None) -> None:
        self.layout = layout
        self.arithmetic = arithmetic or Arithmetic()
        self.links = Links(network, layout.peers)
        self.speed = self.links.speed[:-1]

    @functools.cached_property
    def reduction(self) -> Reduction:
        return best_reduction(self.links)

    @functools.cached_property
    def multiply_s(self) -> Array:
        """Each peer's kernel in one product, in reference seconds."""
        ratio, itemsize = self.arithmetic.product_ratio, self.layout.itemsize
        return self.each(lambda rows, nnz: ratio * product_seconds(rows, nnz, itemsize))

    def each(self, cost_s: Callable[[int, int], float]) -> Array:
        """A cost of rows and stored entries, for each peer."""
        return np.array(list(map(cost_s, self.layout.rows.tolist(), self.layout.nnz.tolist())))

    def distribute_s(self) -> float:
        """Connect to each peer, reserve room there, and upload."""
        links = self.links
        finding_ghosts_s = 3 * product_seconds(0, int(self.layout.nnz.sum())) / float(links.speed[-1])
        reserving_s = links.connecting_s(links.submitter, links.everyone) + links.round_trip(0, 0, 0)
        return reserving_s + finding_ghosts_s + self._upload_s

    @functools.cached_property
    def _upload_s(self) -> float:
        """Send each peer its rows, and wait until it has built its format."""
        layout = self.layout
        size = (layout.sent + layout.received) * _INDEX_BYTES
        if not layout.generated:
            size = size + layout.nnz * layout.itemsize + (layout.nnz + layout.rows) * _INDEX_BYTES
        building_s = self.each(
            lambda rows, nnz: build_seconds(rows, nnz) + receiving_seconds(nnz, generated=layout.generated)
        )
        return self.links.round_trip(size, building_s, 0, new_out=True)

    def connecting_s(self) -> float:
        """What the first run waits for. Peers dial each other during the upload, and halos start slowly."""
        layout, links = self.layout, self.links
        source, destination = map(np.append, (layout.senders, layout.receivers), self.reduction.messages)
        pairs = np.divmod(np.unique(source * layout.count + destination), layout.count)
        first_s, later_s = (
            links.alone_s(layout.senders, layout.receivers, self._halo_bytes, is_new)
            for is_new in (True, False)
        )
        return max(0.0, links.connecting_s(*pairs) - self._upload_s) + float(
            (first_s - later_s).max(initial=0)
        )

    def product_s(self, exchange: str) -> float:
        if exchange == "direct":
            calm_s = steady_seconds(self.multiply, self.layout.count)
            stalls = self.stalls(calm_s)
            roll_calls_s = float(self.reduction.busy_s.max()) / _PRODUCTS_A_ROLL_CALL
            return calm_s + roll_calls_s + stalls.longest_s(self._awaited_share(stalls))
        layout = self.layout
        entries = layout.columns if exchange == "broadcast" else layout.own_columns + layout.received
        copying_s = vector_seconds(layout.columns, 2, layout.vector_itemsize) / self.links.speed[-1]
        size = layout.vector_itemsize
        return float(copying_s) + self.links.round_trip(entries * size, self.multiply_s, layout.rows * size)

    def multiply(self, ready_s: Array) -> Array:
        """Send the halo, multiply the own block meanwhile, then add the ghost block when all has arrived."""
        busy_s, flight_s, ghost_s = self._halo
        end_s = ready_s + busy_s
        np.maximum.at(end_s, self.layout.receivers, ready_s[self.layout.senders] + flight_s)
        end: Array = end_s + ghost_s
        return end

    def stalls(self, followed_after_s: float) -> Stalls:
        """Of one product's halos, if the next message on each connection comes so much later."""
        layout = self.layout
        if not self.links.loss:
            return NO_STALLS
        copies = layout.messages_out.sum() / max(len(layout.senders), 1)
        return self.links.stalls(layout.senders, layout.receivers, self._halo_bytes, followed_after_s, copies)

    def _awaited_share(self, stalls: Stalls) -> float:
        """Without sums, a stall spreads by one neighbour a step, and those that meet overlap.

        A peer feels as many others as a stall reaches before the next one, as in polynuclear growth.
        """
        layout = self.layout
        if not (rate := float(stalls.chances.sum()) / layout.count):
            return 1.0
        dimensions = max(1.0, float(layout.messages_in.mean()) / 2)
        felt = max((2 / rate) ** (dimensions / (dimensions + 1)), 2 * dimensions)
        return float(min(1.0, felt / layout.count))

    @functools.cached_property
    def _halo_bytes(self) -> Array:
        """Of each message, on the wire."""
        layout, entries = self.layout, self.layout.entries
        if entries is None:
            entries = (layout.sent / np.maximum(layout.messages_out, 1))[layout.senders]
        return wire_bytes(entries * layout.vector_itemsize, 1)

    @functools.cached_property
    def crossing_s(self) -> Array:
        """What one product takes of each site's uplink, in the first row, and of its downlink."""
        layout, sites, size = self.layout, self.links.sites, self.layout.vector_itemsize
        if layout.entries is not None:
            return sites.busy_s(layout.senders, layout.receivers, self._halo_bytes)
        leaving = wire_bytes(layout.sent * size, layout.messages_out) * crossing_shares(layout, sites.of[:-1])
        crossing_bytes = np.bincount(sites.of[:-1], leaving, sites.count)
        return np.array([crossing_bytes * sites.out_byte_s, crossing_bytes * sites.in_byte_s])

    @functools.cached_property
    def _halo(self) -> tuple[Array, Array, Array]:
        """A peer's work before it must wait, each message's time until it is read, and the work after."""
        layout, links, size = self.layout, self.links, self.layout.vector_itemsize
        packet_s = links.packet_s[:-1]
        entry_s = (vector_seconds(10**6, 4, size) / 10**6) / self.speed
        sending_s = layout.messages_out * packet_s + layout.sent * entry_s
        reading_s = layout.messages_in * packet_s
        uplink_s = wire_bytes(layout.sent * size, layout.messages_out) / links.uplink[:-1]
        downlink_s = wire_bytes(layout.received * size, layout.messages_in) / links.downlink[:-1]
        source, destination = layout.senders, layout.receivers
        transfer_s = np.maximum(np.maximum(uplink_s + packet_s, sending_s)[source], downlink_s[destination])
        if links.sites.count > 1:
            transfer_s = np.maximum(transfer_s, links.sites.held_up_s(source, destination, self.crossing_s))
        if links.loss:  # a mean window, since `stalls` counts the unluckiest of a step's messages
            transfer_s = np.maximum(transfer_s, links.alone_s(source, destination, self._halo_bytes, False))
        flight_s = transfer_s + links.latency_s(source, destination) + packet_s[destination]
        kernel_s = self.multiply_s / self.speed
        ghost_s = kernel_s * layout.received / np.maximum(layout.received + layout.own_columns, 1)
        busy_s = sending_s + np.maximum(kernel_s - ghost_s, reading_s)
        if links.one_machine:  # the cores do the copying, so no kernel can hide it
            busy_s += uplink_s + downlink_s
        return busy_s, flight_s, ghost_s + layout.received * entry_s


def steady_seconds(step: Callable[[Array], Array], peers: int) -> float:
    """The pace that repeated steps settle to. A peer waits only for those it needs, so some run ahead."""
    settling, measured = 4, 4
    time_s = np.zeros(peers)
    for _ in range(settling):
        time_s = step(time_s)
    start_s = time_s.max()
    for _ in range(measured):
        time_s = step(time_s)
    return float(time_s.max() - start_s) / measured
