"""Cuts of a matrix that is never held whole: by row lengths, by the user's owners, and by the command."""

import json
import shutil
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from typer.testing import CliRunner

import peermv
from peermv.choices import METHODS, PAPER_METHODS, WHOLE_METHODS
from peermv.cli.app import app
from peermv.errors import InputError
from peermv.matrices import open_rows
from peermv.partitioning import cut
from tests.partitioning.cases import Streamed, in_short_stretches, requests, scattered, with_loads

BY_LENGTHS = [*PAPER_METHODS, "contiguous", "balanced"]


@pytest.mark.parametrize("method", BY_LENGTHS)
@settings(max_examples=30)
@given(requests())
def test_row_lengths_give_the_cut_of_the_matrix_in_memory(method, request):
    loads, count, speeds = request
    A = with_loads(loads)
    for given_speeds in (None,) if method in PAPER_METHODS else (None, speeds):
        expected, source = cut(A, count, method, speeds=given_speeds).owner, Streamed(A, 5)
        with in_short_stretches():
            assert cut(source, count, method, speeds=given_speeds).owner.tolist() == expected.tolist()
        assert source.entries_read == 0


@pytest.mark.parametrize("method", BY_LENGTHS)
def test_a_stride_of_rows_is_cut_like_one_row(method):
    loads = np.random.default_rng(0).integers(0, 9, 100)
    groups = with_loads(np.add.reduceat(loads, np.arange(0, 100, 3)))
    partition = cut(Streamed(with_loads(loads), 8, stride=3), 5, method)
    assert partition.owner.tolist() == cut(groups, 5, method).owner.repeat(3)[:100].tolist()
    assert partition.loads.tolist() == np.bincount(partition.owner, loads).tolist()


@pytest.mark.parametrize("method", ["contiguous", "s-gfsnz", "balanced"])
def test_no_array_in_memory_has_an_element_for_each_row(method):
    source = open_rows("poisson2d:1000")
    with in_short_stretches(2**13):
        tracemalloc.start()
        partition = cut(source, 64, method)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak_bytes < 2 * source.shape[0] and partition.loads.sum() == source.nnz


def test_rows_past_32_bits():
    side = 50_000
    partition = cut(open_rows(f"poisson2d:{side}"), 3, "contiguous")
    first, middle, last = partition.row_counts.tolist()
    assert first + middle + last == side**2 and partition.loads.sum() == side * (5 * side - 4)
    assert partition.loads[1] == pytest.approx(5 * middle - 2 * middle / side, abs=2)
    assert partition.aimf < 10 * partition.source.stride
    assert (partition.volume, partition.messages) == (4 * side, 4)
    assert partition.ghosts[1][-1] == first + middle + side - 1
    assert partition.owners_of(np.array([side**2 - 1])).tolist() == [2]


@pytest.mark.parametrize("method", ["fsnr", "gfsnr", "fsnz", "contiguous", "balanced"])
def test_entries_past_32_bits(method):
    rows, half = 300_000, 8000
    partition, row = cut(open_rows(f"banded:{rows},hbw={half}"), 2, method), np.arange(rows)
    lengths = 1 + np.minimum(row, half) + np.minimum(row[::-1], half)
    assert partition.loads.tolist() == np.bincount(partition.owner, lengths).tolist()
    assert partition.loads.min() > 2**31 and partition.rimf < 1.0001


@pytest.mark.parametrize("name", [None, "owners.npy", "owners.txt"])
@pytest.mark.parametrize("stride", [1, 4])
def test_the_users_owners(name, stride, tmp_path):
    A, owner = scattered(30, 30, 0.2), np.arange(30) % 4

    def given_as(owners):
        if name is None:
            return owners
        peermv.write_vectors(tmp_path / name, owners)
        return tmp_path / name

    with in_short_stretches():
        partition = cut(Streamed(A, 8, stride), 4, given_as(owner))
        assert partition.loads.tolist() == np.bincount(owner, np.diff(A.indptr)).tolist()
        assert partition.volume == cut(A, 4, owner).volume
        with pytest.raises(InputError, match="puts row 23 in fragment 9"):
            cut(Streamed(A, 8, stride), 4, given_as(np.where(np.arange(30) == 23, 9, owner)))


def run(words):
    return CliRunner().invoke(app, ["partition", "poisson2d:20", *words.split()], catch_exceptions=False)


@pytest.fixture
def all_large(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("peermv.matrices.row_source.SMALL_SIZE", 0)
    monkeypatch.setattr("peermv.matrices.grids.BLOCK_ROWS", 37)
    monkeypatch.setattr("peermv.matrices.row_source.RowSource.whole", Streamed.whole)


def test_the_command_compares_the_methods_that_stream(all_large):
    done, A = run("--fragments 4 --method all --network lan --json"), peermv.load("poisson2d:20")
    reports = json.loads(done.stdout)
    assert [entry["method"] for entry in reports] == [name for name in METHODS if name not in WHOLE_METHODS]
    assert "too large to hold whole: rcm" in done.stderr
    for entry in reports[:-1]:
        expected = cut(A, 4, entry["method"])
        assert (entry["volume"], entry["loads"]) == (expected.volume, expected.loads.tolist())


def test_the_command_writes_and_draws(all_large, monkeypatch):
    figures = []
    monkeypatch.setattr("peermv.experiments.partition_figure.save_figure", lambda one, _: figures.append(one))
    run("--fragments 3 --method gfsnz --out owners.npy --plot cut.png")
    A = peermv.load("poisson2d:20")
    assert np.load("owners.npy").tolist() == cut(A, 3, "gfsnz").owner.tolist()
    filled = np.zeros((320, 320), bool)
    filled[tuple(ids * 320 // 400 for ids in A.nonzero())] = True
    assert np.array_equal((figures[0].axes[0].images[0].get_array() < 1).any(axis=2), filled)


def test_traffic_that_the_disk_cannot_count_is_left_out(all_large, monkeypatch):
    full = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr("peermv.partitioning.measures.shutil.disk_usage", lambda _: full)
    done = run("--fragments 3 --method gfsnz --network lan")
    assert "traffic of gfsnz is left out" in done.stderr
    assert done.stdout.splitlines()[-1].split()[4:7] == ["-"] * 3
