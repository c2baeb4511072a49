import html
import json
import re
import tomllib
from html.parser import HTMLParser

import numpy as np
import pytest

import peermv
from peermv.experiments.cells import UNCONVERGED, CellOutcome, CellRun
from peermv.experiments.convergence_figure import check_figure_path, draw_convergence
from peermv.experiments.figures import draw_page
from peermv.experiments.study import read_study
from peermv.experiments.tables import Result, results_csv
from peermv.planning.attempts import AttemptMade

ODD_NAMES = ["=1+1", "<script>alert(1)</script>", r"$\frac{$ _x", "_first;@SUM(A1)", "行列"]


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]


def test_cells_are_those_of_the_api_with_the_same_matrix_for_each_method(lab):
    lab.write(methods=["gfsnr", "gfsnz"], seeds=[3, 8], layouts=["rows", "grid"])
    lab.run()
    rows = lab.table()
    assert len(rows) == 16 and len({(row["seed"], row["nnz"]) for row in rows}) == 2
    for row in rows:
        A = peermv.load(f"{row['matrix']},seed={row['seed']}")
        cut = peermv.partition(A, int(row["peers"]), row["method"], seed=int(row["seed"]))
        expected = (cut.volume, str(cut.rimf)) if row["layout"] == "rows" else (cut.grid_traffic.volume, "")
        assert (int(row["volume"]), row["rimf"]) == expected
    for line in (line for line in lab.table("summary.csv") if line["measure"] == "volume"):
        own = [row for row in rows if all(row[axis] == line[axis] for axis in ("method", "peers", "layout"))]
        assert float(line["median"]) == np.median([int(row["volume"]) for row in own])


def test_a_generators_own_seed_is_kept(lab):
    lab.write(matrices="random:60,seed=5")
    lab.run()
    assert {int(row["nnz"]) for row in lab.table()} == {peermv.load("random:60,seed=5").nnz}


def test_names_stay_text_everywhere(lab):
    names = "\n".join(f'{json.dumps(name)} = "poisson2d:{4 + at}"' for at, name in enumerate(ODD_NAMES))
    figures = f'[[figure]]\ny = "rimf"\nseries = "matrix"\nx_label = {json.dumps(ODD_NAMES[2])}'
    figures += '\n[[figure]]\ny = "rimf"\nx = "matrix"'
    lab.write(f"[matrices]\n{names}\n{figures}", matrices=None, methods="fsnr", title=" ".join(ODD_NAMES))
    lab.run()
    for table in ("results.csv", "summary.csv"):
        fields = [field for row in lab.table(table) for field in row.values()]
        assert not any(piece.startswith(tuple("=+-@")) for field in fields for piece in field.split(";"))
        assert "'=1+1" in fields
    text = (lab.out / "report.html").read_text("utf-8")
    page = Page(text)
    assert "script" not in page.tags and ODD_NAMES[1] in html.unescape(text)
    assert len(page.links) == 2 and all(link.startswith("data:image/png") for link in page.links)
    assert (lab.out / "figure-2.pdf").read_bytes().startswith(b"%PDF")


def test_the_report_has_the_settings_as_they_ran_and_the_versions(lab):
    lab.write()
    lab.run("--set", "seeds=[4]")
    text = (lab.out / "report.html").read_text("utf-8")
    shown = tomllib.loads(html.unescape(re.search("<pre>(.*)</pre>", text, re.DOTALL)[1]))
    assert shown == tomllib.loads(lab.file.read_text()) | {"seeds": [4]}
    assert np.__version__ in text


def drawn(lab, outcome_of):
    (sweep,) = read_study(lab.file).sweeps
    (chart,) = sweep.charts
    runs = [CellRun(cell, outcome_of(cell)) for cell in sweep.cells()]
    figure = draw_page(sweep, chart, chart.pages[0], runs)
    return figure, " ".join(" ".join(text.get_text() for text in figure.texts).split()), Result(sweep, runs)


def test_points_are_medians_and_bars_their_intervals(lab):
    lab.write(seeds=3, methods="fsnr")
    figure, caption, _ = drawn(lab, lambda cell: CellOutcome("ok", {"rimf": cell.peers + cell.seed**2}))
    ((line, _, (bars,)),) = figure.axes[0].containers
    assert line.get_xydata().tolist() == [[2, 3], [4, 5]]
    assert [segment[:, 1].tolist() for segment in bars.get_segments()] == [[2, 6], [4, 8]]
    assert "least value to the greatest" in caption


def test_whatever_would_mislead_is_said_on_the_figure_and_in_the_csv(lab):
    lab.write(methods="auto")
    _, caption, result = drawn(
        lab, lambda cell: CellOutcome(UNCONVERGED, {"rimf": np.inf}, {"method": f"best of {cell.peers}"})
    )
    assert all(words in caption for words in ("didn't converge", "Infinite", '"auto" differs'))
    assert b"best of 2,method," in results_csv([result])


@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("a.PDF", b"%PDF"), ("a.svg", b"<?xml")])
def test_convergence_is_drawn_in_the_format_of_its_suffix(tmp_path, name, start):
    steps, attempts = list(enumerate([1, np.nan, 1e-3, np.inf, 0], 1)), [AttemptMade("cg", 5)]
    draw_convergence(tmp_path / name, steps, attempts, title=ODD_NAMES[2], rtol=1e-8, recoveries=[2])
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.filterwarnings("error")
def test_a_solve_without_iterations_is_drawn_too(tmp_path):
    draw_convergence(tmp_path / "a.svg", [], [], title="b = 0", rtol=1e-8, recoveries=[])
    assert "tolerance" in (tmp_path / "a.svg").read_text("utf-8")


@pytest.mark.parametrize(("name", "words"), [("a.jpg", r"\.png"), ("absent/a.png", "doesn't exist")])
def test_a_bad_figure_path_is_refused(tmp_path, name, words):
    with pytest.raises(peermv.InputError, match=words):
        check_figure_path(tmp_path / name)
