"""How a CG iteration's time and the peers' memory grow with ten times the matrix, on 2 local peers.

python benchmarks/growth.py

SciPy's growth and that of a bare pass over vectors of the same lengths show what the cache explains.
"""

import sys
import time
from functools import partial

from side_by_side import Verdicts, interleaved, seconds_of

# isort: split
import numpy as np
import psutil
import scipy.sparse.linalg

import peermv

PAIRS = [("poisson2d:1000", "poisson2d:3162"), ("diffusion2d:1000", "diffusion2d:3162")]
PAIRS += [("mesh2d:300000", "mesh2d:3000000")]
ITERATIONS = 100


def resident_bytes(net):
    return sum(psutil.Process(peer.pid).memory_info().rss for peer in net.peers)


def measure(source):
    A = peermv.load(source)
    b = np.random.default_rng(0).standard_normal(A.shape[0])
    vectors = np.ones((4, len(b)))
    with peermv.local(2) as net:  # peers that compile a kernel, once for the machine, keep some 40 MB more
        net.distribute(A).solve(b, "cg", "none", maxiter=1)
    with peermv.local(2) as net:
        # Idle, but with the compiler loaded: that costs the same at any size.
        with net.distribute(peermv.load("poisson2d:20"), format="csr") as small:
            small.solve(np.ones(400), "cg", "none")
        idle_bytes = resident_bytes(net)
        D = net.distribute(A)
        time.sleep(1)  # the peers give back what converting it has freed
        held_bytes, peaks = resident_bytes(net) - idle_bytes, []
        watch = lambda iteration, _: iteration % 20 or peaks.append(resident_bytes(net))  # noqa: E731
        D.solve(b, "cg", "none", maxiter=ITERATIONS, callback=watch)
        contenders = {
            "ours": lambda: D.solve(b, "cg", "none", maxiter=ITERATIONS).seconds / ITERATIONS,
            "SciPy": lambda: seconds_of(partial(scipy.sparse.linalg.cg, A, b, maxiter=10)) / 10,
            "pass": lambda: seconds_of(
                lambda: [np.add(*vectors[at : at + 2], out=vectors[at]) for at in (0, 2) * 5]
            ),
        }
        times = interleaved(contenders, 3)
    csr_bytes = A.data.nbytes + A.indices.nbytes + A.indptr.nbytes
    return times | {"held": held_bytes / csr_bytes, "memory": max(peaks) - idle_bytes}


def main():
    verdicts = Verdicts()
    for sources in PAIRS:
        small, large = map(measure, sources)
        grown = {name: large[name] / small[name] for name in small}
        print(
            f"{' to '.join(sources)}: {small['ours'] * 1e3:.3g} to {large['ours'] * 1e3:.3g} ms, "
            f"{verdicts.at_most(grown['ours'], 12)}; "
            f"SciPy's {grown['SciPy']:.1f}x; a bare pass {grown['pass']:.1f}x\n"
            f"  memory in a solve {verdicts.at_most(grown['memory'], 12)}; held, over the CSR's bytes: "
            f"{verdicts.at_most(small['held'], 3)} and {verdicts.at_most(large['held'], 3)}",
            flush=True,
        )
    return bool(verdicts.missed)


if __name__ == "__main__":
    sys.exit(main())
