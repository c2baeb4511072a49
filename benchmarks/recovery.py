"""What faults and checkpoints cost Jacobi CG, on 8 local peers and on 8 simulated ones far apart.

python benchmarks/recovery.py              both
python benchmarks/recovery.py simulated    or `local`
"""

import logging
import os
import signal
import statistics
import sys
import time
from unittest import mock

from side_by_side import Verdicts, interleaved

# isort: split
import numpy as np

import peermv
from peermv.coordinator import checkpoint_gap

SCENARIOS = {  # at which shares of the solve which peers get which signal, and the seconds allowed each time
    "3 killed in turn": ({0.25: [0], 0.5: [3], 0.75: [7]}, signal.SIGKILL, 2),
    "7 killed at once": ({0.5: range(7)}, signal.SIGKILL, 2),
    "1 frozen": ({0.5: [2]}, signal.SIGSTOP, 5),
}
FAR = "broadband,latency=100ms"
MOMENTS_S = np.arange(1, 40, 2.3)


def solve(D, callback=None):
    result = D.solve(D @ np.ones(D.shape[1]), "cg", "jacobi", callback=callback)
    assert result.converged
    return result


def disturbed(A, plan, number, iterations):
    with peermv.local(8) as net:
        D, peers, due = net.distribute(A), net.peers, dict(plan)
        calm_s = solve(D).seconds

        def strike(iteration, _):
            for share in [share for share in due if iteration >= share * iterations]:
                for victim in due.pop(share):
                    os.kill(peers[victim].pid, number)

        stamps = []
        result = solve(D, lambda *step: (stamps.append(time.monotonic()), strike(*step)))
        return result.iterations / iterations, max(np.diff(stamps)), result.seconds - calm_s


def checkpoint_cost(source, peers):
    with peermv.local(peers) as net:
        D = net.distribute(peermv.load(source))

        def without():
            with mock.patch.object(checkpoint_gap, "SMALLEST_COST_S", 1e9):
                return solve(D).seconds

        times = interleaved({"with": lambda: solve(D).seconds, "without": without}, 5)
        return 100 * (times["with"] / times["without"] - 1), solve(D).iterations


def simulated(faults=None, source="poisson2d:70", peers=8):
    A = peermv.load(source)
    with peermv.simulate(peers, FAR, faults=faults) as net:
        D = net.distribute(A, "contiguous", products=1)
        assert D.solve(np.cos(np.arange(A.shape[0]) ** 2.0), "cg", "jacobi").converged
        return D.report()


def on_simulated_peers(verdicts):
    calm = simulated()
    print(f"poisson2d:70 on {FAR}: {calm['iterations']} iterations in {calm['seconds']:.1f} s")
    for kind in ("crash", "stall"):
        extras_s = [simulated(f"{kind} 1 at {at_s:.1f}s")["seconds"] - calm["seconds"] for at_s in MOMENTS_S]
        print(
            f"one {kind}, at {len(MOMENTS_S)} moments: costs {statistics.mean(extras_s):.1f} s on average, "
            f"and at most {verdicts.at_most(max(extras_s), 5, ' s')}",
            flush=True,
        )
    cut = simulated("cut submitter at 5s for 30s")
    print(
        f"the submitter cut off for 30 s: {cut['seconds'] - calm['seconds']:+.1f} s, "
        f"iterations {verdicts.at_most(cut['iterations'] / calm['iterations'], 1.0)}"
    )
    for source, peers in (("poisson2d:70", 8), ("diffusion2d:150", 4), ("diffusion2d:400", 4)):
        run = simulated(None, source, peers)
        size_bytes = run["bytes_by_kind"]["checkpoint"]
        print(
            f"{source} on {peers} peers, calm for {run['seconds']:.0f} s: "
            f"{run['messages_by_kind']['save']} checkpoints, {size_bytes / 1e6:.1f} MB, "
            f"{size_bytes / run['bytes_sent']:.0%} of the bytes"
        )


def on_local_peers(verdicts):
    A = peermv.load("poisson2d:600")
    for source, peers in (("poisson2d:1000", 2), ("poisson2d:600", 8)):
        percent, iterations = checkpoint_cost(source, peers)
        print(f"checkpoints, {source} on {peers} peers: {verdicts.at_most(percent, 5, '%')}", flush=True)
    for name, (plan, number, allowed_s) in SCENARIOS.items():
        ratios, pauses_s, extras_s = zip(
            *(disturbed(A, plan, number, iterations) for _ in range(3)), strict=True
        )
        print(
            f"{name}, the worst of 3 runs: iterations {verdicts.at_most(max(ratios), 1.25)}, "
            f"longest pause {verdicts.at_most(max(pauses_s), allowed_s, ' s')}; "
            f"the solve took {statistics.median(extras_s):+.1f} s",
            flush=True,
        )


def main():
    logging.disable(logging.WARNING)
    verdicts, parts = Verdicts(), {"simulated": on_simulated_peers, "local": on_local_peers}
    for name in sys.argv[1:] or parts:
        parts[name](verdicts)
    return bool(verdicts.missed)


if __name__ == "__main__":
    sys.exit(main())
