"""`auto` against the quickest named preconditioner, from CSR arrays in memory to a checked x.

python benchmarks/auto_choice.py [--rounds N] [WORD...]

Only the rows whose titles hold all the words run, such as `real` or `poisson2d lan`. The public matrices come
from ../shared/matrices/real, if it exists, and run on warm local peers. The other rows are in simulated
seconds.
"""

import argparse
import json
import math
import sys
import time
from functools import partial
from pathlib import Path

from side_by_side import Verdicts, interleaved

# isort: split
import numpy as np

import peermv
from peermv.preconditioners import PRECONDITIONERS

PUBLIC = Path(__file__).resolve().parents[2] / "shared" / "matrices" / "real"
SLOW = "latency=50ms,bandwidth=100Mbit"
LOCAL_PEERS = 2, 8
GROWTH = ["poisson2d:700", "poisson2d:2214", "mesh2d:300000", "mesh2d:3000000"]
SIMULATED = [
    *((matrix, peers, "lan") for matrix in ("poisson2d:400", "diffusion2d:400") for peers in (2, 8, 64)),
    ("poisson3d:40", 16, "latency=5ms"),
    ("poisson2d:300", 32, SLOW),
    ("diffusion2d:700", 32, SLOW),
    ("poisson2d:700", 128, SLOW),
    *((matrix, 2, "local") for matrix in GROWTH),
]
TRIAL_ITERATIONS = 30
MOST_FACTORED_ENTRIES = 1_000_000  # on these meshes, factors of more take minutes and never win


def system(source):
    A = peermv.load(source)
    return A, np.random.default_rng(0).random(A.shape[0])


def named_seconds(D, b, name, most_s):
    """Infinite if it fails. It is stopped once it has taken about `most_s`."""
    try:
        trial = D.solve(b, preconditioner=name, maxiter=TRIAL_ITERATIONS)
    except peermv.Error:
        return math.inf
    if trial.converged or trial.seconds > most_s:
        return trial.seconds if trial.converged else math.inf
    build_s = D.report().get("preconditioner_seconds", 0.0)
    affordable = 2 * TRIAL_ITERATIONS * (most_s - build_s) / (trial.seconds - build_s)
    result = D.solve(b, preconditioner=name, maxiter=round(affordable))
    return build_s + result.seconds if result.converged else math.inf


def described(result):
    assert result.converged, result.reason
    return f"{result.solver}, {result.preconditioner}, {result.iterations} iterations"


def on_real_peers(net, source, rounds):
    A, b = system(source)
    notes = {}

    def whole_solve(name):
        started_s = time.perf_counter()
        with net.distribute(A) as D:
            notes[name] = described(D.solve(b, preconditioner=name))
            return time.perf_counter() - started_s

    most_s = 2 * whole_solve("auto")
    with net.distribute(A) as D:
        rivals = {name: named_seconds(D, b, name, most_s) for name in PRECONDITIONERS}
    names = ["auto", *(name for name in rivals if rivals[name] < 2 * min(rivals.values()))]
    return interleaved({name: partial(whole_solve, name) for name in names}, rounds), notes["auto"]


def simulated(source, peers, network):
    A, b = system(source)
    with peermv.simulate(peers, network=network) as net:
        D = net.distribute(A)
        setup_s, result = D.report()["setup_seconds"], D.solve(b)
        names = [name for name in PRECONDITIONERS if name != "lu" or A.nnz <= MOST_FACTORED_ENTRIES]
        if A.nnz > MOST_FACTORED_ENTRIES * peers:
            names = [name for name in names if name not in ("block", "schwarz")]
        # The peers keep what `auto` built only until another is built, so its own comes last.
        names.sort(key=lambda name: name == result.preconditioner)
        times = {name: setup_s + named_seconds(D, b, name, 1.05 * result.seconds) for name in names}
    return times | {"auto": setup_s + result.seconds}, described(result)


def public_matrices():
    if not (PUBLIC / "manifest.json").exists():
        print(f"The public matrices are skipped, since {PUBLIC} doesn't list any.")
        return []
    listed = json.loads((PUBLIC / "manifest.json").read_text())
    return [one["file"] for one in listed if one["rows"] == one["cols"] and one["field"] != "pattern"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--rounds", type=int, default=5)
    options, verdicts = parser.parse_args(), Verdicts()

    def compare(title, measure):
        if all(word in title for word in options.words):
            times, note = measure()
            auto_s, best = times.pop("auto"), min(times, key=times.get, default=None)
            line = f"{title}: {auto_s:.3g} s ({note})"
            if math.isfinite(best_s := times.get(best, math.inf)):
                line += f"; {best} {best_s:.3g} s: {verdicts.at_most(auto_s / best_s, 1.5)}"
            else:
                line += "; no named preconditioner finished in about that time, so there is no ratio"
            print(line, flush=True)

    names = public_matrices()
    for peers in LOCAL_PEERS:
        titles = {f"{name} on {peers} real peers": PUBLIC / name for name in names}
        if any(all(word in title for word in options.words) for title in titles):
            with peermv.local(peers) as net:
                for title, path in titles.items():
                    compare(title, partial(on_real_peers, net, path, options.rounds))
    for source, peers, network in SIMULATED:
        compare(f"{source} on {peers} simulated peers, {network}", partial(simulated, source, peers, network))
    return bool(verdicts.missed)


if __name__ == "__main__":
    sys.exit(main())
