"""Several eigenpairs of a matrix that isn't Hermitian, with each value as often as it occurs.

A run finds one copy of each value that it is asked for, and their Schur vectors are locked. Runs from new
random starts then look for what is left, until one shows that nothing is ahead of the last wanted value.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from peermv.arrays import EPSILON, Array
from peermv.drivers.causes import CROWDED, SENSITIVE, UNCONFIRMED
from peermv.drivers.checked_runs import CheckedRuns
from peermv.drivers.eigen.arnoldi_runs import FINEST_RESIDUAL, RIVALS, ArnoldiRuns
from peermv.drivers.eigen.left_vectors import LeftVectors
from peermv.drivers.eigen.pairs import Eigenproblem, Pairs
from peermv.drivers.eigen.subspaces import Locked, eigenpairs, mixture
from peermv.solvers.arnoldi import MAX_BASIS_SIZE
from peermv.solvers.monitor import CONVERGED, MAXITER
from peermv.solvers.restarts import schur_subspace
from peermv.solvers.ritz import merits, ranked, scores

_ROUNDS = 3  # of making the vectors more accurate
_FIRST_GOAL = 0.1  # of rtol, since an eigenvector collects the residuals of the Schur vectors before it
_COARSEST_GOAL = 1e-7  # that still tells close values and copies apart
_NEAR_TIE = 100  # times the goal: a value so close behind the last wanted one is found, not ruled out
_TIE = 0.01  # times the goal


class SeveralSearch:
    """Finds the right vectors, then the left ones, and again with a finer goal if a value is unsure."""

    def __init__(self, runs: CheckedRuns, problem: Eigenproblem) -> None:
        self._runs, self._problem = runs, problem
        self._arnoldi = ArnoldiRuns(runs, problem)
        self._left = LeftVectors(runs, self._arnoldi, problem.summary)

    async def pairs(self) -> tuple[Pairs, str]:
        """The pairs, and "converged" or why they aren't claimed."""
        problem = self._problem
        rtol, start = max(problem.rtol, EPSILON), problem.start
        goal = max(min(_FIRST_GOAL * rtol, _COARSEST_GOAL), EPSILON)
        best: tuple[Pairs, str] | None = None
        for _ in range(_ROUNDS):
            basis, cause = await self._subspace(goal, start)
            basis, right = await self._runs.compute(4 * problem.count, partial(self._wanted, basis))
            if cause != CONVERGED or (best and not right.residual < best[0].residual / 2):
                best = best or (right, cause)
                break
            shortfall, cause = right.residual / rtol, UNCONFIRMED
            if shortfall <= 1:
                errors, cause = await self._left.errors(basis, right)
                right = replace(right, errors=errors)
                shortfall = float((errors / self._arnoldi.bearable_errors(right)).max())
                if shortfall <= 1:
                    return self._first(right), CONVERGED
            best = right, cause if self._runs.may_go_on else MAXITER
            if best[1] not in (SENSITIVE, UNCONFIRMED) or goal == EPSILON or right.residual < 10 * EPSILON:
                break
            finer = min(goal, right.residual) / shortfall / 10 if shortfall < math.inf else FINEST_RESIDUAL
            goal, start = max(min(finer, goal / 10), EPSILON), basis
        assert best is not None
        return self._first(best[0]), best[1]

    async def _subspace(self, goal: float, guesses: Array | None) -> tuple[Array, str]:
        """Schur vectors among whose values are all the wanted ones."""
        summary, count, which = self._problem.summary, self._problem.count, self._problem.which
        locked = Locked.nothing(summary)
        start = None if guesses is None else mixture(guesses, summary.dtype)
        while len(locked.values) < summary.rows:
            if not self._runs.may_go_on or len(locked.values) > MAX_BASIS_SIZE:
                return locked.basis, CROWDED if self._runs.may_go_on else MAXITER
            missing, floor = count - len(locked.values), None
            if missing <= 0:
                last = self._last_wanted(locked.values)
                floor = float(merits(last, which)[0]) - self._blur(last[0], _NEAR_TIE * goal)
            more, cause = await self._arnoldi.run(
                goal,
                start,
                partial(locked.extended, self._arnoldi, which=which, floor=floor),
                count=missing if missing > 0 else count,
                rivals=0 if missing > 0 else RIVALS,
                floor=floor,
                locked=locked.basis,
            )
            if cause not in (CONVERGED, UNCONFIRMED):
                return more.basis if missing > 0 else locked.basis, cause
            found, locked = more.values[len(locked.values) :], more
            if not len(found):
                return locked.basis, cause
            if missing <= 0:
                # From a random start a run finds the best that was left, so nothing is ahead of that now.
                last = self._last_wanted(locked.values)
                if scores(found, which).max() <= scores(last, which)[0] + self._blur(last[0], _TIE * goal):
                    break
            start = None
        return locked.basis, CONVERGED

    def _last_wanted(self, values: Array) -> Array:
        return np.asarray(values[ranked(values, self._problem.which)[[self._problem.count - 1]]])

    def _blur(self, value: complex, share: float) -> float:
        """How far another value may be from this one, and still not be told from it."""
        return float(share * abs(value) + 100 * EPSILON * self._arnoldi.penalties.usual_size)

    def _wanted(self, basis: Array) -> tuple[Array, Pairs]:
        """The Schur vectors and the pairs of the wanted values, and of the last one's conjugate."""
        count, rank = self._problem.count, partial(ranked, which=self._problem.which)
        if (missing := count - basis.shape[1]) > 0:  # the runs were cut short
            filling = np.random.default_rng(0).normal(size=(len(basis), missing))
            basis = np.linalg.qr(np.hstack([basis, filling])).Q
        unit = self._arnoldi.penalties.matrix_norm
        projected = self._arnoldi.projected(basis) / unit
        rotation = schur_subspace(projected, rank, count)[0].T
        basis, projected = basis @ rotation, rotation.conj().T @ projected @ rotation
        blur = min(self._problem.rtol, _COARSEST_GOAL) / 2
        values, weights = eigenpairs(projected, lambda value: self._blur(value * unit, blur) / unit)
        order = rank(values)
        return basis, self._arnoldi.measured(unit * values[order], basis @ weights[:, order])

    def _first(self, pairs: Pairs) -> Pairs:
        return Pairs(**{name: one[..., : self._problem.count] for name, one in vars(pairs).items()})
