import json

import pytest

from peermv import InputError
from peermv.experiments.study import read_study

SOLVE = {"job": "solve", "networks": "lan"}


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"metods": ["fsnr"]}, ["'metods'", "Did you mean 'methods'"]),
        ({"methods": ["gfsnx"]}, ["'methods'", "Did you mean"]),
        ({"methods": ["fsnr", "FSNR"]}, ["'methods'", "twice"]),
        ({"methods": []}, ["'methods'", "empty"]),
        ({"methods": ["absent:cut"]}, ["'methods'", "absent"]),
        ({"methods": ["owners.npy"]}, ["'methods'", "no file"]),
        ({"job": "slove"}, ["'job'", "Did you mean 'solve'"]),
        ({"peers": [2, -4]}, ["peers[1]", ">= 1"]),
        ({"peers": 0}, ["'peers'", ">= 1"]),
        ({"peers": None}, ["'peers'", "missing"]),
        ({"peers": 10**6}, ["'peers'", "limit"]),
        ({"seeds": -1}, ["'seeds'"]),
        ({"seeds": 10**9}, ["1,000,000,000 'seeds'", "limit"]),
        ({"matrices": None}, ["'matrices'", "missing"]),
        ({"matrices": "absent.mtx"}, ["'matrices'", "no file"]),
        ({"matrices": "poison2d:10"}, ["'matrices'", "poisson2d"]),
        ({"matrices": "poisson2d:-10"}, ["'matrices'", "-10"]),
        ({"matrices": "poisson3d:100000"}, ["'matrices'", "memory"]),
        ({"matrices": "data\test.mtx"}, ["'matrices'", "single quotes"]),
        ({"networks": "latency=20,bandwidth=1Gbit"}, ["'networks'", "latency", "no unit"]),
        ({"networks": "latency=-20ms"}, ["'networks'", "negative"]),
        ({"time_limit": 5}, ["'time_limit'", "no unit"]),
        ({"time_limit": "1us"}, ["'time_limit'", "'seeds'"]),
        ({"solvers": "cg"}, ["'solvers'", "partition", "solve"]),
        ({"traffic": False, "layouts": "grid"}, ["'traffic'", "'layouts'"]),
        ({"job": "solve"}, ["'networks'", "missing"]),
        (SOLVE | {"rtol": -1e-8}, ["'rtol'"]),
        (SOLVE | {"rtol": 1e-6, "iterations": 5}, ["'rtol'", "'iterations'"]),
        (SOLVE | {"fragments": "many"}, ["'fragments'", "auto"]),
        (SOLVE | {"faults": "crash 1 at 2"}, ["'faults'", "no unit"]),
        (SOLVE | {"faults": "crash peer 3 at 2s"}, ["'faults'", "3"]),
        (SOLVE | {"faults": "cut peer 1 at 2s", "worlds": "emulated"}, ["'faults'", "simulated"]),
        (SOLVE | {"networks": "nat=50%", "worlds": ["simulated", "emulated"]}, ["'networks'", "NAT"]),
        ({"job": "multiply", "networks": "nat=50%", "worlds": "model"}, ["'networks'", "NAT"]),
        ({"networks": ["lan", "lan,nat=50%"]}, ["'lan,nat=50%'", "NAT"]),
        (SOLVE | {"worlds": "real"}, ["'worlds'", "emulated"]),
        (SOLVE | {"worlds": "model"}, ["'worlds'", "'iterations'"]),
        (SOLVE | {"worlds": "model", "job": "eigen"}, ["'worlds'", "eigen"]),
        (SOLVE | {"worlds": "emulated", "peers": 100_000}, ["'peers'", "simulated"]),
        (SOLVE | {"matrices": "poisson2d:200", "peers": 2000, "seeds": 9000}, ["'seeds'", "'time_limit'"]),
        ({"tail": '[figure]\ny = "rimff"'}, ["'figure'", "'y'", "Did you mean 'rimf'"]),
        ({"tail": '[figure]\nx = "method"\nseries = "methods"'}, ["'figure'", "'series'"]),
        ({"tail": '[[figure]]\ncolour = "red"'}, ["'colour'", "figure"]),
    ],
)
def test_bad_settings_are_refused_by_key_before_anything_is_written(lab, changes, words):
    lab.write(**changes)
    with pytest.raises(InputError) as refusal:
        lab.run()
    assert all(word in str(refusal.value) for word in words), refusal.value
    assert not lab.out.exists()


def test_a_windows_file_with_a_typing_error_leads_to_a_finished_run(lab):
    (lab.folder / "data").mkdir()
    (lab.folder / "data" / "tiny.mtx").write_text(
        "%%MatrixMarket matrix coordinate real general\n2 2 3\n1 1 1\n1 2 1\n2 2 1\n"
    )
    text = 'Job = “Partition”\n\nMatrices = "data\\tiny.mtx"\nMethods = ["FSNR"]\npeer = 2\n'
    for words, typed, corrected in [
        ("straight quotes", "“Partition”", '"Partition"'),
        ("Did you mean 'peers'", "peer ", "peers "),
        ("single quotes", '"data\\tiny.mtx"', "'data\\tiny.mtx'"),
    ]:
        lab.file.write_text(text, "utf-8-sig", newline="\r\n")
        with pytest.raises(InputError, match=words):
            lab.run()
        text = text.replace(typed, corrected)
    lab.file.write_text(text, "utf-16", newline="\r\n")
    with pytest.raises(InputError, match="UTF-8"):
        lab.run()
    lab.file.write_text(text, "utf-8-sig", newline="\r\n")
    lab.run()
    assert {row["rimf"] for row in lab.table()} == {"2.0"}


def test_a_hidden_txt_suffix_is_pointed_out(lab):
    lab.file.with_name("sweep.toml.txt").touch()
    with pytest.raises(InputError, match=r"sweep\.toml\.txt"):
        lab.run()


def test_set_replaces_keys_and_is_checked_like_them(lab):
    lab.write()
    (sweep,) = read_study(lab.file, ["Seeds=[7]", "methods=rcm", "peers = [3, 5]"]).sweeps
    assert [(cell.seed, cell.method, cell.peers) for cell in sweep.cells()] == [(7, "rcm", 3), (7, "rcm", 5)]
    for assignment, words in [("sedes=1", "'seeds'"), ("seeds", "KEY=VALUE"), ("methods=[a]", "list")]:
        with pytest.raises(InputError, match=words):
            read_study(lab.file, [assignment])


def test_a_dry_run_estimates_and_writes_nothing(lab):
    lab.write()
    small = json.loads(lab.run("--dry-run", "--json").stdout)
    large = json.loads(lab.run("--dry-run", "--json", "--set", "seeds=20").stdout)
    assert (small["cells"], large["cells"]) == (8, 80)
    assert large["estimated_seconds"] == pytest.approx(10 * small["estimated_seconds"], rel=0.2)
    assert not lab.out.exists()


def test_the_default_figure_has_only_what_its_world_measures(lab):
    lab.write("", job="multiply", worlds="model", networks="lan", title="Mine")
    (chart,) = read_study(lab.file).sweeps[0].charts
    assert (chart.title, chart.measures) == ("Mine", ("total_seconds", "seconds", "setup_seconds"))


def test_axes_that_are_neither_x_nor_series_become_panels(lab):
    matrices = [f"poisson2d:{size}" for size in range(3, 83)]
    lab.write(matrices=matrices)
    (chart,) = read_study(lab.file).sweeps[0].charts
    assert (chart.x, chart.series, chart.panel_axes) == ("peers", "method", ("matrix",))
    drawn = [matrix for page in chart.pages for (matrix,) in page]
    assert drawn == matrices[: len(matrices) - chart.panels_left_out] and chart.panels_left_out == 8
