"""The cost model against the simulator, and against real peers.

`python benchmarks/cost_model.py` compares set-up, each exchange's products, and solves with the simulator.
Both are deterministic, so the machine's load doesn't matter. They take their times of computing from the same
formulas, so this checks only how the model counts messages and waiting.

`python benchmarks/cost_model.py real` compares it with processes on this machine, which should be quiet.
"""

import argparse
import os
import statistics
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace
from two_sites import campuses

import peermv
from peermv.choices import EXCHANGES
from peermv.links import LinkModel, format_seconds, parse_network
from peermv.planning import predict, predict_solve

TOLERANCE = 0.25
PRODUCTS = 2000
SOLVES = [
    ("cg", "jacobi", "direct"),
    ("pipecg", "block", "direct"),
    ("bicgstab", "jacobi", "direct"),
    ("gmres", "jacobi", "direct"),
    ("cg", "block", "star"),
]


class Case(NamedTuple):
    """Where losses are drawn at random, the model's mean is set against that of several `runs`."""

    bound: str  # what bounds the time
    links: str | LinkModel
    matrix: str
    method: str
    peers: tuple[int, ...]
    runs: int = 1
    iterations: int = 15


SIMULATED = [
    Case("latency", "latency=20ms,bandwidth=100Mbit", "poisson2d:100", "contiguous", (4, 8, 32)),
    Case("bandwidth", "latency=1ms,bandwidth=10Mbit", "mesh2d:20000", "gfsnz", (4, 8, 32)),
    Case("both", "internet", "poisson3d:24", "rcm", (32,)),
    Case("packets", "lan", "diffusion2d:100", "contiguous", (8, 32)),
    Case("kernels", "latency=50us,bandwidth=10Gbit,speeds=0.25:0.5", "poisson2d:600", "contiguous", (8,)),
    Case("sites", campuses("2Mbit"), "poisson2d:100", "contiguous", (4, 16)),
    Case("sites", campuses("20Mbit"), "mesh2d:20000", "gfsnz", (8,)),
    Case("slow start", "latency=50ms,bandwidth=1Gbit", "mesh2d:40000", "gfsnz", (4,)),
    Case("loss", "latency=20ms,bandwidth=100Mbit,loss=0.5%", "poisson2d:60", "contiguous", (8,), 20, 30),
    Case("loss", "latency=10ms,bandwidth=100Mbit,loss=2%", "mesh2d:10000", "gfsnz", (4,), 20, 30),
    Case("cores", "lan,cores=2", "diffusion2d:100", "contiguous", (8,)),
    Case("cores", "latency=1ms,bandwidth=10Gbit,cores=2", "poisson2d:400", "contiguous", (8,)),
]
REAL = [
    Case("kernels", "local", "diffusion2d:700", "contiguous", (2,), 3, 100),
    Case("packets", "local", "poisson2d:100", "contiguous", (2,), 3, 100),
    Case("latency", "latency=20ms,bandwidth=100Mbit", "poisson2d:100", "contiguous", (4,)),
    Case("bandwidth", "latency=1ms,bandwidth=10Mbit", "mesh2d:20000", "gfsnz", (4,)),
    Case("sites", campuses("2Mbit"), "poisson2d:100", "contiguous", (4,)),
]


def timed_steps(
    net: peermv.Network, network: LinkModel, case: Case, exchange: str, is_fresh: bool
) -> Iterator[tuple[str, float, float]]:
    """Each step's name, its predicted seconds and those that it took. A fresh network has nothing open."""
    A = peermv.load(case.matrix)
    b = A @ np.cos(np.arange(A.shape[1]))
    with net.distribute(A, case.method, products=PRODUCTS, exchange=exchange) as D:
        predicted = predict(D.partition, network, products=PRODUCTS)
        if is_fresh:
            yield "set-up", predicted.partition_s + predicted.distribute_s, D.report()["setup_seconds"]
        for solver, preconditioner, _ in (solve for solve in SOLVES if solve[2] == exchange):
            result = D.solve(b, solver, preconditioner, maxiter=case.iterations)
            options = {"solver": solver, "preconditioner": preconditioner, "exchange": exchange}
            solve = predict_solve(
                D.partition, network, result.iterations, products=PRODUCTS, connected=not is_fresh, **options
            )
            yield f"{solver}/{preconditioner}/{exchange}", solve.solve_s, result.seconds
            is_fresh = False
        # Both series are long enough to have settled, and a first one opens TCP's windows.
        counts = (
            (case.iterations, 2 * case.iterations) if exchange == "direct" else (1, 1 + case.iterations // 5)
        )
        seconds = []
        for count in (2, *counts):
            D.power(b, count)
            seconds.append(D.report()["seconds"])
        yield exchange, predicted.product_s[exchange], (seconds[2] - seconds[1]) / (counts[1] - counts[0])


def simulated_steps(case: Case, peers: int) -> Iterator[tuple[str, float, float]]:
    network = parse_network(case.links)
    for seed in range(case.runs):
        with peermv.simulate(peers, network, seed) as net:
            for exchange in EXCHANGES:
                yield from timed_steps(net, network, case, exchange, is_fresh=exchange == EXCHANGES[0])


def real_steps(case: Case, peers: int) -> Iterator[tuple[str, float, float]]:
    """The model leaves out loading code, so the peers are warmed up by a short round that doesn't count."""
    network = parse_network(case.links)
    with peermv.local(peers, network=None if network.one_machine else network) as net:
        network = replace(network, shared_cores=os.cpu_count())
        list(timed_steps(net, network, case._replace(iterations=2), "direct", is_fresh=False))
        for _ in range(case.runs):
            yield from timed_steps(net, network, case, "direct", is_fresh=False)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("world", nargs="?", choices=("simulated", "real"), default="simulated")
    parser.add_argument("--only", nargs="+", metavar="BOUND", help="run the cases with these bounds")
    options, worst = parser.parse_args(), 0.0
    warnings.filterwarnings("ignore", r"A\^\d+ x overflowed")  # only the time of the products matters
    is_real = options.world == "real"
    print(f"{'bound by':10} {'peers':>5}  {'step':24} {'predicted':>10} {options.world:>10} {'ratio':>6}")
    for case in REAL if is_real else SIMULATED:
        for peers in case.peers if case.bound in (options.only or [case.bound]) else ():
            runs = defaultdict(list)
            for step, *times_s in (real_steps if is_real else simulated_steps)(case, peers):
                runs[step].append(times_s)
            for step, times_s in runs.items():
                average = statistics.median if is_real else statistics.mean
                predicted_s, taken_s = map(average, zip(*times_s, strict=True))
                ratio = predicted_s / taken_s
                worst = max(worst, abs(ratio - 1))
                times = f"{format_seconds(predicted_s):>10} {format_seconds(taken_s):>10}"
                verdict = "  MISSED" if abs(ratio - 1) > TOLERANCE and not is_real else ""
                print(f"{case.bound:10} {peers:5}  {step:24} {times} {ratio:6.2f}{verdict}", flush=True)
    print(f"Largest error: {worst:.0%}" + ("" if is_real else f" (target: at most {TOLERANCE:.0%})"))
    return int(worst > TOLERANCE and not is_real)


if __name__ == "__main__":
    sys.exit(main())
