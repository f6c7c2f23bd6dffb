import pytest

from tests.support.buckets import keep_boto3_local, moto_server


@pytest.fixture(autouse=True)
def _local_boto3(monkeypatch):
    keep_boto3_local(monkeypatch)


@pytest.fixture(scope="session")
def s3():
    server = moto_server()
    yield server
    server.close()
