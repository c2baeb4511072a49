"""The search behind `auto`: the least predicted total time, the search's own cost included.

A cut can't be judged before it is made, and making it may cost more than it saves. So each method has a
forecast, and is tried only if that saves more than the try costs.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from peermv.arrays import Array
from peermv.choices import METHODS
from peermv.links import LinkModel
from peermv.machine import available_memory_bytes
from peermv.matrices.row_source import RowSource
from peermv.partitioning import Method, Partition, cut
from peermv.partitioning.clustered import clustering_bytes
from peermv.planning.arithmetic import guess_arithmetic
from peermv.planning.attempts import suited_solvers
from peermv.planning.cost_model import CostModel
from peermv.planning.layout import Layout, blank_layout, count_layout, sample_layout, scattered, with_traffic
from peermv.planning.placement import Pool, Team
from peermv.planning.solve_model import iteration_seconds
from peermv.planning.workload import cut_seconds, measuring_seconds, partition_seconds
from peermv.solvers import solver_named

_CANDIDATES: list[str] = [method for method in ("rcm", "balanced", "hypergraph") if method in METHODS]
# `rcm` finds an order about every other time, and nothing cheaper tells which. `clustered` gives up halfway.
_ODDS = {"rcm": 2.0, "clustered": 1.5}
_RESIZINGS = 8
_NOTICEABLE = 0.02  # a smaller part of the total is within the model's error
_WAITING_BOUND = 10  # an iteration this many times its kernel has time for factors


@dataclass(frozen=True)
class Workload:
    """What the search is to plan for."""

    matrix: RowSource
    network: LinkModel
    products: int
    exchange: str
    solving: bool  # whether the products may be a linear solver's
    products_at_stake: int  # those of a solve whose number depends on the cut
    seed: int
    nit: int | None


@dataclass(frozen=True)
class Trial:
    """A cut that was made, and its predicted time."""

    partition: Partition
    holders: Array
    layout: Layout
    total_s: float  # distribution and all products
    iteration_ratio: float  # to those that the team's contiguous cut needs
    missing_bytes: float

    @property
    def rank(self) -> tuple[float, float]:
        return self.missing_bytes, self.total_s


class Search:
    """The cuts tried so far, and what trying them has cost."""

    def __init__(self, job: Workload, pool: Pool) -> None:
        self._job, self._pool = job, pool
        self.spent_s = 0.0  # reference seconds of all cuts and counts so far
        self.trials: list[Trial] = []
        self._candidates = _candidates_for(job.matrix)

    @property
    def best(self) -> Trial:
        return min(self.trials, key=lambda trial: trial.rank)

    def bound_s(self, team: Team) -> float:
        """The total if the team's load were perfectly shared, and its peers swapped next to nothing."""
        ideal = self._ideal(team)
        return self._predict(with_traffic(ideal, np.ones(ideal.count), 2))[0]

    def could_win(self, forecast_s: float, cost_s: float = 0.0) -> bool:
        if not self.trials or self.best.missing_bytes:
            return True
        return forecast_s + cost_s / self._job.network.submitter.speed < self.best.total_s * (1 - _NOTICEABLE)

    def try_named(self, method: Method, team: Team) -> None:
        partition = self.cut(method, len(team.holders), None)
        self.trials.append(self._judge(partition, self.place(partition, team.by_number()), counted=True))

    def try_methods(self, team: Team) -> None:
        """Start from `contiguous`, and try each other method whose forecast repays it."""
        A, count = self._job.matrix, len(team.holders)
        partition = self._cut_to_fit("contiguous", team)
        holders = self.place(partition, team)
        is_counted = self._pool.spans_sites  # grouping them has counted the fragments' traffic
        self.trials.append(self._judge(partition, holders, counted=is_counted))
        seen = [self.trials[-1].layout]
        ideal, counting_s = self._ideal(team, partition), measuring_seconds(A.shape[0], A.nnz)

        def repays(method: str) -> bool:
            if self.best.missing_bytes:  # single rows pack more tightly than runs of them
                return method == "balanced"
            hoped = _forecast(method, ideal, seen)
            cost_s = counting_s + partition_seconds(method, A.shape[0], A.nnz, count, hoped.volume)
            cost_s *= _ODDS.get(method, 1.0)
            return self.could_win(0.0, cost_s) and self.could_win(self._predict(hoped, seen[0])[0], cost_s)

        # So far the traffic is only sampled. Counting it is itself a cost, which most jobs are spared.
        if ideal.count == 1 or not any(map(repays, self._candidates)):
            return
        if not is_counted:
            self.trials[-1] = self._judge(partition, holders, counted=True)
            seen[0] = self.trials[-1].layout
        for method in filter(repays, self._candidates):
            partition = self._cut_to_fit(method, team)
            if method == "clustered" and partition.is_contiguous:  # it found no structure, nor will it again
                self._candidates = ["balanced"]
                continue
            self.trials.append(
                self._judge(partition, self.place(partition, team), counted=True, first=seen[0])
            )
            if method == "rcm":
                seen.append(self.trials[-1].layout)

    def cut(self, method: Method, count: int, shares: Array | None) -> Partition:
        job = self._job
        partition = cut(job.matrix, count, method, speeds=shares, seed=job.seed, nit=job.nit)
        self.spent_s += cut_seconds(partition)
        return partition

    def place(self, partition: Partition, team: Team) -> Array:
        """Holders for fragments that stay as they are."""
        fits = not self._pool.overflow_bytes(partition, team.holders).any()
        return self._pool.regroup(partition, team.holders if fits else self._pool.pack(partition))

    def _cut_to_fit(self, method: str, team: Team) -> Partition:
        for _ in range(2 if method in ("hypergraph", "clustered") else _RESIZINGS):
            partition = self.cut(method, len(team.holders), None if team.even else team.shares)
            if not self._pool.overflow_bytes(partition, team.holders).any():
                break
            team = self._pool.shrink(team, partition)
        return partition

    def _judge(
        self, partition: Partition, holders: Array, counted: bool, first: Layout | None = None
    ) -> Trial:
        A = self._job.matrix
        if counted:
            self.spent_s += measuring_seconds(A.shape[0], A.nnz)
            layout = count_layout(partition, holders.tolist())
        else:
            layout = sample_layout(partition, holders.tolist())
        missing_bytes = float(self._pool.overflow_bytes(partition, holders).sum())
        return Trial(partition, holders, layout, *self._predict(layout, first), missing_bytes)

    def _ideal(self, team: Team, reached: Partition | None = None) -> Layout:
        """The best balance to hope for. If a cut `reached` much less, one long row may be the cause."""
        A = self._job.matrix
        peers, place = np.unique(team.holders, return_inverse=True)
        shares = np.bincount(place, team.shares)
        nnz = shares * A.nnz
        if reached is not None and (reached.loads > (1 + _NOTICEABLE) * team.shares * A.nnz).any():
            nnz[nnz.argmax()] = max(nnz.max(), reached.lower_bound)
        return blank_layout(A, peers, shares * A.shape[0], nnz)

    def _predict(self, layout: Layout, first: Layout | None = None) -> tuple[float, float]:
        """The seconds of distribution and the products, and its iterations over a `first` cut's."""
        job, ratio = self._job, 1.0
        model = CostModel(layout, job.network, guess_arithmetic(layout, job.products))
        if not job.solving:
            return model.distribute_s() + job.products * model.product_s(job.exchange), ratio
        solvers = suited_solvers("jacobi", job.network, symmetric=True)
        solver = max(solvers, key=lambda name: solver_named(name).cost.overlapped)  # the least hurt by delays
        step_s = iteration_seconds(model, solver, "jacobi", job.exchange)
        waits = step_s > _WAITING_BOUND * (model.multiply_s / model.speed).max()
        if waits and first is not None and first.volume and not job.network.one_machine:
            # The condition number grows with the coupling that the fragments' factors leave out.
            change = min(max(math.sqrt(layout.volume / first.volume), 0.25), 2.0) - 1
            ratio += change * job.products_at_stake / job.products
        return model.distribute_s() + ratio * job.products * step_s, ratio


def _candidates_for(A: RowSource) -> list[str]:
    """The methods to weigh after `contiguous`, in order."""
    if A.fits_whole:
        return _CANDIDATES
    if A.stride > 1 and A.nnz < A.shape[0]:  # an owner for each row would outweigh the matrix
        return []
    # A generator's rows are well numbered, and a peer can make a range of them without the others.
    if A.recipe is not None or 2 * clustering_bytes(A.shape) > available_memory_bytes():
        return ["balanced"]
    return ["clustered", "balanced"]


def _forecast(method: str, ideal: Layout, seen: list[Layout]) -> Layout:
    """The layout to expect of a method, from those of `contiguous` and, if it was tried, `rcm`."""
    if method == "balanced":
        return scattered(ideal)
    best = min(seen, key=lambda layout: layout.volume)
    ghosts, neighbours = best.volume / best.count, float(best.messages_in.mean())
    if method == "rcm":  # strips of a 2-D mesh, whose two borders are thicker if its rows are longer
        ghosts, neighbours = min(ghosts, math.sqrt(ideal.nnz.sum())), min(neighbours, 2)
    elif method == "clustered":  # lumps of a 3-D mesh
        ghosts, neighbours = min(ghosts, 6 * float(ideal.rows.mean()) ** (2 / 3)), min(neighbours, 8)
    elif len(seen) > 1 and best.volume > 0.9 * scattered(ideal).volume:  # `rcm` found no structure
        ghosts *= 0.9
    else:  # what it leaves of the traffic of public matrices, give or take a factor of 2
        ghosts *= 0.35 if best.count > 2 else 0.6
    hoped = with_traffic(ideal, np.full(ideal.count, ghosts), neighbours)
    if not np.array_equal(best.peers, ideal.peers):  # memory put the fragments elsewhere
        return hoped
    hoped = replace(hoped, rows=best.rows)  # none of them evens out the rows
    # With as many neighbours as before, the slowest link is likely to stay in use.
    return hoped if method != "hypergraph" else replace(hoped, senders=best.senders, receivers=best.receivers)
