"""Pipelined conjugate gradients (Ghysels and Vanroose): the one sum overlaps the preconditioner and the halo.

An iteration takes one delay of the links. The price is four more recurrences, whose rounding errors grow:

    u = M⁻¹ r,  w = A u,  m = M⁻¹ w,  n = A m      from the residual
    s = A p,    q = M⁻¹ s,  z = A q                from the direction

Each sum also measures how far they have drifted, and they are replaced by true products when that matters.
"""

from collections.abc import AsyncIterator
from typing import NamedTuple

import numpy as np

from peermv.arrays import Array
from peermv.linalg import Operator
from peermv.preconditioners.descriptor import Preconditioner
from peermv.solvers.cg import definiteness_fault
from peermv.solvers.descriptor import IterationCost, SolverDescriptor, Workspace
from peermv.solvers.linear import SHARED_VECTORS, LinearSpec, LinearSystem
from peermv.solvers.monitor import INDEFINITE
from peermv.solvers.passes import Pass, Sums, as_real, fused
from peermv.solvers.state import State

# A replacement takes four delays.
_MIN_REPLACEMENT_GAP = 40
_MAX_DRIFT = 1e-11


class _Coefficients(NamedTuple):
    """What one sum tells of the next step."""

    rr: float
    ru: float
    curvature: float
    alpha: float
    beta: float
    drift: float


async def pipecg(
    A: Operator, state: State, *, b: Array, M: Preconditioner, spec: LinearSpec
) -> AsyncIterator[float]:
    system = LinearSystem(A, state, b, spec)
    r, u, w, m, n, p, s, q, z = vectors = system.vectors(9)
    update = await UPDATE.bind(A, as_real(system.x), *map(as_real, vectors))
    replaced_at = 0

    async def overlap(own_sums: Sums) -> _Coefficients:
        pending = A.start_sum(np.array(own_sums))
        await M.apply(w, m)
        await A.multiply(m, n)
        rr, ru, uw, us, pw, ps, rp = await pending
        # These make the new direction conjugate to the last and the step exact, whatever came before.
        beta = -us / ps if ps else 0.0
        curvature = uw + beta * us
        # u·s = p·w but for drift, because A is Hermitian.
        drift = abs(us - pw) / (abs(uw) ** 0.5 * abs(ps) ** 0.5) if ps else 0.0
        return _Coefficients(rr, ru, curvature, (ru + beta * rp) / curvature, beta, drift)

    async def replace() -> _Coefficients:
        """Recompute all that follows from r and p."""
        nonlocal replaced_at
        replaced_at = system.iteration
        await M.apply(r, u)
        await A.multiply(u, w)
        if "p" in state:
            await A.multiply(p, s)
            await M.apply(s, q)
            await A.multiply(q, z)
        return await overlap(_measure(*map(as_real, (r, u, w, p, s))))

    async def conclude() -> None:
        await system.observe(step.rr, r)
        state.ending = state.ending or definiteness_fault(step.ru, step.curvature, signs)

    p[:] = state.get("p", 0)
    await system.residual(r)
    step = await replace()
    signs = step.ru > 0, step.curvature > 0
    await conclude()
    state["p"] = p

    while system.goes_on():
        own_sums = await update(step.alpha / spec.b_scale, step.alpha, step.beta)
        is_due = system.iteration >= replaced_at + _MIN_REPLACEMENT_GAP
        if A.in_lockstep:  # all columns wait for a replacement, so they take theirs at the same iterations
            is_due = system.iteration % _MIN_REPLACEMENT_GAP == 0
        if step.drift > _MAX_DRIFT and is_due:
            await system.residual(r)
            step = await replace()
        else:
            step = await overlap(own_sums)
        await conclude()
        if state.ending == INDEFINITE and replaced_at < system.iteration:
            state.ending = None  # only true products can tell indefiniteness from drift
            step = await replace()
            await conclude()
        yield state.residual
    system.finish()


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

DESCRIPTOR = SolverDescriptor(
    "pipecg",
    pipecg,
    LinearSpec,
    lambda spec: Workspace(SHARED_VECTORS + 13),
    symmetric=True,
    cost=IterationCost(passes=(20, 20, 18), overlapped=True, handicap=1.2),
    automatic=True,
)
