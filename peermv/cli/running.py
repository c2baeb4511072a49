"""What the job commands have in common: checking the options, getting peers, and printing the report."""

import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import typer

import peermv
from peermv.arrays import Array
from peermv.atomic import check_writable
from peermv.choices import EXCHANGES, FORMATS
from peermv.cli.guard import named_files
from peermv.cli.invitation import print_invitation
from peermv.cli.options import JobFlags, fragment_count, seconds
from peermv.cli.output import format_table, print_fields, print_json, progress_bar, stage_bars
from peermv.client.connect import described_links
from peermv.coordinator.options import checked_checkpoint_interval, checked_patience
from peermv.errors import InputError, require_choice
from peermv.heap import share_one_heap
from peermv.links import format_bytes, format_seconds, parse_network
from peermv.matrices import (
    Graph,
    OpenProblem,
    check_vector_path,
    open_graph,
    open_problem,
    open_rows,
    open_vectors,
    write_vectors,
)
from peermv.matrices.row_source import RowsInMemory, RowSource
from peermv.protocol.token import find_token

REDRAW_EVERY_S = 0.1


def read_problem(
    source: str, job: JobFlags, *vector_files: str | Path | None, rhs: bool = False
) -> OpenProblem:
    """Check what can be checked of the options, then read the matrix and, if `rhs`, what the file carries."""
    _check_options(job, *vector_files)
    with progress_bar(f"Reading {source}") as progress:
        if rhs:
            matrix, carried = open_problem(source, base=job.base, progress=progress)
        else:
            matrix, carried = open_rows(source, base=job.base, progress=progress), None
    # A small generated matrix stands for a user's own, and so is uploaded like one.
    return OpenProblem(RowsInMemory(matrix.whole()) if matrix.fits_whole else matrix, carried)


def given_rhs(
    source: str, b: str | None, carried: Array | None, rows: int, *, wants_carried: bool
) -> Array | None:
    """What `--b` names: the matrix file's own, or another file's. None without it."""
    if not wants_carried:
        return None if b is None else open_vectors(b, rows=rows)
    if carried is None:
        raise InputError(f"{source} carries no right-hand side. Give --b a file, or leave it out.")
    return carried


def read_links(source: str, job: JobFlags, *vector_files: Path | None, weighted: bool) -> Graph:
    """Like `read_problem`, for a graph."""
    _check_options(job, *vector_files)
    with progress_bar(f"Reading {source}") as progress:
        return open_graph(source, weighted=weighted, base=job.base, progress=progress)


def _check_options(job: JobFlags, *vector_files: str | Path | None) -> None:
    _check_place(job)
    if job.detach:
        _check_detaching(job)
    require_choice("format", job.format, ("auto", *FORMATS))
    require_choice("exchange", job.exchange, EXCHANGES)
    fragment_count(job.fragments)
    checked_patience(job.patience)
    checked_checkpoint_interval(job.checkpoint_interval)
    if job.network:
        (parse_network if job.simulate else described_links)(job.network)
    if job.parsed_faults and job.peers:
        job.parsed_faults.check(job.peers)
    if job.out:
        check_vector_path(job.out)
    if job.trace:
        check_writable(job.trace)
    for name in vector_files:
        if name and not named_files(str(name)):
            raise InputError(f"{name} doesn't exist. Check its name and folder.")


def _check_detaching(job: JobFlags) -> None:
    if not (job.join or job.simulate):
        raise InputError("--detach needs --join, since a network that starts here ends with this command.")
    if job.out and not job.simulate:
        raise InputError("With --detach the result comes later. Give --out to `peermv result` instead.")
    if job.trace:
        raise InputError("A detached job keeps no timeline. Leave out --trace or --detach.")


def _check_place(job: JobFlags) -> None:
    on_network = job.join or job.listen
    if on_network and (job.peers or job.simulate or job.faults):
        option = "--peers" if job.peers else "--simulate" if job.simulate else "--faults"
        raise InputError(
            f"{option} is for peers started here. With --join or --listen, --wait N counts the peers."
        )
    if not on_network and (job.wait or job.work or job.advertise):
        option = "--wait" if job.wait else "--work" if job.work else "--advertise"
        raise InputError(f"{option} needs --join or --listen. To start peers here, use --peers N.")
    if job.listen and not (job.join or job.wait):
        raise InputError("--listen starts a new network. Say with --wait N how many peers will join it.")
    if job.simulate and not (job.peers and job.network):
        raise InputError(
            "--simulate needs --peers N and --network NET, such as --peers 32 --network internet."
        )


def connect(job: JobFlags) -> "peermv.Network":
    links = job.network or None
    if job.simulate:
        return peermv.simulate(job.peers or 1, links, job.seed, faults=job.parsed_faults)
    if not (job.join or job.listen):
        return peermv.local(job.peers, links, threads=job.threads, faults=job.parsed_faults, seed=job.seed)
    token = find_token(job.token_file, create=not job.join)
    common = token, job.wait, seconds(job.timeout, "--timeout"), job.work
    extras: dict[str, Any] = {"network": links, "advertise": job.advertise, "threads": job.threads}
    if job.join:
        return peermv.join(job.join, *common, listen=job.listen, **extras)
    invite = partial(print_invitation, token_file=job.token_file, lasting=False)
    return peermv.listen(job.listen or "", *common, on_listening=invite, **extras)


@contextmanager
def distributed(
    A: RowSource, job: JobFlags, products: int, *, solving: bool = False, preconditioner: str = "auto"
) -> Iterator["peermv.DistributedMatrix"]:
    if A.scratch.on_disk:
        share_one_heap()
    # What a user's own method prints must not spoil --json.
    with redirect_stdout(sys.stderr), connect(job) as net:
        with stage_bars() as on_stage:
            D = net.distribute(
                *(A, job.method, job.format, max(products, 1)),
                fragments=fragment_count(job.fragments),
                exchange=job.exchange,
                seed=job.seed,
                solving=solving,
                preconditioner=preconditioner,
                patience=job.patience,
                checkpoint_interval=job.checkpoint_interval,
                trace=job.trace is not None,
                progress=on_stage,
            )
        D._copies_results = False
        yield D


@contextmanager
def live_progress(
    D: "peermv.DistributedMatrix", history: list[tuple[int, float]] | None = None
) -> Iterator[Callable[[int, float], None] | None]:
    """Yield a callback that shows the iteration on a terminal and fills `history`, if there is either."""
    if not sys.stderr.isatty():
        yield None if history is None else lambda *step: history.append(step)
        return
    from rich.console import Console

    redraw_at_s = 0.0

    def on_step(iteration: int, residual: float) -> None:
        nonlocal redraw_at_s
        if history is not None:
            history.append((iteration, residual))
        if time.monotonic() >= redraw_at_s:
            redraw_at_s = time.monotonic() + REDRAW_EVERY_S
            known = f"  residual {residual:.2e}" if residual == residual else ""
            line.update(f"iteration {iteration:,}{known}  peers {D.peers_in_use}")

    console = Console(stderr=True, highlight=False)
    spinner = "line" if console.options.ascii_only else "dots"
    with console.status("starting", spinner=spinner, refresh_per_second=4) as line:
        yield on_step


def finish(
    D: "peermv.DistributedMatrix",
    job: JobFlags,
    result: Any,
    findings: Mapping[str, Any],
    write: Callable[[Path, Any], None] = write_vectors,
) -> None:
    """Write the result and print the report."""
    if job.out:
        write(job.out, result)
    if job.trace:
        D.save_trace(job.trace)
    print_report(D.report(), job, findings)


def print_report(report: Mapping[str, Any], job: JobFlags, findings: Mapping[str, Any]) -> None:
    """Exits with status 1 if the job didn't converge."""
    report = {**report, **findings}
    if job.json:
        print_json(report)
    else:
        print_fields(_summary(report) | dict(findings) | ({"written to": job.out} if job.out else {}))
        if job.per_peer:
            print(f"\n{_per_peer_table(report)}")
    if not report.get("converged", True):
        print(f"peermv: Not converged. {report['reason']}", file=sys.stderr)
        raise typer.Exit(1)


def _summary(report: Mapping[str, Any]) -> dict[str, object]:
    simulated = " (simulated)" if report["world"] == "simulated" else ""
    lines: dict[str, object] = {
        "matrix": f"{report['rows']:,} × {report['cols']:,}, {report['nnz']:,} entries",
        "peers": report["peers"],
        "network": f"{report['network']} ({report['world']})",
        "method": report["why"] if report["why"].startswith(report["method"]) else report["method"],
        "fragments": f"{report['fragments']:,} ({report['format']}, {report['exchange']} exchange)",
        "set-up": format_seconds(report["setup_seconds"]) + simulated,
        "time": format_seconds(report["seconds"]) + simulated,
        "sent": format_bytes(report["bytes_sent"]),
    }
    if report.get("delays"):
        lines["delays"] = report["delays"]
    lines |= {name: report[name] for name in ("recoveries", "rebalances") if report[name]}
    if report.get("redone_iterations"):  # an older peer's stored report lacks it
        lines["redone iterations"] = report["redone_iterations"]
    if report["peers_at_end"] != report["peers"]:
        lines["peers at the end"] = report["peers_at_end"]
    names = ("solver", "preconditioner", "iterations", "residual", "optimality", "converged")
    return lines | {name: report[name] for name in names if name in report}


def _per_peer_table(report: Mapping[str, Any]) -> str:
    kinds = sorted(report["bytes_by_kind"], key=report["bytes_by_kind"].get, reverse=True)[:4]
    rows = [
        [
            f"{peer['host']} {peer['hostname']}" if peer["host"] else "submitter",
            peer["fragments"],
            *(format_seconds(peer[f"{part}_seconds"]) for part in ("computing", "sending", "waiting")),
            peer["messages_sent"],
            format_bytes(peer["bytes_sent"]),
            *(format_bytes(peer["bytes_by_kind"].get(kind, 0)) for kind in kinds),
        ]
        for peer in report["per_peer"]
    ]
    return format_table(
        ["peer", "fragments", "computing", "sending", "waiting", "messages", "sent", *kinds], rows
    )
