"""What a journal asks of a figure: its size, fonts and units, and every point in its true place."""

import re
from xml.etree import ElementTree

import matplotlib.image
import numpy as np
import pytest
import scipy.sparse

import peermv
from peermv.experiments.cells import CellOutcome, CellRun
from peermv.experiments.convergence_figure import draw_convergence
from peermv.experiments.drawing import styled
from peermv.experiments.figures import draw_page
from peermv.experiments.study import read_study
from peermv.experiments.style import plot_style
from peermv.planning.attempts import AttemptMade

SOLVE = {"job": "solve", "matrices": "poisson2d:8", "methods": "fsnr", "networks": "lan", "seeds": 1}


def drawn(lab, measure_of, *style):
    (sweep,) = read_study(lab.file, [], style).sweeps
    (chart,) = sweep.charts
    runs = [CellRun(cell, CellOutcome("ok", {chart.measures[0]: measure_of(cell)})) for cell in sweep.cells()]
    with styled(chart.style):
        return draw_page(sweep, chart, chart.pages[0], runs)


def markers(axes):
    return [line for line in axes.lines if line.get_marker() not in ("", "None", "_")]


def texts(path):
    return ["".join(node.itertext()) for node in ElementTree.parse(path).iterfind(".//{*}text")]


def test_files_have_the_size_asked_for_and_truetype_fonts(lab):
    lab.write('[figure]\ny = "rimf"\nsize = "3.5x2.5in"\ntitle = "Gone"\ny_label = "$5 or \\\\frac{$"')
    lab.run("--figure", "title=false", "--figure", "dpi=100", "--figure", "x-label=2024")
    pdf = (lab.out / "figure-1.pdf").read_bytes()
    assert b"/FontFile2" in pdf and b"/Type3" not in pdf and re.search(rb"MediaBox \[ 0 0 252 180 ", pdf)
    assert matplotlib.image.imread(lab.out / "figure-1.png").shape[:2] == (250, 350)
    shown = texts(lab.out / "figure-1.svg")
    assert {r"$5 or \frac{$", "2024"} <= set(shown) and not re.search("Gone|Median", " ".join(shown))


@pytest.mark.parametrize(
    ("key", "levels", "label", "places", "panel"),
    [
        ("networks", '{5 = "latency=5ms", 1000 = "latency=1s"}', "Latency (ms)", [5, 1000], "latency: 5 ms"),
        ("networks", '["latency=5ms", "latency=0.1s"]', "Latency (ms)", [5, 100], "latency: 5 ms"),
        ("networks", '{0 = "lan", 2 = "lan,loss=2%"}', "Packet loss (%)", [0, 2], "packet loss: 0 %"),
        (
            "networks",
            '{1 = "bandwidth=1Mbit", 8 = "bandwidth=1MB/s"}',
            "Bandwidth (Mbit/s)",
            [1, 8],
            "1 Mbit/s",
        ),
        ("networks", '{0 = "lan", 30 = "lan,nat=30%"}', "Peers behind NAT (%)", [0, 30], "behind NAT: 0 %"),
        ("networks", '["packet=25us", "packet=0.1ms"]', "Time per packet (µs)", [25, 100], "packet: 25 µs"),
        ("faults", '["lifetime=1h,shape=0.5", "lifetime=1h"]', "Lifetime shape", [0.5, 1], "shape: 0.5"),
        ("networks", '{5 = "lan", 7 = "internet"}', "Network", [5, 7], "network: 5 (lan)"),
        ("faults", '{1 = "lifetime=60s", 2 = "lifetime=2min"}', "Mean lifetime (min)", [1, 2], ": 1 min"),
        ("patience", '["500ms", 5]', "Patience (s)", [0.5, 5], "patience: 0.5 s"),
        ("checkpoint_interval", '[2, "none"]', "Checkpoint interval", [0, 1], "checkpoint interval: 2 s"),
    ],
)
def test_numeric_levels_carry_their_units(lab, key, levels, label, places, panel):
    lab.write(f'{key} = {levels}\n[figure]\ny = "seconds"', **SOLVE | {key: None, "peers": 2})
    (axes,) = drawn(lab, lambda _: 0.02).axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == (label, "Time after set-up (ms)")
    assert [line.get_xdata()[0] for line in markers(axes)] == pytest.approx(places)
    lab.write(f'{key} = {levels}\n[figure]\ny = "seconds"', **SOLVE | {key: None, "methods": ["fsnr", "rcm"]})
    assert drawn(lab, lambda _: 1, "series=method").axes[0].get_title("left").endswith(panel)


def test_equal_curves_lie_on_each_other_and_all_show(lab):
    lab.write('[figure]\ny = "volume"', methods=["contiguous", "balanced", "rcm"], seeds=1)
    (axes,) = drawn(lab, lambda cell: 10 * cell.peers).axes
    for peers in (2, 4):
        nest = [line for line in markers(axes) if line.get_xydata().tolist() == [[peers, 10 * peers]]]
        assert all(line.get_transform() == axes.transData for line in nest)
        assert len({line.get_marker() for line in nest}) == 3
        assert np.all(np.diff([line.get_markersize() for line in nest]) < -2)
    dashes = [line._dash_pattern for line in axes.lines if line.get_linestyle() != "None"]
    along = np.arange(0.05, 40, 0.1)
    inked = np.array([(along + offset) % sum(pattern) < pattern[0] for offset, pattern in dashes])
    assert inked.sum(axis=0).max() == 1 and inked.mean(axis=1).min() > 0.2 and len(inked) == 3


@pytest.mark.parametrize("scale", ["auto", "linear", "log"])
def test_the_farthest_limits_can_be_drawn(lab, scale):
    lab.write('[figure]\ny = "partition_seconds"', methods="fsnr", seeds=1)
    figure = drawn(lab, lambda cell: cell.peers, "y_limits=1e-100,1e100", f"y_scale={scale}")
    figure.savefig(lab.folder / "wide.png")
    assert figure.axes[0].get_ylim() == (1e-100, 1e100)


def test_markers_on_the_edge_are_whole_and_those_beyond_the_limits_are_gone(lab):
    lab.write('[figure]\ny = "partition_seconds"', methods="fsnr", seeds=1)
    (axes,) = drawn(lab, lambda cell: cell.peers - 2, "y_limits=0,500ms", "x_scale=log").axes
    (marker,) = markers(axes)
    assert marker.get_xydata().tolist() == [[2, 0]] and not marker.get_clip_on()
    assert (axes.get_ylim(), axes.get_xscale()) == ((0, 0.5), "log")


@pytest.mark.parametrize(
    ("style", "words"),
    [
        ("size=9x6", "9x6cm"),
        ("size=1x1mm", "sides of"),
        ("y_scale=logg", "Did you mean 'log'"),
        ("y_limits=[2, 1]", "least value first"),
        ("y_limits=0,nan", "finite"),
        ("y_limits=1e-300,1", "size 1e-100"),
        ("y_limits=1,1e299", "size 1e-100"),
        ("y_scale=log y_limits=0,5", "above zero"),
        ('y_label=["a","b"]', "lists 2, for 1"),
        ("x=method x_scale=log", "has names"),
        ("legend=top", "right"),
        ("sise=9x6cm", "Did you mean 'size'"),
    ],
)
def test_a_bad_style_is_refused_before_any_cell_runs(lab, style, words):
    lab.write()
    with pytest.raises(peermv.InputError, match=words):
        read_study(lab.file, [], re.split(r" (?=\w+=)", style))


def test_every_attempt_is_named(tmp_path):
    attempts = [AttemptMade("cg with amg", 0, False), AttemptMade("cg", 2), AttemptMade("gmres with lu", 1)]
    style = plot_style(["title=false", "y_label=$r$"], has_plot=True)
    steps = [(1, 1.0), (2, 2.0), (3, 1e-9)]
    draw_convergence(tmp_path / "a.svg", steps, attempts, title="Gone", rtol=1e-8, style=style)
    names = {"1. cg with amg: couldn't start", "2. cg: 2 iterations", "3. gmres with lu: 1 iteration", "$r$"}
    assert names <= set(texts(tmp_path / "a.svg")) and "Gone" not in texts(tmp_path / "a.svg")


def test_a_result_lists_the_attempts_that_its_iterations_went_to():
    A = peermv.load("poisson2d:12") - 1.3 * scipy.sparse.eye_array(144)  # indefinite, so CG fails
    steps = []
    with peermv.simulate(peers=2) as net:
        result = net.distribute(A).solve(
            np.arange(144.0), preconditioner="jacobi", callback=lambda *s: steps.append(s)
        )
    assert result and "cg" in result.attempts[0].name
    assert result.attempts[-1].name == f"{result.solver} with jacobi" != result.attempts[0].name
    assert sum(attempt.iterations for attempt in result.attempts) == result.iterations == steps[-1][0]
