"""The commands that run a job on peers. Their imports wait until one runs, so that `--help` is quick."""

import warnings
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from peermv.cli.guard import Reads, Writes, named_files
from peermv.cli.options import FigureKeys, JobFlags, Matrix, with_job_options
from peermv.cli.output import say
from peermv.cli.same_file import is_same_file
from peermv.errors import InputError, require_choice
from peermv.preconditioners import PRECONDITIONERS
from peermv.solvers import SOLVERS, WHICH

CARRIED = "carried"

Rtol = Annotated[float, Option(min=0, metavar="R", help="Stop at this relative residual.")]
Maxiter = Annotated[int | None, Option(min=0, metavar="M", help="Stop after this many iterations.")]

RightHandSides = Annotated[
    str | None,
    Option(
        metavar="FILE",
        help=f"Right-hand sides, or '{CARRIED}' for the matrix file's own. By default A @ ones.",
    ),
    Reads(),
]
Modes = Annotated[
    Path | None,
    Option(metavar="FILE", help="Columns that A nearly annihilates, such as rigid-body motions."),
    Reads(),
]


def _one_of(names: list[str]) -> str:
    return f"auto, {', '.join(names[:-1])} or {names[-1]}."


@with_job_options
def multiply(
    job: JobFlags,
    matrix: Matrix,
    x: Annotated[
        Path | None, Option(metavar="FILE", help="A vector, or a block of them. By default ones."), Reads()
    ] = None,
    power: Annotated[int, Option(min=0, metavar="K", help="Multiply K times.")] = 1,
) -> None:
    """Compute y = A^K x.

    Example: peermv multiply poisson2d:300 --peers 4 --out y.npy
    """
    from peermv.cli import findings, running
    from peermv.cli.detaching import detach
    from peermv.drivers.arguments import require_square
    from peermv.matrices import open_vectors

    A = running.read_problem(matrix, job, x).matrix
    vectors = A.scratch.full(A.shape[1], 1.0) if x is None else open_vectors(x, rows=A.shape[1])
    if power != 1:
        require_square(A, "A power")
    products = power * (vectors.size // max(len(vectors), 1))
    if job.detach:
        detach(job, "multiply", A, products, x=vectors, power=power)
        return
    with running.distributed(A, job, products) as D:
        if power == 1:
            y = D @ vectors
        else:
            with running.live_progress(D) as on_step, warnings.catch_warnings(action="ignore"):
                y = D.power(vectors, power, callback=on_step)
    running.finish(D, job, y, findings.of_product(y))


@with_job_options
def solve(
    job: JobFlags,
    matrix: Matrix,
    b: RightHandSides = None,
    x0: Annotated[Path | None, Option(metavar="FILE", help="Start from this x."), Reads()] = None,
    solver: Annotated[str, Option(metavar="S", help=_one_of(SOLVERS))] = "auto",
    preconditioner: Annotated[str, Option(metavar="P", help=_one_of(PRECONDITIONERS))] = "auto",
    modes: Modes = None,
    rtol: Rtol = 1e-8,
    atol: Annotated[float, Option(min=0, metavar="T", help="Stop at this norm of the residual, too.")] = 0.0,
    maxiter: Maxiter = None,
    transpose: Annotated[bool, Option("--transpose", help="Solve with the transpose of A.")] = False,
    checkpoint: Annotated[
        Path | None,
        Option(metavar="FILE", help="Keep the current x here, and resume from it."),
        Writes(renews="--x0"),
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the convergence: .png, .pdf or .svg."), Writes()
    ] = None,
    figure: FigureKeys = None,
) -> None:
    """Solve A x = b.

    Example: peermv solve poisson2d:300 --peers 4 --out x.npy
    """
    from peermv.cli import running
    from peermv.cli.detaching import detach
    from peermv.drivers.arguments import RowSums, require_square
    from peermv.drivers.checkpoint_file import CheckpointFile, mention_foreign_start
    from peermv.drivers.flipped_product import flipped_product
    from peermv.matrices import check_vector_path, open_vectors
    from peermv.matrices.flipped_rows import Flip
    from peermv.matrices.summary import MatrixSummary
    from peermv.planning import expected_products

    require_choice("solver", solver, ("auto", *SOLVERS))
    require_choice("preconditioner", preconditioner, ("auto", *PRECONDITIONERS))
    if job.detach and (checkpoint or plot):
        option = "--checkpoint" if checkpoint else "--plot"
        raise InputError(
            f"A detached job writes nothing here, and keeps its own checkpoints. Leave out {option}."
        )
    if checkpoint:
        check_vector_path(checkpoint)
        if x0 and not checkpoint.exists() and any(is_same_file(checkpoint, one) for one in named_files(x0)):
            x0 = None  # so that one command serves for every restart
    if plot or figure:
        from peermv.experiments.convergence_figure import check_figure_path, draw_convergence
        from peermv.experiments.style import plot_style

        style = plot_style(figure, has_plot=plot is not None)
    if plot:
        check_figure_path(plot)
    wants_carried = b in (CARRIED, matrix)
    A, carried = running.read_problem(matrix, job, x0, modes, None if wants_carried else b, rhs=wants_carried)
    rows = require_square(A, "A solve")
    rhs = running.given_rhs(matrix, b, carried, rows, wants_carried=wants_carried)
    is_left_to_peers, flip = rhs is None and not A.fits_whole, Flip(transpose)
    if rhs is None and (checkpoint or x0 or not is_left_to_peers):
        rhs = flipped_product(MatrixSummary(A), flip, A.scratch.full(rows, 1.0))
    kept = None if checkpoint is None else CheckpointFile(checkpoint, A, rhs, in_program=False, flip=flip)
    start = None if x0 is None else open_vectors(x0, rows=rows)
    if x0 is not None and rhs is not None:
        mention_foreign_start(x0, A, rhs, flip)
    near_null = None if modes is None else open_vectors(modes, rows=rows)
    history: list[tuple[int, float]] = []
    products = min(expected_products(A, "solve"), maxiter or 2**62) * (1 if rhs is None else rhs.size // rows)
    given = RowSums() if is_left_to_peers else rhs
    arguments: dict[str, Any] = {"solver": solver, "preconditioner": preconditioner, "maxiter": maxiter}
    arguments |= {"rtol": rtol, "atol": atol, "x0": start, "modes": near_null, "transpose": transpose}
    if job.detach:
        detach(job, "solve", A, products, b=given, **arguments)
        return
    with (
        running.distributed(A, job, products, solving=True, preconditioner=preconditioner) as D,
        running.live_progress(D, history if plot else None) as on_step,
    ):
        try:
            result = D.solve(given, callback=on_step, checkpoint=kept, **arguments)
        except KeyboardInterrupt:
            if checkpoint and checkpoint.exists():
                say(f"Interrupted. To go on from {checkpoint}, run this again with no other --x0.")
            raise
    try:
        running.finish(D, job, result.x, {})
    finally:
        if plot:
            title, recoveries = f"Convergence on {Path(matrix).name}", D.report()["recovered_at"]
            draw_convergence(
                plot, history, result.attempts, title=title, rtol=rtol, recoveries=recoveries, style=style
            )


@with_job_options
def eigen(
    job: JobFlags,
    matrix: Matrix,
    k: Annotated[
        int | None,
        Option("-k", min=1, metavar="K", help="How many. By default 3, or 1 of an unsymmetric matrix."),
    ] = None,
    which: Annotated[
        str, Option(metavar="W", help="largest or smallest, by real part, or magnitude.")
    ] = "largest",
    mass: Annotated[
        str | None, Option(metavar="FILE", help="The mass matrix M, to solve A x = lambda M x."), Reads()
    ] = None,
    v0: Annotated[
        Path | None, Option(metavar="FILE", help="Start from these guesses at the vectors."), Reads()
    ] = None,
    modes: Modes = None,
    rtol: Rtol = 1e-8,
    maxiter: Maxiter = None,
) -> None:
    """Find extreme eigenvalues. --out takes the eigenvectors, as columns.

    Example: peermv eigen poisson2d:50 -k 3 --which smallest
    """
    from peermv.cli import findings, running
    from peermv.cli.detaching import detach
    from peermv.drivers.arguments import require_square
    from peermv.drivers.eigen.mass import as_mass_matrix
    from peermv.matrices import load, open_vectors
    from peermv.planning import expected_products

    require_choice("--which", which, WHICH)
    A = running.read_problem(matrix, job, v0, modes).matrix
    rows = require_square(A, "An eigenproblem")
    start, near_null = (None if one is None else open_vectors(one, rows=rows) for one in (v0, modes))
    M = None if mass is None else as_mass_matrix(load(mass, base=job.base), rows)
    products = expected_products(A, "eigen")
    if job.detach:
        detach(
            job,
            "eigen",
            A,
            products,
            k=k,
            which=which,
            M=M,
            v0=start,
            modes=near_null,
            rtol=rtol,
            maxiter=maxiter,
        )
        return
    with running.distributed(A, job, products) as D, running.live_progress(D) as on_step:
        result = D.eigen(
            k, which, M=M, v0=start, modes=near_null, rtol=rtol, maxiter=maxiter, callback=on_step
        )
    listed = findings.of_eigenpairs(result.values, result.residuals, result.errors)
    running.finish(D, job, result.vectors, {} if job.json else listed)


@with_job_options
def pagerank(
    job: JobFlags,
    matrix: Matrix,
    damping: Annotated[float, Option(metavar="D", help="The chance of following a link.")] = 0.85,
    unweighted: Annotated[
        bool, Option("--unweighted", help="Give every link the weight 1, whatever a third column holds.")
    ] = False,
    personalization: Annotated[
        Path | None,
        Option(metavar="FILE", help="Where jumps land: a table of node and weight, or a vector."),
        Reads(),
    ] = None,
) -> None:
    """Rank the nodes of a graph, where A[i, j] is a link from i to j. A .csv names an edge list's nodes.

    Example: peermv pagerank powerlaw:100000 --out ranks.csv
    """
    from peermv.checks import nonnegative_number
    from peermv.cli import running
    from peermv.cli.detaching import detach
    from peermv.cli.ranks import Nodes, check_room_for_ranks, top_nodes, write_ranks
    from peermv.drivers.arguments import require_square
    from peermv.matrices.node_weights import read_node_weights
    from peermv.planning import expected_products

    nonnegative_number("--damping", damping, below=1)
    graph = running.read_links(matrix, job, personalization, weighted=not unweighted)
    require_square(graph.matrix, "PageRank")
    weights = None if personalization is None else read_node_weights(personalization, graph, job.base)
    nodes, products = Nodes.of(graph, job.base), expected_products(graph.matrix, "pagerank")
    if job.detach:
        detach(
            job, "pagerank", graph.matrix, products, nodes._asdict(), damping=damping, personalization=weights
        )
        return
    if job.out:
        check_room_for_ranks(job.out, nodes)
    with running.distributed(graph.matrix, job, products) as D, running.live_progress(D) as on_step:
        ranks = D.pagerank(damping, personalization=weights, callback=on_step)
    top = top_nodes(nodes, ranks, as_json=job.json)
    running.finish(D, job, ranks, top, partial(write_ranks, nodes))
