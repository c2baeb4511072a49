"""`peermv partition`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from peermv.choices import METHODS, SPEED_AWARE, WHOLE_METHODS
from peermv.cli.guard import Reads, Writes, method_files, network_files
from peermv.cli.options import Base, FigureKeys, Json, Matrix, fragment_count
from peermv.cli.output import format_table, print_fields, print_json, progress_bar, say
from peermv.errors import InputError

if TYPE_CHECKING:
    from peermv.links import LinkModel
    from peermv.partitioning import Partition
    from peermv.planning import Plan

MOST_AUTO_FRAGMENTS = 256
HEADINGS = {
    "method": "method",
    "max_load": "max load",
    "aimf": "AIMF",
    "rimf": "RIMF",
    "volume": "volume",
    "messages": "messages",
    "busiest_traffic": "busiest",
    "partition_seconds": "cut in",
    "predicted_product_seconds": "a product",
}


def partition(
    matrix: Matrix,
    fragments: Annotated[
        str | None,
        typer.Option(metavar="K|auto", help="How many. --speeds or a file of owners can say it instead."),
    ] = None,
    method: Annotated[
        str,
        typer.Option(
            metavar="M",
            help=f"auto, all, {', '.join(METHODS)}, a file of owners, or module:function.",
        ),
        Reads(method_files),
    ] = "auto",
    speeds: Annotated[
        str | None, typer.Option(metavar="1,2,4", help="Each fragment's peer's speed. Loads follow them.")
    ] = None,
    network: Annotated[
        str | None,
        typer.Option(
            metavar="NET",
            envvar="PEERMV_NETWORK",
            help="Predict a product on these links: lan, broadband, internet, a TOML file, "
            "or latency=20ms,bandwidth=100Mbit.",
        ),
        Reads(network_files),
    ] = None,
    peers: Annotated[
        int | None,
        typer.Option(
            min=1,
            help=f"The most that --fragments auto may use: {MOST_AUTO_FRAGMENTS} with --network, "
            "else one a core.",
        ),
    ] = None,
    products: Annotated[int, typer.Option(min=1, help="How many products auto expects.")] = 1000,
    seed: Annotated[
        int, typer.Option(min=0, help="For gfsnr, clustered, hypergraph and your own function.")
    ] = 0,
    nit: Annotated[
        int | None, typer.Option(min=0, help="The most refinement steps. By default one a row.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write each row's fragment here."), Writes()
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Draw the pattern, the loads and the traffic: .png, .pdf or .svg."),
        Writes(),
    ] = None,
    figure: FigureKeys = None,
    base: Base = None,
    as_json: Json = False,
) -> None:
    """Cut a matrix into fragments of rows, and measure their balance and traffic.

    Example: peermv partition poisson2d:300 --fragments 8 --method all --network broadband
    """
    from peermv.experiments.drawing import check_figure_path
    from peermv.experiments.partition_figure import draw_partitions
    from peermv.experiments.style import plot_style
    from peermv.links import LOCAL, parse_network
    from peermv.machine import usable_cores
    from peermv.matrices import check_vector_path, open_rows, write_vectors
    from peermv.partitioning import cut, owner_count, parse_speeds, relative_speeds
    from peermv.planning import plan_fragments

    shares = None if speeds is None else parse_speeds(speeds)
    methods = _methods(method, with_speeds=shares is not None)
    count = _count(fragments, shares)
    links = parse_network(network) if network else LOCAL
    if shares:
        links = links.at_speeds(relative_speeds(shares, len(shares)).tolist())
    if out:
        if len(methods) > 1:
            raise InputError("--out holds the owners of one method. Name one with --method, not all.")
        check_vector_path(out)
    style = plot_style(figure, has_plot=plot is not None)
    if plot:
        check_figure_path(plot)
    with progress_bar(f"Reading {matrix}") as progress:
        A = open_rows(matrix, base=base, progress=progress)
    if len(methods) > 1 and not A.fits_whole:
        say(f"Left out, as the matrix is too large to hold whole: {', '.join(WHOLE_METHODS)}.")
        methods = [name for name in methods if name not in WHOLE_METHODS]
    count = count or owner_count(methods[0], A.shape[0])
    if count is None:
        raise InputError(
            f"Say how many fragments: --fragments with a number from 1 to {A.shape[0]:,}, or auto."
        )

    partitions, reports = [], []
    # A user's own method may print, which must not end up in the report.
    with redirect_stdout(sys.stderr), progress_bar("Partitioning") as progress:
        if isinstance(count, str) or methods == ["auto"]:
            most = peers or (MOST_AUTO_FRAGMENTS if network else usable_cores())
            plan = plan_fragments(
                A,
                links,
                most if isinstance(count, str) else count,
                method=methods[0] if len(methods) == 1 else "auto",
                fragments=count,
                products=products,
                seed=seed,
                nit=nit,
            )
            count = plan.partition.count
            if len(methods) == 1:
                partitions.append(plan.partition)
                reports.append(_report(plan.partition, links if network else None, plan))
        for name in methods[len(reports) :]:
            partitions.append(cut(A, count, name, speeds=shares, seed=seed, nit=nit))
            reports.append(_report(partitions[-1], links if network else None))
            progress(len(reports) / len(methods))
    if out:
        write_vectors(out, partitions[0].owner)
    if plot:
        draw_partitions(partitions, f"{Path(matrix).name}, K = {count:,}", plot, style)
    if as_json:
        print_json(reports)
    else:
        _print_reports(reports)


def _methods(method: str, *, with_speeds: bool) -> list[str]:
    from peermv.partitioning import builtin_name

    match method.strip().lower():
        case "all" if with_speeds:
            say("The paper's five methods can't take --speeds, so they are left out.")
            return list(SPEED_AWARE)
        case "all":
            return list(METHODS)
        case "auto":
            return ["auto"]
    return [builtin_name(method) or method]


def _count(fragments: str | None, speeds: list[float] | None) -> int | str | None:
    count = fragment_count(fragments)
    if speeds and isinstance(count, int) and len(speeds) != count:
        raise InputError(f"There are {len(speeds)} speeds for {count} fragments. Give one a fragment.")
    return len(speeds) if speeds else count


def _report(
    partition: "Partition", network: "LinkModel | None", plan: "Plan | None" = None
) -> dict[str, Any]:
    from peermv.planning import predict

    counted = partition.can_count_traffic
    if not counted:
        say(f"The traffic of {partition.method} is left out: TMPDIR may lack the room to count it.")
    report = {
        "method": partition.method,
        "rows": partition.source.shape[0],
        "cols": partition.source.shape[1],
        "nnz": partition.source.nnz,
        "fragments": partition.count,
        "max_load": partition.max_load,
        "lower_bound": partition.lower_bound,
        "aimf": partition.aimf,
        "rimf": partition.rimf,
        "volume": partition.volume if counted else None,
        "messages": partition.messages if counted else None,
        "busiest_traffic": partition.busiest_traffic if counted else None,
        "partition_seconds": partition.seconds,
        "loads": partition.loads,
    }
    if network:
        report["network"] = network.name
    if network and counted:
        prediction = predict(partition, network, plan.holders if plan else None)
        report["predicted_product_seconds"] = prediction.product_s["direct"]
        report["predicted_distribute_seconds"] = prediction.distribute_s
        report["predicted_seconds_by_exchange"] = prediction.product_s
    if plan:
        report["why"] = plan.reason
    return report


def _print_reports(reports: list[dict[str, Any]]) -> None:
    from peermv.links import format_seconds

    def cell(key: str, value: Any) -> Any:
        return "-" if value is None else format_seconds(value) if key.endswith("seconds") else value

    first = reports[0]
    shared = ("rows", "cols", "nnz", "fragments", "lower_bound", "network", "why")
    print_fields({key.replace("_", " "): first[key] for key in shared if key in first})
    keys = [key for key in HEADINGS if any(key in report for report in reports)]
    rows = [
        [cell(key, report.get(key)) for key in keys]
        for report in ({**report, "rimf": f"{report['rimf']:.4f}"} for report in reports)
    ]
    print(format_table([HEADINGS[key] for key in keys], rows))
