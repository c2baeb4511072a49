"""Which solver and preconditioner to try first, and what to fall back on.

The attempt with the least predicted time leads. Its allowance is the predicted time of a stronger one, which
takes over as soon as the real rate of convergence shows it to be the better bet: multigrid or factors of the
fragments after a point preconditioner, and then exact factors of the whole matrix.
"""

import math
from dataclasses import replace
from weakref import WeakKeyDictionary

from peermv.checks import AUTO
from peermv.matrices.summary import MatrixSummary
from peermv.planning.attempts import DIRECT, Attempt, suited_solvers
from peermv.planning.solve_times import SolveTimes
from peermv.preconditioners import PRECONDITIONERS, preconditioner_named
from peermv.preconditioners.descriptor import Form
from peermv.preconditioners.fill import front_width
from peermv.solvers import solver_named

_INDEFINITE_SLOWDOWN = 10  # in iterations, when the spectrum surrounds zero
_WEAK_DIAGONAL = 0.1  # of a row's magnitude
_REFINEMENTS = 10  # the cycle of GMRES, and the patience, with exact factors
_QUICKLY_ORDERED_ENTRIES = 500_000
_FRONT_OVER_CUT = 2  # a front of a breadth-first search is about this much wider than the best cut
_NARROW_CUT = 1.5  # times narrower than the band, or than the front promises, it may be a neck
_WITHIN_REACH = 4  # times an iteration's guessed time, which it may well take
_WORTH_A_DETOUR = 0.5  # of the time of exact factors, for a second attempt that may fail too
_QUICKER_THAN_MATCHING_S = 0.3
_FACTORING_FRAGMENTS = ("block", "schwarz")
_LEAST_ALLOWANCE = 20
_TWO_LEVEL_PATIENCE = 100
_front_widths: WeakKeyDictionary[MatrixSummary, float] = WeakKeyDictionary()  # later solves ask again


def _is_point(attempt: Attempt) -> bool:
    return preconditioner_named(attempt.preconditioner).form != Form.GENERAL


class SolverChoice:
    """The attempts for one solve. What the user named is never replaced."""

    def __init__(self, times: SolveTimes) -> None:
        self._times, self._summary = times, times.summary
        self.factors_at_once = False  # the attempts start with exact factors that take next to no time

    def attempts(self, solver: str, preconditioner: str) -> list[Attempt]:
        if preconditioner == AUTO:
            self._confirm_cut(None if solver == AUTO else [solver])
        if solver != AUTO:
            attempts = self._ranked([solver], preconditioner)
            if self._may_factor(preconditioner) and not solver_named(solver).symmetric:
                attempts.append(Attempt(solver, DIRECT.preconditioner))
        elif preconditioner == DIRECT.preconditioner:
            attempts = [DIRECT]
        elif not self._summary.maybe_definite:
            attempts = self.indefinite_attempts(preconditioner)
        else:
            first = self._ranked(None, preconditioner, symmetric=True)
            steadier = [
                Attempt("cg", one.preconditioner) for one in first if solver_named(one.solver).cost.overlapped
            ]
            attempts = [*first, *steadier, *self._general_attempts(preconditioner)]
            if self._may_factor(preconditioner):
                attempts = self._with_direct(attempts, self._repays_ordering(attempts[0]))
        return list(dict.fromkeys(attempts))

    def indefinite_attempts(self, preconditioner: str) -> list[Attempt]:
        """For a matrix that isn't Hermitian and definite."""
        summary, times = self._summary, self._times
        is_weak = summary.diagonal_share <= _WEAK_DIAGONAL
        is_hard = is_weak or ((summary.hermitian or summary.complex_symmetric) and not times.is_dominant)
        attempts = self._general_attempts(preconditioner, is_hard)
        point = self._point if summary.maybe_definite else "none"
        if times.exchange == "direct" and summary.hermitian and preconditioner in (AUTO, point, "none"):
            # It never restarts, but only a point preconditioner is sure to be definite.
            minres = Attempt("minres", point if preconditioner == AUTO else preconditioner)
            if _is_point(attempts[0]) and times.of(minres).step_s < times.of(attempts[0]).step_s:
                attempts = [replace(minres, allowance=attempts[0].allowance), *attempts[1:], attempts[0]]
            attempts.append(minres)
        if self._may_factor(preconditioner):
            is_ordered = is_hard or summary.source.nnz <= _QUICKLY_ORDERED_ENTRIES
            attempts = self._with_direct(attempts, is_ordered, _INDEFINITE_SLOWDOWN if is_hard else 1)
        return list(dict.fromkeys(attempts))

    def for_eigenvalues(self) -> list[str]:
        """Preconditioners that resemble the inverse of a definite matrix, the most promising first."""
        attempts = self._ranked(["cg"], AUTO)
        best = next(one.preconditioner for one in attempts if not _is_point(one))
        return list(dict.fromkeys([best, "block", *["jacobi"] * self._summary.jacobi_helps]))

    def restart_for(self, attempt: Attempt) -> int:
        is_exact = attempt.preconditioner == DIRECT.preconditioner
        return min(self._times.restart, _REFINEMENTS) if is_exact else self._times.restart

    def patience(self, attempt: Attempt, *, last: bool, named: bool) -> int:
        """Iterations that may pass without the residual halving."""
        if attempt.preconditioner == DIRECT.preconditioner:
            return 2 * _REFINEMENTS
        if preconditioner_named(attempt.preconditioner).takes_modes and not last:
            return _TWO_LEVEL_PATIENCE
        rows = self._summary.rows
        iterations = max(1000, 10 * math.isqrt(rows)) * (5 if last else 1)
        # CG gains in the energy norm even while its residual stands still, as for n/2 steps on a 1-D mesh.
        # As a fallback, MINRES stands still mostly because a singular system has no solution.
        may_stand = attempt.symmetric and (named or attempt.solver != "minres")
        return max(iterations, 2 * rows) if may_stand else iterations

    def _may_factor(self, preconditioner: str) -> bool:
        return preconditioner == AUTO and self._times.exchange == "direct"

    def _confirm_cut(self, solvers: list[str] | None) -> None:
        """A cut through a neck makes all factors look small. Before any would come early, this checks it."""
        times, summary, cut = self._times, self._summary, self._times.cross_section
        if not summary.source.fits_whole or summary.bandwidth <= _NARROW_CUT * cut:
            return
        ranked = self._ranked(solvers, AUTO, symmetric=summary.maybe_definite)
        strong = next(one for one in ranked if not _is_point(one))
        is_direct_early = times.direct_s(cut, cut) < _WITHIN_REACH * self._total_s(ranked[0])
        if is_direct_early or strong.preconditioner in _FACTORING_FRAGMENTS:
            separator = self._front_width() / _FRONT_OVER_CUT
            if separator > _NARROW_CUT * cut:
                times.widen(min(separator, summary.bandwidth))

    def _front_width(self) -> float:
        if self._summary not in _front_widths:
            _front_widths[self._summary] = front_width(self._summary.source.whole())
        return _front_widths[self._summary]

    def _repays_ordering(self, leader: Attempt) -> bool:
        """Whether exact factors could win if the cut is wide only because of how the rows are numbered."""
        times, width = self._times, self._times.cross_section
        hoped_s = times.direct_s(width, 0)
        return hoped_s < min(_WITHIN_REACH * self._total_s(leader), times.direct_s(width, width) / 2)

    def _with_direct(self, attempts: list[Attempt], is_ordered: bool, slowdown: float = 1) -> list[Attempt]:
        """With exact factors at their place. Their size is told from a banded order, or from the cut."""
        times, source = self._times, self._summary.source
        width = separator = times.cross_section
        if not source.fits_whole:  # nothing has confirmed the cut, and the band is a safe bound
            width = separator = max(1, self._summary.bandwidth)
        elif is_ordered:
            width = self._front_width()
            separator = width / _FRONT_OVER_CUT
        direct_s = times.direct_s(width, separator)
        leaders = attempts[: 1 + next(place for place, one in enumerate(attempts) if not one.allowance)]
        rescaling = times.point_iterations(width) / times.point_iterations(times.cross_section)
        whole_s = [times.of(one).total_s * (rescaling if _is_point(one) else 1) for one in leaders]
        if direct_s < slowdown * min(whole_s):
            self.factors_at_once = direct_s < _QUICKER_THAN_MATCHING_S
            return [DIRECT, *attempts]
        # A leader that takes longer than exact factors even when all goes well comes after them.
        kept: list[Attempt] = []
        for one, its_s in zip(leaders, whole_s, strict=True):
            if its_s <= direct_s * (_WORTH_A_DETOUR if kept else 1):
                kept.append(one)
        kept[-1] = replace(kept[-1], allowance=None)
        return [*(self._allowed(one, direct_s) for one in kept), DIRECT, *attempts[len(leaders) - 1 :]]

    def _general_attempts(self, preconditioner: str, is_hard: bool = False) -> list[Attempt]:
        """Without symmetry a method may fail where another works, so each preconditioner gets them all."""
        attempts = self._ranked(None, preconditioner, is_hard=is_hard)
        return [
            other
            for one in attempts
            for other in (
                one,
                *(Attempt(name, one.preconditioner) for name in self._solvers(one.preconditioner)),
            )
            if other is one or not one.allowance
        ]

    def _ranked(
        self,
        solvers: list[str] | None,
        preconditioner: str,
        *,
        symmetric: bool = False,
        is_hard: bool = False,
    ) -> list[Attempt]:
        """Each preconditioner with the quickest of the `solvers`, or of those that suit it."""

        def quickest(name: str) -> Attempt:
            attempts = [Attempt(solver, name) for solver in solvers or self._solvers(name, symmetric)]
            return attempts[0] if len(attempts) == 1 else min(attempts, key=self._total_s)

        if preconditioner != AUTO:
            return [quickest(preconditioner)]
        descriptors = [
            one
            for one in map(preconditioner_named, PRECONDITIONERS)
            if one.automatic
            and one.form == Form.GENERAL
            and (self._times.exchange == "direct" or not one.communicates)
        ]
        unsuited = {one.name for one in descriptors if is_hard and not one.suits_indefinite}
        strong = sorted(
            (quickest(one.name) for one in descriptors),
            key=lambda one: (one.preconditioner in unsuited, self._total_s(one)),
        )
        point = quickest(self._point)
        attempts = [*strong, point, quickest("none")]
        strong_s = self._total_s(strong[0])
        return attempts if strong_s < self._total_s(point) else [self._allowed(point, strong_s), *attempts]

    def _solvers(self, preconditioner: str, symmetric: bool = False) -> list[str]:
        return suited_solvers(preconditioner, self._times.network, symmetric=symmetric)

    def _allowed(self, attempt: Attempt, rival_s: float) -> Attempt:
        iterations = rival_s / self._times.of(attempt).step_s / solver_named(attempt.solver).cost.products
        # The cap leaves most of the default maxiter for what follows.
        most = min(attempt.allowance or math.inf, max(self._summary.rows, 1000))
        return replace(attempt, allowance=int(min(max(iterations, _LEAST_ALLOWANCE), most)))

    def _total_s(self, attempt: Attempt) -> float:
        return self._times.of(attempt).total_s

    @property
    def _point(self) -> str:
        return "jacobi" if self._summary.jacobi_helps else "none"
