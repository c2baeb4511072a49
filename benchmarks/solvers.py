"""Solvers on 2 local peers, beside SciPy and PETSc (2 ranks, AIJ).

python benchmarks/solvers.py [WORD...]      only the rows whose names hold one of the words

PETSc comes from Debian: apt-get install python3-petsc4py-real python3-petsc4py python3-scipy openmpi-bin
Our time is that of the whole call, with b sent out, checkpoints taken, and x gathered and checked.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from side_by_side import Verdicts, interleaved, seconds_of, tcp_peers

# isort: split
import numpy as np
import scipy.sparse
import scipy.sparse.linalg

import peermv

ROUNDS = 5
SHARED_MEMORY = ["--mca", "btl", "self,vader"]
PLAIN_TCP = ["--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"]


class Petsc:
    def __init__(self, folder, ranks):
        self._path, self._ranks = str(folder / "problem"), ranks

    def load(self, A, b):
        scipy.sparse.save_npz(self._path + ".npz", scipy.sparse.csr_matrix(A), compressed=False)
        np.save(self._path + ".npy", b)
        self.order("load", self._path)

    def order(self, *words):
        for rank in self._ranks:
            print(json.dumps(words), file=rank, flush=True)
        return max(json.loads(rank.readline()) for rank in self._ranks)


@contextlib.contextmanager
def petsc(transport):
    home = os.environ.get("PETSC_DIR") or str(next(Path("/usr/lib/petscdir").glob("petsc*/*-real")))
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/socket")
        listener.listen()
        listener.settimeout(60)
        command = ["mpirun", "-n", "2", *transport, "--mca", "oob_tcp_if_include", "lo"]
        command += ["--allow-run-as-root"] * (os.geteuid() == 0)
        command += ["/usr/bin/python3", Path(__file__).with_name("petsc_rank.py"), f"{folder}/socket"]
        with subprocess.Popen(command, env=os.environ | {"PETSC_DIR": home}), contextlib.ExitStack() as stack:
            connections = [stack.enter_context(listener.accept()[0]) for _ in range(2)]
            yield Petsc(Path(folder), [stack.enter_context(one.makefile("rw")) for one in connections])


def problem(source):
    A = peermv.load(source)
    return A, np.random.default_rng(0).standard_normal(A.shape[0])


def cg_iteration(net, rival, source, count):
    A, b = problem(source)
    rival.load(A, b)
    D = net.distribute(A)

    def ours():
        elapsed_s = seconds_of(lambda: D.solve(b, "cg", "none", rtol=1e-30, maxiter=count))
        return elapsed_s / D.report()["iterations"]

    few = min(count, 3 * 10**8 // A.nnz)
    contenders = {
        "ours": ours,
        "PETSc": partial(rival.order, "cg", count, False),
        "PETSc, one reduction": partial(rival.order, "cg", count, True),
        "SciPy": lambda: seconds_of(lambda: scipy.sparse.linalg.cg(A, b, rtol=0, maxiter=few)) / few,
    }
    times = interleaved(contenders, ROUNDS)
    return times | {"PETSc": min(times["PETSc"], times.pop("PETSc, one reduction"))}


def power_product(net, rival, source, count):
    A, x = problem(source)
    A = A / A.sum(axis=1).mean()
    rival.load(A, x)
    D = net.distribute(A)
    ours = lambda: seconds_of(lambda: D.power(x, count)) / count  # noqa: E731
    return interleaved({"ours": ours, "PETSc": partial(rival.order, "power", count)}, ROUNDS)


def whole_solve(source):
    A = peermv.load(source)
    b = A @ np.ones(A.shape[0])

    def ours():
        with peermv.local(2) as net:
            assert net.distribute(A).solve(b).converged

    theirs = partial(scipy.sparse.linalg.cg, A, b, rtol=1e-8)
    return interleaved({"ours": partial(seconds_of, ours), "SciPy": partial(seconds_of, theirs)}, 3)


def on_local_peers(measure, *arguments):
    with peermv.local(2) as net, petsc(SHARED_MEMORY) as rival:
        return measure(net, rival, *arguments)


def over_tcp(measure, *arguments):
    with (
        tcp_peers(2) as peers,
        peermv.join(peers[0].address, wait=2, work=False) as net,
        petsc(PLAIN_TCP) as rival,
    ):
        return measure(net, rival, *arguments)


ROWS = [  # name, how to measure, and the targets against PETSc and SciPy
    ("CG poisson2d:1000", (on_local_peers, cg_iteration, "poisson2d:1000", 300), 2.0, 4),
    ("CG poisson3d:64", (on_local_peers, cg_iteration, "poisson3d:64", 150), 2.0, 4),
    ("CG diffusion2d:1000", (on_local_peers, cg_iteration, "diffusion2d:1000", 300), 1.1, 2.2),
    ("CG mesh2d:1000000", (on_local_peers, cg_iteration, "mesh2d:1000000", 150), 0.95, 1.9),
    ("power powerlaw:500000", (on_local_peers, power_product, "powerlaw:500000", 50), 0.9, None),
    ("CG small poisson2d:100", (on_local_peers, cg_iteration, "poisson2d:100", 300), None, 0.3),
    ("CG over TCP poisson2d:1000", (over_tcp, cg_iteration, "poisson2d:1000", 1000), 1.8, None),
    ("whole solve poisson2d:1000", (whole_solve, "poisson2d:1000"), None, 2.5),
]


def main():
    verdicts = Verdicts()
    for name, (measure, *arguments), *targets in ROWS:
        if sys.argv[1:] and not any(word in name for word in sys.argv[1:]):
            continue
        times = measure(*arguments)
        line = f"{name}: {times['ours'] * 1e3:.4g} ms"
        for rival, target in zip(("PETSc", "SciPy"), targets, strict=True):
            if rival in times:
                verdict = verdicts.at_least(times[rival] / times["ours"], target)
                line += f"; {rival} {times[rival] * 1e3:.4g} ms, {verdict}"
        print(line, flush=True)
    return bool(verdicts.missed)


if __name__ == "__main__":
    sys.exit(main())
