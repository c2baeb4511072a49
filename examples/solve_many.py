"""Distribute a matrix once, then solve for several right-hand sides and find its smallest eigenvalues."""

import numpy as np

import peermv

A = peermv.load("diffusion2d:50")
B = np.random.default_rng(0).standard_normal((A.shape[0], 5))

with peermv.local(2) as net:
    D = net.distribute(A)
    result = D.solve(B)
    print(f"{result.solver} took {result.iterations} iterations; the worst residual is {result.residual:.1e}")
    print("the smallest eigenvalues are", D.eigen(k=3, which="smallest").values)

assert np.allclose(A @ result.x, B, atol=1e-6)
