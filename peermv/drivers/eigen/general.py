"""One eigenpair of a matrix that isn't Hermitian, claimed only as far as the value's own error allows.

A residual r moves a value by about ‖r‖ ÷ |zᵀx|, where x and z are its right and left unit vectors. Far from
normal matrices make that cosine tiny, and then numbers far from any eigenvalue have small residuals too.
"""

import math
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from peermv.arrays import EPSILON, Array
from peermv.drivers.causes import SENSITIVE, UNCONFIRMED
from peermv.drivers.checked_runs import CheckedRuns
from peermv.drivers.eigen.arnoldi_runs import (
    FINEST_RESIDUAL,
    LEFT_ACCURACY,
    LOOSE_RTOL,
    RIVALS,
    ArnoldiRuns,
    bearable_misfit,
    hidden_error,
    schur_vectors,
)
from peermv.drivers.eigen.pairs import Eigenproblem, Pairs, norm
from peermv.drivers.eigen.several import SeveralSearch
from peermv.solvers.monitor import CONVERGED, MAXITER
from peermv.solvers.restarts import nearest_first
from peermv.solvers.ritz import ranked
from peermv.solvers.state import State

_ROUNDS = 4  # of making a vector more accurate


async def general_pairs(runs: CheckedRuns, problem: Eigenproblem) -> tuple[Pairs, str]:
    """The pairs, and "converged" or why they aren't claimed."""
    if problem.count > 1:
        return await SeveralSearch(runs, problem).pairs()
    # Perron and Frobenius: the greatest magnitude is itself a value, and a positive start can't miss it.
    perron = problem.which != "smallest" and problem.summary.nonnegative
    problem = replace(problem, which="largest") if perron else problem
    if problem.start is not None:  # it may lead to any value, so a run from a random start must confirm it
        pairs, cause = await SeveralSearch(runs, problem).pairs()
        if cause == CONVERGED or not runs.may_go_on:
            return pairs, cause
    pair, cause = await _SingleSearch(runs, problem, perron=perron).pair()
    if cause == SENSITIVE and problem.start is None and runs.may_go_on:
        # It costs more, but its left vectors vouch for values that are further from normal.
        other, other_cause = await SeveralSearch(runs, problem).pairs()
        if other_cause == CONVERGED:
            return other, CONVERGED
    return pair, cause


class _SingleSearch:
    """Finds the right vector, then the left one, and makes both more accurate until the value is sure."""

    def __init__(self, runs: CheckedRuns, problem: Eigenproblem, *, perron: bool) -> None:
        self._runs, self._problem, self._summary, self._perron = runs, problem, problem.summary, perron
        self._arnoldi = ArnoldiRuns(runs, problem)
        self._left: Array | None = None

    async def pair(self) -> tuple[Pairs, str]:
        """The pair, and "converged" or why it isn't claimed."""
        rtol, start = self._problem.rtol, np.ones(self._summary.rows) if self._perron else None
        right, cause = await self._iterate(rtol, start)
        if cause not in (CONVERGED, UNCONFIRMED):
            return right, cause
        for _ in range(_ROUNDS):
            shortfall, cause = right.residual / max(rtol, EPSILON), UNCONFIRMED
            if right.residual <= rtol:
                error, cause = await self._error(right)
                right = replace(right, errors=np.array([error]))
                shortfall = error / self._arnoldi.bearable_errors(right)[0]
                if shortfall <= 1:
                    return right, CONVERGED
                if cause == SENSITIVE and math.isinf(error):  # a more accurate value may have a left vector
                    shortfall = right.residual / FINEST_RESIDUAL
            if not self._runs.may_go_on:
                return right, MAXITER
            if not 1 < shortfall < math.inf:
                break
            goal = max(min(right.residual, rtol) / shortfall / 4, EPSILON)
            better, _ = await self._iterate(goal, right.vectors[:, 0], target=right.values[0])
            if not better.residual < right.residual / 2:
                break
            if abs(better.values[0] - right.values[0]) > self._arnoldi.bearable_errors(better)[0]:
                # What led was no true value, so the one nearest to it needn't lead.
                better, ending = await self._iterate(goal, start)
                if ending not in (CONVERGED, UNCONFIRMED):
                    return right, cause if self._runs.may_go_on else MAXITER
                self._left = None
            right = better
        return right, cause

    async def _error(self, right: Pairs) -> tuple[float, str]:
        """An estimate of the value's error, and the cause to give if that is too much."""
        value, x, bearable = right.values[0], right.vectors[:, 0], self._arnoldi.bearable_errors(right)[0]
        if self._perron:
            bound = await self._runs.compute(1, partial(self._perron_bound, value, x))
            if bound <= bearable:
                return bound, SENSITIVE
        is_excused = self._problem.rtol > LOOSE_RTOL and await self._runs.compute(8, lambda: self._is_normal)
        negligible = bearable if is_excused else self._arnoldi.negligible_misfits(right)[0]
        most = bearable_misfit(bearable, right.norms[0])
        z, misfit, cause = await self._left_vector(value, x, negligible, most)
        if z is None:
            return math.inf, cause
        error = await self._runs.compute(2, partial(self._arnoldi.error, right.norms[0], x, z))
        error = max(error, hidden_error(misfit, right.norms[0]))
        return max(error, abs(value - abs(value))) if self._perron else error, SENSITIVE

    async def _left_vector(
        self, value: complex, x: Array, negligible: float, bearable: float
    ) -> tuple[Array | None, float, str]:
        """One that is accurate enough to give the true cosine with x and its misfit, or why there is none."""
        # These serve normal matrices, complex symmetric ones, and those whose columns all have one sum.
        guesses = [
            x.conj(),
            x,
            np.full(len(x), len(x) ** -0.5),
            *([] if self._left is None else [self._left]),
        ]
        misfits = await self._runs.compute(4, lambda: [self._left_misfit(value, z) for z in guesses])
        enough = max(LEFT_ACCURACY * min(misfits[0], abs(value)), negligible)  # of a misfit ÷ its cosine

        def allowed(z: Array) -> float:
            """A misfit beyond the `bearable` one could hide the weak coupling of a Jordan block."""
            return min(float(enough * abs(z @ x)), bearable)

        for z, misfit in zip(guesses, misfits, strict=True):
            if misfit < allowed(z):
                return z, misfit, CONVERGED
        z = guesses[0] if self._left is None else self._left
        for _ in range(_ROUNDS):
            if not self._runs.may_go_on:
                return None, math.inf, MAXITER
            goal = max(float(allowed(z) / 4 / max(abs(value), self._arnoldi.least_scale)), EPSILON)
            left, cause = await self._iterate(goal, z, target=value, transposed=True)
            if cause not in (CONVERGED, UNCONFIRMED):
                return None, math.inf, cause
            z = self._left = left.vectors[:, 0]
            misfit = await self._runs.compute(1, partial(self._left_misfit, value, z))
            if misfit < allowed(z):
                return z, misfit, CONVERGED
            if misfit > 100 * left.norms[0] or goal == EPSILON:  # the two sides disagree about the value
                break
        return None, math.inf, SENSITIVE

    @cached_property
    def _is_normal(self) -> bool:
        """Whether A Aᴴ v = Aᴴ A v within each row's rounding. Then any residual bounds the value's error."""
        summary, size = self._summary, self._summary.size
        v = np.random.default_rng(0).uniform(1, 2, summary.rows)
        forth, back = summary.product, summary.adjoint_product
        difference = forth(back(v) / size) - back(forth(v) / size)
        terms = sum(
            summary.absolute_product(summary.absolute_product(v, first) / size, not first)
            for first in (False, True)
        )
        return bool((np.abs(difference) <= 100 * EPSILON * terms).all())

    def _perron_bound(self, value: complex, x: Array) -> float:
        """Collatz and Wielandt: for a positive x, the greatest value lies among the ratios (A x)ᵢ ÷ xᵢ."""
        if not (x.real > 0).all():
            return math.inf
        return float(np.abs(self._summary.product(x.real) / x.real - value).max() + EPSILON * abs(value))

    def _left_misfit(self, value: complex, z: Array) -> float:
        return norm(self._arnoldi.transposed_product(z) - value * z)

    async def _iterate(
        self, rtol: float, start: Array | None, *, target: complex | None = None, transposed: bool = False
    ) -> tuple[Pairs, str]:
        """Run the peers for the extreme pair, or the one at `target`."""
        arnoldi, targets = self._arnoldi, np.array([] if target is None else [target])

        def check(state: State) -> Pairs:
            basis = schur_vectors(state, self._summary.rows)
            values, weights = np.linalg.eig(arnoldi.projected(basis, transposed=transposed))
            best = (nearest_first(values, targets) if len(targets) else ranked(values, self._problem.which))[
                :1
            ]
            return arnoldi.measured(values[best], basis @ weights[:, best], transposed=transposed)

        rivals = 0 if self._perron or len(targets) else RIVALS
        return await arnoldi.run(rtol, start, check, rivals=rivals, targets=targets, transposed=transposed)
