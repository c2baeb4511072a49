import pytest

from peermv import InputError
from peermv.experiments.measures import BYTE_MEASURES

SOLVE = {"job": "solve", "matrices": "poisson2d:20", "methods": "contiguous", "peers": 3, "seeds": 1}
SOLVE |= {"networks": "latency=20ms", "solvers": "cg", "preconditioners": "jacobi"}
FIGURE = '[figure]\ny = "checkpoint_bytes"'


def test_patience_and_checkpoints_are_swept_and_their_costs_measured(lab):
    faults = "stall peer 2 at 1s"
    lab.write(FIGURE, **SOLVE, faults=faults, patience=[1, "5s"], checkpoint_interval=["0.2s", "none"])
    lab.run()
    rows = {(row["patience"], row["checkpoint_interval"]): row for row in lab.table()}
    quick, slow, unsaved = (
        {
            name: float(rows[key][name])
            for name in (*BYTE_MEASURES, "bytes_sent", "seconds", "redone_iterations")
        }
        for key in (("1", "0.2s"), ("5s", "0.2s"), ("1", "none"))
    )
    assert slow["seconds"] - quick["seconds"] == pytest.approx(4, abs=0.3)
    assert unsaved["checkpoint_bytes"] == 0 and unsaved["redone_iterations"] > 2 * quick["redone_iterations"]
    assert all(quick[name] for name in BYTE_MEASURES) and quick["other_bytes"] < 0.1 * quick["bytes_sent"]
    assert sum(quick[name] for name in BYTE_MEASURES) == quick["bytes_sent"]
    for row in rows.values():
        assert row["peers_at_end"] == "2" and int(row["delays"]) > 2 * int(row["iterations"])
        assert float(row["preconditioner_seconds"]) < float(row["seconds"])


def test_a_cell_runs_again_when_its_trace_changes(lab):
    lab.write(FIGURE, **SOLVE, faults="trace=Peers.csv")
    for rows, news, peers in (("1,0,0.5", "", 2), ("1;0;0,5", "1 done before", 2), ("1,0,0.5\n2,0,1", "", 1)):
        (lab.folder / "Peers.csv").write_text(rows)
        assert news in lab.run().stderr
        assert lab.table()[0]["peers_at_end"] == str(peers)


@pytest.mark.parametrize("world", ["simulated", "model"])
def test_a_solver_may_name_its_preconditioner(lab, world):
    def seconds(**changes):
        lab.write('[figure]\ny = "seconds"', **SOLVE | changes, worlds=world, iterations=5)
        lab.run()
        return [row["seconds"] for row in lab.table()]

    paired = seconds(solvers=["cg+jacobi", "CG + block"], preconditioners=None)
    assert paired == seconds(preconditioners=["jacobi", "block"]) and len(set(paired)) == 2


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"patience": [2, "soon"]}, "In 'patience': .*'soon'"),
        ({"solvers": "cg+block"}, "Remove the 'preconditioners'"),
        ({"solvers": "cg+blok"}, "Did you mean 'block'"),
        ({"checkpoint_interval": 0}, "above zero"),
        ({"patience": 2, "worlds": "model"}, "knows no 'patience'"),
    ],
)
def test_bad_settings_are_refused(lab, changes, cause):
    lab.write("", **SOLVE | changes)
    with pytest.raises(InputError, match=cause):
        lab.run()
