import pytest


@pytest.fixture(autouse=True)
def short_pieces(monkeypatch):
    """So that files of modest size span several."""
    monkeypatch.setattr("peermv.matrices.lines.PIECE_CHARS", 1 << 17)


@pytest.fixture
def save(tmp_path):
    """Write text or bytes, exactly as given, to a file with this name."""

    def write(name, contents):
        path = tmp_path / name
        if path.is_file():
            path.unlink()  # overwriting makes some file systems wait for the disk
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return path

    return write
