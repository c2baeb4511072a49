import pytest


@pytest.fixture
def all_on_disk(monkeypatch):
    """Small problems then take every path of large ones."""
    monkeypatch.setattr("peermv.scratch._SMALLEST_BYTES", 1)
    monkeypatch.setattr("peermv.scratch._TOUCHED_BYTES", 1000)
    monkeypatch.setattr("peermv.scratch.STRETCH_ENTRIES", 97)
    monkeypatch.setattr("peermv.matrices.long_vectors.HELD_VALUES", 100)
    monkeypatch.setattr("peermv.matrices.row_source.SMALL_SIZE", 0)
    for module in ("row_source", "grids", "summary"):
        monkeypatch.setattr(f"peermv.matrices.{module}.BLOCK_ENTRIES", 300)
