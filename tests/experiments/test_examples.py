from pathlib import Path

import pytest

from peermv.experiments.study import read_study

EXAMPLES = sorted((Path(__file__).resolve().parents[2] / "examples").glob("*.toml"))


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_asks_a_question_and_runs_when_shrunk(lab, example):
    assert "?" in example.read_text("utf-8").splitlines()[0]
    # An own solver's parameters may bound the eigenvalues, as a smaller grid's still are.
    settings = read_study(example).sweeps[0].settings
    shrunk = [f"matrices={'poisson2d:8' if settings.parameters else 'mesh2d:600'}", "peers=4", "seeds=1"]
    if settings.faults:
        shrunk += ["networks=latency=100ms", f"faults={list(settings.faults.values())[-1]}"]
    lab.run(*(f"--set={change}" for change in shrunk), source=example)
    assert {row["status"] for row in lab.table()} == {"ok"}
    assert (lab.out / "figure-1.png").exists()
