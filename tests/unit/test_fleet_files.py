import pytest
from cryptography.hazmat.primitives import serialization as formats
from cryptography.hazmat.primitives.asymmetric import ec

from moorage.config.loading import load
from moorage.config.problems import ConfigError
from moorage.config.reader import read_content
from moorage.wire.ssh_keys import read_private_key
from tests.support.keys import private_key

FLEET = "type: fleet\nssh_config:\n  user: me\n  identity_file: key\n  hosts:\n    - a\n"
PEM_KEY = ec.generate_private_key(ec.SECP256R1())


@pytest.fixture
def fleet_of(tmp_path):
    (tmp_path / "key").write_text(private_key())

    def read(text):
        (tmp_path / "f.yml").write_text(text)
        return load(tmp_path / "f.yml")[0]

    return read


def test_a_hosts_own_keys_win_over_the_shared_ones(fleet_of, tmp_path):
    (tmp_path / "other").write_text(other := private_key())
    own = "    - {hostname: b, user: you, port: 23, identity_file: other, blocks: auto, internal_ip: 10.0.0.2}\n"
    spec = fleet_of(
        FLEET + own + "  port: 2222\n  proxy_jump: {hostname: gate, user: g, identity_file: other}\nblocks: 4"
    )
    assert [
        (host.login.user, host.login.port, host.login.private_key == other, host.blocks, host.internal_ip)
        for host in spec.hosts
    ] == [("me", 2222, False, 4, ""), ("you", 23, True, 0, "10.0.0.2")]
    assert {(host.jump.hostname, host.jump.private_key) for host in spec.hosts} == {("gate", other)}


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        (FLEET + "    - A\n", 7, "listed twice"),
        (FLEET + "    - me@b\n", 7, "`user` and `port` are keys of their own"),
        (FLEET.replace("  user: me\n", ""), 2, "`ssh_config.user` is required"),
        (FLEET.replace("  identity_file: key\n", ""), 5, "needs `identity_file`"),
        (FLEET.replace(": key", ": nosuch"), 4, "No such file"),
        (FLEET + "name: local\n", 7, "server's own machine"),
        (FLEET + "nodes: 2\n", 7, "Make two fleets"),
        (FLEET + "env: [UNSET_IN_TESTS]\n", 7, "not set"),
        (FLEET + "users: {admin: 'a b'}\n", 7, "`UID:GID`"),
    ],
)
def test_a_mistake_is_reported_at_its_line(fleet_of, text, line, words):
    with pytest.raises(ConfigError) as refusal:
        fleet_of(text)
    assert [(problem.line, words in problem.message) for problem in refusal.value.problems] == [(line, True)]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"ssh-ed25519 AAAA me", "is a public key"),
        (b"\xff\x00", "is not an RSA, ECDSA or Ed25519"),
        (
            PEM_KEY.private_bytes(
                formats.Encoding.PEM, formats.PrivateFormat.PKCS8, formats.BestAvailableEncryption(b"x")
            ),
            "has a passphrase",
        ),
    ],
    ids=["public", "binary", "encrypted"],
)
def test_a_key_that_cannot_be_used_says_why(fleet_of, tmp_path, content, words):
    (tmp_path / "key").write_bytes(content)
    with pytest.raises(ConfigError, match=words):
        fleet_of(FLEET)


def test_a_key_that_was_saved_on_windows_is_the_same_key(fleet_of, tmp_path):
    text = private_key()
    (tmp_path / "key").write_text(text, "utf-8-sig", newline="\r\n")
    assert (
        read_private_key(fleet_of(FLEET).hosts[0].login.private_key).public_key() == read_private_key(text).public_key()
    )


def test_a_path_that_expects_to_be_expanded_is_warned_of():
    (warning,) = read_content(b"type: fleet\nenv: {PATH: '/opt/bin:$PATH'}", "f.yml").warnings
    assert "does not expand `$PATH`" in warning.message
