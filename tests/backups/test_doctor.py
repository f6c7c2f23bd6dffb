import json
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.fernet import Fernet
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tests.backups.commands import copy_home, execute, files_in, moorage
from tests.support.waiting import free_port


def show_expired_certificate(home):
    key, name, now = ec.generate_private_key(ec.SECP256R1()), x509.Name([]), datetime.now(UTC)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(9), now - timedelta(1))
    (home / "shown.pem").write_bytes(draft.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
    (home / "config.yml").write_text("tls_certificate: shown.pem")


FAULTS = {
    "unknown key `prot`": ("settings", lambda home: (home / "config.yml").write_text("prot: 1")),
    "Other users may use": ("keys", lambda home: (home / "keys/service.key").chmod(0o644)),
    "installation.key is missing": ("keys", lambda home: (home / "keys/installation.key").unlink()),
    "does not open": ("database", lambda home: (home / "keys/encryption.key").write_bytes(Fernet.generate_key())),
    "no tables of logs": ("database", lambda home: (home / "db/logs.db").unlink()),
    "not a database": ("database", lambda home: (home / "db/logs.db").write_bytes(b"damaged" * 1000)),
    "A newer version": ("database", lambda home: execute(home, "jobs", "UPDATE service_version SET version_num = '9'")),
    "cut short": (
        "database",
        lambda home: execute(home, "jobs", "UPDATE service_state SET backup_time = '2030-01-01'"),
    ),
    "expired on": ("certificates", show_expired_certificate),
    "without `moorage down`": ("server", lambda home: (home / "server.pid").write_text("1\n")),
}


@pytest.mark.parametrize("words", FAULTS)
def test_it_names_each_problem_with_advice_and_changes_nothing(origin, tmp_path, words):
    check, spoil = FAULTS[words]
    copy_home(origin, tmp_path)
    spoil(tmp_path)
    before = files_in(tmp_path)

    report = json.loads(moorage(tmp_path, "doctor", "--json", code=1).stdout)

    (found,) = [each for each in report["findings"] if each["level"] == "problem" and each["check"] != "disk"]
    assert (found["check"], words in found["message"], bool(found["advice"]), report["ok"]) == (
        check,
        True,
        True,
        False,
    )
    assert files_in(tmp_path) == before


def test_a_running_server_passes_every_check(origin):
    findings = [each for each in json.loads(origin.doctor.out)["findings"] if each["check"] != "disk"]
    checks = ("settings", "keys", "database", "blobs", "certificates", "services", "hosts", "backends", "strangers")
    assert [(each["check"], each["level"]) for each in findings] == [(check, "ok") for check in checks]


def test_it_makes_no_installation_where_there_is_none(tmp_path):
    assert "has no installation" in moorage(tmp_path / "home", "doctor").stdout
    assert not (tmp_path / "home").exists()


def test_a_remote_server_that_does_not_answer_is_a_problem(tmp_path, monkeypatch):
    monkeypatch.setenv("MOORAGE_SERVER", f"127.0.0.1:{free_port()}")
    monkeypatch.setenv("MOORAGE_TOKEN", "any")
    assert moorage(tmp_path, "doctor", code=1).stdout.startswith("problem  services      Cannot ask")
