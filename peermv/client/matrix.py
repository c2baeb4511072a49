"""A matrix that lives on the peers, as a SciPy `LinearOperator`."""

import json
import os
import weakref
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from peermv.arrays import Array, checked_vectors, product_type
from peermv.atomic import removing_drafts_on_signals, replacing
from peermv.checks import whole_number
from peermv.client.bridge import Bridge, Call
from peermv.client.operator import CheckedOperator
from peermv.client.vector_files import check_destination, loaded_if_named, opened_if_named, written
from peermv.coordinator.job import Job
from peermv.coordinator.scatter_gather import Operation
from peermv.drivers.checkpoint_file import CheckpointFile
from peermv.drivers.eigen import EigenResult, eigen
from peermv.drivers.integers import require_exact
from peermv.drivers.least_squares import LeastSquaresResult, lstsq
from peermv.drivers.own import RunResult, run_own
from peermv.drivers.pagerank import pagerank
from peermv.drivers.power import power
from peermv.drivers.runner import JobRunner
from peermv.drivers.solve import SolveResult
from peermv.drivers.solve.flipping import solve_flipped
from peermv.drivers.svd import SvdResult, svd
from peermv.errors import InputError, JobError
from peermv.matrices import source_of
from peermv.matrices.dask_rows import DaskPeers
from peermv.matrices.flipped_rows import Flip
from peermv.matrices.row_source import with_new_values
from peermv.partitioning import Partition
from peermv.scratch import in_memory_if_it_fits
from peermv.solvers.descriptor import MAX_ITERATIONS

T = TypeVar("T")
Timed = TypeVar("Timed", SolveResult, LeastSquaresResult, EigenResult, SvdResult, RunResult)
Callback = Callable[[int, float], object]


class DistributedMatrix(CheckedOperator):
    """A matrix whose fragments are on peers. `Network.distribute` gives one.

    `D @ x`, `D @ X`, `D.T @ y` and `D.H @ y` pass through this program. The other calls stay on the peers.
    Their `callback(iteration, residual)` runs in the caller's thread, a little behind the peers.
    """

    def __init__(
        self, network: object, bridge: Bridge, job: Job, dask_peers: DaskPeers | None = None
    ) -> None:
        super().__init__(job.summary.source.dtype, job.summary.shape)
        self._network = network  # stays open for as long as a matrix uses it
        self._bridge = bridge
        self._job = job
        self._dask_peers = dask_peers
        self._result: dict[str, Any] = {}
        self._copies_results = True  # a command only writes them out, and leaves long ones on disk
        self._finalizer = weakref.finalize(self, bridge.call_soon, job.close)

    @property
    def partition(self) -> Partition:
        """The cut in use, as `peermv.partition` gives it."""
        return self._job.partition

    @property
    def peers_in_use(self) -> int:
        """How many peers hold fragments now."""
        return self._job.status().peers

    def _product(self, x: Array, transposed: bool, conjugated: bool) -> Array:
        if conjugated and not transposed:
            return self._product(x.conj(), False, False).conj()
        if not x.size:
            return np.empty((self.shape[transposed], 0), product_type(self.dtype, x.dtype))
        if self._job.summary.source.holds_integers:
            require_exact(self._job.summary, x, transposed=transposed)
        operation: Operation = "adjoint" if conjugated else "transposed" if transposed else "plain"

        def multiply() -> Awaitable[Array]:
            dtype = product_type(self._job.summary.source.dtype, x.dtype)
            return self._job.products.multiply(x.astype(dtype, copy=False), operation)

        return self._handed_over(self._perform("multiply", multiply))

    def power(self, x: Any, count: int, *, callback: Callback | None = None) -> Array:
        """A^count x in double precision, for a vector `x` or each column of a block.

        >>> y = D.power(x, 50)
        """
        if self._job.summary.source.holds_integers and self.shape[0] == self.shape[1]:
            require_exact(
                self._job.summary, checked_vectors("x", x, self.shape[0]), whole_number("The power", count)
            )
        return self._handed_over(
            self._perform("power", lambda: power(JobRunner(self._job), x, count), callback)
        )

    def solve(
        self,
        b: Any,
        solver: str = "auto",
        preconditioner: str = "auto",
        rtol: float = 1e-8,
        maxiter: int | None = None,
        x0: Any = None,
        callback: Callback | None = None,
        *,
        atol: float = 0.0,
        modes: Any = None,
        checkpoint: str | os.PathLike[str] | None = None,
        out: str | os.PathLike[str] | None = None,
        transpose: bool = False,
        conjugate: bool = False,
    ) -> SolveResult:
        """Solve A x = b. Without convergence the result is false and holds the best x, and `reason` says why.

        Args:
            b: A vector, a block of columns, or the name of a file that holds them. So are `x0` and `modes`.
                Columns move together, and each stops by its own residual.
            solver, preconditioner: Names, or "auto" to choose by predicted time and to fall back on others.
            rtol: Stop when ‖b − A x‖ ≤ rtol ‖b‖, also with each row scaled to its own size.
            maxiter: The most iterations for each column. By default ten times the rows, and at least 10,000.
            x0: Where to start. By default at this problem's checkpoint, or at zero.
            callback: Is called with each iteration and its residual.
            atol: Stop when ‖b − A x‖ ≤ atol, too.
            modes: For multigrid: vectors that A nearly annihilates, such as rigid-body motions, as columns.
            checkpoint: A file that keeps the current x. Another problem's unfinished one is refused.
            out: A file to write x to. If it is a .npy, the result's x maps it, read-only.
            transpose, conjugate: Of A. `D.T.solve` sets the first, and `D.H.solve` both.

        >>> if result := D.solve(b, rtol=1e-10):
        ...     print(result.x, result.iterations)
        """
        if out is not None:
            check_destination(out, b)
        b, x0, modes = (opened_if_named(one, self.shape[0]) for one in (b, x0, modes))
        file = checkpoint
        if file is not None and not isinstance(file, CheckpointFile):
            file = CheckpointFile(file, self._job.summary.source, b, flip=Flip(transpose, conjugate))
        if file is not None and x0 is None:
            x0 = file.saved_start()
        options: dict[str, Any] = {"solver": solver, "preconditioner": preconditioner, "rtol": rtol, "x0": x0}
        options |= {"atol": atol, "maxiter": maxiter, "modes": modes, "checkpoint": file}
        options |= {"transpose": transpose, "conjugate": conjugate}
        with removing_drafts_on_signals():
            job = self._job
            result = self._perform("solve", lambda: solve_flipped(JobRunner(job), b, **options), callback)
        if file is not None:
            file.finish(result.x, result.converged)
        self._keep(result, "solver", "preconditioner", "converged", "iterations", "residual", "reason")
        result = replace(result, x=self._handed_over(result.x) if out is None else written(out, result.x))
        return self._with_costs(result)

    def lstsq(
        self,
        b: Any,
        damp: float = 0.0,
        rtol: float = 1e-8,
        maxiter: int | None = None,
        x0: Any = None,
        callback: Callback | None = None,
        *,
        out: str | os.PathLike[str] | None = None,
    ) -> LeastSquaresResult:
        """The x that minimizes ‖A x − b‖² + damp² ‖x‖², for any shape and rank. Of many, it is the shortest.

        Args:
            b, maxiter, callback, out: As for `solve`.
            damp: Keeps x small, which steadies a problem whose data are noisy.
            rtol: Stop when ‖b − A x‖ ≤ rtol ‖b‖, or when that residual is so nearly orthogonal to A.
            x0: Where to start. Of many x, the result is then the nearest to it.

        >>> x = D.lstsq(b, damp=0.1).x
        """
        if out is not None:
            check_destination(out, b)
        b, x0 = opened_if_named(b, self.shape[0]), opened_if_named(x0, self.shape[1])
        call = partial(lstsq, b=b, damp=damp, rtol=rtol, maxiter=maxiter, x0=x0)
        result = self._perform("lstsq", lambda: call(JobRunner(self._job)), callback)
        self._keep(
            result, "solver", "preconditioner", "converged", "iterations", "residual", "optimality", "reason"
        )
        result = replace(result, x=self._handed_over(result.x) if out is None else written(out, result.x))
        return self._with_costs(result)

    def svd(
        self,
        k: int | None = None,
        *,
        rtol: float = 1e-8,
        maxiter: int | None = None,
        callback: Callback | None = None,
    ) -> SvdResult:
        """The largest singular values, with their vectors. The result is false unless they converged.

        Args:
            k: How many: by default 5, and at most the shorter side's length.
            rtol: Stop when each ‖A v − σ u‖ and ‖Aᴴ u − σ v‖ is at most rtol σ, as far as rounding allows.
            maxiter, callback: As for `eigen`.

        >>> s = D.svd(k=5)
        >>> nearest_of_rank_5 = (s.left * s.values) @ s.right.conj().T
        """
        call = partial(svd, k=k, rtol=rtol, maxiter=maxiter)
        result = self._perform("svd", lambda: call(JobRunner(self._job)), callback)
        self._keep(result, "values", "residuals", "converged", "iterations", "reason")
        result = replace(result, left=self._handed_over(result.left), right=self._handed_over(result.right))
        return self._with_costs(result)

    def eigen(
        self,
        k: int | None = None,
        which: str = "largest",
        *,
        M: Any = None,
        v0: Any = None,
        modes: Any = None,
        rtol: float = 1e-8,
        maxiter: int | None = None,
        callback: Callback | None = None,
    ) -> EigenResult:
        """Extreme eigenpairs of A v = λ v, or of A v = λ M v. The result is false unless they converged.

        Args:
            k: How many: by default 3 of a symmetric or Hermitian matrix. Of any other, by default 1.
            which: "largest" or "smallest" by real part, or "magnitude".
            M: A mass matrix or its file, for a symmetric or Hermitian A. It must be so too, and positive
                definite. The vectors are then M-orthonormal.
            v0: A guess at one vector, a block with a guess in each column, or the name of a file of them.
            modes: As for `solve`. Rigid-body motions speed up a structure's lowest values.
            rtol: Stop when each ‖A v − λ M v‖ ≤ rtol ‖λ M v‖, as far as rounding allows.
            maxiter: The most iterations. By default ten times the rows, and at least 10,000.
            callback: Is called with each iteration and its residual.

        >>> lowest = D.eigen(3, "smallest").values
        >>> hertz = np.sqrt(D.eigen(6, "smallest", M=M).values) / (2 * np.pi)
        """
        M, v0, modes = loaded_if_named(M), *(opened_if_named(one, self.shape[0]) for one in (v0, modes))
        call = partial(eigen, k=k, which=which, M=M, v0=v0, modes=modes, rtol=rtol, maxiter=maxiter)
        result = self._perform("eigen", lambda: call(JobRunner(self._job)), callback)
        self._keep(result, "values", "residuals", "errors", "converged", "iterations", "reason")
        return self._with_costs(result)

    def pagerank(
        self,
        damping: float = 0.85,
        *,
        personalization: Any = None,
        rtol: float = 1e-10,
        maxiter: int | None = None,
        callback: Callback | None = None,
    ) -> Array:
        """Each node's rank, where A[i, j] is the weight of a link from i to j. The ranks sum to 1.

        Args:
            damping: The chance of following a link.
            personalization: A weight for each row, as an array, a vector's file or a dict from some rows.
                Jumps land in proportion to it, also from nodes without links. By default all are alike.
            rtol: Stop when the ranks change by at most this in all.
            maxiter: The most iterations. Without convergence it raises `JobError`.
            callback: Is called with each iteration and its change.

        >>> best = D.pagerank().argmax()
        >>> near_first = D.pagerank(personalization={0: 1})
        """
        weights = opened_if_named(personalization, self.shape[0])
        call = partial(pagerank, damping=damping, personalization=weights, rtol=rtol, maxiter=maxiter)
        result = self._perform("pagerank", lambda: call(JobRunner(self._job)), callback)
        self._keep(result, "converged", "iterations", "reason")
        if not result.converged:
            raise JobError(f"PageRank didn't converge: {result.reason}")
        return self._handed_over(result.ranks)

    def run(
        self,
        function: Callable[..., Any],
        state: Mapping[str, Any],
        /,
        *,
        callback: Callback | None = None,
        **parameters: Any,
    ) -> RunResult:
        """Run your own iteration on every peer's rows, with checkpoints and recovery.

        Args:
            function: An async generator `f(A, state, **parameters)` that yields once an iteration. It awaits
                `A.multiply`, `A.multiply_adjoint` and `A.sum`. After a fault it is called again, with the
                state as it was at some earlier yield.
            state: Arrays, of which each peer gets its rows, and numbers that are the same on all peers.
            callback: Is called with each iteration and the number that it yielded.
            parameters: Go to every peer whole, but a SciPy sparse matrix is shared out, and works like `A`.

        >>> async def smooth(A, state, *, steps):
        ...     while state["done"] < steps:
        ...         state["x"] -= 0.2 * await A.multiply(state["x"])
        ...         state["done"] += 1
        ...         yield
        >>> x = D.run(smooth, {"x": x, "done": 0}, steps=50).state["x"]
        """
        return self._run_at_most(MAX_ITERATIONS, function, state, parameters, callback)

    def _run_at_most(
        self,
        iterations: int,
        function: Callable[..., Any],
        state: Mapping[str, Any],
        parameters: dict[str, Any],
        callback: Callback | None = None,
    ) -> RunResult:
        """For sweeps. As an argument of `run`, the limit would take a keyword away from users' functions."""
        call = partial(run_own, self._job, function, state, parameters, iterations)
        result = self._perform("run", call, callback)
        self._keep(result, "iterations")
        state = {
            name: self._handed_over(one) if isinstance(one, np.ndarray) else one
            for name, one in result.state.items()
        }
        result = replace(result, state=state)
        return self._with_costs(result)

    def update(self, A: Any) -> None:
        """Give the matrix the values of `A`, which must store the same entries. Only values travel.

        `A` is of any kind that `distribute` takes.
        The cut and the halos stay. Formats, factors and the test of symmetry follow the new values.

        >>> D.update(jacobian(x))
        >>> x -= D.solve(f(x)).x
        """
        given = source_of(A, copy=False, dask_peers=self._dask_peers)
        try:
            source = with_new_values(self._job.summary.source, given)
        except BaseException:
            given.close()
            raise

        async def update() -> None:
            try:
                await self._job.update(source)
            finally:  # an interrupted update is finished by the next call
                self.dtype = self._job.summary.source.dtype

        self._perform("update", update)

    def report(self) -> dict[str, Any]:
        """What every `auto` became, and what the last call cost and found. It works after closing too.

        >>> D.report()["bytes_sent"]
        """

        async def report() -> dict[str, Any]:
            return self._job.report()

        return (self._bridge.run(report) if self._bridge.is_open else self._job.report()) | self._result

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write to `path` the timeline that `distribute(..., trace=True)` has kept, for Perfetto.

        >>> D.save_trace("timeline.json")
        """
        trace = self._job.trace()
        if not any(event["ph"] == "X" for event in trace["traceEvents"]):
            raise InputError("No timeline was kept. Distribute the matrix with trace=True.")
        with replacing(Path(path)) as file:
            file.write(json.dumps(trace).encode())

    def close(self) -> None:
        """Free the fragments on the peers. Leaving a `with` block does so too.

        >>> D.close()
        """
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _handed_over(self, array: Array) -> Array:
        return in_memory_if_it_fits(array) if self._copies_results else array

    def _keep(self, result: object, *names: str) -> None:
        self._result = {name: np.asarray(getattr(result, name)).tolist() for name in names}

    def _with_costs(self, result: Timed) -> Timed:
        costs = self._job.last_call
        return replace(result, seconds=costs.seconds, recoveries=costs.recoveries)

    def _perform(
        self, activity: str, work: Callable[[], Awaitable[T]], callback: Callback | None = None
    ) -> T:
        if callback is not None and not callable(callback):
            raise InputError("callback must be a function that takes the iteration and the residual.")
        call, self._result = Call(self._bridge), {}

        def on_step(iteration: int, residual: float) -> None:
            assert callback is not None
            call.hand_back(partial(callback, iteration, residual))

        return call.run(lambda: self._job.perform(activity, work, None if callback is None else on_step))
