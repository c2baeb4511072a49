"""One MPI rank of the PETSc rival. Between orders it sleeps on a socket, and takes no core."""

import json
import socket
import sys
import time

import numpy as np
import scipy.sparse
from petsc4py import PETSc

WORLD = PETSc.COMM_WORLD


def load(path):
    """Ranks get equal numbers of entries, which is never worse than PETSc's equal numbers of rows."""
    A = scipy.sparse.load_npz(path + ".npz")
    bounds = np.searchsorted(A.indptr, np.linspace(0, A.nnz, WORLD.size + 1))
    bounds[-1] = A.shape[0]
    rows = slice(bounds[WORLD.rank], bounds[WORLD.rank + 1])
    own = scipy.sparse.csr_matrix(A)[rows]
    matrix = PETSc.Mat().createAIJ([(own.shape[0], A.shape[0])] * 2, csr=(own.indptr, own.indices, own.data))
    x, b = matrix.createVecs()
    b.array[:] = np.load(path + ".npy")[rows]
    return matrix, x, b


def cg(matrix, x, b, count, single_reduction):
    PETSc.Options()["ksp_cg_single_reduction"] = single_reduction
    solver = PETSc.KSP().create()
    solver.setOperators(matrix)
    solver.setType("cg")
    solver.getPC().setType("none")
    solver.setNormType(PETSc.KSP.NormType.NATURAL)
    solver.setTolerances(rtol=0, atol=0, divtol=1e300, max_it=count)
    solver.setFromOptions()
    solver.setUp()
    WORLD.barrier()
    started_s = time.perf_counter()
    solver.solve(b, x)
    return (time.perf_counter() - started_s) / solver.getIterationNumber()


def power(matrix, x, b, count):
    y = b.copy()
    WORLD.barrier()
    started_s = time.perf_counter()
    for _ in range(count):
        matrix.mult(y, x)
        x, y = y, x
    WORLD.barrier()
    return (time.perf_counter() - started_s) / count


with socket.socket(socket.AF_UNIX) as connection:
    connection.connect(sys.argv[1])
    with connection.makefile("rw") as lines:
        for line in lines:
            name, *arguments = json.loads(line)
            if name == "load":
                problem, answer = load(*arguments), 0
            else:
                answer = {"cg": cg, "power": power}[name](*problem, *arguments)
            print(json.dumps(answer), file=lines, flush=True)
