"""Conjugate gradients in predict-and-recompute form (Chen and Carson): one halo and one sum an iteration.

With s = A p, z = M⁻¹ r and q = M⁻¹ s, the next r·z follows from products that are known before the update. So
one pass updates x, r and p together, and the next sum corrects the prediction. All coefficients are real, so
complex vectors go through the same passes as real pairs.

Time goes to reading vectors. Without a preconditioner, an iteration reads five and a half beside the product:
r, p and s in the update, p and s for their products, and x every other time. A long x can lag a step behind
because the last direction is still known, as (p − z) ÷ β.
"""

import math

import numpy as np

from peermv.arrays import Array
from peermv.solvers import cg_passes
from peermv.solvers.linear import CHEAP_COPY_ROWS, LinearSolver
from peermv.solvers.passes import Sums, as_real
from peermv.solvers.progress import INDEFINITE, NOT_FINITE
from peermv.solvers.specs import ANSWER

# z follows a recurrence under `block`. It is recomputed whenever r·z has shrunk by this factor.
_Z_LIFETIME = 1e-6
_MIN_BETA_TO_LAG = 0.25  # dividing by a smaller one would magnify rounding errors


class ConjugateGradients(LinearSolver):
    async def _begin(self, saved: dict[str, Array]) -> None:
        space = self._space
        self._r, self._p, self._s = self._vectors(3)
        self._z, self._q = self._vectors(2)  # untouched, and so never resident, if M is diagonal
        self._diagonal = space.preconditioner == "none" or space.scaling is not None
        self._may_lag = self._diagonal and space.size > CHEAP_COPY_ROWS
        self._lag = 0.0  # x lacks this multiple of p − z
        await self._bind_passes()
        await self._true_residual(self._r, x_is_zero=ANSWER not in saved)
        z = self._p if self._diagonal else self._z
        await space.precondition(self._r, z)
        rz, rr = np.vdot(self._r, z).real, np.vdot(self._r, self._r).real
        if "p" in saved and await self._fits(saved["p"], rz):
            self._p[:] = saved["p"]
        else:
            self._p[:] = z
        await self._multiply_and_sum((rz, rr, 0.0), 0.0)
        self._signs = self._rz > 0, self._ps > 0
        self._fresh_rz = abs(self._rz)
        self._conclude()

    async def _advance(self) -> None:
        alpha = self._rz / self._ps
        predicted_rz = self._rz - alpha * (2 * self._zs - alpha * self._qs)
        beta = max(predicted_rz / self._rz, 0.0)
        if not self._diagonal and abs(self._rz) < _Z_LIFETIME * self._fresh_rz:
            await self._space.precondition(self._r, self._z)
            self._fresh_rz = abs(self._rz)
        along_p, along_z = alpha / self._b_scale + self._lag, -self._lag
        if self._may_lag and not self._lag and beta >= _MIN_BETA_TO_LAG:
            along_p, self._lag = 0.0, along_p / beta
        else:
            self._lag = 0.0
        await self._multiply_and_sum(await self._update(along_p, along_z, alpha, beta), beta)
        self._conclude()

    def _unfinished(self) -> dict[str, Array]:
        return {ANSWER: self._whole_x(), "p": self._p}

    @np.errstate(all="ignore")
    def _whole_x(self) -> Array:
        if not self._lag:
            return self._x
        scaling = self._space.scaling
        x: Array = self._p - (self._r if scaling is None else scaling * self._r)
        x *= self._lag
        x += self._x
        return x

    async def _bind_passes(self) -> None:
        space = self._space
        x, r, p, s, z, q = map(as_real, (self._x, self._r, self._p, self._s, self._z, self._q))
        if space.preconditioner == "none":
            self._update = await cg_passes.UPDATE.bind(space, x, r, p, s)
            self._measure = await cg_passes.MEASURE.bind(space, p, s)
        elif space.scaling is not None:
            scaling = np.repeat(space.scaling.real, self._b.itemsize // 8)
            self._update = await cg_passes.UPDATE_SCALED.bind(space, x, r, p, s, scaling)
            self._measure = await cg_passes.MEASURE_SCALED.bind(space, p, s, scaling)
        else:
            self._update = await cg_passes.UPDATE_GENERAL.bind(space, x, r, p, s, z, q)
            self._measure = await cg_passes.MEASURE_GENERAL.bind(space, p, s, q)

    async def _fits(self, p: Array, own_rz: float) -> bool:
        """Whether a saved direction has r·p = r·z, as it does unless rounding has taken over."""
        rp, rz = await self._space.start_sum(np.array([np.vdot(self._r, p).real, own_rz]))
        return bool(abs(rp - rz) <= 0.1 * abs(rz))

    async def _multiply_and_sum(self, update_sums: Sums, beta: float) -> None:
        space = self._space
        await space.multiply(self._p, self._s)
        if not self._diagonal:
            await space.precondition(self._s, self._q)
        totals = await space.start_sum(np.array(update_sums + await self._measure()))
        self._rz, self._rr, p_last_s, self._ps, self._qs = totals.tolist()
        # z = p − β p_last, and p_last·s = p·s_last because A is Hermitian. That saves reading z again.
        self._zs = self._ps - beta * p_last_s

    def _conclude(self) -> None:
        self._observe(self._rr, x_is_whole=not self._lag)
        if self.ending is None:
            self.ending = definiteness_fault(self._rz, self._ps, self._signs)
        if self.ending is not None:
            self._x = self._whole_x()


def definiteness_fault(rz: float, ps: float, signs: tuple[bool, bool]) -> str | None:
    """r·M⁻¹r and p·Ap keep their first signs if both matrices are definite, whether positive or negative."""
    if not (math.isfinite(rz) and math.isfinite(ps)):
        return NOT_FINITE
    return INDEFINITE if rz == 0 or ps == 0 or (rz > 0, ps > 0) != signs else None
