"""How multigrid grows with the matrix and with the peers, and how long it first compiles.

python benchmarks/multigrid.py

Memory is what 2 local peers hold beyond their idle size with the kernels loaded. It leaves out the buffers
for b and x that they share with the submitter.
"""

import os
import subprocess
import sys
import tempfile
import time

from side_by_side import Verdicts, interleaved, seconds_of

# isort: split
import numpy as np
import psutil

import peermv

PAIRS = [("poisson2d:700", "poisson2d:2214"), ("mesh2d:300000", "mesh2d:3000000")]
SPREAD = ["poisson2d:400", "diffusion2d:400"]


def random_b(A):
    return np.random.default_rng(0).random(A.shape[0])


def private_bytes(net):
    return sum(one.rss - one.shared for one in (psutil.Process(peer.pid).memory_info() for peer in net.peers))


def solved(D, b, **options):
    result = D.solve(b, preconditioner="amg", **options)
    assert result.converged, result.reason
    return result


def measure(source):
    A = peermv.load(source)
    b, during = random_b(A), []

    def whole_solve():
        time.sleep(0.2)  # the peers free the job before
        started_s = time.perf_counter()
        with net.distribute(A) as D:
            solved(D, b)
            return time.perf_counter() - started_s

    with peermv.local(2) as net:  # peers that compile a kernel, once for the machine, keep some 40 MB more
        solved(D := net.distribute(A), b)
        format = D.report()["format"]
    with peermv.local(2) as net:
        with net.distribute(peermv.load("poisson2d:60"), format=format) as small:
            solved(small, np.ones(3600))
        time.sleep(1)
        idle_bytes = private_bytes(net)
        with net.distribute(A) as D:
            solved(D, b, callback=lambda *_: during.append(private_bytes(net)))
            time.sleep(1)
            held_bytes = private_bytes(net) - idle_bytes
        seconds = interleaved({"ours": whole_solve}, 2)["ours"]
    csr_bytes = A.data.nbytes + A.indices.nbytes + A.indptr.nbytes
    return {"seconds": seconds, "memory": max(during) - idle_bytes, "held": held_bytes, "csr": csr_bytes}


def iterations_on(peers, A):
    with peermv.simulate(peers, network="lan") as net:
        return solved(net.distribute(A), random_b(A)).iterations


def compiling_seconds():
    command = [sys.executable, "-m", "peermv", "solve", "poisson2d:600", "--peers", "2"]
    with tempfile.TemporaryDirectory() as cache:
        options = {"env": os.environ | {"NUMBA_CACHE_DIR": cache}, "check": True, "capture_output": True}
        first_s, second_s = (seconds_of(lambda: subprocess.run(command, **options)) for _ in range(2))
    return first_s - second_s


def main():
    verdicts = Verdicts()
    print(f"Compiling for a first solve, over 1 s: {verdicts.at_most(compiling_seconds(), 15)}", flush=True)
    for sources in PAIRS:
        small, large = sizes = [*map(measure, sources)]
        print(
            f"{' to '.join(sources)}: {small['seconds']:.2f} to {large['seconds']:.2f} s, "
            f"{verdicts.at_most(large['seconds'] / small['seconds'], 12)}; "
            f"memory in a solve {verdicts.at_most(large['memory'] / small['memory'], 12)}"
        )
        for one in sizes:
            print(
                f"  over the CSR's bytes: held {verdicts.at_most(one['held'] / one['csr'], 4)}, "
                f"in a solve {one['memory'] / one['csr']:.1f}x",
                flush=True,
            )
    for source in SPREAD:
        few, many = (iterations_on(peers, peermv.load(source)) for peers in (2, 64))
        print(f"{source} on 2 and 64 peers: {few} and {many} iterations, {verdicts.at_most(many / few, 1.5)}")
    return bool(verdicts.missed)


if __name__ == "__main__":
    sys.exit(main())
