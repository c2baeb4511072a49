"""The lowest eigenpairs on 2 warm local peers, distributing included, against SciPy's LOBPCG with PyAMG.

PYTHONPATH=FOLDER python benchmarks/eigen.py [--graph luxembourg_osm.mtx.gz] [--rounds 3] [beam] [fiedler]

FOLDER holds the `pde` module, whose `elasticity` makes the beam. peermv runs with its defaults. The rival
gets the rigid-body motions or the constant vector, and the quickest of several settings. It stops at the
first iteration at which its residuals are as small as peermv's, or meet 1e-8. Where it never gets there, 5e-7
will do.
"""

import argparse
import sys
import time
import warnings
from functools import partial

from side_by_side import Verdicts, interleaved

# isort: split
import numpy as np
import pyamg
import scipy.sparse as sp
from scipy.sparse.linalg import lobpcg

import peermv

RTOL, STALLED_RTOL, MOST_ITERATIONS = 1e-8, 5e-7, 40
ONE_WAY = {
    "presmoother": ("gauss_seidel", {"sweep": "forward"}),
    "postsmoother": ("gauss_seidel", {"sweep": "backward"}),
}
AGGREGATION = partial(pyamg.smoothed_aggregation_solver, improve_candidates=None, max_coarse=100)


def laplacian(source):
    links = abs(peermv.load(source))
    links = links - sp.diags_array(links.diagonal())
    return sp.csr_array(sp.diags_array(links.sum(axis=1)) - links)


class Contest:
    """The `count` lowest pairs beside the `known` vectors. peermv isn't told of those, and finds them too."""

    def __init__(self, K, M, count, known=None):
        self.K, self.M, self.count, self.known = K, M, count, known
        self.iterations = {}

    def weighed(self, vectors):
        return vectors if self.M is None else self.M @ vectors

    def residual(self, values, vectors):
        forces = self.weighed(vectors) * values
        return (np.linalg.norm(self.K @ vectors - forces, axis=0) / np.linalg.norm(forces, axis=0)).max()

    def ours(self, net, name, **options):
        skipped = 0 if self.known is None else self.known.shape[1]
        time.sleep(0.2)  # the peers free the job before
        started_s = time.perf_counter()
        with net.distribute(self.K) as D:
            result = D.eigen(skipped + self.count, "smallest", M=self.M, **options)
            seconds = time.perf_counter() - started_s
        assert result, result.reason
        self.values, vectors = result.values[skipped:], result.vectors[:, skipped:]
        self.accuracy = max(RTOL, self.residual(self.values, vectors))
        self.scales = self.values * np.linalg.norm(self.weighed(vectors), axis=0)
        self.iterations[name] = result.iterations
        return seconds

    def scipy(self, multigrid, spares, rtol, maxiter):
        """Its tolerance is absolute, and one for all pairs. Gives seconds, pairs and each step's residual."""
        count = self.count
        start = np.random.default_rng(0).standard_normal((self.K.shape[0], count + spares))
        options = {"tol": rtol * self.scales.min(), "maxiter": maxiter, "largest": False}
        started_s = time.perf_counter()
        inverse = multigrid().aspreconditioner()
        with warnings.catch_warnings(action="ignore"):
            values, vectors, history = lobpcg(
                self.K, start, self.M, inverse, self.known, retResidualNormsHistory=True, **options
            )
        seconds, norms = time.perf_counter() - started_s, np.reshape(history, (len(history), -1))
        return seconds, values[:count], vectors[:, :count], (norms[:, :count] / self.scales).max(axis=1)

    def rival(self, name, multigrid, spares):
        """A contender that makes just the iterations that it needs, or None if those are too many."""
        residuals = self.scipy(multigrid, spares, self.accuracy, MOST_ITERATIONS)[-1]
        rtol = self.accuracy if residuals.min() <= self.accuracy else STALLED_RTOL
        if residuals.min() > rtol:
            print(f"  {name} reaches only {residuals.min():.0e}", flush=True)
            return None
        self.iterations[name] = needed = int((residuals <= rtol).argmax())

        def contender():
            seconds, values, vectors, _ = self.scipy(multigrid, spares, rtol, needed - 1)
            np.testing.assert_allclose(values, self.values, rtol=1e-7)
            assert self.residual(values, vectors) <= 3 * rtol
            return seconds

        return contender

    def quickest_rival(self, settings):
        rivals = {name: one for name, setting in settings.items() if (one := self.rival(name, *setting))}
        seconds = {name: contender() for name, contender in rivals.items()}
        for name in rivals:
            print(f"  {name}: {self.iterations[name]} iterations, {seconds[name]:.2f} s", flush=True)
        return (best := min(seconds, key=seconds.get)), rivals[best]


def beam():
    import pde

    made = pde.elasticity(14)
    K = sp.csr_matrix(made.A)
    settings = {
        "aggregation": (lambda: AGGREGATION(K.tobsr((3, 3)), made.modes), 0),
        "aggregation, one sweep each way": (lambda: AGGREGATION(K.tobsr((3, 3)), made.modes, **ONE_WAY), 0),
    }
    return "elasticity(14)", Contest(made.A, made.M, 6), settings, {"with modes": {"modes": made.modes}}


def fiedler():
    L = laplacian("mesh2d:500000")
    nearby = sp.csr_matrix(L + 1e-8 * sp.eye_array(L.shape[0]))  # PyAMG's cycle fails on the singular one
    # The next value is close, so the rival needs far more iterations without a spare vector.
    settings = {
        "aggregation, a spare vector": (partial(AGGREGATION, nearby), 1),
        "aggregation by energy, a spare vector": (partial(AGGREGATION, nearby, smooth="energy"), 1),
        "classical, a spare vector": (partial(pyamg.ruge_stuben_solver, nearby), 1),
    }
    return "mesh2d:500000", Contest(L, None, 1, np.ones((L.shape[0], 1))), settings, {}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=["beam", "fiedler"])
    parser.add_argument("--graph", help="A road network's file, for the iterations of its Fiedler vector.")
    parser.add_argument("--rounds", type=int, default=3)
    arguments, verdicts = parser.parse_args(), Verdicts()
    with peermv.local(2) as net:
        for problem in arguments.problems:
            title, contest, settings, variants = {"beam": beam, "fiedler": fiedler}[problem]()
            variants = variants | {"by default": {}}
            ours = {name: partial(contest.ours, net, name, **options) for name, options in variants.items()}
            ours["by default"]()
            rival, contender = contest.quickest_rival(settings)
            seconds = interleaved(ours | {rival: contender}, arguments.rounds)
            print(f"{title} to {contest.accuracy:.1e}: {rival} takes {seconds[rival]:.2f} s")
            for name in ours:
                lead = verdicts.at_least(seconds[rival] / seconds[name], 1)
                print(
                    f"  peermv {name}: {seconds[name]:.2f} s, {contest.iterations[name]} iterations, {lead}"
                )
        if arguments.graph:
            contest = Contest(L := laplacian(arguments.graph), None, 1, np.ones((L.shape[0], 1)))
            seconds = contest.ours(net, "ours")
            exact = sp.linalg.eigsh(sp.csc_array(L), 2, sigma=-1e-8)[0].max()
            np.testing.assert_allclose(contest.values, exact, rtol=1e-7)
            print(f"{arguments.graph}: {verdicts.at_most(contest.iterations['ours'], 100, ' iterations')}")
    return bool(verdicts.missed)


if __name__ == "__main__":
    sys.exit(main())
