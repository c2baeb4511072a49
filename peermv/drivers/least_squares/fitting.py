"""Runs of LSQR on some columns of b, until the submitter's own check of them is met."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from peermv.arrays import EPSILON, Array
from peermv.coordinator.run_order import NoRoomError, RunOrder
from peermv.drivers.causes import UNCONFIRMED, in_words
from peermv.drivers.checked_runs import PEERS_SHARE, CheckedRuns
from peermv.drivers.least_squares.columns import ColumnLengths, norms
from peermv.drivers.least_squares.rows import HeavyRows
from peermv.matrices.summary import power_of_two
from peermv.scratch import each_stretch
from peermv.solvers.lsqr import LsqrSpec
from peermv.solvers.monitor import CONVERGED, MAXITER, NOT_FINITE
from peermv.solvers.state import ANSWER, State

_BASIS_ENTRIES = 2**24  # on all peers together
_REFINEMENTS = 4
_ROUNDING = 4 * EPSILON  # of the terms that cancel in Aᴴ r
_LARGEST_ROUNDING = 1e-8  # of ‖b‖; only a huge and useless x has more
_SAMPLED_COLUMNS = 10_000
_CLEAR_DAMPING = 1e-2  # of the longest column
_HIDDEN_SHARE = 1e4  # of rtol ‖x‖; as much as clear damping may leave along null vectors
_DROWNED = "some rows weigh so much that their rounding drowns the others. Give them less weight"


@dataclass(frozen=True)
class Fit:
    """Columns of x, and how good they are."""

    x: Array
    residuals: Array  # ‖b − A x‖ ÷ ‖b‖
    residual: float  # the worst column's measure that must meet rtol
    cause: str = CONVERGED

    def maybe_longer(self, cause: str) -> "Fit":
        return replace(self, cause=f"x minimizes the residual, but a shorter x may too: {in_words(cause)}")


class Fitter:
    """For one damping and one tolerance."""

    def __init__(self, runs: CheckedRuns, columns: ColumnLengths, damp: float, rtol: float) -> None:
        self._runs, self._summary, self._rtol, self.damp = runs, columns.summary, rtol, damp
        self._longest = float(np.hypot(columns.longest, damp)) or 1.0
        self._heavy_rows = HeavyRows(columns, damp)
        self.is_well_damped = damp >= _CLEAR_DAMPING * columns.longest  # null vectors then show in the test
        with np.errstate(all="ignore"):
            self.weights = self._summary.scratch.computed(
                lambda one: np.nan_to_num(1 / (np.hypot(one, damp) if damp else one), posinf=0),
                columns.lengths,
            )
        may_be_unique = self.is_well_damped or columns.filled <= self._summary.rows
        self.gains_by_scaling = may_be_unique and _are_uneven(self.weights, self._longest)

    async def fit(self, b: Array, x0: Array | None, *, scaled: bool) -> Fit:
        """The peers get each column of b at about length 1, which keeps their squares in range."""
        lengths = await self._runs.compute(0, lambda: norms(b))
        units = np.array([1 / power_of_two(length or 1.0) for length in lengths])
        b = self._each(lambda part: part * units, b)
        if x0 is not None:  # a column of zeros has nothing to measure a residual by
            x0 = self._each(lambda part: (part * units * (lengths > 0)).astype(b.dtype), x0)
        fit = await self._refined(b, np.where(lengths > 0, lengths * units, 1.0), x0, scaled)
        with np.errstate(over="ignore"):
            x = self._each(lambda part: part / units, fit.x)
        is_finite = all(each_stretch(lambda part: np.isfinite(part).all(), x))
        return replace(fit, x=x, cause=fit.cause if is_finite else NOT_FINITE)

    @np.errstate(all="ignore")
    def may_hide_null_vectors(self, fit: Fit, b: Array) -> bool:
        """Damping must take a start's null vector z out of x, but adds only damp² z to the tested slope."""
        damped = self.damp * norms(fit.x)
        r_norms = np.hypot(fit.residuals * norms(b), damped)
        return bool((r_norms > _HIDDEN_SHARE * (self.damp / self._longest) * damped).any())

    async def _refined(self, b: Array, b_norms: Array, x: Array | None, scaled: bool) -> Fit:
        runs, shape, rtol = self._runs, self._summary.shape, self._rtol
        # Without rounding, LSQR would end within `steps`. If it takes twice as many, a basis makes it so.
        steps = (shape[1] if self.damp and (scaled or x is not None) else min(shape)) + 2
        has_room, basis_size = steps * shape[1] * b.shape[1] <= _BASIS_ENTRIES, 0
        heavy, balanced_norms = self._heavy_rows, b_norms
        if heavy.exist:
            balanced_norms = await runs.compute(0, lambda: heavy.balanced_norms(b))
            balanced_norms = np.where(balanced_norms > 0, balanced_norms, b_norms)
        refinements, target = 0, PEERS_SHARE * rtol * heavy.lightness
        while True:
            is_trial = has_room and not basis_size
            spec = LsqrSpec(
                rtol=target,
                last_iteration=min(runs.last_iteration, runs.iterations + 2 * steps + 20)
                if is_trial
                else runs.last_iteration,
                patience=max(1000, 4 * steps),
                b_norms=tuple(balanced_norms.tolist()),
                damp=self.damp,
                scale=None if scaled else 1 / power_of_two(self._longest),
                basis_size=basis_size,
                shape=shape,
            )
            order = RunOrder("lsqr", spec, {"b": b, "weights": self.weights})
            check = partial(self._checked, b, b_norms, balanced_norms, x)
            try:
                fit, cause = await runs.run(
                    order, {} if x is None else {ANSWER: x}, check, rtol, products=2 * b.shape[1]
                )
            except NoRoomError:
                if not basis_size:
                    raise
                has_room, basis_size = False, 0
                continue
            x = fit.x
            # Heavy rows' rounding hides the others' slopes from the check, but not from the recurrence.
            if cause == CONVERGED or (fit.residual <= rtol and not heavy.exist):
                return fit
            if not runs.may_go_on:
                return replace(fit, cause=MAXITER if cause == UNCONFIRMED else cause)
            if cause == MAXITER:
                basis_size = steps
            elif cause == UNCONFIRMED and refinements < _REFINEMENTS:
                refinements, target = refinements + 1, target / 2
            else:
                return replace(fit, cause=_DROWNED if heavy.drown_others else cause)

    def _checked(
        self, b: Array, b_norms: Array, balanced_norms: Array, start: Array | None, state: State
    ) -> Fit:
        summary, damp, weights = self._summary, self.damp, self.weights[:, None]
        x = state.get(ANSWER, start)
        if x is None or not np.isfinite(x_norms := norms(x)).all():
            x = summary.scratch.zeros((len(weights), b.shape[1]), b.dtype) if start is None else start
            x_norms = norms(x)
        r = self._each(np.subtract, b, summary.product(x))
        residuals, r_norms = (r_norms := norms(r)) / b_norms, np.hypot(r_norms, damp * x_norms)
        errors = r_norms / b_norms
        if self._heavy_rows.exist:
            balanced = np.hypot(self._heavy_rows.balanced_norms(r), damp * x_norms)
            errors = np.maximum(errors, balanced / balanced_norms)
        if errors.max() <= self._rtol or self._heavy_rows.drown_others:
            return Fit(x, residuals, float(errors.max()))
        slopes = summary.adjoint_product(r)
        gradients = norms(self._each(lambda g, one, w: g * w - (damp * w) * (damp * one), slopes, x, weights))
        if np.fmin(errors, gradients / r_norms).max() > self._rtol:
            terms = summary.absolute_product(self._each(np.abs, x))
            terms = summary.absolute_product(self._each(lambda one, own: one + np.abs(own), terms, b), True)
            rounding = _ROUNDING * norms(self._each(np.multiply, terms, weights))
            gradients = (gradients - np.fmin(rounding, _LARGEST_ROUNDING)).clip(0)
        return Fit(x, residuals, float(np.fmin(errors, gradients / r_norms).max()))

    def _each(self, function: Callable[..., Array], *blocks: Array) -> Array:
        return self._summary.scratch.computed(function, *blocks)


def _are_uneven(weights: Array, longest: float) -> bool:
    """Scaling doubles the work of a unique x. A few columns that are somewhat short cost less than that."""
    sample = weights[:: 1 + len(weights) // _SAMPLED_COLUMNS]
    low, middle, high = np.quantile(sample[sample > 0], [0.02, 0.5, 0.98]) if sample.any() else (1, 0, 1)
    return bool(high > 5 * low or middle * longest > 10 or max(each_stretch(np.max, weights)) * longest > 1e4)
