"""Conjugate gradients in predict-and-recompute form (Chen and Carson): one halo and one sum an iteration.

With s = A p, z = M⁻¹ r and q = M⁻¹ s, the next r·z follows from products that are known before the update. So
one pass updates x, r and p together, and the next sum corrects the prediction. All coefficients are real, so
complex vectors go through the same passes as real pairs.
"""

import math

import numpy as np

from peermv.arrays import Array
from peermv.solvers.linear import LinearSolver
from peermv.solvers.passes import Pass, Sums, as_real, fused
from peermv.solvers.progress import INDEFINITE, NOT_FINITE
from peermv.solvers.specs import ANSWER

# z follows a recurrence under `block`. It is recomputed whenever r·z has shrunk by this factor.
_Z_LIFETIME = 1e-6


class ConjugateGradients(LinearSolver):
    async def _begin(self, saved: dict[str, Array]) -> None:
        space = self._space
        self._r, self._p, self._s = self._vectors(3)
        self._z, self._q = self._vectors(2)  # untouched, and so never resident, if M is diagonal
        await self._bind_passes()
        await self._true_residual(self._r, x_is_zero=ANSWER not in saved)
        z = self._p if self._diagonal else self._z
        await space.precondition(self._r, z)
        own = np.vdot(self._r, z).real, np.vdot(self._r, self._r).real
        if "p" in saved and await self._fits(saved["p"], own[0]):
            self._p[:] = saved["p"]
        else:
            self._p[:] = z
        await self._multiply_and_sum(own)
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
        await self._multiply_and_sum(await self._update(alpha / self._b_scale, alpha, beta))
        self._conclude()

    def _unfinished(self) -> dict[str, Array]:
        return {ANSWER: self._x, "p": self._p}

    async def _bind_passes(self) -> None:
        space = self._space
        x, r, p, s, z, q = map(as_real, (self._x, self._r, self._p, self._s, self._z, self._q))
        self._diagonal = space.preconditioner == "none" or space.scaling is not None
        if space.preconditioner == "none":
            self._update = await UPDATE.bind(space, x, r, p, s)
            self._measure = await MEASURE.bind(space, r, p, s)
        elif space.scaling is not None:
            scaling = np.repeat(space.scaling.real, self._b.itemsize // 8)
            self._update = await UPDATE_SCALED.bind(space, x, r, p, s, scaling)
            self._measure = await MEASURE_SCALED.bind(space, r, p, s, scaling)
        else:
            self._update = await UPDATE_GENERAL.bind(space, x, r, p, s, z, q)
            self._measure = await MEASURE_GENERAL.bind(space, p, s, z, q)

    async def _fits(self, p: Array, own_rz: float) -> bool:
        """Whether a saved direction has r·p = r·z, as it does unless rounding has taken over."""
        rp, rz = await self._space.start_sum(np.array([np.vdot(self._r, p).real, own_rz]))
        return bool(abs(rp - rz) <= 0.1 * abs(rz))

    async def _multiply_and_sum(self, residual_sums: Sums) -> None:
        space = self._space
        await space.multiply(self._p, self._s)
        if not self._diagonal:
            await space.precondition(self._s, self._q)
        totals = await space.start_sum(np.array(residual_sums + await self._measure()))
        self._rz, self._rr, self._ps, self._zs, self._qs = totals.tolist()

    def _conclude(self) -> None:
        self._observe(self._rr)
        if self.ending is None:
            self.ending = definiteness_fault(self._rz, self._ps, self._signs)


def definiteness_fault(rz: float, ps: float, signs: tuple[bool, bool]) -> str | None:
    """r·M⁻¹r and p·Ap keep their first signs if both matrices are definite, whether positive or negative."""
    if not (math.isfinite(rz) and math.isfinite(ps)):
        return NOT_FINITE
    return INDEFINITE if rz == 0 or ps == 0 or (rz > 0, ps > 0) != signs else None


# An update returns r·z and r·r, and a measure p·s, z·s and q·s. `stride` is alpha in the units of x.


@fused
def _update_loop(stride: float, alpha: float, beta: float, x: Array, r: Array, p: Array, s: Array) -> Sums:
    rr = 0.0
    for i in range(len(x)):
        direction, residual = p[i], r[i] - alpha * s[i]
        x[i] += stride * direction
        r[i] = residual
        p[i] = residual + beta * direction
        rr += residual * residual
    return rr, rr


def _update(stride: float, alpha: float, beta: float, x: Array, r: Array, p: Array, s: Array) -> Sums:
    x += stride * p
    r -= alpha * s
    p *= beta
    p += r
    rr = r.dot(r)
    return rr, rr


@fused
def _measure_loop(r: Array, p: Array, s: Array) -> Sums:
    ps = rs = ss = 0.0
    for i in range(len(r)):
        ps += p[i] * s[i]
        rs += r[i] * s[i]
        ss += s[i] * s[i]
    return ps, rs, ss


def _measure(r: Array, p: Array, s: Array) -> Sums:
    return p.dot(s), r.dot(s), s.dot(s)


@fused
def _update_scaled_loop(
    stride: float, alpha: float, beta: float, x: Array, r: Array, p: Array, s: Array, scaling: Array
) -> Sums:
    rz = rr = 0.0
    for i in range(len(x)):
        direction, residual = p[i], r[i] - alpha * s[i]
        z = scaling[i] * residual
        x[i] += stride * direction
        r[i] = residual
        p[i] = z + beta * direction
        rz += residual * z
        rr += residual * residual
    return rz, rr


def _update_scaled(
    stride: float, alpha: float, beta: float, x: Array, r: Array, p: Array, s: Array, scaling: Array
) -> Sums:
    x += stride * p
    r -= alpha * s
    z = scaling * r
    p *= beta
    p += z
    return r.dot(z), r.dot(r)


@fused
def _measure_scaled_loop(r: Array, p: Array, s: Array, scaling: Array) -> Sums:
    ps = rq = qs = 0.0
    for i in range(len(r)):
        q = scaling[i] * s[i]
        ps += p[i] * s[i]
        rq += r[i] * q
        qs += q * s[i]
    return ps, rq, qs


def _measure_scaled(r: Array, p: Array, s: Array, scaling: Array) -> Sums:
    q = scaling * s
    return p.dot(s), r.dot(q), q.dot(s)


def _update_general(
    stride: float, alpha: float, beta: float, x: Array, r: Array, p: Array, s: Array, z: Array, q: Array
) -> Sums:
    # s and q are about to be recomputed, so they serve as scratch.
    s *= alpha
    r -= s
    q *= alpha
    z -= q
    x += np.multiply(p, stride, out=s)
    p *= beta
    p += z
    return r.dot(z), r.dot(r)


def _measure_general(p: Array, s: Array, z: Array, q: Array) -> Sums:
    return p.dot(s), z.dot(s), q.dot(s)


UPDATE = Pass(_update_loop, _update, scalars=3, streams=7)
MEASURE = Pass(_measure_loop, _measure, scalars=0, streams=3)
UPDATE_SCALED = Pass(_update_scaled_loop, _update_scaled, scalars=3, streams=8)
MEASURE_SCALED = Pass(_measure_scaled_loop, _measure_scaled, scalars=0, streams=4)
# Triangular solves take far longer than these, so fusing them wouldn't repay the compiling.
UPDATE_GENERAL = Pass(_update_general, _update_general, scalars=3, streams=20)
MEASURE_GENERAL = Pass(_measure_general, _measure_general, scalars=0, streams=6)
