"""Decides which URLs and addresses a webhook may have."""

from collections.abc import Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

from yarl import URL

Network = IPv4Network | IPv6Network

MAX_URL = 2000
_NAT64 = IPv6Network("64:ff9b::/96")
# Clouds answer at these from inside a machine, and Python takes them for public.
_INNER = (IPv4Network("192.0.0.0/24"), IPv4Network("168.63.129.16/32"))


def refusal_of(text: str, allowed: Sequence[Network]) -> str:
    """Why no connection may be made to that IP address. Empty if it may."""
    given = ip_address(text)
    address = _carried(given) if isinstance(given, IPv6Address) else given
    if _is_public(address) or any(address in network for network in allowed):
        return ""
    return f"{text} is not a public address, and the server's setting `webhook_networks` does not allow it"


def problem_with(text: str, allowed: Sequence[Network]) -> str:
    """It never repeats the URL, which is a secret. A host's name is judged at each connection, by where it leads."""
    if len(text) > MAX_URL:
        return f"must be at most {MAX_URL:,} characters"
    try:
        url = URL(text)
        is_sound = url.scheme in ("http", "https") and url.host and url.port and text.isprintable() and " " not in text
    except ValueError:
        is_sound = False
    if not is_sound:
        return "must be a URL that starts with `https://` or `http://`, with a valid host and port, and no spaces"
    try:
        return refusal_of(url.host or "", allowed)
    except ValueError:
        return ""


def origin_of(text: str) -> str:
    return str(URL(text).origin())


def _carried(address: IPv6Address) -> IPv4Address | IPv6Address:
    """Some IPv6 addresses only lead to an IPv4 address."""
    return (
        address.ipv4_mapped or address.sixtofour or (IPv4Address(address.packed[-4:]) if address in _NAT64 else address)
    )


def _is_public(address: IPv4Address | IPv6Address) -> bool:
    is_inner = address.is_site_local if isinstance(address, IPv6Address) else any(address in each for each in _INNER)
    return address.is_global and not (address.is_multicast or address.is_reserved or is_inner)
