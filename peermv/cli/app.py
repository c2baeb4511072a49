"""The `peermv` command: its subcommands, and what becomes of an error."""

import sys
import warnings
from typing import Annotated

import typer

import peermv
from peermv.cli import demo, experiment, formats, job_control, jobs, partition, peer, result, status, token
from peermv.cli.guard import guarded
from peermv.cli.output import say
from peermv.cli.rectangular import lstsq, svd
from peermv.cli.spelling import spell_what_streams_lack

BAD_INPUT, FAILED = 2, 1

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    *(jobs.multiply, jobs.solve, lstsq, jobs.eigen, svd, jobs.pagerank, demo.demo),
    *(partition.partition, formats.formats, experiment.experiment),
    *(peer.peer, status.status, job_control.jobs, result.result, job_control.cancel, token.token),
):
    app.command(short_help=(command.__doc__ or "").partition("\n")[0])(guarded(command))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"peermv {peermv.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Sparse matrix-vector products and solvers on a peer-to-peer network, real or simulated.

    Example: peermv solve poisson2d:300 --peers 4
    """


def main() -> None:
    spell_what_streams_lack()
    warnings.showwarning = lambda message, *_, **__: say(f"peermv: Warning: {message}")
    try:
        app(prog_name="peermv")
    except peermv.Error as error:
        say(f"peermv: {error}")
        sys.exit(BAD_INPUT if isinstance(error, peermv.InputError) else FAILED)
    except MemoryError:
        say(
            "peermv: This machine ran out of memory. Free some, or use a smaller matrix or fewer local peers."
        )
        sys.exit(FAILED)
