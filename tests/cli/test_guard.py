"""No output replaces an input or another output."""

import itertools
import os
import typing
from pathlib import Path

import numpy as np
import pytest
import typer.main
from typer.testing import CliRunner

import peermv
from peermv.cli.app import app
from peermv.cli.guard import Writes, marks
from peermv.cli.same_file import is_same_file
from peermv.protocol.token import default_token_file

COMMANDS = {entry.callback.__name__: entry.callback for entry in app.registered_commands}
PARSED = typer.main.get_command(app)
SIMULATED = "--peers 2 --network lan --simulate"
# Any other option that takes a text must be marked with Reads or Writes.
NEVER_FILES = {
    *("format", "exchange", "fragments", "solver", "preconditioner", "which", "speeds", "assignments"),
    *("join", "listen", "advertise", "timeout", "memory", "disk", "allow", "job"),
    *("patience", "checkpoint_interval", "figure"),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, token):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))


def run(arguments):
    PARSED.main(arguments.split(), standalone_mode=False)


def refuse(arguments):
    with pytest.raises(peermv.InputError, match="would overwrite"):
        run(arguments)


def leaf_types(annotation):
    return {leaf for inner in typing.get_args(annotation) for leaf in leaf_types(inner)} or {annotation}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_option_that_can_name_a_file_is_marked(name):
    hints = typing.get_type_hints(COMMANDS[name])
    paths, texts = ({key for key in hints if kind in leaf_types(hints[key])} for kind in (Path, str))
    assert paths | (texts - NEVER_FILES) == set(dict(marks(COMMANDS[name])))


@pytest.mark.parametrize("name", COMMANDS)
def test_every_output_is_kept_off_every_other_path(name):
    Path("kept.npy").write_text("kept")
    marked = dict(marks(COMMANDS[name]))
    for pair in itertools.combinations(marked, 2):
        if any(isinstance(marked[key], Writes) for key in pair) and set(pair) != {"x0", "checkpoint"}:
            words = [name]
            for parameter in PARSED.commands[name].params:
                option = [word for word in parameter.opts[:1] if word.startswith("-")]
                if parameter.name in pair:
                    words += [*option, "kept.npy"]
                elif parameter.required:
                    words += [*option, "poisson2d:3"]
            refuse(" ".join(words))
    assert Path("kept.npy").read_text() == "kept"


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize("spelling", ["./x.npy", "sub/../x.npy", "none/../x.npy", "link.npy", "up/x.npy"])
def test_other_spellings_are_seen_through(spelling, exists):
    Path("sub").mkdir()
    Path("link.npy").symlink_to("x.npy")
    Path("up").symlink_to(Path.cwd())
    if exists:
        np.save("x.npy", np.ones(9))
        refuse(f"multiply poisson2d:3 --x x.npy --out {spelling}")
    refuse(f"multiply poisson2d:3 --trace {spelling} --out x.npy")
    run(f"solve poisson2d:3 --x0 x.npy --checkpoint {spelling} --maxiter 50 {SIMULATED}")
    np.testing.assert_allclose(np.load("x.npy"), 1)


def test_hard_links_and_the_home_folder_are_seen_through():
    np.save("x.npy", np.ones(9))
    os.link("x.npy", "twin.npy")
    refuse("solve poisson2d:3 --b x.npy --out twin.npy")
    refuse("solve poisson2d:3 --b ~/x.npy --out x.npy")


def test_letter_case_counts_as_the_file_system_says(monkeypatch):
    Path("probe").touch()
    assert is_same_file(Path("x.npy"), Path("X.NPY")) == Path("PROBE").exists()
    monkeypatch.setattr(Path, "exists", lambda path: path.with_name(path.name.lower()).is_dir())
    assert is_same_file(Path("x.npy"), Path("X.NPY"))
    assert not is_same_file(Path("x.npy"), Path("y.npy"))
    assert list(Path().iterdir()) == [Path("probe")]


@pytest.mark.parametrize("method", ["pack/mine.py:cut", "pack.mine:cut"])
def test_a_partitioners_source_is_an_input(method):
    Path("pack").mkdir()
    Path("pack/mine.py").write_text("raise SystemExit")
    refuse(f"multiply poisson2d:3 --method {method} --trace pack/mine.py")


def test_the_users_token_is_an_input_even_before_it_is_made():
    refuse(f"multiply poisson2d:3 --out {default_token_file()}")


def test_a_file_that_the_settings_name_is_an_input():
    Path("results.csv").write_text("0,1\n1,0\n")
    Path("s.toml").write_text('job = "partition"\nmatrices = "results.csv"\npeers = 2')
    refuse("experiment s.toml --out .")
    assert sorted(path.name for path in Path().iterdir()) == ["results.csv", "s.toml"]


def test_names_that_only_look_alike_are_allowed():
    Path("rcm").touch()
    run("partition poisson2d:3 --fragments 2 --method rcm --out rcm")
    assert set(np.loadtxt("rcm")) == {0, 1}
    assert not is_same_file(Path(os.devnull), Path(os.devnull))


@pytest.mark.parametrize("name", ["loop.npy", "x" * 300 + ".npy"], ids=["loop", "long"])
def test_an_impossible_output_is_named(name):
    Path("loop.npy").symlink_to("loop.npy")
    error = CliRunner().invoke(app, ["multiply", "poisson2d:3", "--out", name]).exception
    assert isinstance(error, peermv.InputError)
    assert f"Can't write {name}" in str(error)
