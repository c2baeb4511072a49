"""The one check that no output of a command replaces an input or another output.

An option that can name a file has `Reads` or `Writes` in its annotation, and `guarded` wraps every command.
"""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

from peermv.cli.same_file import is_same_file
from peermv.errors import InputError


def named_files(value: str | Path) -> list[Path]:
    """What a reader may take the value for. A text, unlike a path, is often no file's name at all."""
    text = os.fspath(value)
    spellings = [text, os.path.expanduser(text), os.path.expanduser(text.strip())]  # noqa: PTH111  (never raises)
    return [Path(one) for one in spellings if isinstance(value, Path) or os.path.exists(one)]  # noqa: PTH110


def network_files(text: str) -> list[Path]:
    from peermv.links.presets import PRESETS

    return [] if text.strip().lower() in PRESETS else named_files(text)


def fault_files(text: str) -> list[Path]:
    from peermv.simulator import fault_text

    try:
        return fault_text.fault_files(text)
    except InputError:  # the command refuses it itself
        return named_files(text)


def method_files(text: str) -> list[Path]:
    """A file of owners, or the source of `module:function`, found without running it."""
    from peermv.choices import METHODS

    if text.strip().lower() in ("auto", "all", *METHODS):
        return []
    module = text.rpartition(":")[0]
    files = [*named_files(text), *named_files(module)] if module else named_files(text)
    folders = [str(Path.cwd()), *sys.path]
    for name in module.split("."):
        if not name.isidentifier() or (spec := PathFinder.find_spec(name, folders)) is None:
            break
        files += [Path(spec.origin)] if spec.origin else []
        folders = list(spec.submodule_search_locations or [])
    return files


@dataclass(frozen=True)
class Reads:
    """Marks an option whose value may name inputs, which `files` finds."""

    files: Callable[[Any], Iterable[Path]] = named_files


@dataclass(frozen=True)
class Writes:
    """Marks an option that names an output. It may be the same file as the input option that it `renews`."""

    renews: str | None = None


class Use(NamedTuple):
    """A path, and the option or other role that it has in a command."""

    role: str
    path: Path
    renews: str | None = None


def refuse_overwriting(outputs: Sequence[Use], inputs: Iterable[Use]) -> None:
    """The user's own token counts as an input of every command."""
    from peermv.protocol.token import default_token_file

    inputs = list(inputs)
    with suppress(RuntimeError):  # a user without a home has none
        inputs.append(Use("the token", default_token_file()))
    for number, output in enumerate(outputs):
        for kind, others in (("input", inputs), ("output", outputs[:number])):
            for other in others:
                if other.role != output.renews and is_same_file(output.path, other.path):
                    raise InputError(
                        f"{output.role} would overwrite the {kind} {other.path} ({other.role}). "
                        f"Give {output.role} another name."
                    )


def marks(command: Callable[..., None]) -> Iterator[tuple[str, Reads | Writes]]:
    """The command's parameters that can name files, each with its mark."""
    for name, parameter in inspect.signature(command).parameters.items():
        for mark in getattr(parameter.annotation, "__metadata__", ()):
            if isinstance(mark, Reads | Writes):
                yield name, mark


def guarded(command: Callable[..., None]) -> Callable[..., None]:
    """The command, after a check of all the paths that it is given."""

    @functools.wraps(command)
    def checked(**values: Any) -> None:
        given = _given(command, values)
        outputs = [
            Use(role, Path(value), mark.renews) for role, mark, value in given if isinstance(mark, Writes)
        ]
        if outputs:
            refuse_overwriting(outputs, inputs_of(command, values))
        command(**values)

    return checked


def inputs_of(command: Callable[..., None], values: Mapping[str, Any]) -> list[Use]:
    readers = [
        (role, mark, value) for role, mark, value in _given(command, values) if isinstance(mark, Reads)
    ]
    return [Use(role, path) for role, mark, value in readers for path in mark.files(value)]


def _given(command: Callable[..., None], values: Mapping[str, Any]) -> list[tuple[str, Reads | Writes, Any]]:
    return [
        (_role(name), mark, value)
        for name, mark in marks(command)
        for value in (values[name] if isinstance(values[name], list) else [values[name]])
        if value is not None
    ]


def _role(parameter: str) -> str:
    arguments = {"matrix": "the matrix", "source": "the settings"}
    return arguments.get(parameter, f"--{parameter.replace('_', '-')}")
