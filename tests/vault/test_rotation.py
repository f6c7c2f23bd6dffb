import re
from contextlib import closing, suppress

import pytest
from cryptography.fernet import Fernet, InvalidToken

from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.errors import Unauthenticated
from tests.support import house_rules, leaks
from tests.support.installation import Installation, wait_for_file
from tests.support.waiting import until

USES_SECRETS = RunSpec(commands=["echo $A $B"], env={"A": "${{ secrets.kept }}"}, secret_env={"B": "own"})


def waiting_for(first, name):
    spec = RunSpec(name=name, depends_on=[{"run": first.name}])
    spec.MergeFrom(USES_SECRETS)
    return spec


def opened_by(key, moorage):
    """The files that hold a whole value which the key unseals."""
    found = set()
    for place, content in leaks.server_files(moorage).items():
        for token in re.findall(rb"gAAAAA[\w-]+={0,2}", content):
            with suppress(InvalidToken):
                Fernet(key).decrypt(token)
                found.add(place)
    return found


def test_a_running_server_goes_on_with_a_new_encryption_key(moorage, tmp_path):
    client, key_file = moorage.client, moorage.home / "keys/encryption.key"
    client.secrets.set("kept", "projects")
    first = moorage.submit("echo started", wait_for_file(tmp_path / "go"))
    second = client.apply(spec := waiting_for(first, "second"), request_id="second")
    moorage.await_output(first, "started")
    old_key, envoy = key_file.read_text().split()[0], moorage.pid("envoy")
    assert opened_by(old_key, moorage)

    assert "other settings" in moorage.cli("rotate-key", "encryption", "-y", code=1, MOORAGE_LOG_QUOTA="2GB").err
    assert "Moorage is up again." in moorage.cli("rotate-key", "encryption", "-y").err
    assert not opened_by(old_key, moorage)
    assert leaks.places_with(old_key, leaks.server_files(moorage)) == []
    assert moorage.pid("envoy") == envoy
    assert client.plan(spec).unchanged
    assert client.apply(spec, request_id="second").id == second.id
    (tmp_path / "go").touch()
    assert moorage.output(moorage.wait(second)) == "projects own\n"


def test_the_command_keeps_its_user_signed_in_when_it_retires_the_signing_key(moorage):
    earlier = moorage.client
    assert "signed with a new key" in moorage.cli("rotate-key", "signing", "--retire-after", "0s", "-y").err
    moorage._client = None
    with earlier, pytest.raises(Unauthenticated):
        until(lambda: not earlier.accounts.me())
    assert moorage.finish("echo works")[1] == "works\n"


def test_there_is_nothing_to_rotate_away_from_the_servers_machine(plain):
    assert "Run this on the server's machine" in plain.cli("rotate-key", "encryption", "-y", code=1).err


@pytest.mark.postgres
def test_split_services_on_postgres_outlast_silent_accounts_and_a_rotation(postgres, tmp_path):
    moorage = Installation(tmp_path, "--split", "--database", postgres.new_database(), plugins=["house"])
    moorage.environment |= house_rules.install(tmp_path / "site")
    with closing(moorage):
        client = moorage.up().client
        client.secrets.set("kept", "projects")
        first, last = (moorage.submit(wait_for_file(tmp_path / gate)) for gate in ("go", "end"))
        needy, later = client.apply(waiting_for(first, "needy")), client.apply(waiting_for(last, "later"))
        modest = moorage.submit("echo $TRAIL", depends_on=[first.name])

        with moorage.paused(["accounts"]):
            (tmp_path / "go").touch()
            assert moorage.output(moorage.wait(modest)) == "admin@main;\n"
            until(lambda: "Waiting for its secrets" in client.get(needy.id).status_message)
        assert moorage.output(moorage.wait(needy)) == "projects own\n"

        moorage.kill("server")  # its services go on, with the old key
        assert "with a new key" in moorage.cli("rotate-key", "encryption", "-y").err
        assert not (moorage.home / "jobs.pid").exists()
        moorage.cli("up", "--detach", "--no-split")
        (tmp_path / "end").touch()
        assert moorage.output(moorage.wait(later)) == "projects own\n"
