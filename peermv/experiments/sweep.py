"""From settings to a checked sweep. All that can be refused without reading a matrix is refused here."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from peermv.choices import EXCHANGES, FORMATS
from peermv.errors import InputError
from peermv.experiments import inputs
from peermv.experiments.cells import AXES, AXIS_KEYS, Cell, Level
from peermv.experiments.charts import Chart, plan_chart
from peermv.experiments.inputs import Input
from peermv.experiments.measures import BYTE_MEASURES
from peermv.experiments.own_solver import APPLIES_AT, WHY_NOT, OwnSolver
from peermv.experiments.settings import Named, Settings, Time
from peermv.links import parse_seconds
from peermv.links.toml_file import unknown_name
from peermv.preconditioners import PRECONDITIONERS
from peermv.solvers import WHICH

MOST_CELLS = 100_000

CHOICES = {
    "world": ("simulated", "model", "emulated", "real"),
    "layout": ("rows", "columns", "grid"),
    "exchange": EXCHANGES,
    "preconditioner": ("auto", *PRECONDITIONERS),
    "format": ("auto", *FORMATS),
}  # the first of each is the default


class JobKind(NamedTuple):
    """What a job takes beside matrices, base, peers, seeds, methods and networks, and what it measures."""

    axes: tuple[str, ...]
    options: tuple[str, ...]
    measures: tuple[str, ...]  # the first ones are the headline


_ON_PEERS = ("world", "exchange", "format", "faults", "patience", "checkpoint_interval")
_PLACEMENT = ("fragments", "products")
_TIMES = ("total_seconds", "seconds", "bytes_sent", "setup_seconds")
_STEPS = ("iterations", "iteration_seconds", "preconditioner_seconds")
_OF_PEERS = (*BYTE_MEASURES, "delays", "recoveries", "redone_iterations", "peers_at_end")
_CUT = (*_OF_PEERS, "rimf", "volume", "fragments", "rows", "nnz")
_BALANCE = ("partition_seconds", "overload", "max_load", "aimf", "rows", "nnz")
_TRAFFIC = ("volume", "messages", "predicted_product_seconds")
_BUILT_IN_SOLVES = ("atol", "columns", "transpose", "modes")  # keys that only peermv's own solvers know
_STOPPING = ("rtol", "maxiter")
COMPANIONS = {"mass": inputs.find_matrix, "modes": inputs.find_file, "v0": inputs.find_file}  # of each matrix
JOBS = {
    "multiply": JobKind(_ON_PEERS, (*_PLACEMENT, "power"), (*_TIMES, *_CUT)),
    "solve": JobKind(
        (*_ON_PEERS, "solver", "preconditioner"),
        (*_PLACEMENT, *_STOPPING, "iterations", "parameters", *_BUILT_IN_SOLVES),
        (*_TIMES, *_STEPS, "residual", *_CUT),
    ),
    "eigen": JobKind(
        _ON_PEERS, (*_PLACEMENT, *_STOPPING, "k", "which", *COMPANIONS), (*_TIMES, *_STEPS, *_CUT)
    ),
    "pagerank": JobKind(
        _ON_PEERS,
        (*_PLACEMENT, *_STOPPING, "damping", "personalization", "weighted"),
        (*_TIMES, *_STEPS, *_CUT),
    ),
    "lstsq": JobKind(_ON_PEERS, (*_PLACEMENT, *_STOPPING, "damp"), (*_TIMES, *_STEPS, "residual", *_CUT)),
    "svd": JobKind(_ON_PEERS, (*_PLACEMENT, *_STOPPING, "k"), (*_TIMES, *_STEPS, *_CUT)),
    "partition": JobKind(("layout",), ("products", "nit", "traffic"), ("rimf", *_TRAFFIC, *_BALANCE)),
}
HEADLINE_MEASURES = 3


@dataclass(frozen=True)
class Sweep:
    """A checked experiment: one job, run at every combination of its axes' levels."""

    settings: Settings
    job: str
    levels: Mapping[str, Sequence[Level]]  # for every axis; [""] where the job has no such axis
    inputs: Mapping[str, Mapping[str, Input]]  # by axis and level: what a name stands for
    options: Mapping[str, Any]
    measures: Sequence[str]
    charts: Sequence[Chart]
    time_limit_s: float

    @property
    def varied(self) -> list[str]:
        return [axis for axis in AXES if axis != "seed" and len(self.levels[axis]) > 1]

    @property
    def personalization(self) -> Input:
        return next(iter(self.inputs.get("personalization", {}).values()), inputs.NOTHING)

    def companion(self, cell: Cell, key: str) -> Input:
        return self.inputs.get(key, {}).get(cell.matrix, inputs.NOTHING)

    def cells(self) -> list[Cell]:
        combinations = itertools.product(*(self.levels[axis] for axis in AXES))
        return [cell for cell in map(Cell._make, combinations) if self._applies(cell)]

    def _applies(self, cell: Cell) -> bool:
        is_own = isinstance(self.input(cell, "solver").value, OwnSolver)
        return not is_own or all(cell.level(axis) in usable for axis, usable in APPLIES_AT.items())

    def omissions(self) -> Iterator[str]:
        """Which combinations have no cell, and why."""
        for name in _own_solvers(self.inputs):
            for axis, usable in APPLIES_AT.items():
                if unusable := [str(level) for level in self.levels[axis] if level not in usable]:
                    yield f"{name} is left out where the {axis} is {' or '.join(unusable)}. {WHY_NOT[axis]}."

    def preconditioner(self, cell: Cell) -> str:
        return self.input(cell, "solver").preconditioner or cell.preconditioner or "auto"

    def input(self, cell: Cell, axis: str) -> Input:
        return self.inputs[axis].get(str(cell.level(axis)), inputs.NOTHING)


@contextmanager
def blaming(key: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In {key!r}: {error}") from None


def name_sizes(sizes: Mapping[str, int]) -> str:
    """Such as "50 'seeds' × 9 'methods'", the longest list first."""
    longest_first = sorted(sizes, key=sizes.__getitem__, reverse=True)
    listed = [axis for axis in longest_first if sizes[axis] > 1] or ["matrix"]
    return " × ".join(f"{sizes[axis]:,} {AXIS_KEYS[axis]!r}" for axis in listed)


def build_sweep(settings: Settings, folder: Path) -> Sweep:
    """Files and modules that the settings name are looked for in `folder`."""
    with blaming("job"):
        job = _choose("job", settings.job, list(JOBS))
    _check_keys(settings, job)
    given = {axis: _given(settings, job, axis) for axis in AXES}
    sizes = {axis: len(levels) for axis, levels in given.items()}
    if math.prod(sizes.values()) > MOST_CELLS:
        raise InputError(
            f"{name_sizes(sizes)} make {math.prod(sizes.values()):,} cells, and the limit is "
            f"{MOST_CELLS:,}. Shorten a list."
        )

    resolvers: dict[str, Callable[[str, Path], Input]] = {
        "matrix": inputs.find_matrix,
        "method": inputs.find_method,
        "solver": inputs.find_solver,
        "network": inputs.find_network,
        "faults": inputs.find_faults,
        "patience": inputs.find_patience,
        "checkpoint_interval": inputs.find_checkpoint_interval,
    }
    found = {}
    levels: dict[str, list[Level]] = {}
    for axis, items in given.items():
        with blaming(AXIS_KEYS[axis]):
            if axis in resolvers:
                named = _resolve(items, resolvers[axis], folder) if items != [""] else []
                found[axis] = dict(named)
                levels[axis] = [name for name, _ in named] or [""]
            elif axis in CHOICES and items != [""]:
                levels[axis] = [_choose(axis, word, CHOICES[axis]) for word in items]
            else:
                levels[axis] = list(items)
            _refuse_repeats(levels[axis])
    with blaming("parameters"):
        found["solver"] = inputs.with_parameters(found["solver"], settings.parameters or {})
    if pairs := [item.name for item in found["solver"].values() if item.preconditioner]:
        if settings.preconditioners is not None:
            raise InputError(f"The solver {pairs[0]} names its preconditioner. Remove the 'preconditioners'.")
        levels["preconditioner"] = [""]
    _check_own_solvers(levels, found)
    options = _options(settings, job)
    if (text := options.get("personalization")) is not None:
        with blaming("personalization"):
            found["personalization"] = {text: inputs.find_file(inputs.checked_text(text), folder)}
    _check_combinations(job, levels, found, options)
    for key in [key for key in COMPANIONS if key in options]:
        with blaming(key):
            found[key] = inputs.find_companions(
                options.pop(key), list(found["matrix"]), COMPANIONS[key], folder
            )

    measures = [name for name in JOBS[job].measures if _is_measured(name, levels, options)]
    with blaming("figure"):
        charts = [
            plan_chart(asked, levels, found, measures, measures[:HEADLINE_MEASURES])
            for asked in settings.figures
        ]
    time_limit_s = parse_seconds(settings.time_limit, "'time_limit'")
    return Sweep(settings, job, levels, found, options, measures, charts, time_limit_s)


def _check_keys(settings: Settings, job: str) -> None:
    def keys(name: str) -> list[str]:
        return [*(AXIS_KEYS[axis] for axis in JOBS[name].axes), *JOBS[name].options]

    for key, example in (("matrices", '["poisson2d:100"]'), ("peers", "[2, 4, 8]")):
        if getattr(settings, key) is None:
            raise InputError(f"The key {key!r} is missing. Add a line like: {key} = {example}")
    for key in settings.__struct_fields__:
        takers = [name for name in JOBS if key in keys(name)]
        if takers and job not in takers and getattr(settings, key) is not None:
            raise InputError(
                f"The key {key!r} means nothing to the job {job!r}. "
                f"Remove it, or set 'job' to {' or '.join(takers)}."
            )


def _given(settings: Settings, job: str, axis: str) -> Any:
    """An axis's levels as the file has them, or its default: a list, a range or a table."""
    value = getattr(settings, AXIS_KEYS[axis])
    if axis == "seed" and isinstance(value, int):
        return range(value)
    if value is None:
        if axis == "method" or (axis == "solver" and axis in JOBS[job].axes):
            return ["auto"]
        return [CHOICES[axis][0] if axis in CHOICES and axis in JOBS[job].axes else ""]
    if value in ("", [], [""], {}):
        raise InputError(f"The key {AXIS_KEYS[axis]!r} is empty. List at least one.")
    return value if isinstance(value, list | dict) else [value]


def _resolve(
    given: Named | list[Time] | dict[str, Time], find: Callable[[str, Path], Input], folder: Path
) -> list[tuple[str, Input]]:
    if isinstance(given, dict):
        if not all(name.strip() for name in given):
            raise InputError("A name is empty.")
        return [(name, find(inputs.checked_text(str(text)), folder)) for name, text in given.items()]
    found = [find(inputs.checked_text(str(text)), folder) for text in given]
    return [(item.name, item) for item in found]


def _choose(what: str, word: str, choices: Sequence[str]) -> str:
    if word.strip().lower() not in choices:
        raise unknown_name(what, word, choices)
    return word.strip().lower()


def _refuse_repeats(levels: Sequence[Level]) -> None:
    seen = set()
    for level in levels:
        if level in seen:
            raise InputError(f"{level!r} is listed twice. Keep one.")
        seen.add(level)


def _options(settings: Settings, job: str) -> dict[str, Any]:
    """Those that shape every cell. The `parameters` shape only their solver's."""
    keys = [key for key in (*JOBS[job].options, "base") if key != "parameters"]
    options = {key: getattr(settings, key) for key in keys if getattr(settings, key) is not None}
    for key, words in (("fragments", ["auto"]), ("which", WHICH)):
        if isinstance(options.get(key), str):
            with blaming(key):
                options[key] = _choose("word", options[key], words)
    return options


def _own_solvers(found: Mapping[str, Mapping[str, Input]]) -> list[str]:
    return [name for name, item in found["solver"].items() if isinstance(item.value, OwnSolver)]


def _check_own_solvers(
    levels: Mapping[str, Sequence[Level]], found: Mapping[str, Mapping[str, Input]]
) -> None:
    """Some of a level's cells may be left out, but not all."""
    if not (own := _own_solvers(found)):
        return
    for axis, usable in APPLIES_AT.items():
        unusable = [level for level in levels[axis] if level not in usable]
        is_never_run = len(unusable) == len(levels[axis])
        if is_never_run or (unusable and len(own) == len(levels["solver"])):
            cure = f"Add {usable[0]!r} to" if is_never_run else f"Remove {unusable[0]!r} from"
            raise InputError(
                f"{own[0]} can't run with the {axis} {unusable[0]!r}. {WHY_NOT[axis]}. "
                f"{cure} the {AXIS_KEYS[axis]!r}."
            )


def _check_combinations(
    job: str,
    levels: Mapping[str, Sequence[Level]],
    found: Mapping[str, Mapping[str, Input]],
    options: Mapping[str, Any],
) -> None:
    worlds, has_networks = levels["world"], bool(found["network"])
    for world in worlds:
        if world == "real" and has_networks:
            raise InputError(
                "The 'worlds' include \"real\", which has this machine's own links and no 'networks'. "
                'Use "emulated" for real processes behind those networks.'
            )
        if world not in ("real", "") and not has_networks:
            raise InputError(
                f"The key 'networks' is missing, and the world {world!r} needs it. "
                'Add a line like: networks = ["lan", "latency=20ms,bandwidth=100Mbit"]'
            )
    hidden = [name for name, item in found["network"].items() if item.value.has_nat]
    if hidden and worlds != ["simulated"]:
        cure = "Remove 'nat'." if job == "partition" else "Remove 'nat', or the other 'worlds'."
        raise InputError(
            f"In 'networks': {hidden[0]!r} has hosts behind NAT, and only the world \"simulated\" plays "
            f"their relays. {cure}"
        )
    with blaming("faults"):
        for faults in (item.value for item in found["faults"].values() if item.value):
            faults.check(min(levels["peers"]))
            if faults.needs_simulation and worlds != ["simulated"]:
                raise InputError("Only the world \"simulated\" can cut links. Remove the other 'worlds'.")
    if "model" in worlds:
        with blaming("worlds"):
            _check_modelled(job, levels, list(found["solver"].values()), options)
    if "iterations" in options and ("rtol" in options or "maxiter" in options):
        raise InputError("The key 'iterations' takes the place of 'rtol' and 'maxiter'. Remove it, or them.")
    if "iterations" in options and "atol" in options:
        raise InputError("The key 'iterations' takes the place of 'atol'. Remove one.")
    has_own = bool(_own_solvers(found))
    if (has_own or "model" in worlds) and (keys := [key for key in _BUILT_IN_SOLVES if key in options]):
        whose = "your own solver" if has_own else "the cost model"
        raise InputError(f"The key {keys[0]!r} is for peermv's solvers on peers, and not for {whose}.")
    if options.get("traffic") is False and (has_networks or levels["layout"] != ["rows"]):
        raise InputError(
            "With 'traffic' false, 'networks' and 'layouts' have nothing to measure. Remove one."
        )


def _check_modelled(
    job: str, levels: Mapping[str, Sequence[Level]], solvers: Sequence[Input], options: Mapping[str, Any]
) -> None:
    if job not in ("multiply", "solve"):
        raise InputError(f"The cost model predicts multiply and solve, not {job}. Simulate it.")
    for axis, modelled in (("faults", ""), ("patience", ""), ("checkpoint_interval", ""), ("format", "auto")):
        if levels[axis] != [modelled]:
            raise InputError(f"The cost model knows no {AXIS_KEYS[axis]!r}. Remove them, or simulate.")
    names = [item.value for item in solvers]
    names += [
        item.preconditioner or level or "auto" for item in solvers for level in levels["preconditioner"]
    ]
    if job == "solve" and ("iterations" not in options or "auto" in names):
        raise InputError(
            "The cost model solves nothing, so it must be told the 'iterations', 'solvers' and "
            "'preconditioners'. Add lines like these:\n"
            'iterations = 200\nsolvers = "cg"\npreconditioners = "jacobi"'
        )


def _is_measured(name: str, levels: Mapping[str, Sequence[Level]], options: Mapping[str, Any]) -> bool:
    if name == "predicted_product_seconds":
        return levels["network"] != [""]
    if name == "delays":
        return not {"simulated", "emulated"}.isdisjoint(levels["world"])
    if name in ("residual", "bytes_sent", "preconditioner_seconds", *_OF_PEERS):
        return levels["world"] != ["model"]
    return name not in _TRAFFIC or bool(options.get("traffic", True))
