"""A matrix that lives on the peers, as a SciPy `LinearOperator`."""

import json
import os
import weakref
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np
import scipy.sparse
import scipy.sparse.linalg

from peermv.arrays import Array
from peermv.atomic import replacing
from peermv.client.bridge import Bridge, Call
from peermv.coordinator import solving, spectra
from peermv.coordinator.job import Job
from peermv.coordinator.options import Watchers
from peermv.coordinator.solving import SolveResult
from peermv.coordinator.spectra import EigenResult
from peermv.coordinator.star import Operation
from peermv.errors import InputError, JobError
from peermv.matrices import check_vector_path, write_vectors
from peermv.partitioning import Partition

if TYPE_CHECKING:
    LinearOperator = scipy.sparse.linalg.LinearOperator[Any]
else:
    LinearOperator = scipy.sparse.linalg.LinearOperator

T = TypeVar("T")
Callback = Callable[[int, float], object]


class _Operator(LinearOperator):
    """A, Aᵀ or Aᴴ. It checks a vector before SciPy does, to name what is wrong with it."""

    def __init__(self, matrix: "DistributedMatrix | None", operation: Operation, job: Job) -> None:
        shape = job.matrix.shape
        super().__init__(job.matrix.dtype, shape if operation == "plain" else shape[::-1])
        self._other = matrix  # None on the matrix itself: a cycle would put off freeing it
        self._operation = operation

    @property
    def _matrix(self) -> Any:
        return self if self._other is None else self._other

    def dot(self, x: Any) -> Any:
        if isinstance(x, scipy.sparse.linalg.LinearOperator) or np.isscalar(x):
            return super().dot(x)
        return self._matmat(x)

    def matvec(self, x: Any) -> Any:
        return self._matmat(x)

    def matmat(self, X: Any) -> Any:
        return self._matmat(X)

    def _matmat(self, X: Any) -> Array:
        product: Array = self._matrix._multiply(X, self._operation)
        return product

    def _rmatmat(self, X: Any) -> Array:
        product: Array = self._adjoint() @ X
        return product

    _matvec, _rmatvec = _matmat, _rmatmat

    def _transpose(self) -> Any:
        return self._flipped("transposed", "adjoint") or _conjugate(self._matrix)

    def _adjoint(self) -> Any:
        return self._flipped("adjoint", "transposed") or _conjugate(self._matrix)

    def _flipped(self, operation: Operation, other: Operation) -> "_Operator | None":
        if self._operation == "plain":
            return _Operator(self._matrix, operation, self._matrix._job)
        return None if self._operation == other else self._matrix


def _conjugate(matrix: LinearOperator) -> Any:
    return scipy.sparse.linalg.LinearOperator(
        matrix.shape, lambda x: np.conj(matrix @ np.conj(x)), lambda y: matrix.T @ y, dtype=matrix.dtype
    )


class DistributedMatrix(_Operator):
    """`D @ x`, `D @ X`, `D.T @ y` and `D.H @ y` go through the coordinator. The other calls run on the peers."""

    def __init__(self, network: object, bridge: Bridge, job: Job) -> None:
        super().__init__(None, "plain", job)
        self._network = network  # stays open for as long as a matrix uses it
        self._bridge = bridge
        self._job = job
        self._result: dict[str, Any] = {}
        self._finalizer = weakref.finalize(self, bridge.call_soon, job.close)

    @property
    def partition(self) -> Partition:
        return self._job.partition

    @property
    def peers_in_use(self) -> int:
        return self._job.status().peers

    def _multiply(self, x: Any, operation: Operation) -> Array:
        length = self.shape[operation == "plain"]
        x = np.asarray(x.toarray() if scipy.sparse.issparse(x) else x)
        if x.dtype.kind not in "biufc":
            raise InputError(f"A vector must hold numbers, and this one holds {x.dtype}.")
        if x.ndim not in (1, 2) or len(x) != length:
            raise InputError(f"This product needs a vector of length {length:,}, not one of shape {x.shape}.")
        dtype = np.result_type(self._job.matrix.dtype, x.dtype)
        if dtype.char not in "fdFD":
            dtype = np.dtype(np.complex128 if dtype.kind == "c" else np.float64)
        if not x.size:
            return np.empty((self.shape[operation != "plain"], 0), dtype)
        vectors = x.astype(dtype, copy=False)
        if x.ndim == 2 and x.shape[1] == 1:
            return self._multiply(vectors[:, 0], operation)[:, np.newaxis]
        return self._perform("multiply", partial(self._job.multiply, vectors, operation))

    def power(self, x: Any, count: int, *, callback: Callback | None = None) -> Array:
        """A^count x, in double precision."""
        return self._perform("power", partial(spectra.power, self._job, x, count), callback)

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
        checkpoint: str | os.PathLike[str] | None = None,
    ) -> SolveResult:
        """Solve A x = b until ‖b − A x‖ ≤ rtol ‖b‖. `b` may have many columns.

        Without convergence the result holds the best x, and `reason` says why. `callback(iteration, residual)`
        is called in this thread, a little behind the peers. `checkpoint` names a file that keeps the current x.
        """
        path = None if checkpoint is None else Path(checkpoint)
        if path is not None:
            check_vector_path(path)
        options: dict[str, Any] = {"solver": solver, "preconditioner": preconditioner, "rtol": rtol, "x0": x0}
        call = partial(solving.solve, self._job, b, maxiter=maxiter, **options)
        result = self._perform("solve", call, callback, path)
        if path is not None:
            write_vectors(path, result.x)
        self._keep(result, "solver", "preconditioner", "converged", "iterations", "residual", "reason")
        return replace(result, seconds=self._job.seconds, recoveries=self._job.recoveries)

    def eigen(
        self,
        k: int | None = None,
        which: str = "largest",
        *,
        rtol: float = 1e-8,
        maxiter: int | None = None,
        callback: Callback | None = None,
    ) -> EigenResult:
        """`k` extreme eigenpairs of a symmetric or Hermitian matrix (3 by default), or another's dominant one."""
        call = partial(spectra.eigen, self._job, k=k, which=which, rtol=rtol, maxiter=maxiter)
        result = self._perform("eigen", call, callback)
        self._keep(result, "values", "residuals", "converged", "iterations", "reason")
        return replace(result, seconds=self._job.seconds, recoveries=self._job.recoveries)

    def pagerank(
        self,
        damping: float = 0.85,
        *,
        rtol: float = 1e-10,
        maxiter: int | None = None,
        callback: Callback | None = None,
    ) -> Array:
        """Each node's rank, where A[i, j] is the weight of a link from i to j. The ranks sum to 1."""
        call = partial(spectra.pagerank, self._job, damping=damping, rtol=rtol, maxiter=maxiter)
        result = self._perform("pagerank", call, callback)
        self._keep(result, "converged", "iterations", "reason")
        if not result.converged:
            raise JobError(f"PageRank didn't converge: {result.reason}")
        return result.ranks

    def report(self) -> dict[str, Any]:
        """What every `auto` became, and what the last call cost and found. It works after closing too."""

        async def report() -> dict[str, Any]:
            return self._job.report()

        return (self._bridge.run(report) if self._bridge.is_open else self._job.report()) | self._result

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the timeline that `distribute(..., trace=True)` has kept, for Perfetto."""
        trace = self._job.trace()
        if not any(event["ph"] == "X" for event in trace["traceEvents"]):
            raise InputError("No timeline was kept. Distribute the matrix with trace=True.")
        with replacing(Path(path)) as file:
            file.write(json.dumps(trace).encode())

    def close(self) -> None:
        """Free the fragments on the peers."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _keep(self, result: object, *names: str) -> None:
        self._result = {name: np.asarray(getattr(result, name)).tolist() for name in names}

    def _perform(
        self,
        activity: str,
        work: Callable[[], Awaitable[T]],
        callback: Callback | None = None,
        path: Path | None = None,
    ) -> T:
        call, self._result = Call(self._bridge), {}

        def on_step(iteration: int, residual: float) -> None:
            assert callback is not None
            call.hand_back(partial(callback, iteration, residual))

        watchers = Watchers(None if callback is None else on_step, path)
        return call.run(lambda: self._job.perform(activity, work, watchers))
