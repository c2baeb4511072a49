"""How long each attempt at a solve should take.

Nothing cheap tells how many iterations a matrix needs. The guess for a point preconditioner is that of a
mesh, about twice its diameter, unless a heavy diagonal promises fewer. The others forecast their own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from peermv.links import LinkModel
from peermv.matrices.summary import MatrixSummary
from peermv.partitioning import Partition
from peermv.planning.attempts import DIRECT, Attempt
from peermv.planning.cost_model import Prediction, predict
from peermv.preconditioners import preconditioner_named
from peermv.preconditioners.descriptor import Forecast, Form, FragmentShape
from peermv.solvers import solver_named
from peermv.solvers.arnoldi import MAX_BASIS_SIZE

_MIN_ITERATIONS = 100  # of a mesh
_ITERATIONS_A_ROOT = 10  # of the condition number: CG's bound for eight digits
_SLOWDOWN_BY_MODES = 10  # of a preconditioner that ignores them
_BUILDING_MARGIN = 2  # on a preconditioner's cost, because tuned formats make all else quicker than predicted
_RESTARTS = (30, 300)
_BASIS_BYTES_A_HOLDER = 2**27
_BASIS_BYTES = 2**30


@dataclass(frozen=True)
class SolveTime:
    """An attempt's predicted seconds."""

    build_s: float
    step_s: float  # for each product
    iterations: float

    @property
    def total_s(self) -> float:
        return self.build_s + self.iterations * self.step_s


@dataclass(frozen=True)
class Circumstances:
    """What a solve knows beyond its matrix and its peers."""

    columns: int = 1  # that share what is built
    has_modes: bool = False
    loading_share: float = 1.0  # of the time to load code


def longest_cycle(rows: int, solver_rows: int, itemsize: int) -> int:
    """GMRES stalls on short cycles, so they are long. The fullest holder of its basis has `solver_rows`."""
    if rows <= MAX_BASIS_SIZE:
        return rows
    entries = min(_BASIS_BYTES_A_HOLDER // solver_rows, _BASIS_BYTES // rows)
    return max(_RESTARTS[0], min(_RESTARTS[1], entries // itemsize))


class SolveTimes:
    """For one matrix on one partition and network. Peer `holders[f]` has fragment f, by default peer f."""

    def __init__(
        self,
        summary: MatrixSummary,
        partition: Partition,
        network: LinkModel,
        exchange: str,
        holders: Sequence[int] | None = None,
        circumstances: Circumstances = Circumstances(),
    ) -> None:
        self.summary, self.network, self.exchange = summary, network, exchange
        self._partition, self._circumstances = partition, circumstances
        self._holders = list(range(partition.count) if holders is None else holders)
        self._itemsize = summary.dtype.itemsize
        peer_rows = int(np.bincount(self._holders, partition.row_counts).max())
        self._solver_rows = peer_rows if exchange == "direct" else summary.rows
        self.restart = longest_cycle(summary.rows, self._solver_rows, self._itemsize)

    def of(self, attempt: Attempt) -> SolveTime:
        descriptor, partition = preconditioner_named(attempt.preconditioner), self._partition
        slowdown = _SLOWDOWN_BY_MODES if self._circumstances.has_modes and not descriptor.takes_modes else 1
        iterations = self.point_iterations(self.cross_section)
        if descriptor.form != Form.GENERAL:
            return SolveTime(0.0, self._step_s(attempt, iterations), slowdown * iterations)
        shape = FragmentShape(
            rows=int(partition.row_counts.max()),
            nnz=partition.max_load,
            words=self._itemsize / 8,
            bandwidth=self.summary.bandwidth,
            separator=self.cross_section / partition.count ** (2 / 3),
            coupling=partition.volume / self.summary.rows,
        )
        forecast = descriptor.forecast(shape)
        iterations = slowdown * min(2 + forecast.iteration_share * iterations, forecast.most_iterations)
        fragments_a_peer = float(np.bincount(self._holders, partition.loads).max()) / max(shape.nnz, 1)
        pace = _BUILDING_MARGIN * fragments_a_peer / self._speed
        trips = 1 if self.exchange == "direct" else 2  # the residual travels to the factors and back
        build_s = self._start_s(forecast) + pace * forecast.build_s + forecast.build_delays * self._delay_s
        step_s = trips * self._step_s(attempt, iterations) + descriptor.exchanges * self._delay_s
        return SolveTime(build_s / self._circumstances.columns, step_s + pace * forecast.apply_s, iterations)

    def direct_s(self, width: float) -> float:
        """A solve with exact factors of the whole matrix, for a mesh that is `width` rows across."""
        summary, nnz = self.summary, self.summary.source.nnz
        shape = FragmentShape(summary.rows, nnz, self._itemsize / 8, min(summary.bandwidth, width), width)
        forecast = preconditioner_named(DIRECT.preconditioner).forecast(shape)
        hosts = [self.network.host(1 + peer) for peer in set(self._holders)]
        uploads_s = max(nnz / len(hosts) / host.uplink_bytes_per_s for host in hosts)
        download_s = max(nnz * (1 - 1 / len(hosts)) / host.downlink_bytes_per_s for host in hosts)
        moving_s = (self._itemsize + 8) * max(uploads_s, download_s) * (len(hosts) > 1)
        build_s = self._start_s(forecast) + forecast.build_s / self._speed + moving_s
        solve_s = 2 * forecast.apply_s / self._speed + 12 * self._prediction.reduction_s
        return build_s / self._circumstances.columns + solve_s

    def point_iterations(self, width: float) -> float:
        """With a point preconditioner, on a mesh that is `width` rows across."""
        return min(max(_MIN_ITERATIONS, 2 * self.summary.rows / width), self._dominant_iterations)

    @property
    def is_dominant(self) -> bool:
        """Whether each row's diagonal outweighs the rest, which keeps the spectrum away from zero."""
        return math.isfinite(self._dominant_iterations)

    @cached_property
    def cross_section(self) -> float:
        """Rows in a cut across the mesh. A grid of k fragments has about 2 (√k − 1) cuts, of two sides."""
        partition = self._partition
        cut = partition.volume / (4 * (math.sqrt(partition.count) - 1)) if partition.volume else math.inf
        return max(1.0, min(cut, self.summary.bandwidth))

    def _step_s(self, attempt: Attempt, iterations: float) -> float:
        """What a solver spends for each product's worth of progress, besides its preconditioner."""
        cost, product_s = solver_named(attempt.solver).cost, self._prediction.product_s[self.exchange]
        sum_s = self._prediction.reduction_s if self.exchange == "direct" else 0.0
        exchange_s = max(product_s, sum_s) if cost.overlapped else product_s + sum_s
        basis, form = (
            int(min(self.restart, iterations)) // 2,
            preconditioner_named(attempt.preconditioner).form,
        )
        vectors_s = cost.vector_seconds(self._solver_rows, self._itemsize, form, basis, fused=True)
        return (exchange_s + vectors_s / cost.products / self._speed) * cost.handicap

    def _start_s(self, forecast: Forecast) -> float:
        return self._circumstances.loading_share * forecast.start_s / self._speed

    @cached_property
    def _dominant_iterations(self) -> float:
        """The bound that Gershgorin's discs give, as for a step in time."""
        share = self.summary.diagonal_share
        return _ITERATIONS_A_ROOT / math.sqrt(2 * share - 1) if share > 0.5 else math.inf

    @property
    def _delay_s(self) -> float:
        """Of an exchange of little data, which is about that of a sum."""
        return self._prediction.reduction_s

    @cached_property
    def _speed(self) -> float:
        return min(self.network.host(1 + peer).speed for peer in self._holders)

    @cached_property
    def _prediction(self) -> Prediction:
        return predict(self._partition, self.network, self._holders)
