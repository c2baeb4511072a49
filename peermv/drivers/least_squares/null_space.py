"""The few null vectors of a matrix whose columns were scaled, for taking their part out of x.

A z = A w has the one solution z = w if there are none. Otherwise w − z is one, and for a random w in scaled
units its squared length is about their number.
"""

from dataclasses import replace

import numpy as np

from peermv.arrays import Array
from peermv.drivers.checked_runs import CheckedRuns
from peermv.drivers.least_squares.columns import ColumnLengths, norms
from peermv.drivers.least_squares.fitting import Fit, Fitter
from peermv.scratch import stretches
from peermv.solvers.monitor import CONVERGED

_MOST = 32
_SPARE_PROBES = 4
_NOTHING = 1e-5  # of a probe's entries. A null vector's share is that small once in 100,000 times
_QUICK_RTOL, _FINEST_RTOL = 1e-9, 1e-15
_NOISE = 1e-10  # in an entry of a null vector, which a short column's unit would magnify
_LEFT_OVER = 1e-7  # of x's length


class NullSpace:
    """It is looked for once in a call."""

    def __init__(self, runs: CheckedRuns, columns: ColumnLengths) -> None:
        self._runs, self._columns, self._summary = runs, columns, columns.summary
        self._basis: Array | None = None
        self.is_large = False  # or too blurred to be of use

    async def shortened(self, fit: Fit, fitter: Fitter, b: Array, x0: Array | None) -> Fit | None:
        """The same fit without null vectors, beyond those in `x0`. None if that can't be had."""
        if self._basis is None:
            self._basis = await self._find()
        if (basis := self._basis) is not None and not basis.size:
            return fit

        def excess(x: Array) -> Array:
            assert basis is not None
            return np.asarray(basis.conj().T @ (x if x0 is None else x - x0))

        if basis is not None:
            fit = await fitter.fit(b, fit.x - basis @ excess(fit.x), scaled=True)
            if fit.cause == CONVERGED and (norms(excess(fit.x)) <= _LEFT_OVER * norms(fit.x)).all():
                return fit
        self.is_large = True
        return None

    async def _find(self) -> Array | None:
        runs, summary = self._runs, self._summary
        quick, fine = (Fitter(runs, self._columns, 0.0, rtol) for rtol in (_QUICK_RTOL, _FINEST_RTOL))
        weights, rng = quick.weights[:, None], np.random.default_rng(runs.runner.seed)

        async def probe(fitter: Fitter, count: int) -> Fit:
            """Its x is the null part of random vectors, in scaled units."""
            w = summary.scratch.empty((len(weights), count), summary.dtype)
            for rows in stretches(*w.shape):
                w[rows] = rng.normal(size=w[rows].shape) * weights[rows]
            fit = await fitter.fit(await runs.compute(count, lambda: summary.product(w)), None, scaled=True)
            lengths = self._columns.lengths[:, None]
            return replace(fit, x=summary.scratch.computed(lambda w, z, d: (w - z) * d, w, fit.x, lengths))

        found = await probe(quick, 1)
        if (length := norms(found.x)[0]) <= _NOTHING:
            return np.zeros((len(weights), 0))
        count = _SPARE_PROBES + int(2 * min(length, _MOST) ** 2)
        while found.cause == CONVERGED and count <= 2 * _MOST + _SPARE_PROBES:
            found = await probe(fine, count)
            directions, sizes, _ = await runs.compute(1, lambda: np.linalg.svd(found.x, full_matrices=False))  # noqa: B023
            if found.cause == CONVERGED and (nullity := int((sizes > _NOTHING).sum())) < count - 1:
                directions = directions[:, :nullity]
                directions[np.linalg.norm(directions, axis=1) < _NOISE] = 0
                return np.asarray(np.linalg.qr(directions * weights).Q)
            count *= 4
        return None
