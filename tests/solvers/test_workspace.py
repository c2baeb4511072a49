"""A solver holds no more than its descriptor says, and not much less."""

import tracemalloc

import numpy as np
import pytest

from peermv.matrices import load
from peermv.preconditioners import preconditioner_named
from peermv.preconditioners.descriptor import Demands
from peermv.solvers import SOLVERS, solver_named
from peermv.solvers.descriptor import Spec
from peermv.solvers.krylov_schur import KrylovSchurSpec
from peermv.solvers.lanczos import LanczosSpec
from peermv.solvers.linear import LinearSpec
from peermv.solvers.lobpcg import LobpcgSpec
from peermv.solvers.lsqr import LsqrSpec
from peermv.solvers.pagerank import PageRankSpec
from peermv.solvers.state import State
from tests.linalg.ranks import Spread

MATRIX = load("diffusion2d:230")
EIGEN = {"rtol": 1e-14, "which": "magnitude", "matrix_norm": 9.0}
BLOCK = EIGEN | {"last_iteration": 4, "spares": 2, "rounding_rtol": 1e-8}
LINEAR = {"b_norm": 1e9, "rtol": 1e-6, "least_row": 1e-3, "restart": 10, "last_iteration": 14}


@pytest.mark.parametrize(
    ("name", "spec", "inputs"),
    [
        *((name, LinearSpec(**LINEAR, preconditioner="jacobi"), ["b"]) for name in SOLVERS),
        ("lobpcg", LobpcgSpec(**BLOCK, count=1), ["row_sizes", "diagonal"]),
        ("lobpcg", LobpcgSpec(**BLOCK, count=8), ["row_sizes", "diagonal"]),
        ("lobpcg", LobpcgSpec(**BLOCK, count=4, asymmetry=1e-3), ["row_sizes", "diagonal"]),
        ("lobpcg", LobpcgSpec(**BLOCK, count=6, has_mass=True), ["row_sizes", "diagonal", "masses"]),
        (
            "krylov_schur",
            KrylovSchurSpec(**EIGEN, last_iteration=30, count=1, least_scale=1e-6, basis_size=24),
            [],
        ),
        ("pagerank", PageRankSpec(damping=0.5, last_iteration=4), ["share"]),
        ("lsqr", LsqrSpec(b_norms=(1.0,), damp=0.1, shape=MATRIX.shape, last_iteration=4), ["b", "weights"]),
        (
            "lanczos",
            LanczosSpec(
                count=3, basis_size=20, tolerance=1e-8, matrix_size=1.0, shape=MATRIX.shape, last_iteration=24
            ),
            [],
        ),
        ("power", Spec(last_iteration=4), []),
    ],
)
async def test_the_peak(name, spec, inputs):
    solver, rows = solver_named(name), MATRIX.shape[0]

    async def run(A):
        M = await preconditioner_named(spec.preconditioner).build(A, Demands(solver.symmetric, A.dtype))
        state, checkpoints = State({"x": np.ones(rows)} if name == "power" else {}), {}
        given = {key: np.ones(rows) for key in inputs} | ({"mass": A} if "masses" in inputs else {})
        given |= {"b": np.ones((rows, 1))} if name == "lsqr" else {}
        async for _ in solver.iterate(A, state, M=M, spec=spec, **given):
            state.iteration += 1
            checkpoints.pop(state.iteration % 2, None)
            if state.ending is None:
                checkpoints[state.iteration % 2] = [one.copy() for one in state.saved().vectors.values()]
        assert state.iteration == spec.last_iteration

    spread = Spread(MATRIX, np.zeros(rows, int))
    await spread.on_operators(run)  # imports what it needs
    tracemalloc.start()
    try:
        await spread.on_operators(run)
        peak = tracemalloc.get_traced_memory()[1] / (8 * rows)
    finally:
        tracemalloc.stop()
    assert 0.6 * solver.workspace(spec).vectors < peak <= solver.workspace(spec).vectors
