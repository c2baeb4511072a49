import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from peermv import InputError, JobError
from peermv.experiments.cells import FAILED, OK, CellOutcome
from peermv.experiments.folder import JOURNAL, open_folder

OWN_METHOD = """
import pathlib
import numpy as np

here = pathlib.Path(__file__).parent
print("loaded")

def cut(A, k, seed):
    with (here / "calls").open("a") as log:
        print(k, seed, file=log)
    if seed == 1 and (here / "interrupt").exists():
        raise KeyboardInterrupt
    if k == 4 and (here / "fail").exists():
        raise ZeroDivisionError("four")
    print("chatter")
    return np.arange(A.shape[0]) % k
"""


@pytest.fixture
def calls(lab):
    """Installs a method of the user's own, and returns what reads and clears the log of its calls."""
    (lab.folder / "mine.py").write_text(OWN_METHOD)
    lab.write(methods=["mine:cut"])

    def take():
        log = lab.folder / "calls"
        lines = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return lines

    return take


def test_an_interrupted_sweep_runs_only_what_is_left(lab, calls):
    (lab.folder / "interrupt").touch()
    assert "2 of 4 cells are kept" in lab.run().stderr
    assert calls() == ["2 0", "4 0", "2 1"]
    (lab.folder / "interrupt").unlink()
    assert "2 done before, 2 to run" in lab.run().stderr
    assert calls() == ["2 1", "4 1"]
    assert [row["status"] for row in lab.table()] == [OK] * 4
    lab.run("--fresh")
    assert len(calls()) == 4


def test_a_failed_cell_is_recorded_and_tried_again(lab, calls):
    (lab.folder / "fail").touch()
    with pytest.raises(JobError, match="2 of 4 cells failed"):
        lab.run()
    assert [(row["status"], "four" in row["reason"]) for row in lab.table()] == [
        (OK, False),
        (FAILED, True),
    ] * 2
    assert "2 of 4 cells failed" in (lab.out / "report.html").read_text("utf-8")
    (lab.folder / "fail").unlink()
    calls()
    del sys.modules["mine"]
    assert lab.run("--json").stdout.startswith("{")  # despite the method's chatter
    assert calls() == ["4 0", "4 1"]


def test_only_cells_with_unchanged_settings_are_reused(lab, calls):
    lab.run()
    calls()
    lab.run("--set", "peers=[4, 5]", "--set", "title=Another")
    assert calls() == ["5 0", "5 1"]
    assert {row["peers"] for row in lab.table()} == {"4", "5"}
    for change in ("matrices=random:61", "nit=3"):
        lab.run("--set", change)
        assert len(calls()) == 4
    for name in ("mine.py", "helper.py"):
        with (lab.folder / name).open("a") as file:
            file.write("# edited\n")
        lab.run()
        assert len(calls()) == 4


def test_a_changed_file_under_the_same_name_is_not_reused(lab):
    header = "%%MatrixMarket matrix coordinate real general\n3 3 "
    (lab.folder / "a.mtx").write_text(header + "3\n1 1 1\n2 2 1\n3 3 1\n")
    (lab.folder / "net.toml").write_text('latency = "1ms"')
    np.save(lab.folder / "owners.npy", [0, 0, 1])
    lab.write(matrices="a.mtx", methods="owners.npy", networks="net.toml", peers=2, seeds=1)

    def measured(name):
        lab.run()
        return float(lab.table()[0][name])

    assert measured("rimf") == 2
    (lab.folder / "a.mtx").write_text(header + "5\n1 1 1\n1 3 1\n3 1 1\n2 2 1\n3 3 1\n")
    assert measured("rimf") == 1.5
    np.save(lab.folder / "owners.npy", [1, 0, 1])
    assert measured("rimf") == 4
    np.save(lab.folder / "owners.npy", [0, 0, 1])
    (lab.folder / "net.toml").write_text('latency = "1s"')
    assert measured("predicted_product_seconds") == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("name", ["results.csv", "figure-1.pdf", "report.html", JOURNAL])
def test_a_file_of_the_users_stops_the_run_before_any_work(lab, calls, name):
    lab.out.mkdir()
    (lab.out / name).write_text("my thesis")
    with pytest.raises(InputError, match=name):
        lab.run()
    assert (lab.out / name).read_text() == "my thesis" and calls() == []


def test_only_our_own_unchanged_files_are_replaced_or_removed(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with open_folder(tmp_path) as folder:
        folder.publish({"kept": b"1", "stale": b"1", "edited": b"1"})
    (tmp_path / "edited").write_text("mine now")
    with open_folder(tmp_path) as folder:
        with pytest.raises(InputError, match="changed since"):
            folder.publish({"edited": b"2"})
        folder.publish({"kept": b"2"})
    contents = {path.name: path.read_text() for path in tmp_path.iterdir() if path.name != JOURNAL}
    assert contents == {"notes.txt": "mine", "kept": "2", "edited": "mine now"}


def test_results_of_another_version_are_kept_beside_the_new_ones(tmp_path):
    with open_folder(tmp_path) as folder:
        folder.publish({"results.csv": b"first", "figure-1.png": b"picture"})
    with closing(sqlite3.connect(tmp_path / JOURNAL)) as journal:
        journal.execute("DROP TABLE publisher")  # as 0.1.0 left it
    (tmp_path / "notes.txt").write_bytes(b"mine")
    for version, content in (("2", b"second"), ("2", b"second again"), ("3", b"third")):
        with open_folder(tmp_path) as folder:
            folder.set_aside_unless_by({"peermv": version})
            folder.publish({"results.csv": content})
    files = [path for path in tmp_path.rglob("*.*") if JOURNAL not in path.name]
    assert {path.relative_to(tmp_path).as_posix(): path.read_bytes() for path in files} == {
        "earlier-1/results.csv": b"first",
        "earlier-1/figure-1.png": b"picture",
        "earlier-2/results.csv": b"second again",
        "results.csv": b"third",
        "notes.txt": b"mine",
    }


def test_another_programs_database_is_left_alone(tmp_path):
    database = sqlite3.connect(tmp_path / JOURNAL)
    database.execute("CREATE TABLE theirs (x)")
    database.close()
    before = (tmp_path / JOURNAL).read_bytes()
    with pytest.raises(InputError, match="didn't write"), open_folder(tmp_path):
        pass
    assert (tmp_path / JOURNAL).read_bytes() == before


def test_two_runs_cannot_share_a_folder(tmp_path):
    for _ in ("new", "used"):
        with (
            open_folder(tmp_path),
            pytest.raises(InputError, match="Another experiment"),
            open_folder(tmp_path),
        ):
            pass


def test_a_cell_that_keeps_killing_the_process_ends_as_failed(tmp_path):
    script = """
import os, pathlib, sys
from peermv.experiments.cells import OK, CellOutcome
from peermv.experiments.folder import open_folder
with open_folder(pathlib.Path(sys.argv[1])) as folder:
    folder.record("good", lambda: CellOutcome(OK, {"rimf": float("inf")}))
    folder.record("deadly", lambda: os._exit(9))
"""
    for _ in range(2):
        assert subprocess.run([sys.executable, "-c", script, os.fspath(tmp_path)]).returncode == 9
    with open_folder(tmp_path) as folder:
        assert folder.finished() == {"good": CellOutcome(OK, {"rimf": float("inf")})}
        assert "died 2 times" in folder.record("deadly", lambda: CellOutcome(OK)).reason
