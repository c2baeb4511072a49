"""The time of 16 random right-hand sides in one call, over that of one.

Run `python benchmarks/right_hand_sides.py [simulated] [emulated] [local]`. Each solve is the first on a
freshly distributed matrix, so both build their preconditioner. The local race also times a second solve.
"""

import sys

from side_by_side import Verdicts, interleaved

# isort: split
import numpy as np

import peermv

COLUMNS = 16
SLOW = "latency=50ms"
JACOBI = {"preconditioner": "jacobi"}
SIMULATED = [
    ("poisson2d:300", 8, {}),
    ("poisson2d:300", 32, {}),
    ("diffusion2d:200", 8, {}),
    ("poisson3d:30", 8, {}),
    ("poisson2d:100", 8, JACOBI),
    ("diffusion2d:60", 4, JACOBI),
]
EMULATED = [("poisson2d:150", 2, {}), ("poisson2d:30", 2, JACOBI)]
LOCAL = ["poisson2d:700", "diffusion2d:500", "mesh2d:300000", "poisson3d:60", "poisson2d:100"]
SLOW_TARGET, LOCAL_TARGET = 2, 10


class Race:
    def __init__(self, net, matrix, **settings):
        self.net, self.A, self.settings = net, peermv.load(matrix), settings
        self.B = np.random.default_rng(0).random((self.A.shape[0], COLUMNS))
        self.results, self.again_s = {}, {"one": [], "block": []}

    def seconds(self, name, *, twice=False):
        b = self.B if name == "block" else self.B[:, 0].copy()
        with self.net.distribute(self.A) as D:
            self.results[name] = self._checked(D, b)
            if twice:
                self.again_s[name].append(self._checked(D, b).seconds)
        return self.results[name].seconds

    def _checked(self, D, b):
        result = D.solve(b, **self.settings)
        if not (np.linalg.norm(b - self.A @ result.x, axis=0) <= 1e-8 * np.linalg.norm(b, axis=0)).all():
            sys.exit(f"A solve didn't converge: {result.reason}")
        return result

    def describe(self, seconds):
        return ", ".join(
            f"{name} {seconds[name]:.3g} s ({one.solver}, {one.preconditioner}, {one.iterations})"
            for name, one in self.results.items()
        )


def on_slow_links(world, start, cases, verdicts):
    for matrix, peers, settings in cases:
        with start(peers, network=SLOW) as net:
            race = Race(net, matrix, **settings)
            if world == "emulated":
                race.seconds("block")  # loads the code
            seconds = {name: race.seconds(name) for name in ("one", "block")}
        verdict = verdicts.at_most(seconds["block"] / seconds["one"], SLOW_TARGET)
        print(f"{matrix} on {peers} {world} peers: {race.describe(seconds)}: {verdict}", flush=True)


def locally(verdicts):
    with peermv.local(2) as net:
        for matrix in LOCAL:
            race = Race(net, matrix)
            contenders = {name: lambda r=race, n=name: r.seconds(n, twice=True) for name in race.again_s}
            seconds = interleaved(contenders, rounds=3)
            verdict = verdicts.at_most(seconds["block"] / seconds["one"], LOCAL_TARGET)
            again = np.median(race.again_s["block"][1:]) / np.median(race.again_s["one"][1:])
            print(
                f"{matrix} on 2 local peers: {race.describe(seconds)}: {verdict}, again {again:.2f}x",
                flush=True,
            )


def main():
    worlds, verdicts = sys.argv[1:] or ["simulated", "emulated", "local"], Verdicts()
    if "simulated" in worlds:
        on_slow_links("simulated", peermv.simulate, SIMULATED, verdicts)
    if "emulated" in worlds:
        on_slow_links("emulated", peermv.local, EMULATED, verdicts)
    if "local" in worlds:
        locally(verdicts)
    return int(verdicts.missed > 0)


if __name__ == "__main__":
    sys.exit(main())
