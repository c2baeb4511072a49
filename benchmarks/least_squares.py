"""`D.lstsq` and `D.svd` on 10 million entries and 2 local peers, against SciPy's `lsmr` and `svds`.

Our time includes `distribute`, and all our settings are the defaults. SciPy gets the fewest iterations, or
the loosest tolerance and the quickest solver, that are as accurate. Finding those isn't timed.
"""

import sys
import warnings
from functools import partial

from side_by_side import Verdicts, interleaved, seconds_of  # isort: skip

import numpy as np
from scipy.sparse.linalg import ArpackError, lsmr, svds

import peermv
from tests.solvers.rectangles import gradient, phantom, scattered, tomography

K, RTOL, TARGET = 5, 1e-8, 2


def noisy(A, x):
    b = A @ x
    return b + 0.01 * np.abs(b).mean() * np.random.default_rng(0).normal(size=len(b))


# A matrix, and the damping of its least squares.
CASES = {
    "tomography": (lambda: tomography(200, 200), 3.0),
    "tall": (lambda: scattered(1_000_000, 400_000, 10), 0.0),
    "wide": (lambda: scattered(200_000, 300_000, 50), 0.0),
    "features": (lambda: scattered(500_000, 100_000, 20, skew=4), 0.0),
    "gradient": (lambda: gradient(1582), 0.05),
}


def optimality(A, b, damp, x):
    """What `lstsq` holds to rtol."""
    r, lengths = b - A @ x, np.sqrt(A.multiply(A).sum(axis=0) + damp**2)
    norm = np.hypot(np.linalg.norm(r), damp * np.linalg.norm(x))
    cosines = (A.T @ r - damp**2 * x)[lengths > 0] / lengths[lengths > 0] / norm
    return min(norm / np.linalg.norm(b), np.linalg.norm(cosines))


def least_squares(net, A, damp):
    side = round(A.shape[1] ** 0.5)
    b = noisy(A, np.resize(phantom(side), A.shape[1]))

    def ours():
        with net.distribute(A) as D:
            return D.lstsq(b, damp)

    def theirs(iterations):
        return lsmr(A, b, damp, atol=0, btol=0, conlim=0, maxiter=iterations)[0]

    result = ours()
    assert result and optimality(A, b, damp, result.x) <= RTOL
    # The error falls about geometrically, so a few secant steps find the fewest iterations to within 2 %.
    iterations = result.iterations
    while not RTOL / 1.5 < (error := optimality(A, b, damp, x := theirs(iterations))) < 2 * RTOL:
        if (better := round(iterations * min(3, np.log(RTOL) / np.log(min(error, 0.5))))) == iterations:
            break
        iterations = better
    assert np.linalg.norm(x - result.x) <= 1e-4 * np.linalg.norm(x)
    return ours, {f"lsmr ({iterations} iterations)": partial(theirs, iterations)}, result.iterations


def misfit(A, left, values, right):
    sides = A @ right - left * values, A.T @ left - right * values
    return max((np.linalg.norm(side, axis=0) / values).max() for side in sides)


def singular_values(net, A, _):
    def ours():
        with net.distribute(A) as D:
            return D.svd(K)

    result = ours()
    assert result and misfit(A, result.left, result.values, result.right) <= RTOL

    def is_right(call):
        try:
            left, values, right = call()
        except (np.linalg.LinAlgError, ArpackError):
            return False
        are_same = np.allclose(np.sort(values)[::-1], result.values, rtol=RTOL, atol=0)
        return are_same and misfit(A, left, values, right.T) <= RTOL

    # `svds` squares the tolerance of the first two. LOBPCG gets twice our products, and else has lost.
    settings = {
        "propack": [{"tol": tol, "maxiter": 2 * result.iterations} for tol in (1e-4, 1e-5, 0)],
        "arpack": [{"tol": tol} for tol in (1e-4, 1e-5)],
        "lobpcg": [{"tol": RTOL * result.values[-1] ** 2, "maxiter": 2 * result.iterations // K}],
    }
    rivals = {}
    for solver, tries in settings.items():
        calls = (partial(svds, A, K, solver=solver, rng=0, **one) for one in tries)
        if call := next(filter(is_right, calls), None):
            rivals[f"svds ({solver})"] = call
    return ours, rivals, result.iterations


JOBS = {"lstsq": least_squares, "svd": singular_values}


def main(words):
    """`words` may name jobs and cases. The largest values of "gradient" are too crowded for any contender."""
    warnings.filterwarnings("ignore", "Exited")
    verdicts = Verdicts()
    with peermv.local(2) as net:
        for name in [one for one in CASES if one in words] or CASES:
            A, damp = CASES[name][0](), CASES[name][1]
            for job in [one for one in JOBS if one in words] or JOBS:
                if (job, name) == ("svd", "gradient"):
                    continue
                ours, rivals, iterations = JOBS[job](net, A, damp)
                rival = (
                    min(rivals, key=lambda one: seconds_of(rivals[one])) if len(rivals) > 1 else min(rivals)
                )
                calls = {"ours": ours, rival: rivals[rival]}
                seconds = interleaved(
                    {one: partial(seconds_of, call) for one, call in calls.items()}, rounds=3
                )
                print(
                    f"{job} of {name}, {A.shape[0]:,} × {A.shape[1]:,}: {seconds['ours']:.2f} s "
                    f"({iterations} iterations), {rival} {seconds[rival]:.2f} s: "
                    + verdicts.at_least(seconds[rival] / seconds["ours"], TARGET),
                    flush=True,
                )
    return verdicts.missed


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
