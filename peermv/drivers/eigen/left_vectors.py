"""The errors of several eigenvalues, from left vectors Z that are dual to the right ones: Zᵀ X is diagonal.

So copies of a value are only sure if their vectors are independent.
"""

import math
from functools import partial

import numpy as np

from peermv.arrays import Array
from peermv.drivers.causes import SENSITIVE, UNCONFIRMED
from peermv.drivers.checked_runs import CheckedRuns
from peermv.drivers.eigen.arnoldi_runs import (
    DEFECTIVE_MARGIN,
    FINEST_RESIDUAL,
    LEFT_ACCURACY,
    ArnoldiRuns,
    bearable_misfit,
    hidden_error,
)
from peermv.drivers.eigen.pairs import Pairs, norm
from peermv.drivers.eigen.subspaces import Locked, mixture
from peermv.matrices.summary import MatrixSummary
from peermv.solvers.monitor import CONVERGED, MAXITER
from peermv.solvers.restarts import nearest_first
from peermv.solvers.ritz import MAX_EIGENPAIRS

_FIRST_GOAL = 1e-7


class LeftVectors:
    """Finds the left invariant subspace that belongs to a right one."""

    def __init__(self, runs: CheckedRuns, arnoldi: ArnoldiRuns, summary: MatrixSummary) -> None:
        self._runs, self._arnoldi, self._summary = runs, arnoldi, summary
        self._found: list[Array] = []  # the last subspace, which may serve more accurate right vectors too

    async def errors(self, basis: Array, right: Pairs) -> tuple[Array, str]:
        """An estimate for each value, and the cause to give if that is too much. `basis` spans them."""
        estimate, products = partial(self._estimates, right), 4 * len(right.values)
        # These serve normal matrices, complex symmetric ones, and any whose values are all wanted.
        for guess in [basis.conj(), *([basis] if np.iscomplexobj(basis) else []), *self._found]:
            errors = await self._runs.compute(products, partial(estimate, guess))
            if np.isfinite(errors).all():
                return errors, SENSITIVE
        needed = float(self._arnoldi.bearable_errors(right).min() / DEFECTIVE_MARGIN / 4)
        scale = max(float(np.abs(right.values).min()), self._arnoldi.least_scale)
        for goal in (min(_FIRST_GOAL, max(needed / scale, FINEST_RESIDUAL)), FINEST_RESIDUAL):
            left, cause = await self._subspace(goal, basis, right)
            if cause != CONVERGED:
                return errors, cause
            self._found = [left]
            errors = await self._runs.compute(products, partial(estimate, left))
            if np.isfinite(errors).all():
                return errors, SENSITIVE
        return await self._runs.compute(products, partial(estimate, left, is_finest=True)), SENSITIVE

    async def _subspace(self, goal: float, basis: Array, right: Pairs) -> tuple[Array, str]:
        """Each run finds one copy of every value that still lacks a left vector."""
        locked, blurs = Locked.nothing(self._summary), self._arnoldi.bearable_errors(right)
        while (done := len(locked.values)) < basis.shape[1]:
            if not self._runs.may_go_on:
                return locked.basis, MAXITER
            lacking = nearest_first(right.values, locked.values)[done:] if done else np.arange(len(blurs))
            values = right.values[lacking]
            is_copy = np.tril(np.abs(values[:, None] - values) <= blurs[lacking], -1).any(axis=1)
            # Where a value has more copies than are wanted, this start leads to those that match.
            unmatched = np.linalg.svd(locked.basis.T @ basis).Vh[done:].T if done else np.eye(len(blurs))
            locked, cause = await self._arnoldi.run(
                goal,
                mixture(basis.conj() @ unmatched, basis.dtype),
                partial(locked.extended, self._arnoldi, transposed=True),
                count=min(int((~is_copy).sum()), MAX_EIGENPAIRS),
                targets=values[~is_copy],
                locked=locked.basis,
                transposed=True,
            )
            if cause not in (CONVERGED, UNCONFIRMED):
                return locked.basis, cause
        return locked.basis, CONVERGED

    def _estimates(self, right: Pairs, left: Array, is_finest: bool = False) -> Array:
        """Infinite for a value whose vector in `left` isn't accurate enough to give the true cosine.

        No finer run removes the misfit within `left`, which is about the value's own error. Unlike the rest
        of the misfit, it doesn't falsify the cosine.
        """
        arnoldi, errors = self._arnoldi, np.full(len(right.values), math.inf)
        dual, negligible = self._dual(right, left), arnoldi.negligible_misfits(right)
        bearable = arnoldi.bearable_errors(right)
        dual = arnoldi.penalties.restored(right.values, dual, arnoldi.transposed_product)
        for at, (value, x, z) in enumerate(zip(right.values, right.vectors.T, dual.T, strict=True)):
            z /= np.linalg.norm(z)
            misfit, skew = (arnoldi.transposed_product(one) - value * one for one in (z, x.conj()))
            enough = max(LEFT_ACCURACY * min(norm(skew), abs(value)), negligible[at]) * abs(z @ x)
            if norm(misfit) < min(enough, bearable_misfit(bearable[at], right.norms[at])):
                errors[at] = max(
                    arnoldi.error(right.norms[at], x, z), hidden_error(norm(misfit), right.norms[at])
                )
            elif is_finest and norm(misfit - left @ (left.conj().T @ misfit)) < enough:
                errors[at] = DEFECTIVE_MARGIN * max(arnoldi.error(right.norms[at], x, z), norm(misfit))
        return errors

    def _dual(self, right: Pairs, left: Array) -> Array:
        """Rounding may have paired a value with an unwanted copy. Each vector takes what it needs of that."""
        products = right.vectors.T @ left
        dual: Array = left @ np.linalg.pinv(products, rcond=1e-300)
        spare = left @ np.linalg.svd(products).Vh[len(products) :].conj().T
        if spare.size:
            images, bearable = (
                self._arnoldi.images(spare, transposed=True),
                self._arnoldi.bearable_errors(right),
            )
            for value, z, noise in zip(right.values, dual.T, bearable, strict=True):
                misfit = self._arnoldi.images(z[:, None], transposed=True)[:, 0] - value * z
                directions, sizes, weights = np.linalg.svd(images - value * spare, full_matrices=False)
                shares = np.where(sizes > noise, directions.conj().T @ misfit / sizes, 0)
                z -= spare @ (weights.conj().T @ shares)
        return dual
