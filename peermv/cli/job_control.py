"""`peermv jobs` and `peermv cancel`."""

import time
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeAlias

from typer import Argument, Option

from peermv.cli.options import Json, TokenFile
from peermv.cli.output import format_table, print_json, show

AnyMember: TypeAlias = Annotated[str, Option(metavar="ADDR", help="Any member of the network.")]
JobId: TypeAlias = Annotated[
    str, Argument(metavar="ID", help="The job's id, or enough of its start.", show_default=False)
]

THIS_MACHINE = "localhost:7700"
NAMED_RIVALS = 3


def jobs(join: AnyMember = THIS_MACHINE, token_file: TokenFile = None, json: Json = False) -> None:
    """List a network's jobs, and the last ones that ended.

    Example: peermv jobs --join node1:7700
    """
    from peermv.client.connect import observing
    from peermv.protocol.token import find_token

    with observing(join, find_token(token_file)) as observer:
        listed = observer.jobs()
    if json:
        print_json(listed)
    else:
        print(describe_jobs(listed))


def cancel(
    job: JobId, join: AnyMember = THIS_MACHINE, token_file: TokenFile = None, json: Json = False
) -> None:
    """Stop a job, and free or delete all that the network has of it.

    Example: peermv cancel 3f9a1c --join node1:7700
    """
    from peermv.client.connect import observing
    from peermv.protocol.token import find_token

    with observing(join, find_token(token_file)) as observer:
        record = observer.cancel(job)
    if json:
        print_json(record)
    elif record["state"] == "cancelled":
        print(show(f"Job {record['job']} of {record['owner']} is cancelled."))
    else:
        print(show(f"Job {record['job']} of {record['owner']} had already ended: {record['state']}."))


def describe_jobs(listed: Sequence[Mapping[str, Any]]) -> str:
    from peermv.links import format_bytes

    if not listed:
        return "No jobs."
    keys = ["job", "owner", "state", "rows", "peers", "iterations", "residual", "recoveries"]
    rows = [[*map(job.get, keys), format_bytes(job["memory_bytes"])] for job in listed]
    notes = ["note", *(show(_note(job)) for job in listed)]
    lines = format_table([*keys, "memory"], rows).split("\n")
    return "\n".join(f"{line}  {note}".rstrip() for line, note in zip(lines, notes, strict=True))


def _note(job: Mapping[str, Any]) -> str:
    from peermv.links import format_seconds

    rivals, ago_s, until = job["waiting_for"], job["ended_seconds_ago"], job["kept_until"]
    more = f" and {len(rivals) - NAMED_RIVALS} more" if len(rivals) > NAMED_RIVALS else ""
    parts = [
        job["activity"],
        rivals and f"waits for {', '.join(rivals[:NAMED_RIVALS])}{more}",
        ago_s is not None and f"{format_seconds(max(round(ago_s), 1))} ago",
        job["detached"] and "detached",
        until is not None and time.strftime("kept until %Y-%m-%d %H:%M", time.localtime(until)),
        job["reason"],
    ]
    return "; ".join(part for part in parts if part)
