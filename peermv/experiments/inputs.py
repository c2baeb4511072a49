"""What settings name (matrices, methods, solvers, networks, faults), each with a digest of what it holds."""

import hashlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from peermv.choices import METHODS
from peermv.coordinator.options import checked_checkpoint_interval, checked_patience
from peermv.errors import InputError
from peermv.experiments.folder import file_digest
from peermv.experiments.own_solver import OwnSolver, share_parameters
from peermv.links import parse_network
from peermv.links.presets import PRESETS
from peermv.links.toml_file import unknown_name
from peermv.matrices.recipes import names_generator
from peermv.partitioning import load_function
from peermv.partitioning.methods import builtin_name
from peermv.partitioning.own import FUNCTION_NAME
from peermv.preconditioners import PRECONDITIONERS
from peermv.simulator.fault_text import parse_faults
from peermv.solvers import SOLVERS


@dataclass(frozen=True)
class Input:
    """What a name in a sweep stands for, and a digest that changes with it."""

    name: str
    value: Any
    digest: str
    stamp: tuple[int, int] | None = None  # of a file that is read only when a cell needs it
    preconditioner: str = ""  # of a solver that names its own, as "cg+block" does

    def for_seed(self, seed: int) -> Any:
        """A generator draws a new matrix for each seed, unless it names a seed of its own."""
        if self.stamp is not None:
            if _stamp(self.value) != self.stamp:
                raise InputError(f"{self.value} has changed since the sweep began. Run the command again.")
        elif isinstance(self.value, str) and names_generator(self.value) and "seed" not in self.value.lower():
            return f"{self.value},seed={seed}" if ":" in self.value else self.value
        return self.value


NOTHING = Input("", None, "")


def checked_text(text: str) -> str:
    if re.search(r"[\x00-\x1f]", text):
        raise InputError(
            f"{text!r} has a control character, as a backslash in double quotes makes. "
            "Put a path in single quotes, or write it with /."
        )
    if not text.strip():
        raise InputError("An entry is empty. Remove it.")
    return text.strip()


def digest_files(paths: Iterable[Path]) -> str:
    return hashlib.sha256("".join(map(file_digest, paths)).encode()).hexdigest()


def find_matrix(text: str, folder: Path) -> Input:
    if names_generator(text) and not os.path.isfile(_beside(folder, text)):  # noqa: PTH113  (never raises)
        return Input(text, text, text)
    return find_file(text, folder)


def find_companions(
    given: str | list[str] | dict[str, str],
    matrices: list[str],
    find: Callable[[str, Path], Input],
    folder: Path,
) -> dict[str, Input]:
    """By the name of its matrix: one for all, a list in their order, or a table with their names."""
    if isinstance(given, dict):
        if strays := [name for name in given if name not in matrices]:
            raise unknown_name("matrix", strays[0], matrices)
    elif isinstance(given, str):
        given = dict.fromkeys(matrices, given)
    elif len(given) == len(matrices):
        given = dict(zip(matrices, given, strict=True))
    else:
        raise InputError(f"It lists {len(given)}, and 'matrices' lists {len(matrices)}. Give one for each.")
    return {name: find(checked_text(text), folder) for name, text in given.items()}


def find_method(text: str, folder: Path) -> Input:
    if text.lower() in ("auto", *METHODS):
        return Input(text.lower(), text.lower(), text.lower())
    if os.path.isfile(_beside(folder, text)):  # noqa: PTH113
        return find_file(text, folder)
    if re.search(r"..:\w+$", text):
        with redirect_stdout(sys.stderr):  # what it prints as it loads must not spoil --json
            function = load_function(text, folder)
        return Input(text, function, f"{text} {digest_files(_sources_near(function, folder))}")
    if re.search(r"[./\\]", text):
        return find_file(text, folder)
    if text.lower() == "hypergraph":
        builtin_name(text)  # says why it is missing
    cure = "Your own is module:function, or a file of owners."
    raise InputError(f"{unknown_name('method', text, ('auto', *METHODS))} {cure}")


def find_solver(text: str, folder: Path) -> Input:
    if text.lower() in ("auto", *SOLVERS):
        return Input(text.lower(), text.lower(), text.lower())
    if "+" in text and ":" not in text:
        name, _, preconditioner = (word.strip() for word in text.lower().partition("+"))
        if preconditioner not in PRECONDITIONERS:
            raise unknown_name("preconditioner", preconditioner, PRECONDITIONERS)
        pair = f"{name}+{preconditioner}"
        return Input(pair, find_solver(name, folder).value, pair, preconditioner=preconditioner)
    if not FUNCTION_NAME.fullmatch(text):
        raise InputError(f"{unknown_name('solver', text, ('auto', *SOLVERS))} Your own is module:function.")
    try:
        with redirect_stdout(sys.stderr):
            function = load_function(text, folder)
    except InputError as error:  # its message is about partitioners
        module, _, name = text.rpartition(":")
        if (cause := error.__cause__) is not None:
            raise InputError(f"Loading {module} failed with {type(cause).__name__}: {cause}.") from cause
        raise InputError(f"{module} has no function named {name!r}.") from None
    solver = OwnSolver(function, _homes(function, folder))
    solver.check_form(text)
    return Input(text, solver, f"{text} {digest_files(_sources_near(function, folder))}")


def with_parameters(solvers: Mapping[str, Input], table: Mapping[str, Any]) -> dict[str, Input]:
    """The solvers, where each of the user's own has its parameters, in its digest too."""
    own = {name: item.value for name, item in solvers.items() if isinstance(item.value, OwnSolver)}
    found = dict(solvers)
    for name, solver in share_parameters(own, table).items():
        digest = _digest_value(repr(sorted(solver.parameters.items())))
        found[name] = replace(found[name], value=solver, digest=f"{found[name].digest} {digest}")
    return found


def find_network(text: str, folder: Path) -> Input:
    is_file = text.lower() not in PRESETS and _names_file(text, folder)
    network = parse_network(_beside(folder, text) if is_file else text)
    return Input(text, network, _digest_value(network))


def find_faults(text: str, folder: Path) -> Input:
    if text.lower() == "none":
        return Input("none", None, "")
    faults = parse_faults(text, folder)
    trace = faults.trace and (faults.trace.sessions, sorted(faults.trace.first_lines))  # wherever its file is
    return Input(text, faults, _digest_value([replace(faults, trace=None), trace]))


def find_patience(text: str, _: Path) -> Input:
    return Input(text, patience := checked_patience(text), str(patience))


def find_checkpoint_interval(text: str, _: Path) -> Input:
    return Input(text, interval := checked_checkpoint_interval(text), str(interval))


def _beside(folder: Path, text: str) -> Path:
    """Settings written on Windows may have backslashes in their paths."""
    return folder / os.path.expanduser(text.replace("\\", "/"))  # noqa: PTH111  (never raises)


def _names_file(text: str, folder: Path) -> bool:
    return text.lower().endswith(".toml") or os.path.isfile(_beside(folder, text))  # noqa: PTH113


def find_file(text: str, folder: Path) -> Input:
    path = _beside(folder, text)
    if not os.path.isfile(path):  # noqa: PTH113
        raise InputError(f"There is no file {path}. A relative path starts at the settings file's folder.")
    try:
        return Input(text, path, f"{''.join(path.suffixes)} {file_digest(path)}", _stamp(path))
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _digest_value(value: object) -> str:
    return hashlib.sha256(msgspec.msgpack.encode(value)).hexdigest()


def _homes(function: Any, folder: Path) -> tuple[Path, ...]:
    code = getattr(function, "__code__", None)
    return tuple(dict.fromkeys([folder, Path(code.co_filename).parent] if code else [folder]))


def _sources_near(function: Any, folder: Path) -> list[Path]:
    """The code that a user's function may depend on: the modules beside it and beside the settings."""
    homes = _homes(function, folder)
    packages = [marker.parent for home in homes for marker in home.glob("*/__init__.py")]
    sources = {path for home in homes for path in home.glob("*.py")}
    sources |= {path for package in packages for path in package.rglob("*.py")}
    return sorted(path for path in sources if path.is_file())
