"""The command line with several servers and users, and the ways back in."""

import json
import sqlite3
from contextlib import closing
from datetime import timedelta

import jwt
import pytest

from moorage import Client
from moorage.cli import versions
from moorage.errors import Unauthenticated
from tests.support.serving import Served
from tests.support.teams import Team
from tests.support.waiting import PATIENCE, until


@pytest.mark.parametrize(
    ("theirs", "ours", "warns"),
    [
        ("1.10.0", "1.9.0", True),
        ("1.2.0", "1.2.0rc1", True),
        ("1.2.0", "1.2.0", False),
        ("1.2.0+build", "1.2.0", False),
        ("1.1.0", "1.2.0", False),
        ("2.0.0rc1", "1.2.0", False),
        ("2.0.0.dev3", "1.2.0", False),
        ("nightly", "1.2.0", False),
    ],
)
def test_only_a_newer_release_is_worth_a_warning(theirs, ours, warns):
    assert versions.is_newer(theirs, ours) == warns


def test_a_newcomer_logs_in_and_works_on_two_servers(plain, tmp_path):
    """The second server is the same one under another address."""
    plain.up()
    token = plain.cli("user", "create", "ada", "--email", "ada@example.org").out
    plain.cli("project", "create", "vision")
    plain.cli("project", "add-member", "ada@example.org", "--role", "admin", "--project", "vision")
    old = tmp_path / "old/moorage-0.0.1.dist-info"
    old.mkdir(parents=True)
    (old / "METADATA").write_text("Metadata-Version: 2.1\nName: moorage\nVersion: 0.0.1\n")

    def laptop(*arguments, **options):
        return plain.cli(*arguments, MOORAGE_HOME=str(tmp_path / "laptop"), **options)

    def me(**variables):
        return json.loads(laptop("user", "me", "--json", **variables).out)["name"]

    assert "did not issue" in laptop("login", plain.address, stdin=b"wrong\n", code=1).err
    assert "project `vision`" in laptop("login", plain.address, "--name", "lab", stdin=token.encode()).err
    robot = laptop("project", "add-service-account", "ci", "--ttl", "1h").out.strip()
    laptop("project", "add", "--name", "main", "--url", f"localhost:{plain.port}", "--token", plain.token, "--no")

    assert (me(), me(MOORAGE_SERVER="localhost"), me(MOORAGE_TOKEN=robot)) == ("ada", "admin", "ci.vision")
    assert "local-0" in laptop("fleet", "--project", "main").out
    assert "local-0" in laptop("fleet", "--project", "main", MOORAGE_TOKEN=robot).out
    assert "not a member" in laptop("ps", "--project", "lab/main", code=1).err
    assert "No server is saved as `labs`" in laptop("ps", "--project", "labs/main", code=1).err
    assert "this command is 0.0.1" in laptop("ps", PYTHONPATH=str(old.parent)).err
    assert (tmp_path / "laptop/servers.json").stat().st_mode & 0o077 == 0

    assert "There are `local`, `lab`" in laptop("login", "lba", stdin=token.encode(), code=1).err
    assert "as ci.vision" in laptop("login", "lab", "--name", "robot", stdin=robot.encode()).err
    assert "as ada" in laptop("login", "lab").err
    laptop("logout", "robot")

    laptop("token", "revoke", "first", "--user", "ci.vision", "-y")
    laptop("logout", "--revoke")
    assert [list(plain.client.accounts.tokens(name)) for name in ("ada", "ci.vision")] == [[], []]
    laptop("project", "set-default", "main")
    assert [line.split() for line in laptop("login").out.splitlines()[1:]] == [
        ["local", "this", "machine", "main"],
        ["localhost", f"http://localhost:{plain.port}", "main", "yes"],
    ]

    plain.cli("login", plain.address, "--name", "far", "--token", plain.token)
    assert "`moorage login far` switches back" in plain.cli("up", "--detach").err
    plain.client.accounts.sign_out()
    assert "moorage recover" in until(lambda: (done := plain.cli("ps", code=None)).returncode and done.err)
    assert plain.cli("recover").out.strip() == plain.token
    assert "admin" in plain.cli("user", "me").out


def key_of(token):
    return jwt.get_unverified_header(token)["kid"]


def end_old_keys_for_agents(plain):
    """As a day's passing does. The agent starts again with the token that it was first given."""
    with closing(sqlite3.connect(plain.home / "db/accounts.db", timeout=PATIENCE)) as db, db:
        db.execute("update signing_keys set agents_until = users_until where sealed_private_key is null")
    with Client(plain.address, plain.cli("recover").out.strip()) as admin:
        admin.accounts.rotate_signing_key()
    plain.kill("agent")


def test_a_new_signing_key_ends_old_tokens_in_time_and_keeps_hosts_and_services(plain):
    plain.configure(heartbeat_interval=1)
    web = Served(plain.up()).apply().ready()
    with Team(plain, "main") as team:
        person, old_admin = team.person("user"), plain.token

        team.root.accounts.rotate_signing_key()
        (token,) = person.accounts.tokens()
        assert token.HasField("expire_time")
        assert web.ask(token=person.profile.token).status == 200
        second = team.signed_in(person.name)
        fresh = team.root.accounts.rotate_signing_key(retire_after=timedelta(seconds=1)).token

        with pytest.raises(Unauthenticated, match="with the key"):
            second.wait(web.name)
        until(lambda: web.ask(token=fresh).status == 200)
        until(lambda: {web.ask(token=each).status for each in (old_admin, person.profile.token)} == {401})
        with Client(plain.address, fresh) as admin:
            assert not list(admin.accounts.tokens(person.name))
            (renewed,) = until(lambda: list(plain.home.glob("hosts/*/token")), "the agent's renewal")
            until(lambda: key_of(renewed.read_text().split()[1]) == key_of(fresh), "its renewal by the latest key")
            end_old_keys_for_agents(plain)
            assert admin.wait(admin.apply(plain.task("true")).id).jobs[0].attempt.exit_code == 0
