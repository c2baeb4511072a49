"""The same solves simulated, emulated, and on real peers whose links the kernel and wirefilter shape.

The namespaces need what tests/netns/lab.py lists. Without it, that column stays empty.
"""

import argparse
import json
import statistics
import sys
from dataclasses import asdict, dataclass, replace

from side_by_side import undisturbed

# isort: split
import numpy as np

import peermv
from tests.netns.lab import Lab, missing
from tests.netns.peers import LabNetwork

NAMESPACE_TARGET, EMULATOR_TARGET, DELAYS_TARGET = 0.15, 0.10, 1.3
MOST_STOLEN = 0.03  # every stolen millisecond delays a message


@dataclass(frozen=True)
class Case:
    name: str
    peers: int
    matrix: str
    method: str
    solver: str
    iterations: int
    latency_ms: float
    bandwidth_mbit: float

    @property
    def network(self):
        return f"latency={self.latency_ms}ms,bandwidth={self.bandwidth_mbit}Mbit"


CASES = [
    *(Case("latency", peers, "poisson2d:64", "contiguous", "cg", 50, 20, 100) for peers in (4, 8)),
    *(Case("bandwidth", peers, "poisson2d:150", "gfsnz", "cg", 20, 4, 5) for peers in (4, 8)),
    Case("pipelined", 8, "poisson2d:64", "contiguous", "pipecg", 100, 20, 100),
]


def solve_seconds(net, case, repeats):
    """The median time of a solve, once a short one has opened the connections."""
    A = peermv.load(case.matrix)
    b = np.random.default_rng(0).standard_normal(A.shape[0])
    D = net.distribute(A, method=case.method, products=case.iterations)
    D.solve(b, case.solver, "jacobi", maxiter=3)

    def solve():
        result = D.solve(b, case.solver, "jacobi", maxiter=case.iterations)
        assert (result.iterations, result.recoveries, D.report()["peers"]) == (case.iterations, 0, case.peers)
        return result.seconds

    if D.report()["world"] == "simulated":
        return solve()
    return statistics.median(undisturbed(solve, MOST_STOLEN) for _ in range(repeats))


def simulated_seconds(case):
    with peermv.simulate(case.peers, case.network) as net:
        return solve_seconds(net, case, 1)


def namespace_seconds(case, repeats):
    """The time of the solve, and the round trip of a ping between two of the idle hosts."""
    with Lab() as lab:
        link = {"delay_s": case.latency_ms / 2e3, "bytes_per_s": case.bandwidth_mbit * 1e6 / 8}
        submitter, *hosts = (lab.add_host(**link) for _ in range(case.peers + 1))
        round_trip_s = lab.round_trip_s(submitter, hosts[0])
        network = LabNetwork(lab, hosts)
        request = json.dumps([network.entry, asdict(case)])
        answer = network.start_python(
            submitter, __file__, "--submit", request, "--repeats", repeats
        ).stdout.read()
        if not answer:
            sys.exit(f"The solve in the namespaces failed:\n{lab.logs()}")
        return float(answer), round_trip_s


def compare(case, repeats):
    """Print a row of the table, and return whether it meets its targets."""
    simulated_s = simulated_seconds(case)
    with peermv.local(case.peers, case.network, threads=1) as net:
        emulated_s = solve_seconds(net, case, repeats)
    met = abs(simulated_s / emulated_s - 1) <= EMULATOR_TARGET
    row = f"{case.name:10}{case.peers:6}{simulated_s:10.3f} s"
    row += f"{emulated_s:10.3f} s{simulated_s / emulated_s - 1:+8.1%}"
    if not missing():
        real_s, round_trip_s = namespace_seconds(case, repeats)
        # wirefilter adds a little to the delay asked of it, so simulate the links as they turned out.
        matched_s = simulated_seconds(replace(case, latency_ms=round_trip_s / 2 * 1e3))
        met &= abs(matched_s / real_s - 1) <= NAMESPACE_TARGET
        row += (
            f"{round_trip_s * 1e3:8.1f} ms{matched_s:10.3f} s{real_s:10.3f} s{matched_s / real_s - 1:+8.1%}"
        )
    print(row, flush=True)
    if case.solver == "pipecg":
        delays = [1e3 * seconds / case.iterations / case.latency_ms for seconds in (simulated_s, emulated_s)]
        met &= max(delays) <= DELAYS_TARGET
        print(
            f"pipecg, one-way delays an iteration: {delays[0]:.2f} simulated, {delays[1]:.2f} emulated "
            f"(target: at most {DELAYS_TARGET})"
        )
    return met


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=1, help="real solves to take the median of")
    parser.add_argument("--only", choices=sorted({case.name for case in CASES}))
    parser.add_argument("--submit", help=argparse.SUPPRESS)  # this file, run inside the submitter's namespace
    options = parser.parse_args()
    if options.submit:
        entry, fields = json.loads(options.submit)
        with peermv.join(entry, wait=fields["peers"], work=False) as net:
            print(solve_seconds(net, Case(**fields), options.repeats))
        return
    print(f"Targets: within {EMULATOR_TARGET:.0%} of the emulator, {NAMESPACE_TARGET:.0%} of the namespaces.")
    if missing():
        print(f"No namespaces: {missing()}.")
    print("case       peers   simulated    emulated   error       ping   simulated  namespaces   error")
    met = [compare(case, options.repeats) for case in CASES if options.only in (None, case.name)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
