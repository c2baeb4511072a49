"""`peermv experiment`."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from peermv.cli.guard import Reads, Use, Writes, refuse_overwriting
from peermv.cli.options import FigureKeys, Json
from peermv.cli.output import format_table, print_json, say, show
from peermv.errors import InputError, JobError

if TYPE_CHECKING:
    from peermv.experiments.running import Conclusion, StudyProgress

MOST_PRINTED_ROWS = 40
LOG_INTERVAL_S = 15


def experiment(
    source: Annotated[
        str,
        typer.Argument(metavar="paper|FILE.toml", help="A settings file, or paper for the paper's study."),
        Reads(lambda source: [] if source.lower() == "paper" else [Path(source)]),
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder for the results. Name it again to resume."),
        Writes(),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. May be repeated."),
    ] = None,
    figure: FigureKeys = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the settings and estimate the time.")
    ] = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Run the finished cells again too.")] = False,
    as_json: Json = False,
) -> None:
    """Sweep a job over matrices, methods, peers and networks, and write tables, figures and a report.

    Example: peermv experiment examples/peer-count.toml --out results
    """
    from peermv.experiments.paper import paper_study
    from peermv.experiments.running import Experiment, total_estimate_s
    from peermv.experiments.study import read_study
    from peermv.links import format_seconds

    if out is None and not dry_run:
        raise InputError("Name a folder for the results: --out DIR.")
    is_paper = source.lower() == "paper"
    changes = assignments or [], figure or []
    plan = Experiment(paper_study(*changes) if is_paper else read_study(Path(source), *changes))
    cells = len(plan.tasks)
    if dry_run or out is None:
        estimate_s = total_estimate_s(plan.tasks)
        if as_json:
            print_json({"cells": cells, "estimated_seconds": estimate_s})
        else:
            print(f"{cells:,} cells, roughly {format_seconds(max(1, round(estimate_s)))}.")
        return
    refuse_overwriting(
        [Use("--out", path) for path in plan.outputs(out)],
        [Use("named in the settings", path) for path in plan.inputs()],
    )
    with plan.open(out, fresh=fresh) as folder:
        pending = plan.pending(folder)
        estimate = format_seconds(max(1, round(total_estimate_s(pending))))
        say(
            f"{cells:,} cells: {cells - len(pending):,} done before, "
            f"{len(pending):,} to run, roughly {estimate}."
        )
        try:
            with _progress_display() as watch:
                conclusion = plan.run(folder, watch)
        except KeyboardInterrupt:
            kept = cells - len(plan.pending(folder))
            say(f"{kept:,} of {cells:,} cells are kept. The same command, without --fresh, resumes.")
            raise
    _print_conclusion(conclusion, as_json)


@contextmanager
def _progress_display() -> Iterator["Callable[[StudyProgress], None]"]:
    """A bar on a terminal, and elsewhere a line now and then."""
    from rich import progress
    from rich.console import Console

    from peermv.links import format_seconds

    console = Console(stderr=True)
    columns = (progress.BarColumn(20), progress.TextColumn("{task.description}", markup=False))
    logged_at = time.monotonic()
    with progress.Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False
    ) as bar:
        task = bar.add_task("")

        def watch(now: "StudyProgress") -> None:
            nonlocal logged_at
            left = format_seconds(round(now.left_s))
            text = f"{now.done:,} of {now.total:,}, about {left} left. {show(now.current)}"
            bar.update(task, completed=now.done, total=now.total, description=text)
            if not console.is_terminal and time.monotonic() - logged_at > LOG_INTERVAL_S:
                logged_at = time.monotonic()
                say(text)

        yield watch


def _print_conclusion(conclusion: "Conclusion", as_json: bool) -> None:
    from peermv.experiments.cells import FAILED, UNCONVERGED
    from peermv.experiments.report import notices, summary_table

    results, findings, files = conclusion
    statuses = [run.outcome.status for result in results for run in result.runs]
    remarks = [notice for result in results for notice in notices(result)]
    if as_json:
        print_json(
            {
                "cells": len(statuses),
                "failed": statuses.count(FAILED),
                "not_converged": statuses.count(UNCONVERGED),
                "notices": remarks,
                "findings": [finding._asdict() for finding in findings],
                "files": [str(path) for path in files],
            }
        )
    else:
        if len(results) == 1 and len((table := summary_table(results[0])).rows) <= MOST_PRINTED_ROWS:
            rows = [[*levels, *(median for median, _ in values)] for levels, values in table.rows]
            print(format_table([*table.axes, *map(show, table.columns)], rows), end="\n\n")
            if ratios := [column for column in table.columns if column.startswith("÷ ")]:
                print(f"'{show(ratios[0])}' is the median ratio to {show(ratios[0][2:])}, seed by seed.\n")
        for number, finding in enumerate(findings, start=1):
            print(f"{number}. {finding.claim}\n   {finding.verdict}. {finding.evidence}\n")
        for remark in remarks:
            print(f"Note: {show(remark)}")
        print(f"Open {files[0]}. The tables and figures are beside it.")
    if FAILED in statuses:
        raise JobError(
            f"{statuses.count(FAILED):,} of {len(statuses):,} cells failed, and the rest are reported. "
            "The same command tries those again."
        )
