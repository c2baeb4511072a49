"""Everything that a finished experiment writes: tables, figures, and one HTML page that holds them all."""

import base64
import io
import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from typing import NamedTuple

import jinja2
import msgspec

from peermv.experiments.cells import FAILED, OK, CellRun, Level, group_runs
from peermv.experiments.charts import Chart
from peermv.experiments.drawing import SUFFIXES, render, styled
from peermv.experiments.figures import draw_page
from peermv.experiments.measures import MEASURES, METHOD_IDEAS
from peermv.experiments.settings import Settings
from peermv.experiments.study import Finding, Study
from peermv.experiments.summary import Estimate, explain_interval, paired_ratios, summarize, uneven_autos
from peermv.experiments.sweep import HEADLINE_MEASURES, Sweep
from peermv.experiments.tables import Result, results_csv, summary_csv

REPORT, RESULTS, SUMMARY = "report.html", "results.csv", "summary.csv"
MOST_TABLE_ROWS = 500
MOST_REASONS = 10


class Page(NamedTuple):
    """One figure of a report: a chart, and the levels of each of its panels."""

    number: int  # from 1, through the whole study
    sweep: Sweep
    chart: Chart
    panels: Sequence[tuple[Level, ...]]

    def file_name(self, suffix: str) -> str:
        return f"figure-{self.number}{suffix}"


class SummaryTable(NamedTuple):
    """A sweep's medians, as the report shows them."""

    axes: list[str]
    columns: list[str]  # as in the CSV files
    headings: list[str]
    rows: list[tuple[list[Level], list[tuple[str, str]]]]  # levels, then each measure's median and interval
    explanation: str


def file_names(study: Study) -> list[str]:
    return [REPORT, RESULTS, SUMMARY, *(page.file_name(s) for page in _pages(study) for s in SUFFIXES)]


def build_files(
    study: Study, results: Sequence[Result], findings: Sequence[Finding], versions: Mapping[str, str]
) -> dict[str, bytes]:
    files = {RESULTS: results_csv(results), SUMMARY: summary_csv(results)}
    sections = []
    for result in results:
        pictures = []
        for page in (page for page in _pages(study) if page.sweep is result.sweep):
            with styled(page.chart.style):
                figure = draw_page(page.sweep, page.chart, page.panels, result.runs)
                for suffix in SUFFIXES:
                    buffer = io.BytesIO()
                    render(figure, buffer, suffix)
                    files[page.file_name(suffix)] = buffer.getvalue()
            pictures.append((page, base64.b64encode(files[page.file_name(".png")]).decode()))
        sections.append(
            {
                "settings": result.sweep.settings,
                "pictures": pictures,
                "notices": list(notices(result)),
                "table": summary_table(result),
                "toml": _as_toml(result.sweep.settings),
            }
        )
    used = [method.value for sweep in study.sweeps for method in sweep.inputs["method"].values()]
    template = jinja2.Template(
        resources.files(__package__).joinpath("report.html.jinja").read_text("utf-8"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    files[REPORT] = template.render(
        study=study,
        findings=findings,
        sections=sections,
        statuses=Counter(run.outcome.status for result in results for run in result.runs),
        measures={name: MEASURES[name] for result in results for name in result.sweep.measures},
        methods={name: idea for name, idea in METHOD_IDEAS.items() if name in used},
        versions=versions,
        most_rows=MOST_TABLE_ROWS,
    ).encode(errors="replace")
    return files


def _pages(study: Study) -> list[Page]:
    pages = [
        (sweep, chart, panels) for sweep in study.sweeps for chart in sweep.charts for panels in chart.pages
    ]
    return [Page(number, *page) for number, page in enumerate(pages, start=1)]


def notices(result: Result) -> Iterator[str]:
    """What a reader must know before comparing this sweep's numbers."""
    sweep, runs = result
    troubled: dict[tuple[str, str], list[CellRun]] = {}
    for run in runs:
        if run.outcome.status != OK:
            # A solver's reason has its own residual in it, so those would never gather.
            reason = run.outcome.reason if run.outcome.status == FAILED else ""
            troubled.setdefault((run.outcome.status, reason), []).append(run)
    for (status, _), alike in list(troubled.items())[:MOST_REASONS]:
        verb = "failed" if status == FAILED else "stopped without converging"
        first = alike[0].cell.describe([*sweep.varied, "seed"])
        yield f"{len(alike):,} of {len(runs):,} cells {verb}. The first ({first}): {alike[0].outcome.reason}"
    if len(troubled) > MOST_REASONS:
        yield f"{RESULTS} has {len(troubled) - MOST_REASONS:,} more reasons."
    yield from sweep.omissions()
    yield from map(str, uneven_autos(runs))
    for chart in sweep.charts:
        if chart.panels_left_out:
            yield f"{chart.panels_left_out:,} panels of {chart.title!r} aren't drawn. See {SUMMARY}."


def summary_table(result: Result) -> SummaryTable:
    sweep, runs = result
    plotted = [name for chart in sweep.charts for name in (*chart.measures, chart.x) if name in MEASURES]
    names = list(dict.fromkeys([*plotted, *sweep.measures[:HEADLINE_MEASURES]]))
    columns, headings = list(names), [MEASURES[name].label for name in names]
    explanation = explain_interval(len(sweep.levels["seed"]), "intervals")
    compared = result.compared_axis
    ratios = paired_ratios(runs, compared, sweep.levels[compared][0], names[0]) if compared else {}
    if compared:
        columns.insert(1, f"÷ {sweep.levels[compared][0]}")
        headings.insert(1, f"The same ÷ {compared} {sweep.levels[compared][0]}")
        explanation += " Ratios are taken seed by seed."
    axes = sorted(sweep.varied, key=lambda axis: axis == compared) or ["matrix"]
    groups = group_runs(runs, "seed")
    groups.sort(key=lambda group: [sweep.levels[axis].index(group[0].cell.level(axis)) for axis in axes])
    rows = []
    for group in groups:
        values = [_spell(summarize(group, name), name) for name in names]
        if compared:
            values.insert(1, _spell(ratios.get(group[0].cell), None))
        rows.append(([group[0].cell.level(axis) for axis in axes], values))
    return SummaryTable(axes, columns, headings, rows, explanation)


def _spell(found: Estimate | None, measure: str | None) -> tuple[str, str]:
    """A median and its interval. Without a measure it is a ratio."""
    if found is None:
        return "-", ""
    show = MEASURES[measure].show if measure else "{:.3g}×".format
    low, high = show(found.low), show(found.high)
    return show(found.median), "" if low == high else f"{low} to {high}"


def _as_toml(settings: Settings) -> str:
    """A settings file that gives the same sweep, `--set` included."""

    def spell(value: object) -> str:
        if isinstance(value, dict):
            pairs = (f"{spell(key)} = {spell(item)}" for key, item in value.items() if item is not None)
            return "{" + ", ".join(pairs) + "}"
        if isinstance(value, list):
            return "[" + ", ".join(map(spell, value)) + "]"
        return repr(value) if isinstance(value, float) else json.dumps(value, ensure_ascii=False)

    return "\n".join(f"{key} = {spell(value)}" for key, value in msgspec.to_builtins(settings).items())
