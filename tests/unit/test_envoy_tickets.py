import ssl

import pytest

from moorage.api.proxy.v1.gateways_pb2 import EnvoyTicket
from moorage.errors import InvalidArgument
from moorage.wire.messages import as_word
from moorage_server.authority import Authority
from moorage_server.installing import make_keys
from moorage_server.joined_envoy import _ticket


@pytest.fixture
def ticket(tmp_path):
    make_keys(tmp_path)
    ca = ssl.PEM_cert_to_DER_cert(Authority(tmp_path).certificate)
    return EnvoyTicket(address="127.0.0.1:3700", ca=ca, tls=True, credential="envoy.one.two")


def test_a_token_that_is_cut_short_anywhere_is_refused(ticket):
    token = as_word(ticket).rstrip("=")
    assert _ticket(token) == ticket
    for length in range(len(token)):
        with pytest.raises(InvalidArgument, match="not a whole token"):
            _ticket(token[:length])


def test_a_token_whose_certificate_is_damaged_is_refused(ticket):
    whole = ticket.ca
    for place in range(len(whole)):
        ticket.ca = whole[:place] + bytes([whole[place] ^ 0x10]) + whole[place + 1 :]
        with pytest.raises(InvalidArgument, match="not a whole token"):
            _ticket(as_word(ticket))
