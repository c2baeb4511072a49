"""The Arnoldi runs of one eigenproblem, and the measures that its answers are held to."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np
from msgspec import structs

from peermv.arrays import EPSILON, Array
from peermv.coordinator.run_order import RunOrder
from peermv.drivers.causes import CROWDED
from peermv.drivers.checked_runs import PEERS_SHARE, A, CheckedRuns
from peermv.drivers.eigen.pairs import Eigenproblem, Pairs, measured
from peermv.drivers.eigen.penalties import PenaltyRows
from peermv.solvers.arnoldi import MAX_BASIS_SIZE
from peermv.solvers.eigen_residuals import rounding_share
from peermv.solvers.krylov_schur import START, KrylovSchurSpec
from peermv.solvers.monitor import STAGNATION
from peermv.solvers.ritz import VECTORS
from peermv.solvers.state import State

RIVALS = 4
FINEST_RESIDUAL = 1e-13
LEFT_ACCURACY = 1e-3
LOOSE_RTOL = 1e-6
DEFECTIVE_MARGIN = 10  # a value that was split from a Jordan block is off by several estimates

_BASIS_SIZES = (40, 160, 640)  # for one value; each is tried when the one before stalls
_BASIS_PER_VALUE = 3  # for each further one
_LARGER_BASIS_BYTES = 2**28  # on all peers together
_ERROR_OF_A_ZERO = 1e-10  # of the terms that cancel in it
_LEAST_ERROR_OF_A_ZERO = 1e-12  # of a usual row, for a zero on empty ones, such as absorbing states


class ArnoldiRuns:
    """They share the scaling of penalty rows, and the size of basis that has proved necessary."""

    def __init__(self, runs: CheckedRuns, problem: Eigenproblem) -> None:
        self._runs, self._problem, self._summary = runs, problem, problem.summary
        self.penalties = PenaltyRows(problem.summary, problem.which, problem.count)
        self.least_scale = rounding_share(problem.rtol) * self.penalties.usual_size
        rows, more = self._summary.rows, _BASIS_PER_VALUE * (problem.count - 1)
        room = _LARGER_BASIS_BYTES // (rows * self._summary.dtype.itemsize)
        first, *larger = (min(size + more, MAX_BASIS_SIZE) for size in _BASIS_SIZES)
        self._basis_sizes = [first, *(size for size in larger if size <= room and size < 4 * rows)]

    async def run(
        self,
        rtol: float,
        start: Array | None,
        check: Callable[[State], A],
        *,
        count: int = 1,
        rivals: int = 0,
        targets: Iterable[complex] = (),
        floor: float | None = None,
        locked: Array | None = None,
        transposed: bool = False,
    ) -> tuple[A, str]:
        """As `KrylovSchurSpec` describes, and with a larger basis if the peers stall."""
        problem, is_complex = self._problem, self._summary.dtype.kind == "c"
        spec = KrylovSchurSpec(
            rtol=float(PEERS_SHARE * rtol),
            last_iteration=self._runs.last_iteration,
            matrix_norm=self.penalties.matrix_norm,
            is_complex=is_complex,
            seed=problem.seed,
            count=count,
            which=problem.which,
            least_scale=self.least_scale,
            rivals=rivals,
            targets=tuple((float(target.real), float(target.imag)) for target in targets),
            floor=floor,
            locked=0 if locked is None else locked.shape[1],
            transposed=transposed,
        )
        optional = {"row_factors": self.penalties.factors, "locked": locked}
        inputs = {name: one for name, one in optional.items() if one is not None and one.size}
        vectors = {} if start is None else {START: np.ascontiguousarray(start if is_complex else start.real)}
        while True:
            size, *larger = self._basis_sizes
            spec = structs.replace(spec, basis_size=size, patience=8 * size if larger else problem.patience)
            order = RunOrder("krylov_schur", spec, inputs)
            answer, cause = await self._runs.run(
                order, vectors, check, max(rtol, problem.rtol), products=4 * count
            )
            if cause != STAGNATION or not larger or not self._runs.may_go_on:
                return answer, CROWDED if cause == STAGNATION else cause
            self._basis_sizes = larger

    def transposed_product(self, z: Array) -> Array:
        return self._summary.adjoint_product(z.conj()).conj()

    def images(self, basis: Array, *, transposed: bool = False) -> Array:
        """Each column times the matrix that the peers work on."""
        multiply = self.transposed_product if transposed else self._summary.product
        images = np.column_stack([multiply(column) for column in basis.T])
        return images if self.penalties.factors is None else images * self.penalties.factors[:, None]

    def projected(self, basis: Array, *, transposed: bool = False) -> Array:
        return np.asarray(basis.conj().T @ self.images(basis, transposed=transposed))

    def measured(self, values: Array, vectors: Array, *, transposed: bool = False) -> Pairs:
        """Pairs of the matrix itself, from those of the peers. They are real if they can be."""
        if self._summary.dtype.kind != "c" and not values.imag.any():
            values, vectors = values.real, vectors.real
        multiply = self.transposed_product if transposed else self._summary.product
        pairs = measured(values, self.penalties.restored(values, vectors, multiply), self._problem, multiply)
        # A Krylov basis carries the rounding of the usual rows into the small ones.
        return replace(pairs, residuals=np.minimum(pairs.residuals, pairs.norms / self.least_scale))

    def error(self, residual_norm: float, x: Array, z: Array) -> float:
        """An estimate for the value whose right and left unit vectors these are."""
        terms = np.abs(z) @ self._summary.absolute_product(np.abs(x))
        return float((residual_norm + EPSILON * terms) / abs(z @ x))

    def negligible_misfits(self, pairs: Pairs) -> Array:
        """Of left vectors. A loose rtol excuses no more, or a Jordan block would pass for a normal matrix."""
        return self._errors_within(min(self._problem.rtol, LOOSE_RTOL), pairs)

    def bearable_errors(self, pairs: Pairs) -> Array:
        return self._errors_within(self._problem.rtol, pairs)

    def _errors_within(self, rtol: float, pairs: Pairs) -> Array:
        magnitudes, zero = np.abs(pairs.values), self._problem.largest_zero
        least = _LEAST_ERROR_OF_A_ZERO * self.penalties.usual_size
        of_a_zero = np.maximum(_ERROR_OF_A_ZERO * pairs.sizes, least * (magnitudes <= least))
        of_a_zero = np.minimum(of_a_zero, np.where(magnitudes <= zero, zero, 1e-4 * zero))
        return np.asarray(np.maximum(max(rtol, min(100 * rtol, 1e-6)) * magnitudes, of_a_zero))


def hidden_error(misfit: float, residual_norm: float) -> float:
    """Of a Jordan block so weakly coupled that it shows in a left vector's misfit, and not in the cosine.

    A normal matrix's misfit equals its right residual, so only the excess counts.
    """
    return DEFECTIVE_MARGIN * max(misfit - residual_norm, 0.0)


def bearable_misfit(bearable_error: float, residual_norm: float) -> float:
    """The most whose hidden error is bearable."""
    return float(min(residual_norm + bearable_error / DEFECTIVE_MARGIN, bearable_error))


def schur_vectors(state: State, rows: int) -> Array:
    """Those of a result or, if the peers were lost or faulty, any that have unit length."""
    if VECTORS in state and state[VECTORS].size and np.isfinite(state[VECTORS]).all():
        return np.asarray(state[VECTORS])
    if START in state and 0 < (length := np.linalg.norm(state[START])) < np.inf:
        return np.asarray(state[START][:, None] / length)
    return np.eye(rows, 1)
