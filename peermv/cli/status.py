"""`peermv status`."""

import sys
import time
from typing import Annotated, Any

from typer import Option

from peermv.cli.job_control import THIS_MACHINE, AnyMember, describe_jobs
from peermv.cli.options import Json, TokenFile
from peermv.cli.output import format_table, print_json
from peermv.errors import InputError, NetworkError

WATCH_EVERY_S = 1.0
SHORT_ID = 6
CLEAR_SCREEN = "\x1b[H\x1b[2J"


def status(
    join: AnyMember = THIS_MACHINE,
    watch: Annotated[bool, Option("--watch", help="Show it again every second, until interrupted.")] = False,
    token_file: TokenFile = None,
    json: Json = False,
) -> None:
    """Show a network's peers and jobs.

    Example: peermv status --join node1:7700 --watch
    """
    from peermv.client.connect import observing
    from peermv.protocol.token import find_token

    if watch and json:
        raise InputError("--json prints one value, so it can't be used with --watch.")
    with observing(join, find_token(token_file)) as observer:
        if json:
            print_json(observer.status())
            return
        text = _describe(observer.status())
        while watch:
            print(
                (CLEAR_SCREEN if sys.stdout.isatty() else "\n") + time.strftime("%X"),
                text,
                sep="\n",
                flush=True,
            )
            time.sleep(WATCH_EVERY_S)
            try:
                text = _describe(observer.status())
            except NetworkError as error:
                text = str(error)
        print(text)


def _describe(report: dict[str, Any]) -> str:
    from peermv.links import format_bytes, format_seconds

    rows = []
    for peer in report["peers"]:
        row = [
            peer["id"][:SHORT_ID],
            peer["hostname"],
            peer["address"] or f"via {peer['relay']!s:.{SHORT_ID}}",
        ]
        if peer["round_trip_seconds"] is None:
            rows.append([*row, None, "no answer", None, None])
            continue
        memory = f"{format_bytes(peer['reserved_bytes'])}/{format_bytes(peer['memory_bytes'])}"
        row += [f"{peer['speed']:.1f}×{peer['threads']}", format_seconds(peer["round_trip_seconds"])]
        rows.append([*row, memory if peer["works"] else "only submits", peer["fragments"]])
    columns = ["peer", "host", "address", "speed", "rtt", "memory", "fragments"]
    text = f"peers: {sum(peer['works'] for peer in report['peers'])}\n{format_table(columns, rows)}"
    return f"{text}\n\n{describe_jobs(report['jobs'])}"
