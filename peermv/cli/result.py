"""`peermv result`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import peermv
from peermv.cli.guard import Writes
from peermv.cli.job_control import THIS_MACHINE, AnyMember, JobId
from peermv.cli.options import JobFlags, Json, TokenFile, seconds
from peermv.cli.output import say
from peermv.errors import JobError


def result(
    job: JobId,
    join: AnyMember = THIS_MACHINE,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the result: .npy, .mtx, .txt or .csv."), Writes()
    ] = None,
    left: Annotated[
        Path | None, Option(metavar="FILE", help="Write the left vectors of an svd here."), Writes()
    ] = None,
    timeout: Annotated[
        str | None, Option(metavar="TIME", help="Stop waiting after this long. The job goes on.")
    ] = None,
    token_file: TokenFile = None,
    per_peer: Annotated[bool, Option("--per-peer", help="Also print each peer's time and traffic.")] = False,
    json: Json = False,
) -> None:
    """Wait for a detached job, write its result and print its report.

    Example: peermv result 3f9a1c --join node1:7700 --out x.npy
    """
    from peermv.cli.detaching import present
    from peermv.matrices import check_vector_path
    from peermv.protocol.token import find_token

    timeout_s = seconds(timeout, "--timeout")
    for path in filter(None, (out, left)):
        check_vector_path(path)
    with peermv.join(join, find_token(token_file), work=False) as net:
        handle = net.job(job)
        if (state := handle.state) in ("waiting", "running"):
            say(f"Job {handle.id} is {state}. It goes on if you stop waiting for it.")
        try:
            outcome = handle._collect(timeout_s)
        except TimeoutError as error:
            raise JobError(str(error)) from None
    present(handle, outcome, JobFlags(out=out, per_peer=per_peer, json=json), left)
