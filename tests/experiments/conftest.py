import csv
import json
import sys

import pytest
import typer
from typer.testing import CliRunner

from peermv.cli.experiment import experiment
from peermv.experiments import running

SMALL = {
    "job": "partition",
    "matrices": "random:60,density=0.1",
    "methods": ["fsnr", "gfsnz"],
    "peers": [2, 4],
    "seeds": 2,
}


class Lab:
    """A folder with a settings file, used as a user would: through the command."""

    def __init__(self, folder):
        self.folder = folder / "study"
        self.folder.mkdir()
        self.file = self.folder / "sweep.toml"
        self.out = folder / "out"

    def write(self, tail='[figure]\ny = "rimf"', **changes):
        """The small sweep, with keys changed, or removed by None."""
        lines = [
            f"{key} = {json.dumps(value)}" for key, value in (SMALL | changes).items() if value is not None
        ]
        self.file.write_text("\n".join([*lines, tail]), "utf-8")

    def run(self, *arguments, source=None):
        app = typer.Typer()
        app.command()(experiment)
        arguments = [str(source or self.file), "--out", str(self.out), *arguments]
        return CliRunner().invoke(app, arguments, catch_exceptions=False)

    def table(self, name="results.csv"):
        with (self.out / name).open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))


@pytest.fixture
def lab(tmp_path, monkeypatch):
    # Editing peermv while its tests run must not look like a change of settings.
    monkeypatch.setattr(running, "digest_files", lambda _: "source")
    yield Lab(tmp_path)
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in (getattr(module, "__dict__", {}).get("__file__") or ""):
            del sys.modules[name]
