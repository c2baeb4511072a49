"""What the defaults gain on slow links: a solve of poisson2d:300 on 32 simulated `internet` peers.

Run `python benchmarks/slow_links.py`. Seconds are simulated, and include partitioning and distribution.
"""

import sys

import numpy as np

import peermv
from peermv.links import format_seconds
from peermv.planning import expected_products

MATRIX, PEERS, NETWORK = "poisson2d:300", 32, "internet"
PLAIN_SOLVER = {"solver": "cg", "preconditioner": "jacobi"}
# How each rival distributes, and how many times as long as the default it should take at least.
RIVALS = [({"method": "contiguous"}, 4), ({"method": "gfsnz", "exchange": "broadcast"}, 100)]


def total_seconds(placement: dict[str, str], solver: dict[str, str]) -> float:
    A = peermv.load(MATRIX)
    with peermv.simulate(PEERS, network=NETWORK) as net:
        D = net.distribute(A, products=expected_products(A, "solve"), **placement)
        result = D.solve(A @ np.ones(A.shape[1]), **solver)
        report = D.report()
    if not result.converged:
        sys.exit(f"The solve didn't converge: {result.reason}")
    print(
        f"{report['method']}, {report['exchange']}, {result.solver}, {result.preconditioner}: "
        f"{format_seconds(report['setup_seconds'])} of set-up, "
        f"then {result.iterations} iterations in {format_seconds(result.seconds)}",
        flush=True,
    )
    return report["setup_seconds"] + result.seconds


def main() -> int:
    default_s, missed = total_seconds({}, {}), False
    for placement, target in RIVALS:
        ratio = total_seconds(placement, PLAIN_SOLVER) / default_s
        missed |= ratio < target
        print(f"  the default is {ratio:.1f}x as fast (target: at least {target}x)")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
