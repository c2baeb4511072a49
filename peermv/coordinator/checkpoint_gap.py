"""How long a run goes on from asking for one checkpoint to asking for the next.

The gap is a multiple of a checkpoint's cost, and shorter when losses are frequent. On a network it also grows
while the run is calm: one that waits for latency sends so little that even cheap checkpoints are most of its
bytes.
"""

import math
from collections import deque
from collections.abc import Collection

import numpy as np

from peermv.links import LinkModel
from peermv.planning.sites import Sites
from peermv.protocol.messages import Usage

GAP_IN_COSTS = 40  # so that checkpoints take about 3% of the time
SHORTEST_GAP_IN_COSTS = 8  # however often peers are lost
SHORTEST_GAP_IN_ROUND_TRIPS = 7  # a recovery takes about as many, however fresh its checkpoint is
SMALLEST_COST_S = 0.003  # a small solve loses little without checkpoints
MESSAGE_COST_S = 0.2e-3
SHARED_BYTES_PER_S, SENT_BYTES_PER_S = 3e9, 0.45e9

CALM_AFTER_S = 30.0
BOLD_SHARE, WARY_SHARE = 0.25, 0.05  # of the calm time, which is what a loss may undo
LONGEST_CALM_GAP_S = 600.0
NEGLIGIBLE_SHARE_OF_BYTES = 0.1


class CheckpointGap:
    """For one run on the network's hosts 1..peers, which may share memory with host 0.

    `loss_every_s` is the mean time between the losses seen so far. `is_kept` says that the user keeps the
    checkpoints in a file.
    """

    def __init__(
        self, network: LinkModel, peers: int, is_shared: bool, loss_every_s: float, is_kept: bool
    ) -> None:
        self._network, self._peers, self._is_shared = network, peers, is_shared
        self._loss_every_s, self._is_kept = loss_every_s, is_kept
        self._round_trip_s = 2 * max(network.latency_s(0, host) for host in range(1, peers + 1))
        self._transfers_s = deque([0.0], maxlen=2)  # a single slow one may have met a passing fault
        self._run_bytes, self._computing_s = 0, 0.0

    def note_checkpoint(self, transfer_s: float, usages: Collection[Usage]) -> None:
        """Its pieces took `transfer_s` to come, with what each worker has spent since the one before."""
        self._transfers_s.append(transfer_s - self._round_trip_s)
        self._run_bytes += sum(size for usage in usages for size, _ in usage.sent.values())
        self._computing_s += max(usage.computing_s for usage in usages)

    def seconds(self, size_bytes: int, run_s: float) -> float:
        """The gap after a state of `size_bytes`, when the run has gone on for `run_s`."""
        cost_s = self._cost_s(size_bytes)
        best_s = math.sqrt(2 * cost_s * max(self._loss_every_s, run_s))  # Young's formula
        gap_s = min(max(best_s, SHORTEST_GAP_IN_COSTS * cost_s), GAP_IN_COSTS * cost_s)
        if self._network.one_machine:
            return gap_s
        return max(
            gap_s, SHORTEST_GAP_IN_ROUND_TRIPS * self._round_trip_s, self._calm_gap_s(size_bytes, run_s)
        )

    def _calm_gap_s(self, size_bytes: int, run_s: float) -> float:
        is_busy = self._computing_s > run_s / 2  # then work may be worth moving, which needs a checkpoint
        share = WARY_SHARE if is_busy or self._is_kept or self._loss_every_s < math.inf else BOLD_SHARE
        negligible_s = run_s * size_bytes / (NEGLIGIBLE_SHARE_OF_BYTES * max(self._run_bytes, 1))
        return min(share * (run_s - CALM_AFTER_S), negligible_s, LONGEST_CALM_GAP_S)

    def _cost_s(self, size_bytes: int) -> float:
        network, peers = self._network, self._peers
        hosts = [network.host(number) for number in range(1, peers + 1)]
        slowdown = 1 / min(1.0, *(host.speed for host in hosts))
        copying_s = size_bytes / (SHARED_BYTES_PER_S if self._is_shared else SENT_BYTES_PER_S)
        cost_s = copying_s * max(1.0, slowdown / peers)
        if not network.one_machine:
            slowest_uplink = min(host.uplink_bytes_per_s for host in hosts)
            rate = min(network.host(0).downlink_bytes_per_s, peers * slowest_uplink)
            sites = Sites(network, [network.submitter, *hosts])
            crossing_s = float(sites.busy_s(np.arange(1, peers + 1), 0, size_bytes / peers).max())
            cost_s = max(cost_s, size_bytes / rate, crossing_s, min(self._transfers_s))
        return max(SMALLEST_COST_S, cost_s + max(peers, slowdown) * MESSAGE_COST_S)
