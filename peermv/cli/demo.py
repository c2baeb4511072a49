"""`peermv demo`: a solve that checks itself against SciPy."""

from dataclasses import replace
from typing import Annotated

from typer import Argument

from peermv.cli.guard import Reads
from peermv.cli.options import JobFlags, with_job_options
from peermv.errors import JobError

AGREEMENT = 1e-6


@with_job_options
def demo(
    job: JobFlags,
    matrix: Annotated[
        str, Argument(metavar="[MATRIX]", help="A file or a generator."), Reads()
    ] = "poisson2d:200",
) -> None:
    """Solve a sample problem, and compare the answer with SciPy's direct solver.

    With --join NAME it waits for as many peers as the name has addresses.

    Example: peermv demo --peers 4
    """
    import numpy as np
    import scipy.sparse.linalg

    from peermv.cli import running
    from peermv.planning import expected_products
    from peermv.protocol.addresses import resolve

    if job.join and not job.wait:
        found = resolve(job.join)
        ipv6 = sum(address.startswith("[") for address in found)
        job = replace(job, wait=max(ipv6, len(found) - ipv6, 1))
    A = running.read_problem(matrix, job).matrix
    b = np.cos(np.arange(A.shape[0]))
    with (
        running.distributed(A, job, expected_products(A, "solve"), solving=True) as D,
        running.live_progress(D) as on_step,
    ):
        x = D.solve(b, rtol=1e-10, callback=on_step).x
    expected = scipy.sparse.linalg.spsolve(A.whole().tocsc(), b)
    difference = float(np.linalg.norm(x - expected) / np.linalg.norm(expected))
    running.finish(
        D, job, x, {"difference from SciPy": difference, "agrees with SciPy": difference <= AGREEMENT}
    )
    if not difference <= AGREEMENT:
        raise JobError(f"The answer differs from SciPy's by {difference:.1e}, relatively.")
