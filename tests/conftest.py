import pytest
from hypothesis import HealthCheck, settings

from peermv.protocol.token import Token
from tests.real import Peers

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def token(monkeypatch, tmp_path):
    """A new token in the environment, and folders for it and for stores that aren't the user's."""
    secret = Token.generate()
    monkeypatch.setenv("PEERMV_TOKEN", secret.reveal())
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.delenv("PEERMV_NETWORK", raising=False)
    return secret


@pytest.fixture
def peers(token, tmp_path):
    started = Peers(tmp_path)
    yield started
    started.close()
    for process in started.processes:
        assert "Traceback" not in process.log.read_text()
