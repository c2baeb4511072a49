"""The job commands that take a matrix of any shape. Their imports wait until one runs."""

from pathlib import Path
from typing import Annotated

from typer import Option

from peermv.cli.guard import Reads, Writes
from peermv.cli.jobs import CARRIED, Maxiter, RightHandSides, Rtol
from peermv.cli.options import JobFlags, Matrix, with_job_options
from peermv.errors import InputError


@with_job_options
def lstsq(
    job: JobFlags,
    matrix: Matrix,
    b: RightHandSides = None,
    damp: Annotated[float, Option(min=0, metavar="D", help="Also keep D times the norm of x small.")] = 0.0,
    x0: Annotated[Path | None, Option(metavar="FILE", help="Start from this x."), Reads()] = None,
    rtol: Rtol = 1e-8,
    maxiter: Maxiter = None,
) -> None:
    """Find the shortest x that minimizes |A x - b|, for a matrix of any shape or rank.

    Example: peermv lstsq rays.mtx --b counts.npy --damp 0.1 --out x.npy
    """
    from peermv.checks import nonnegative_number
    from peermv.cli import running
    from peermv.cli.detaching import detach
    from peermv.matrices import open_vectors
    from peermv.matrices.summary import MatrixSummary
    from peermv.planning import expected_products

    nonnegative_number("--damp", damp)
    wants_carried = b in (CARRIED, matrix)
    A, carried = running.read_problem(matrix, job, x0, None if wants_carried else b, rhs=wants_carried)
    rhs = running.given_rhs(matrix, b, carried, A.shape[0], wants_carried=wants_carried)
    if rhs is None:
        rhs = MatrixSummary(A).product(A.scratch.full(A.shape[1], 1.0))
    start = None if x0 is None else open_vectors(x0, rows=A.shape[1])
    products = min(expected_products(A, "lstsq"), 2 * (maxiter or 2**61)) * (rhs.size // max(len(rhs), 1))
    if job.detach:
        detach(job, "lstsq", A, products, b=rhs, damp=damp, rtol=rtol, maxiter=maxiter, x0=start)
        return
    with running.distributed(A, job, products) as D, running.live_progress(D) as on_step:
        result = D.lstsq(rhs, damp, rtol=rtol, maxiter=maxiter, x0=start, callback=on_step)
    running.finish(D, job, result.x, {})


@with_job_options
def svd(
    job: JobFlags,
    matrix: Matrix,
    k: Annotated[int | None, Option("-k", min=1, metavar="K", help="How many. By default 5.")] = None,
    left: Annotated[
        Path | None, Option(metavar="FILE", help="Write the left vectors here, as columns."), Writes()
    ] = None,
    rtol: Rtol = 1e-8,
    maxiter: Maxiter = None,
) -> None:
    """Find the largest singular values. --out takes the right vectors, as columns.

    Example: peermv svd powerlaw:10000 -k 5 --out right.npy --left left.npy
    """
    from peermv.cli import findings, running
    from peermv.cli.detaching import detach
    from peermv.drivers.svd import triplet_count
    from peermv.matrices import check_vector_path, write_vectors
    from peermv.planning import expected_products

    if left and job.detach:
        raise InputError("With --detach the result comes later. Give --left to `peermv result` instead.")
    if left:
        check_vector_path(left)
    A = running.read_problem(matrix, job).matrix
    k, products = triplet_count(k, A.shape), expected_products(A, "svd")
    if job.detach:
        detach(job, "svd", A, products, k=k, rtol=rtol, maxiter=maxiter)
        return
    with running.distributed(A, job, products) as D, running.live_progress(D) as on_step:
        result = D.svd(k, rtol=rtol, maxiter=maxiter, callback=on_step)
    if left:
        write_vectors(left, result.left)
    listed = {} if job.json else findings.of_triplets(result.values, result.residuals)
    running.finish(D, job, result.right, listed)
