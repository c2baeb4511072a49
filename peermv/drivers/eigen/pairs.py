"""The submitter's own measure of the eigenpairs that the peers return."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from peermv.arrays import Array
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

    @cached_property
    def largest_zero(self) -> float:
        """The most that a zero may be off by. It follows the small rows, so that huge ones excuse nothing."""
        return 1e-6 * float(np.quantile(self.summary.row_sizes, 0.1, method="lower"))


@dataclass(frozen=True)
class Pairs:
    """Eigenpairs with their true residuals."""

    values: Array
    vectors: Array
    residuals: Array  # relative, and row by row
    norms: Array  # ‖A v − λ v‖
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
    values = np.array([np.vdot(vector, multiply(vector)) / np.vdot(vector, vector) for vector in vectors.T])
    wanted = ranked(values, problem.which)[: problem.count]
    return values[wanted], vectors[:, wanted]


def measured(values: Array, vectors: Array, problem: Eigenproblem, multiply: Product) -> Pairs:
    """With unit vectors whose largest entry is positive, and no estimate of the errors yet."""
    vectors = vectors / np.linalg.norm(vectors, axis=0)
    roots = np.sqrt(problem.summary.row_sizes)
    residuals, norms, sizes, errors = np.full((4, len(values)), math.inf)
    for number, (value, vector) in enumerate(zip(values, vectors.T, strict=True)):
        vector /= np.sign(vector[np.abs(vector).argmax()])
        difference, weight = multiply(vector) - value * vector, norm(roots * vector)
        residuals[number] = norm(difference / row_scales(value, weight, roots, problem.rtol))
        norms[number], sizes[number] = norm(difference), weight**2
    return Pairs(values, vectors, residuals, norms, sizes, errors)
