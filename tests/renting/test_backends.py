"""Credentials, and what keeps a backend."""

import pytest
import yaml

from tests.support.aws.cloud import ACCOUNT, OTHER_ACCOUNT
from tests.support.waiting import until


def set_backend(aws, code=0, **keys):
    return aws.cli("backend", "set", "-f", "-", stdin=yaml.safe_dump({"type": "aws", **keys}).encode(), code=code).err


@pytest.mark.postgres
def test_credentials_are_checked_and_hidden_and_a_backend_that_owns_something_stays(own_aws, postgres):
    aws = own_aws("--split", "--database", postgres.new_database())
    creds, other = aws.cloud.creds, aws.cloud.other_creds
    aws.use_backend()
    aws.up()

    assert "does not accept the credentials" in set_backend(aws, 1, creds={**creds, "secret_key": "wrong"})
    assert "cannot use `eu-north-9`" in set_backend(aws, 1, creds=creds, regions=["us-east-1", "eu-north-9"])
    assert "stdin:" in set_backend(aws, 1, creds=creds, vpc_ids={"us-east-1": "mine"})
    assert not list(aws.client.backends)
    assert f"rents in the account {ACCOUNT}" in set_backend(aws, creds=creds)
    aws.volume()
    run, output = aws.finish("echo on > data/file", "cat data/file", volumes=["data:/workflow/data"], name="train")

    assert output == "on\n", run.status_message
    assert "still has the host `train-0`, the volume `data`" in aws.cli("backend", "delete", "aws", "-y", code=1).err
    assert f"are for the account {OTHER_ACCOUNT}, and {ACCOUNT} still has" in set_backend(aws, 1, creds=other)
    assert creds["secret_key"] not in aws.cli("backend", "--json").out
    aws.cloud.expired = True
    assert "failing" in aws.cli("backend").out
    aws.cloud.expired = False
    assert "failing" not in aws.cli("backend").out
    aws.empty()
    assert f"rents in the account {OTHER_ACCOUNT}" in set_backend(aws, creds=other)
    aws.cli("backend", "delete", "aws", "-y")


def test_a_change_to_the_settings_strands_nothing(own_aws):
    aws = own_aws().up()
    creds = aws.cloud.creds
    aws.volume()
    assert "comes from the server's config.yml" in set_backend(aws, 1, creds=creds)
    stored = b"".join(file.read_bytes() for file in (aws.home / "db").iterdir())
    assert creds["secret_key"].encode() not in stored
    aws.cli("down")

    aws.environment.update(AWS_ACCESS_KEY_ID=aws.cloud.other_creds["access_key"])
    aws.environment.update(AWS_SECRET_ACCESS_KEY=aws.cloud.other_creds["secret_key"])
    aws.use_backend(creds={"type": "default"})
    assert f"are for the account {OTHER_ACCOUNT}, and {ACCOUNT} still has" in aws.cli("up", "--detach").err
    assert f"are for the account {OTHER_ACCOUNT}" in aws.finish("true")[0].status_message
    aws.cli("down")

    aws.use_backend()
    assert "while it still has the volume `data`" in aws.cli("up", "--detach").err
    assert "Deleted" in aws.cli("volume", "delete", "data", "-y").err
    until(lambda: not list(aws.client.backends), "the end of the backend")
    assert not aws.cloud.vms
