"""From a spec to its solver, and what that solver needs."""

import numpy as np

from peermv.arrays import Array
from peermv.solvers import cg_passes, specs
from peermv.solvers.bicgstab import StabilizedBiconjugateGradients
from peermv.solvers.cg import ConjugateGradients
from peermv.solvers.dominant import BASIS_SIZE, DominantEigensolver
from peermv.solvers.gmres import GeneralizedMinimalResidual
from peermv.solvers.lobpcg import BlockEigensolver, block_width
from peermv.solvers.pagerank import PageRankIteration
from peermv.solvers.pipecg import PipelinedConjugateGradients
from peermv.solvers.power import RepeatedProduct
from peermv.solvers.space import Solver, Space


def create_solver(spec: specs.Spec, space: Space, inputs: dict[str, Array]) -> Solver:
    match spec:
        case specs.Cg():
            return ConjugateGradients(spec, space, inputs["b"])
        case specs.PipeCg():
            return PipelinedConjugateGradients(spec, space, inputs["b"])
        case specs.BiCgStab():
            return StabilizedBiconjugateGradients(spec, space, inputs["b"])
        case specs.Gmres():
            return GeneralizedMinimalResidual(spec, space, inputs["b"])
        case specs.Eigen():
            return BlockEigensolver(spec, space)
        case specs.Dominant():
            return DominantEigensolver(spec, space)
        case specs.PageRank():
            return PageRankIteration(spec, space, inputs["share"])
        case specs.Power():
            return RepeatedProduct(spec, space)


def vectors_needed(spec: specs.Spec) -> int:
    """The most vectors that a holder keeps at once, with its inputs and the copy of a state."""
    match spec:
        case specs.Cg():
            return 10
        case specs.PipeCg():
            return 14
        case specs.BiCgStab():
            return 12
        case specs.Gmres():
            return spec.restart * (2 if spec.preconditioner == "block" else 1) + 9
        case specs.Eigen():
            return 10 * block_width(spec.count)
        case specs.Dominant():
            return BASIS_SIZE * 3 // 2
        case specs.PageRank():
            return 5
        case specs.Power():
            return 3


def warm_up() -> None:
    """Compile the passes of CG, the usual solver, into the disk cache."""
    vector = np.zeros(0)
    cg_passes.UPDATE.compile_for(*[vector] * 4)
    cg_passes.MEASURE.compile_for(*[vector] * 2)
    cg_passes.UPDATE_SCALED.compile_for(*[vector] * 5)
    cg_passes.MEASURE_SCALED.compile_for(*[vector] * 3)
