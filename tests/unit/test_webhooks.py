from datetime import timedelta
from ipaddress import ip_network

import pytest

from moorage.api.common.v1.events_pb2 import Event
from moorage.api.ledger.v1.webhooks_pb2 import WebhookSpec
from moorage.wire.webhook_secrets import new_secret
from moorage_chassis.world import World
from moorage_ledger.webhooks import letters, posting, targets
from tests.support.receiver import Receiver

LOOPBACK = [ip_network("127.0.0.1")]
NOT_PUBLIC = """
    127.0.0.1 127.9.9.9 0.0.0.0 10.1.2.3 172.16.0.1 192.168.1.1 169.254.169.254 100.100.100.200
    192.0.0.192 168.63.129.16
    224.0.0.1 255.255.255.255 :: ::1 fe80::1 fe80::1%eth0 fd00:ec2::254 fec0::1 ff0e::1 ::ffff:127.0.0.1 ::10.0.0.1
    ::ffff:169.254.169.254 64:ff9b::10.0.0.1 64:ff9b:1::1 2002:a00:1::1
"""


@pytest.fixture
def receiver():
    with Receiver() as server:
        yield server


async def post(url, allowed=LOOPBACK):
    return await posting.post(WebhookSpec(url=url, secret=new_secret()), Event(id="1"), allowed, World())


def test_only_public_addresses_pass_unless_their_network_is_allowed():
    public, allowed = ["8.8.8.8", "2606:4700::1111", "::ffff:8.8.8.8", "64:ff9b::8.8.8.8"], [ip_network("10.1.0.0/16")]

    assert [each for each in [*NOT_PUBLIC.split(), *public] if not targets.refusal_of(each, [])] == public
    assert [each for each in NOT_PUBLIC.split() if not targets.refusal_of(each, allowed)] == ["10.1.2.3"]


@pytest.mark.parametrize(
    "url",
    [
        "key",
        "ftp://example.com/key",
        "https:///key",
        "https://example.com:99999/key",
        "https://example.com:0/key",
        "https://[::1/key",
        "https://example.com/key\nhost: other",
        "https://example.com/key" + "y" * 2000,
        "http://[::1]/key",
        "http://example.com@10.0.0.1/key",
    ],
    ids=lambda url: url[:40],
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    problem = targets.problem_with(url, [])
    assert problem
    assert "key" not in problem


def test_an_origin_has_no_password_path_or_query():
    assert targets.origin_of("https://me:word@example.com:8443/key?key#key") == "https://example.com:8443"


def test_a_users_text_mentions_nobody_and_disguises_no_link():
    message = "<!channel> & <https://example.com|docs>\n@here [docs](https://example.com)"
    event = Event(project="main", target={"kind": "run", "name": "train"}, status="failed", message=message)

    assert letters.text_of(event) == (
        "[main] run `train` (failed): &lt;!channel&gt; &amp; &lt;https://example.com|docs&gt; "
        "@\N{ZERO WIDTH SPACE}here [docs] (https://example.com)"
    )
    assert len(letters.text_of(Event(message="x" * 5000))) == letters.MAX_TEXT


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "127.1", "2130706433", "[::ffff:127.0.0.1]"])
async def test_loopback_is_not_dialled_however_it_is_spelt(receiver, host):
    outcome = await post(f"http://{host}:{receiver.server_port}/", allowed=[])

    assert (outcome.delivered, receiver.received) == (False, [])
    assert "`webhook_networks`" in outcome.message or outcome.message == "Its URL cannot be used"


async def test_a_name_that_leads_to_an_allowed_network_is_dialled(receiver):
    assert (await post(f"http://localhost:{receiver.server_port}/key")).delivered
    assert [each.path for each in receiver.received] == ["/key"]


async def test_a_redirect_is_not_followed(receiver):
    receiver.status, receiver.headers = 307, {"location": "/elsewhere"}

    outcome = await post(f"{receiver.origin}/key")

    assert (outcome.delivered, [each.path for each in receiver.received]) == (False, ["/key"])


async def test_a_failure_is_told_in_plain_words(receiver):
    receiver.status, receiver.headers = 429, {"retry-after": "30"}
    assert await post(receiver.origin) == (False, "It answered 429", timedelta(seconds=30))
    assert (await post(receiver.origin.replace("http", "https"))).message == "Its TLS handshake failed"
    with Receiver() as gone:
        pass
    assert (await post(f"{gone.origin}/key")).message == "It cannot be reached: Connection refused"
