"""Compile, while the image is built, every kernel that `auto` can pick for a real matrix in double precision.

Otherwise each of the containers would compile its own copy, all at once.
"""

import itertools

import numpy as np
import scipy.sparse

import peermv
from peermv import kernels
from peermv.preconditioners import PRECONDITIONERS
from peermv.preconditioners.factors import IncompleteFactors
from peermv.preconditioners.fill import FILL_FLOOR, fits_budget
from peermv.solvers import SOLVERS

kernels.warm_up()

A = peermv.load("poisson2d:20")
with peermv.local(1) as net:
    D = net.distribute(A, format="csr")  # with a named format, even a small job runs compiled
    for solver, preconditioner in itertools.product(SOLVERS, PRECONDITIONERS):
        D.solve(np.ones(A.shape[0]), solver=solver, preconditioner=preconditioner)
    net.distribute(abs(A), format="csr").pagerank()
    D.lstsq(np.ones(A.shape[0]), maxiter=1)

# Multigrid has kernels of its own for several peers and levels, for asymmetry, for blocks and for modes.
mesh = peermv.load("poisson2d:60")
blocks = scipy.sparse.kron(mesh, [[2.0, 1.0], [1.0, 2.0]])
with peermv.local(2) as net:
    for matrix in (mesh, mesh + 0.2 * scipy.sparse.triu(mesh, 1), blocks):
        D, ones = net.distribute(matrix, format="csr"), np.ones(matrix.shape[0])
        for modes in (None, np.column_stack([ones, np.arange(len(ones))])):
            D.solve(ones, preconditioner="amg", modes=modes, maxiter=3)

# What only a large block needs: counting its fill, and incomplete factors.
fits_budget(peermv.load("poisson2d:250"), FILL_FLOOR)
IncompleteFactors(A, symmetric=True).prepare(A.dtype)
