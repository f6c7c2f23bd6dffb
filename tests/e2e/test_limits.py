"""Limits and webhooks, as an admin meets them."""

import json

import pytest
from standardwebhooks import Webhook

from moorage.errors import InvalidArgument, NotFound
from tests.support.receiver import Receiver
from tests.support.waiting import until


def test_a_limit_is_changed_part_by_part_and_a_bad_one_is_refused(moorage):
    limits = moorage.client.limits
    limits.set("admin", gpus=4, price=2)
    try:
        shown = moorage.cli("limit", "set", "--user=admin", "--gpus=off", "--budget=$500", "--stop-after=10m").out
    finally:
        moorage.cli("limit", "set", "--user=admin", "--price=off", "--budget=off")

    assert " ".join(shown.splitlines()[1].split()) == "admin 0 $0 of $2.00 $0 of $500.00 stop after 10m"
    for terms in ({}, {"gpus": -1}, {"price": float("nan")}, {"budget": float("inf")}):
        with pytest.raises(InvalidArgument, match="must"):
            limits.set(**terms)
    with pytest.raises(NotFound, match="no user `nobody`"):
        limits.set("nobody", gpus=1)
    with pytest.raises(InvalidArgument, match="`webhook_networks` does not allow it"):
        moorage.client.webhooks.set("chat", "http://127.0.0.1:9/", secret=moorage.client.webhooks.new_secret())
    assert [*limits, *moorage.client.webhooks] == []


def test_a_signed_message_arrives_across_a_failure_and_a_crash_and_its_url_stays_secret(plain):
    plain.configure(webhook_networks=["127.0.0.1"])
    with Receiver() as receiver:
        url = f"{receiver.origin}/hidden-path\n".encode()
        secret = plain.up().cli("webhook", "set", "chat", "-", "--on", "budget", stdin=url).out.strip()
        assert "Delivered" in plain.cli("webhook", "test", "chat").err
        receiver.status = 503

        plain.client.limits.set(budget=0)
        until(lambda: next(iter(plain.client.webhooks)).last_result.message == "It answered 503", "a failed try")
        plain.kill("server")
        receiver.status = 200
        plain.up()
        until(lambda: not next(iter(plain.client.webhooks)).pending, "the delivery")

    test, failed, *_, arrived = receiver.received
    letters = [Webhook(secret).verify(each.body, each.headers) for each in (test, arrived)]
    assert [(each["type"], each["data"]["actor"]) for each in letters] == [("test", "admin"), ("budget", "admin")]
    assert letters[1]["text"].startswith("[main] limit `main`: The budget of the project `main`")
    assert (arrived.path, arrived.headers["webhook-id"]) == ("/hidden-path", failed.headers["webhook-id"])
    listed = plain.cli("webhook", "--json").out
    assert json.loads(listed)["webhooks"][0]["last_result"]["delivered"]
    stored = b"".join(file.read_bytes() for folder in ("db", "logs") for file in (plain.home / folder).iterdir())
    assert not [text for text in ("hidden-path", secret) if text in listed or text.encode() in stored]
