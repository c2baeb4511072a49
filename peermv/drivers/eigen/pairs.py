"""The submitter's own measure of the eigenpairs that the peers return."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from peermv.arrays import Array
from peermv.drivers.eigen.mass import Mass
from peermv.matrices.summary import MatrixSummary, largest_part, power_of_two
from peermv.solvers.eigen_residuals import length, row_scales
from peermv.solvers.ritz import VALUES, VECTORS, Which, ranked
from peermv.solvers.state import State

Product = Callable[[Array], Array]


@dataclass(frozen=True)
class Eigenproblem:
    """Which eigenpairs of which matrix are wanted."""

    summary: MatrixSummary
    count: int
    which: Which
    rtol: float
    seed: int
    patience: int
    start: Array | None = None  # the user's guesses as columns: real or complex, and perhaps dependent
    mass: Mass | None = None
    modes: Array | None = None  # for building the preconditioner

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(self.summary.dtype, self.mass.matrix.dtype if self.mass else np.float64)

    @property
    def masses(self) -> Array | float:
        """The diagonal of M."""
        return self.mass.diagonal if self.mass else 1.0

    def mass_product(self, x: Array) -> Array:
        return np.asarray(self.mass.matrix @ x) if self.mass else x

    @cached_property
    def largest_zero(self) -> float:
        """The most that a zero may be off by. It follows the small rows, so that huge ones excuse nothing."""
        return 1e-6 * float(np.quantile(self.summary.row_sizes / self.masses, 0.1, method="lower"))


@dataclass(frozen=True)
class Pairs:
    """Eigenpairs with their true residuals."""

    values: Array
    vectors: Array
    residuals: Array  # relative, and row by row
    norms: Array  # ‖A v − λ M v‖, with row i divided by √Mᵢᵢ
    sizes: Array  # vᴴ D v for the row sizes D, which bounds the terms that add up to λ
    errors: Array

    @property
    def residual(self) -> float:
        return float(np.nan_to_num(self.residuals, nan=math.inf, posinf=math.inf).max())


def norm(vector: Array) -> float:
    """The 2-norm, also where squares would leave the range of doubles."""
    unit = power_of_two(largest_part(vector))
    return length(vector / unit) * unit


def pairs_in(state: State, problem: Eigenproblem, multiply: Product) -> tuple[Array, Array]:
    """The values and vectors of a result or, if the peers were lost, the best of their last checkpoint."""
    if VECTORS in state:
        return np.array(state[VALUES]), state[VECTORS]
    rows = problem.summary.rows
    vectors = next(iter(state.values()), np.eye(rows, problem.count)).reshape(rows, -1)
    values = np.array([np.vdot(x, multiply(x)) / np.vdot(x, problem.mass_product(x)) for x in vectors.T])
    wanted = ranked(values, problem.which)[: problem.count]
    return values[wanted], vectors[:, wanted]


def measured(values: Array, vectors: Array, problem: Eigenproblem, multiply: Product) -> Pairs:
    """With vᴴ M v = 1 and the largest entry of v positive, and no estimate of the errors yet."""
    vectors = np.array(vectors, order="F")
    roots, mass_roots = np.sqrt(problem.summary.row_sizes), np.sqrt(problem.masses)
    residuals, norms, sizes, errors = np.full((4, len(values)), math.inf)
    for number, (value, vector) in enumerate(zip(values, vectors.T, strict=True)):
        vector /= np.sign(vector[np.abs(vector).argmax()])
        vector /= np.sqrt(np.vdot(vector, problem.mass_product(vector)).real)
        weighed = problem.mass_product(vector)
        difference, weight = multiply(vector) - value * weighed, norm(roots * vector)
        inertia = np.minimum(mass_roots, norm(weighed)) if problem.mass else 1.0
        residuals[number] = norm(difference / row_scales(value, weight, roots, problem.rtol, inertia))
        norms[number], sizes[number] = norm(difference / mass_roots), weight**2
    return Pairs(values, vectors, residuals, norms, sizes, errors)
