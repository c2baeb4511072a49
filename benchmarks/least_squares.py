"""`D.lstsq` and `D.svd` on 10 million entries and 2 local peers, against SciPy's `lsmr` and `svds`.

Our time includes `distribute`, and our settings are the defaults. SciPy gets about the fewest iterations, or
its quickest solver at the loosest tolerance, that are nearly as accurate. Arguments may name cases.
"""

import math
import sys
import warnings
from contextlib import suppress
from functools import partial

from side_by_side import Verdicts, interleaved, seconds_of, undisturbed  # isort: skip

import numpy as np
from scipy.sparse.linalg import lsmr, svds

import peermv
from tests.solvers.rectangles import phantom, scattered, tomography

K, RTOL, TARGET = 5, 1e-8, 2
LENIENCY = 100  # PROPACK's residuals may be so many times ours, if its values agree
LONG_TURN_S = 2  # against a rival that takes longer, one turn counts

MATRICES = {
    "tomography": lambda: tomography(200, 200),
    "tall": lambda: scattered(1_000_000, 400_000, 10),
    "wide": lambda: scattered(200_000, 300_000, 50),
    "features": lambda: scattered(500_000, 100_000, 20, skew=3),
    "mesh": lambda: peermv.load("mesh2d:1430000"),
}


class LeastSquares:
    def __init__(self, A, damp=0.0, first_try=None):
        self.first_try = first_try
        b = A @ np.resize(phantom(math.isqrt(A.shape[1])), A.shape[1])
        self.b = b + 0.01 * np.abs(b).mean() * np.random.default_rng(0).normal(size=len(b))
        self.A, self.damp, self.lengths = A, damp, np.sqrt(A.multiply(A).sum(axis=0) + damp**2)

    def ours(self, D):
        return (result := D.lstsq(self.b, self.damp)), result.x

    def theirs(self, settings):
        return lsmr(self.A, self.b, self.damp, atol=0, btol=0, conlim=0, **settings)[0]

    def error(self, x):
        """What `lstsq` holds to rtol."""
        r, filled = self.b - self.A @ x, self.lengths > 0
        norm = np.hypot(np.linalg.norm(r), self.damp * np.linalg.norm(x))
        cosines = (self.A.T @ r - self.damp**2 * x)[filled] / self.lengths[filled] / norm
        return min(norm / np.linalg.norm(self.b), np.linalg.norm(cosines))

    def agree(self, x, other):
        return np.linalg.norm(x - other) <= 1e-4 * np.linalg.norm(x)

    def best_rival(self, result, x):
        """The error falls about geometrically. Within a factor of three of ours is near enough."""
        iterations, earlier = self.first_try or result.iterations, (0, 1.0)
        for _ in range(8):
            seconds, other = timed(self.theirs, {"maxiter": iterations})
            if 0.8 * RTOL < (error := self.error(other)) < 3 * RTOL:
                assert self.agree(x, other)
                return seconds, {"maxiter": iterations}
            rate = abs(math.log(earlier[1] / error) / (iterations - earlier[0]))
            more = round(math.log(error / (1.5 * RTOL)) / rate) or 1
            earlier, iterations = (iterations, error), iterations + more
        raise AssertionError("no count of iterations gives lsmr our accuracy")


class SingularValues:
    def __init__(self, A):
        self.A = A

    def ours(self, D):
        return (result := D.svd(K)), (result.left, result.values, result.right.T)

    def theirs(self, settings):
        return svds(self.A, K, rng=0, **settings)

    def error(self, answer):
        left, values, right = answer
        sides = self.A @ right.T - left * values, self.A.T @ left - right.T * values
        return max((np.linalg.norm(side, axis=0) / values).max() for side in sides)

    def agree(self, answer, other):
        return np.allclose(np.sort(answer[1]), np.sort(other[1]), rtol=RTOL, atol=0)

    def best_rival(self, result, answer):
        """`svds` squares `tol` for the first two. With more products than ours, LOBPCG has lost anyway."""
        right = []
        for solver, tolerances, limit in (
            ("propack", (1e-4, 3e-5, 1e-5, 0), 2 * result.iterations),
            ("arpack", (1e-4, 1e-5), None),
            ("lobpcg", [RTOL * result.values[-1] ** 2], 2 + result.iterations // K),
        ):
            for tol in tolerances:
                settings = {"solver": solver, "tol": tol, "maxiter": limit}
                with suppress(np.linalg.LinAlgError):
                    seconds, other = timed(self.theirs, settings)
                    if self.error(other) <= LENIENCY * RTOL and self.agree(answer, other):
                        right.append((seconds, settings))
                        break
        return min(right, key=lambda one: one[0])


CASES = {
    "svd-tall": SingularValues,
    "lstsq-tomography": partial(LeastSquares, damp=3.0),
    "lstsq-tall": LeastSquares,
    "svd-mesh": SingularValues,
    "svd-tomography": SingularValues,
    "lstsq-wide": LeastSquares,
    "lstsq-features": partial(LeastSquares, first_try=630),
    "svd-features": SingularValues,
}


def timed(function, *arguments):
    answers = []
    return undisturbed(lambda: seconds_of(lambda: answers.append(function(*arguments)))), answers[-1]


def compare(net, name, verdicts):
    A = MATRICES[name.partition("-")[2]]()
    problem = CASES[name](A)

    def ours():
        with net.distribute(A) as D:
            return problem.ours(D)

    ours()  # warms the peers up
    ours_s, (result, answer) = timed(ours)
    assert result.converged and problem.error(answer) <= RTOL
    theirs_s, settings = problem.best_rival(result, answer)
    if theirs_s < LONG_TURN_S:
        turns = {"ours": partial(seconds_of, ours), "theirs": lambda: timed(problem.theirs, settings)[0]}
        ours_s, theirs_s = interleaved(turns, rounds=3).values()
    print(
        f"{name}, {A.shape[0]:,} × {A.shape[1]:,}: {ours_s:.2f} s ({result.iterations} iterations), "
        f"SciPy {theirs_s:.2f} s {settings}: {verdicts.at_least(theirs_s / ours_s, TARGET)}",
        flush=True,
    )


def main(names):
    warnings.filterwarnings("ignore", "Exited")
    verdicts = Verdicts()
    with peermv.local(2) as net:
        for name in names or CASES:
            compare(net, name, verdicts)
    return verdicts.missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
