import math

import numpy as np
import pytest
from scipy import stats

from peermv.experiments.cells import AXES, FAILED, OK, Cell, CellOutcome, CellRun
from peermv.experiments.measures import MEASURES
from peermv.experiments.summary import estimate, paired_ratios, uneven_autos


def run(seconds=1.0, chosen=None, **levels):
    cell = Cell(**dict.fromkeys(AXES, "") | levels)
    return CellRun(
        cell, CellOutcome(OK, {"seconds": seconds}, chosen or {}) if seconds else CellOutcome(FAILED)
    )


@pytest.mark.parametrize("count", [6, 7, 10, 20, 101])
def test_the_interval_is_scipys(count):
    values = np.random.default_rng(count).lognormal(size=count)
    found = estimate(values.tolist())
    assert (found.low, found.high) == tuple(stats.quantile_test(values).confidence_interval(0.95))
    assert found.median == np.median(values) and found.confidence >= 0.95


@pytest.mark.parametrize("count", [1, 3, 12])
def test_the_stated_confidence_is_the_real_one(count):
    found = [estimate(sample) for sample in np.random.default_rng(0).normal(size=(3000, count)).tolist()]
    assert np.mean([each.low <= 0 <= each.high for each in found]) == pytest.approx(
        found[0].confidence, abs=0.02
    )


def test_an_infinite_value_leaves_the_median_usable():
    assert estimate([1, math.inf, 2])[:3] == (2, 1, math.inf)


def test_ratios_pair_seeds_and_skip_those_without_a_partner():
    times = {"a": [1, 100, None, 7], "b": [2, 200, 5, None]}
    runs = [run(times[method][seed], method=method, seed=seed) for seed in range(4) for method in "ab"]
    ((cell, ratio),) = paired_ratios(runs, "method", runs[0].cell.method, "seconds").items()
    assert (cell.method, ratio.low, ratio.high, ratio.seeds) == ("b", 2, 2, 2)


def test_an_auto_is_flagged_along_the_axis_where_it_differs():
    runs = [
        run(network=network, peers=peers, chosen={"solver": solver, "format": "csr"})
        for network, solver in (("lan", "cg"), ("internet", "pipecg"))
        for peers in (2, 4)
    ]
    (found,) = uneven_autos(runs)
    assert found[:3] == ("solver", "network", ["cg", "pipecg"])


@pytest.mark.parametrize(("counts", "shown"), [([0, 1], "0.5"), ([2, 3], "2.5"), ([990, 1010], "1,000")])
def test_a_median_between_two_counts_is_not_rounded(counts, shown):
    assert MEASURES["recoveries"].show(estimate(counts).median) == shown
