import pytest

from tests.netns.lab import Lab, missing


@pytest.fixture
def lab():
    if reason := missing():
        pytest.skip(reason)
    with Lab() as lab:
        yield lab
        print(lab.logs())  # shown if the test failed
