"""The options that several commands share."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from typer import Argument, Option

from peermv.checks import AUTO, is_auto, whole_number
from peermv.choices import EXCHANGES, FORMATS, METHODS
from peermv.cli.guard import Reads, Use, Writes, fault_files, inputs_of, method_files, network_files

if TYPE_CHECKING:
    from peermv.simulator.faults import Faults

Matrix: TypeAlias = Annotated[
    str,
    Argument(
        metavar="MATRIX", help="A matrix file, or a generator such as poisson2d:300.", show_default=False
    ),
    Reads(),
]
FigureKeys: TypeAlias = Annotated[
    list[str] | None,
    Option(
        "--figure",
        metavar="KEY=VALUE",
        help="Shape the picture, like size=9x6cm or title=false. Other keys are font_size, dpi, x_label, "
        "x_scale and x_limits, and the same for y. May be repeated.",
    ),
]
Base: TypeAlias = Annotated[
    int | None,
    Option(
        min=0,
        max=1,
        metavar="0|1",
        help="Where an edge list's ids start. By default 1 if just the ids 1 to n occur, else 0.",
    ),
]
Json: TypeAlias = Annotated[bool, Option("--json", help="Print one JSON value instead of a table.")]
TokenFile: TypeAlias = Annotated[
    Path | None,
    Option(metavar="FILE", help="The network's token. By default PEERMV_TOKEN, or the config folder's."),
    Reads(),
]
Advertise: TypeAlias = Annotated[
    str | None, Option(metavar="ADDR", help="Where others reach this peer, if not where it listens.")
]
Threads: TypeAlias = Annotated[
    int | None,
    Option(
        min=1, metavar="N", help="Threads for each peer started here. By default, its share of the cores."
    ),
]


@dataclasses.dataclass(frozen=True)
class JobFlags:
    """The options that every job command takes."""

    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the result: .npy, .mtx, .txt or .csv."), Writes()
    ] = None
    base: Base = None
    method: Annotated[
        str,
        Option(
            metavar="M",
            help=f"auto, {', '.join(METHODS)}, a file of owners, or module:function.",
        ),
        Reads(method_files),
    ] = "auto"
    format: Annotated[str, Option(metavar="F", help=f"auto, {', '.join(FORMATS)}.")] = "auto"
    exchange: Annotated[str, Option(metavar="E", help=f"{', '.join(EXCHANGES)}.")] = "direct"
    fragments: Annotated[
        str | None, Option(metavar="N|auto", help="How many fragments. By default one a peer.")
    ] = None
    seed: Annotated[int, Option(min=0, metavar="N", help="Seeds the method, the simulation and faults.")] = 0
    peers: Annotated[
        int | None, Option(min=1, metavar="N", help="Start N peers on this machine. By default one a core.")
    ] = None
    join: Annotated[str | None, Option(metavar="ADDR", help="Run on the network of this member.")] = None
    listen: Annotated[str | None, Option(metavar="ADDR", help="Start a network here, for --wait peers.")] = (
        None
    )
    wait: Annotated[int | None, Option(min=1, metavar="N", help="Wait until N peers have joined.")] = None
    timeout: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="How long to wait for peers, at the start or when all are gone. By default 60s.",
        ),
    ] = None
    detach: Annotated[
        bool,
        Option("--detach", help="Hand the job to the network, print its id for `peermv result`, and end."),
    ] = False
    work: Annotated[bool, Option("--work", help="Also work on others' jobs meanwhile.")] = False
    advertise: Advertise = None
    token_file: TokenFile = None
    threads: Threads = None
    network: Annotated[
        str | None,
        Option(
            metavar="NET",
            envvar="PEERMV_NETWORK",
            help="Emulate links: lan, broadband, internet, a TOML file, or latency=20ms,bandwidth=100Mbit.",
        ),
        Reads(network_files),
    ] = None
    simulate: Annotated[
        bool, Option("--simulate", help="Run --peers peers on --network in virtual time.")
    ] = False
    faults: Annotated[
        str | None,
        Option(
            metavar="SCRIPT",
            help="For local or simulated peers: 'crash 3 at 2s; join 1 at 5s', "
            "'lifetime=10min,leave=silent,downtime=2min', 'trace=FILE.csv', or a TOML file.",
        ),
        Reads(fault_files),
    ] = None
    patience: Annotated[
        str, Option(metavar="TIME|auto", help="How long a peer may be silent before its work moves.")
    ] = "auto"
    checkpoint_interval: Annotated[
        str, Option(metavar="TIME|auto|none", help="The time between checkpoints of the solver's state.")
    ] = "auto"
    per_peer: Annotated[bool, Option("--per-peer", help="Also print each peer's time and traffic.")] = False
    trace: Annotated[
        Path | None, Option(metavar="FILE", help="Write a timeline that Perfetto opens."), Writes()
    ] = None
    json: Json = False
    inputs: tuple[Use, ...] = ()  # no option: the files that a detached job is made from

    @functools.cached_property
    def parsed_faults(self) -> "Faults | None":
        """Read once, since a trace may come through a pipe."""
        from peermv.simulator.fault_text import parse_faults

        return None if self.faults is None else parse_faults(self.faults)


def with_job_options(command: Callable[..., None]) -> Callable[..., None]:
    """Offer the options in `JobFlags`, and pass them to the command as one `job`."""
    shared = [one for one in inspect.signature(JobFlags).parameters.values() if one.name != "inputs"]
    own = [
        parameter for parameter in inspect.signature(command).parameters.values() if parameter.name != "job"
    ]

    @functools.wraps(command)
    def with_options(**values: Any) -> None:
        inputs = tuple(inputs_of(with_options, values) if values["detach"] else ())
        flags = {parameter.name: values.pop(parameter.name) for parameter in shared}
        command(job=JobFlags(**flags, inputs=inputs), **values)

    with_options.__signature__ = inspect.Signature(own + shared)  # type: ignore[attr-defined]
    with_options.__annotations__ = {parameter.name: parameter.annotation for parameter in own + shared}
    return with_options


def seconds(text: str | None, option: str) -> float | None:
    """A time with a unit, or a bare number of seconds."""
    from peermv.links import parse_seconds

    if text is None:
        return None
    return parse_seconds(f"{text}s" if text.strip()[-1:].isdigit() else text, option)


def fragment_count(text: str | None) -> int | str | None:
    """What `--fragments` says: a number, "auto", or nothing."""
    if text is None or is_auto(text):
        return text and AUTO
    return whole_number("--fragments", int(text) if text.strip().isdecimal() else text, 1, ", or auto")
