"""What a simulation costs the machine that runs it: 50 CG iterations on 102 peers, and on 1,024."""

import argparse
import multiprocessing
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import peermv

ITERATIONS = 50
MOST_SECONDS, MOST_BYTES, MOST_GROWTH = 30, 4e9, 15


def measure(peers, options):
    """Processor seconds and peak bytes of the whole job, and the simulated seconds of its solve."""
    A = peermv.load(options.matrix)
    started_s = time.process_time()
    with peermv.simulate(peers, options.network) as net:
        D = net.distribute(A, method=options.method, products=ITERATIONS)
        result = D.solve(A @ np.ones(A.shape[0]), "cg", "jacobi", maxiter=ITERATIONS)
        assert (result.iterations, result.recoveries, D.report()["peers"]) == (ITERATIONS, 0, peers)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    return time.process_time() - started_s, peak_bytes, result.seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", type=int, default=1024)
    parser.add_argument("--matrix", default="poisson2d:1000")
    parser.add_argument("--network", default="internet")
    parser.add_argument("--method", default="auto")
    options = parser.parse_args()
    costs_s = []
    for peers in (options.peers // 10, options.peers):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:  # for its own peak memory
            cost_s, peak_bytes, simulated_s = fresh.submit(measure, peers, options).result()
        costs_s.append(cost_s)
        print(
            f"{peers:5} peers: {cost_s:6.1f} s of one core and {peak_bytes / 1e9:.2f} GB, "
            f"for a solve of {simulated_s:.3g} simulated s"
        )
    growth = costs_s[1] / costs_s[0]
    print(f"targets for the larger: under {MOST_SECONDS} s and {MOST_BYTES / 1e9:g} GB")
    print(f"ten times the peers: {growth:.1f} times the time (target: at most {MOST_GROWTH})")
    sys.exit(cost_s > MOST_SECONDS or peak_bytes > MOST_BYTES or growth > MOST_GROWTH)


if __name__ == "__main__":
    main()
