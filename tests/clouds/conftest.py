import pytest

from tests.support.aws.harness import AwsHarness


@pytest.fixture
def harness(monkeypatch):
    harness = AwsHarness(monkeypatch)
    yield harness
    harness.cloud.close()
