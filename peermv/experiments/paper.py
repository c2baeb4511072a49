"""`peermv experiment paper`: the paper's four figures, then what it left unmeasured."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import msgspec

from peermv.choices import METHODS, PAPER_METHODS
from peermv.experiments.findings import judge_paper
from peermv.experiments.settings import Count, FigureSettings, Seed, Settings, Words, override, with_style
from peermv.experiments.study import Study
from peermv.experiments.sweep import build_sweep

FEWEST_SEEDS_FOR_95_PERCENT = 6
TRAFFIC_SEEDS = 3  # those sweeps cost far more, and vary far less
SOLVING_PEERS = 8


class PaperSettings(msgspec.Struct):
    """What `--set` can change."""

    rows: Annotated[int, msgspec.Meta(ge=100, le=10**7)] = 5000
    seeds: Count | list[Seed] = FEWEST_SEEDS_FOR_95_PERCENT
    # Beside the five. On the paper's dense matrices, hypergraph takes minutes for one point.
    methods: Words = msgspec.field(default_factory=lambda: ["contiguous", "balanced", "rcm"])
    time_limit: str | float = "24h"


def paper_study(assignments: Sequence[str] = (), style: Sequence[str] = ()) -> Study:
    chosen = override(PaperSettings(), assignments)
    others = [chosen.methods] if isinstance(chosen.methods, str) else chosen.methods
    methods = list(dict.fromkeys([*PAPER_METHODS, *others]))
    return Study(
        "The paper's fragmentation algorithms, reproduced",
        "The paper cuts a sparse matrix of N rows into K fragments, one for each peer, with five algorithms "
        "(dashed lines), and judges them by RIMF: the largest fragment's stored entries over the smallest's. "
        "Figures 1 to 4 repeat its experiments, with other methods beside them (solid lines). The rest "
        "measure what it only states or leaves out: density, band width, traffic and time.",
        [
            build_sweep(with_style(settings, style), Path.cwd())
            for settings in (*_balance_sweeps(chosen, methods), *_traffic_sweeps(chosen, methods))
        ],
        lambda results: judge_paper(results[:4], results[4:6], results[-1]),
    )


def _balance_sweeps(chosen: PaperSettings, methods: list[str]) -> list[Settings]:
    rows = chosen.rows
    sizes = [rows * fifths // 5 for fifths in range(1, 6)]
    counts = [2**power for power in range(3, 20) if 2**power <= rows // 2]
    usual = max([4, *(count for count in counts if count <= rows // 16)])

    def sweep(title: str, x_label: str, matrices: str | dict[str, str]) -> Settings:
        by_count = isinstance(matrices, str)
        title += f", N = {rows:,}" * (x_label != "Rows, N") + f", K = {usual:,}" * (not by_count)
        return Settings(
            title=title,
            job="partition",
            traffic=False,
            time_limit=chosen.time_limit,
            matrices=matrices,
            peers=counts if by_count else usual,
            seeds=chosen.seeds,
            methods=methods,
            figure=FigureSettings(
                "peers" if by_count else "matrix", "rimf", "method", title=title, x_label=x_label
            ),
        )

    return [
        sweep(
            "Imbalance against size: random, density 13%",
            "Rows, N",
            {str(size): f"random:{size},density=0.13" for size in sizes},
        ),
        sweep(
            "Imbalance against fragments: random, density 13%", "Fragments, K", f"random:{rows},density=0.13"
        ),
        sweep(
            "Imbalance against fragments: banded, half-bandwidth 1,000",
            "Fragments, K",
            f"banded:{rows},hbw=1000",
        ),
        sweep(
            "Imbalance against size: banded, half-bandwidth 400",
            "Rows, N",
            {str(size): f"banded:{size},hbw=400" for size in sizes},
        ),
        sweep(
            "Imbalance against density: random",
            "Density (%)",
            {str(percent): f"random:{rows},density={percent / 100}" for percent in (1, 4, 13, 25)},
        ),
        sweep(
            "Imbalance against half-bandwidth: banded",
            "Half-bandwidth (columns)",
            {str(width): f"banded:{rows},hbw={width}" for width in (25, 100, 400, 1000)},
        ),
    ]


def _traffic_sweeps(chosen: PaperSettings, methods: list[str]) -> list[Settings]:
    rows, seeds = chosen.rows, chosen.seeds
    # `clustered` is for matrices far larger than the paper's.
    every_method = list(dict.fromkeys([*methods, *(name for name in METHODS if name != "clustered")]))
    counts = [count for count in (4, 16, 64, 256) if count <= rows // 4]
    own = {
        "random, density 13%": f"random:{rows},density=0.13",
        "banded, half-bandwidth 400": f"banded:{rows},hbw=400",
    }
    mesh = f"mesh2d:{2 * rows}"

    def sweep(
        title: str, description: str, x: str, y: list[str], series: str | None, **keys: Any
    ) -> Settings:
        keys = {"job": "partition", "peers": counts} | keys
        return Settings(
            title=title,
            description=description,
            time_limit=chosen.time_limit,
            seeds=min(seeds, TRAFFIC_SEEDS) if isinstance(seeds, int) else seeds[:TRAFFIC_SEEDS],
            figure=FigureSettings(
                x, y, series, title=title, x_label="Peers, one fragment each" if x == "peers" else None
            ),
            **keys,
        )

    return [
        sweep(
            "Traffic and time on the paper's matrices",
            "In each product, a peer receives the entries of x that its rows read and other peers hold.",
            "peers",
            ["volume", "predicted_product_seconds"],
            "method",
            matrices=own,
            methods=methods,
            networks="broadband",
        ),
        sweep(
            "Balance, traffic and time on an unstructured mesh",
            "Solvers mostly meet matrices like this one, with a few entries in each row.",
            "peers",
            ["rimf", "volume", "predicted_product_seconds"],
            "method",
            matrices=mesh,
            methods=every_method,
            networks="broadband",
        ),
        sweep(
            f"A whole solve on {SOLVING_PEERS} simulated home connections",
            "The block preconditioner keeps only the entries inside a fragment, so a cut that sends more "
            "also takes more iterations.",
            "method",
            ["total_seconds", "bytes_sent", "iterations"],
            None,
            job="solve",
            matrices=mesh,
            peers=SOLVING_PEERS,
            methods=every_method,
            networks="broadband",
            solvers="pipecg",
            preconditioners="block",
        ),
        sweep(
            "Rows against columns against a 2-D grid",
            "Row fragments send entries of x. Column fragments send partial sums of y. A grid sends both, "
            "but only along its own rows and columns. All three keep x and y where fsnz puts them.",
            "peers",
            ["volume", "messages"],
            "layout",
            matrices=own | {"unstructured mesh": mesh},
            methods="fsnz",
            layouts=["rows", "columns", "grid"],
        ),
    ]
