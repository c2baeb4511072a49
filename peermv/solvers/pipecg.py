"""Pipelined conjugate gradients (Ghysels and Vanroose): the one sum overlaps the preconditioner and the halo.

An iteration takes one delay of the links. The price is four more recurrences, whose rounding errors grow:

    u = M⁻¹ r,  w = A u,  m = M⁻¹ w,  n = A m      from the residual
    s = A p,    q = M⁻¹ s,  z = A q                from the direction

Each sum also measures how far they have drifted, and they are replaced by true products when that matters.
"""

import numpy as np

from peermv.arrays import Array
from peermv.solvers.cg import definiteness_fault
from peermv.solvers.linear import LinearSolver
from peermv.solvers.passes import Pass, Sums, as_real, fused
from peermv.solvers.progress import INDEFINITE
from peermv.solvers.specs import ANSWER

# A replacement takes four delays.
_MIN_REPLACEMENT_GAP = 40
_MAX_DRIFT = 1e-11


class PipelinedConjugateGradients(LinearSolver):
    async def _begin(self, saved: dict[str, Array]) -> None:
        vectors = self._vectors(9)
        self._r, self._u, self._w, self._m, self._n, self._p, self._s, self._q, self._z = vectors
        self._update = await UPDATE.bind(self._space, as_real(self._x), *map(as_real, vectors))
        self._has_direction = "p" in saved
        if self._has_direction:
            self._p[:] = saved["p"]
        await self._true_residual(self._r, x_is_zero=ANSWER not in saved)
        await self._replace()
        self._signs = self._ru > 0, self._curvature > 0
        self._conclude()

    async def _advance(self) -> None:
        sums = await self._update(self._alpha / self._b_scale, self._alpha, self._beta)
        self._has_direction = True
        if self._drift > _MAX_DRIFT and self.iteration >= self._replaced_at + _MIN_REPLACEMENT_GAP:
            await self._true_residual(self._r)
            await self._replace()
        else:
            await self._overlap(sums)
        self._conclude()
        if self.ending == INDEFINITE and self._replaced_at < self.iteration:
            self.ending = None  # only true products can tell indefiniteness from drift
            await self._replace()
            self._conclude()

    def _unfinished(self) -> dict[str, Array]:
        return {ANSWER: self._x, "p": self._p} if self._has_direction else {ANSWER: self._x}

    async def _replace(self) -> None:
        """Recompute all that follows from r and p."""
        space = self._space
        await space.precondition(self._r, self._u)
        await space.multiply(self._u, self._w)
        if self._has_direction:
            await space.multiply(self._p, self._s)
            await space.precondition(self._s, self._q)
            await space.multiply(self._q, self._z)
        self._replaced_at = self.iteration
        await self._overlap(_measure(*map(as_real, (self._r, self._u, self._w, self._p, self._s))))

    async def _overlap(self, sums: Sums) -> None:
        space = self._space
        pending = space.start_sum(np.array(sums))
        await space.precondition(self._w, self._m)
        await space.multiply(self._m, self._n)
        self._rr, self._ru, uw, us, pw, ps, rp = await pending
        # These make the new direction conjugate to the last and the step exact, whatever came before.
        self._beta = -us / ps if ps else 0.0
        self._curvature = uw + self._beta * us
        self._alpha = (self._ru + self._beta * rp) / self._curvature
        # u·s = p·w but for drift, because A is Hermitian.
        self._drift = abs(us - pw) / (abs(uw) ** 0.5 * abs(ps) ** 0.5) if ps else 0.0

    def _conclude(self) -> None:
        self._observe(self._rr)
        if self.ending is None:
            self.ending = definiteness_fault(self._ru, self._curvature, self._signs)


@fused
def _update_loop(
    stride: float,
    alpha: float,
    beta: float,
    x: Array,
    r: Array,
    u: Array,
    w: Array,
    m: Array,
    n: Array,
    p: Array,
    s: Array,
    q: Array,
    z: Array,
) -> Sums:
    rr = ru = uw = us = pw = ps = rp = 0.0
    for i in range(len(x)):
        pi, si, qi, zi = u[i] + beta * p[i], w[i] + beta * s[i], m[i] + beta * q[i], n[i] + beta * z[i]
        ri, ui, wi = r[i] - alpha * si, u[i] - alpha * qi, w[i] - alpha * zi
        x[i] += stride * pi
        p[i], s[i], q[i], z[i], r[i], u[i], w[i] = pi, si, qi, zi, ri, ui, wi
        rr += ri * ri
        ru += ri * ui
        uw += ui * wi
        us += ui * si
        pw += pi * wi
        ps += pi * si
        rp += ri * pi
    return rr, ru, uw, us, pw, ps, rp


def _update(stride: float, alpha: float, beta: float, *vectors: Array) -> Sums:
    x, r, u, w, m, n, p, s, q, z = vectors
    for old, new in ((p, u), (s, w), (q, m), (z, n)):
        old *= beta
        old += new
    x += stride * p
    r -= alpha * s
    u -= alpha * q
    w -= alpha * z
    return _measure(r, u, w, p, s)


def _measure(r: Array, u: Array, w: Array, p: Array, s: Array) -> Sums:
    return r.dot(r), r.dot(u), u.dot(w), u.dot(s), p.dot(w), p.dot(s), r.dot(p)


UPDATE = Pass(_update_loop, _update, scalars=3, streams=18)
