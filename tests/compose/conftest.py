import os
import shutil

import pytest

from tests.compose.stack import USER, Stack, run


@pytest.fixture(scope="session")
def image():
    if shutil.which("docker") is None or run("docker", "info", check=False).returncode:
        pytest.fail("These tests need a running Docker engine.", pytrace=False)
    Stack().compose("build")


@pytest.fixture(scope="module")
def stack(image):
    """Peers that have run the demo, whose output is in `.demo`."""
    with Stack() as stack:
        stack.demo = stack.start()
        yield stack


@pytest.fixture
def folder(tmp_path):
    """A folder that only the user may enter."""
    tmp_path.chmod(0o700)
    os.chown(tmp_path, *USER)
    return tmp_path
