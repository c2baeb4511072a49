"""How long each attempt at a solve should take.

Nothing cheap tells how many iterations a matrix needs. The guess for a point preconditioner is that of a
mesh, about twice its diameter, unless a heavy diagonal promises fewer. The others forecast their own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from peermv.kernels.cost import product_seconds
from peermv.kernels.panels import panel_width
from peermv.links import LinkModel
from peermv.matrices.summary import MatrixSummary
from peermv.partitioning import Partition
from peermv.planning.attempts import DIRECT, Attempt
from peermv.planning.cost_model import Prediction, predict
from peermv.planning.grouping import default_holders
from peermv.planning.layout import count_layout
from peermv.planning.reductions import SUM_BYTES, Reduction, best_reduction
from peermv.planning.transfers import Links
from peermv.preconditioners import preconditioner_named
from peermv.preconditioners.descriptor import Forecast, Form, FragmentShape, PreconditionerDescriptor
from peermv.solvers import solver_named
from peermv.solvers.arnoldi import MAX_BASIS_SIZE

_MIN_ITERATIONS = 100  # of a mesh
_ITERATIONS_A_ROOT = 10  # of the condition number: CG's bound for eight digits
_SLOWDOWN_BY_MODES = 10  # of a preconditioner that ignores them
# In diffusion the diagonal balances its row. Where it doesn't, as in a structure, constants aren't the only
# slow vectors, and every iteration takes longer unless it is given the others.
_OUTWEIGHED_ROWS, _SLOWDOWN_BY_OUTWEIGHING = 0.1, 3
_RESTARTS = (30, 300)
_BASIS_BYTES_A_HOLDER = 2**27
_BASIS_BYTES = 2**30


@dataclass(frozen=True)
class SolveTime:
    """An attempt's predicted seconds, for each right-hand side."""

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
    loaded: frozenset[str] = (
        frozenset()
    )  # the preconditioners that the peers have built before, for any matrix
    together: int = 1  # columns that move in lockstep, and so share every delay


def longest_cycle(rows: int, solver_rows: int, itemsize: int) -> int:
    """GMRES stalls on short cycles, so they are long. The fullest holder of its basis has `solver_rows`."""
    if rows <= MAX_BASIS_SIZE:
        return rows
    entries = min(_BASIS_BYTES_A_HOLDER // solver_rows, _BASIS_BYTES // rows)
    return max(_RESTARTS[0], min(_RESTARTS[1], entries // itemsize))


class SolveTimes:
    """For one matrix on one partition and network. Peer `holders[f]` has fragment f, as for `predict`."""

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
        self._holders = list(default_holders(partition, network) if holders is None else holders)
        self._itemsize = summary.dtype.itemsize
        peer_rows = int(np.bincount(self._holders, partition.row_counts).max())
        self._solver_rows = peer_rows if exchange == "direct" else summary.rows
        self.restart = longest_cycle(summary.rows, self._solver_rows, self._itemsize)

    def of(self, attempt: Attempt) -> SolveTime:
        descriptor, partition = preconditioner_named(attempt.preconditioner), self._partition
        slowdown = self._slowdown(descriptor)
        iterations = self.point_iterations(self.cross_section)
        if descriptor.form != Form.GENERAL:
            return SolveTime(0.0, self._step_s(attempt, iterations), slowdown * iterations)
        shape = self._shape
        forecast = descriptor.forecast(shape)
        iterations = slowdown * min(2 + forecast.iteration_share * iterations, forecast.most_iterations)
        fragments_a_peer = float(np.bincount(self._holders, partition.loads).max()) / max(shape.nnz, 1)
        pace = self._margin * fragments_a_peer / self._speed
        trips = 1 if self.exchange == "direct" else 2  # the residual travels to the factors and back
        build_s = self._start_s(descriptor, forecast) + pace * forecast.build_s
        build_s += forecast.build_delays * self._delay_s + forecast.build_bytes * self._byte_s
        build_s += self._joining_s(forecast.build_joined_bytes)
        build_s += self._gathering_s(forecast.build_gathered_bytes)
        together = self._circumstances.together
        share = min(1.0, descriptor.column_share * panel_width(together) / together)
        step_s = trips * self._step_s(attempt, iterations) + descriptor.exchanges * self._delay_s / together
        step_s += pace * share * forecast.apply_s + forecast.apply_bytes * self._byte_s
        step_s += self._joining_s(together * forecast.apply_joined_bytes) / together
        step_s += self._gathering_s(forecast.apply_gathered_bytes, is_new=False)
        return SolveTime(build_s / self._circumstances.columns, step_s, iterations)

    def direct_s(self, width: float, separator: float) -> float:
        """A solve with exact factors of the whole matrix, given the rows in a band and in the best cut."""
        summary, nnz = self.summary, self.summary.source.nnz
        shape = FragmentShape(summary.rows, nnz, self._itemsize / 8, min(summary.bandwidth, width), separator)
        descriptor = preconditioner_named(DIRECT.preconditioner)
        forecast = descriptor.forecast(shape)
        moving_s = self._gathering_s((self._itemsize + 8) * nnz)
        build_s = self._start_s(descriptor, forecast) + forecast.build_s / self._speed + moving_s
        together = self._circumstances.together
        solve_s = 2 * forecast.apply_s / self._speed + 12 * self._delay_s / together
        # One column's way to the factors and back is little beside the matrix's, but many add up.
        solve_s += 2 * summary.rows * self._itemsize * self._byte_s * (1 - 1 / together)
        return build_s / self._circumstances.columns + solve_s

    def widen(self, cross_section: float) -> None:
        """The mesh is this wide, and the cut only passes through a neck of it."""
        self.cross_section = cross_section
        for stale in ("_shape", "_margin"):
            vars(self).pop(stale, None)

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
        cost, product_s = solver_named(attempt.solver).cost, self._product_s
        sum_s = self._delay_s / self._circumstances.together if self.exchange == "direct" else 0.0
        exchange_s = max(product_s, sum_s) if cost.overlapped else product_s + sum_s
        basis, form = (
            int(min(self.restart, iterations)) // 2,
            preconditioner_named(attempt.preconditioner).form,
        )
        vectors_s = cost.vector_seconds(self._solver_rows, self._itemsize, form, basis, fused=True)
        return (exchange_s + vectors_s / cost.products / self._speed) * cost.handicap

    def _start_s(self, descriptor: PreconditionerDescriptor, forecast: Forecast) -> float:
        if descriptor.name in self._circumstances.loaded:
            return 0.0
        return self._circumstances.loading_share * forecast.start_s / self._speed

    def _gathering_s(self, size_bytes: float, is_new: bool = True) -> float:
        """For equal shares of so many bytes to reach one peer, which may be the worst placed."""
        if not size_bytes:
            return 0.0
        links, share = self._links, size_bytes / self._links.count
        hosts_s = max(share / links.uplink[:-1].min(), (size_bytes - share) / links.downlink[:-1].min())
        one_a_site = np.unique(links.sites.of[:-1], return_index=True)[1].tolist()
        sites_s = max(links.sites.busy_s(links.everyone, peer, share).max() for peer in one_a_site)
        alone_s = links.alone_s(links.everyone, 0, np.full(links.count, share), is_new)[1:].max(initial=0)
        return float(max(hosts_s, sites_s, alone_s)) * (links.count > 1)

    def _joining_s(self, size_bytes: float) -> float:
        """What its bytes and packets add to a sum's delays. Collectors and trees pass them on many times."""
        if not size_bytes:
            return 0.0
        plain, links = self._reduction, self._links
        parts = plain.route.groups or (1 if plain.route.fanout else links.count)
        parts = len(plain.route.sites) or parts
        laden = Reduction(links, plain.route, SUM_BYTES + round(size_bytes / parts))
        return laden.seconds - plain.seconds + float(plain.busy_s.max())

    def _slowdown(self, descriptor: PreconditionerDescriptor) -> float:
        if self._circumstances.has_modes:
            return 1 if descriptor.takes_modes else _SLOWDOWN_BY_MODES
        return _SLOWDOWN_BY_OUTWEIGHING if self.summary.outweighed_rows > _OUTWEIGHED_ROWS else 1

    @cached_property
    def _shape(self) -> FragmentShape:
        """Of the largest fragment. The best cut across it is a cube's, or a slab's if it is thinner."""
        partition, matrix_rows = self._partition, self.summary.rows
        rows, face = int(partition.row_counts.max()), max(1.0, partition.volume / partition.count / 2)
        return FragmentShape(
            rows=rows,
            nnz=partition.max_load,
            words=self._itemsize / 8,
            bandwidth=self.summary.bandwidth,
            separator=min(self.cross_section / partition.count ** (2 / 3), rows / math.sqrt(face)),
            coupling=partition.volume / matrix_rows,
            matrix_rows=matrix_rows,
            diameter=matrix_rows / self.cross_section,
        )

    @cached_property
    def _margin(self) -> float:
        """On a preconditioner's work. Tuned formats halve the rivals' arithmetic, but none of their waits."""
        work_s = product_seconds(self._shape.rows, self._shape.nnz, self._itemsize) / self._speed
        return 1 + min(1.0, work_s / self._product_s)

    @cached_property
    def _product_s(self) -> float:
        """For each column. They share its delay, but neither the work nor the bytes that one hides in it."""
        whole_s, together = self._prediction.product_s[self.exchange], self._circumstances.together
        if together == 1:
            return whole_s
        work_s = product_seconds(self._shape.rows, self._shape.nnz, self._itemsize) / 2 / self._speed
        sending_s = self._partition.volume / self._partition.count * self._itemsize * self._byte_s
        own_s = min(whole_s, max(whole_s - self._delay_s, work_s + sending_s))
        return own_s + (whole_s - own_s) / together

    @cached_property
    def _byte_s(self) -> float:
        """If each peer sends its neighbours a byte, on the slowest link. A lone peer sends nothing."""
        links = self._links
        hosts_s = (links.count > 1) / min(links.uplink[:-1].min(), links.downlink[:-1].min())
        if len(links.site_sizes) == 1:
            return float(hosts_s)
        layout = count_layout(self._partition, self._holders)
        shares = 0.0 if layout.entries is None else layout.entries * (links.count / max(layout.volume, 1))
        return float(max(hosts_s, links.sites.busy_s(layout.senders, layout.receivers, shares).max()))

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
        return float(self._links.speed[:-1].min())

    @cached_property
    def _links(self) -> Links:
        return Links(self.network, np.unique(self._holders))

    @cached_property
    def _reduction(self) -> Reduction:
        return best_reduction(self._links)

    @cached_property
    def _prediction(self) -> Prediction:
        return predict(self._partition, self.network, self._holders)
