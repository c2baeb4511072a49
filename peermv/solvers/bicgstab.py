"""BiCGSTAB (van der Vorst), preconditioned on the right: two halos and two sums an iteration.

The shadow residual is random. That makes a breakdown unlikely, and a resumed solver can make it again.
"""

import numpy as np

from peermv.arrays import Array
from peermv.solvers.linear import LinearSolver
from peermv.solvers.passes import Pass, Sums, fused
from peermv.solvers.progress import BREAKDOWN
from peermv.solvers.space import Space
from peermv.solvers.specs import ANSWER, BiCgStab
from peermv.solvers.vectors import random_vector

# Minimizing gives ω ≈ 0 when t is almost orthogonal to s, and then the next direction is lost in rounding.
_MIN_COSINE = 0.1


class StabilizedBiconjugateGradients(LinearSolver):
    def __init__(self, spec: BiCgStab, space: Space, b: Array) -> None:
        super().__init__(spec, space, b)
        self._seed = spec.seed

    async def _begin(self, saved: dict[str, Array]) -> None:
        space = self._space
        shadow, r, p, v, t = self._vectors(5)
        y, z = (p, r) if space.preconditioner == "none" else self._vectors(2)  # M⁻¹ p and M⁻¹ s
        self._r, self._p, self._v, self._t, self._y, self._z = r, p, v, t, y, z
        self._measure_first = await MEASURE_FIRST.bind(space, shadow, r, v)
        self._update_first = await UPDATE_FIRST.bind(space, self._x, r, y, v)
        self._measure_second = await MEASURE_SECOND.bind(space, shadow, r, t)
        self._update_second = await UPDATE_SECOND.bind(space, self._x, r, p, v, t, z)
        shadow[:] = random_vector(space.row_ids, self._seed, 0)
        await self._true_residual(r, x_is_zero=ANSWER not in saved)
        p[:] = saved.get("p", r)
        await self._try_direction()

    async def _advance(self) -> None:
        space, alpha = self._space, self._alpha
        await self._update_first(alpha / self._b_scale, alpha)  # r is now s = r − α v
        await self._multiply(self._r, self._z, self._t)
        ss, ts, tt, shadow_t = await space.start_sum(np.array(await self._measure_second(), self._b.dtype))
        self._observe(ss.real)
        if self.ending:
            return
        omega = _step_length(np.sqrt(ss.real), ts, np.sqrt(tt.real))
        beta = -shadow_t / self._shadow_v
        if not (np.isfinite(omega) and np.isfinite(beta)):
            self.ending = BREAKDOWN
            return
        await self._update_second(omega / self._b_scale, omega, beta)
        await self._try_direction()

    def _unfinished(self) -> dict[str, Array]:
        return {ANSWER: self._x, "p": self._p}

    async def _multiply(self, vector: Array, preconditioned: Array, out: Array) -> None:
        if preconditioned is not vector:
            await self._space.precondition(vector, preconditioned)
        await self._space.multiply(preconditioned, out)

    async def _try_direction(self) -> None:
        await self._find_alpha()
        if self.ending == BREAKDOWN:  # rounding can cancel a tiny sum to 0, and starting afresh cures that
            self.ending = None
            self._p[:] = self._r
            await self._find_alpha()

    async def _find_alpha(self) -> None:
        await self._multiply(self._p, self._y, self._v)
        sums = np.array(await self._measure_first(), self._b.dtype)
        rr, shadow_r, self._shadow_v = await self._space.start_sum(sums)
        self._alpha = shadow_r / self._shadow_v
        self._observe(rr.real)
        if self.ending is None and not np.isfinite(self._alpha):
            self.ending = BREAKDOWN


def _step_length(s_norm: np.float64, ts: np.inexact, t_norm: np.float64) -> np.inexact:
    """The ω that minimizes ‖s − ω t‖, kept away from 0 as Sleijpen and van der Vorst propose."""
    cosine = max(abs(ts) / s_norm / t_norm, _MIN_COSINE)
    omega: np.inexact = (ts / abs(ts) if ts else 1.0) * cosine * s_norm / t_norm
    return omega


@fused
def _measure_first_loop(shadow: Array, r: Array, v: Array) -> Sums:
    rr = shadow_r = shadow_v = 0.0
    for i in range(len(r)):
        rr += np.conj(r[i]) * r[i]
        shadow_r += shadow[i] * r[i]
        shadow_v += shadow[i] * v[i]
    return rr, shadow_r, shadow_v


def _measure_first(shadow: Array, r: Array, v: Array) -> Sums:
    return np.vdot(r, r), shadow.dot(r), shadow.dot(v)


@fused
def _update_first_loop(stride: complex, alpha: complex, x: Array, r: Array, y: Array, v: Array) -> None:
    for i in range(len(x)):
        x[i] += stride * y[i]
        r[i] -= alpha * v[i]


def _update_first(stride: complex, alpha: complex, x: Array, r: Array, y: Array, v: Array) -> Sums:
    x += stride * y
    r -= alpha * v
    return ()


@fused
def _measure_second_loop(shadow: Array, s: Array, t: Array) -> Sums:
    ss = ts = tt = shadow_t = 0.0
    for i in range(len(s)):
        ss += np.conj(s[i]) * s[i]
        ts += np.conj(t[i]) * s[i]
        tt += np.conj(t[i]) * t[i]
        shadow_t += shadow[i] * t[i]
    return ss, ts, tt, shadow_t


def _measure_second(shadow: Array, s: Array, t: Array) -> Sums:
    return np.vdot(s, s), np.vdot(t, s), np.vdot(t, t), shadow.dot(t)


@fused
def _update_second_loop(
    stride: complex, omega: complex, beta: complex, x: Array, r: Array, p: Array, v: Array, t: Array, z: Array
) -> None:
    # Two loops, because z may be r itself, which would keep a single one from vectorizing.
    for i in range(len(x)):
        x[i] += stride * z[i]
    for i in range(len(x)):
        r[i] -= omega * t[i]
        p[i] = r[i] + beta * (p[i] - omega * v[i])


def _update_second(
    stride: complex, omega: complex, beta: complex, x: Array, r: Array, p: Array, v: Array, t: Array, z: Array
) -> Sums:
    x += stride * z
    r -= omega * t
    p -= omega * v
    p *= beta
    p += r
    return ()


MEASURE_FIRST = Pass(_measure_first_loop, _measure_first, scalars=0, streams=3)
UPDATE_FIRST = Pass(_update_first_loop, _update_first, scalars=2, streams=6)
MEASURE_SECOND = Pass(_measure_second_loop, _measure_second, scalars=0, streams=3)
UPDATE_SECOND = Pass(_update_second_loop, _update_second, scalars=3, streams=9)
