"""Which server a client talks to, and as whom."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from moorage.errors import InvalidArgument
from moorage.home import write_private
from moorage.wire.account_rules import FIRST_PROJECT

PROFILE_FILE = "client.json"


@dataclass(frozen=True)
class Profile:
    server: str
    token: str = field(repr=False)
    tls: bool = False
    ca: str = ""
    """The only CA to trust, in PEM. The default is the public ones."""
    own_ca: bool = False
    """`ca` is the server's own, which vouches for the server under any address."""
    project: str = FIRST_PROJECT
    name: str = ""
    """What it is saved as. Empty for one that was given by its address."""

    @classmethod
    def at(cls, url: str, token: str, ca_file: str = "") -> "Profile":
        scheme, _, address = url.strip().rstrip("/").rpartition("://")
        if scheme not in ("", "http", "https") or not address or "/" in address:
            raise InvalidArgument(f"Cannot use {url}. A server is `https://HOST:PORT`, or `HOST:PORT` without TLS.")
        if ca_file and scheme == "http":
            raise InvalidArgument(f"A CA is named, and {url} has no TLS. Use https, or no CA.")
        return cls(address, token, tls=scheme == "https" or bool(ca_file), ca=_read_ca(ca_file) if ca_file else "")

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.server}"

    @classmethod
    def read(cls, folder: Path) -> "Profile":
        return cls(**json.loads((folder / PROFILE_FILE).read_bytes()))

    def save(self, folder: Path) -> None:
        write_private(folder / PROFILE_FILE, json.dumps(asdict(self)))


def clean_token(text: str) -> str:
    token = text.strip("\ufeff \t\r\n")
    if not (token.isascii() and token.isprintable()):
        raise InvalidArgument("The token has characters that no token has. Copy it again.")
    return token


def _read_ca(path: str) -> str:
    import ssl

    try:
        text = Path(path).expanduser().read_text("utf-8-sig")
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=text)
    except (OSError, ValueError, TypeError):
        raise InvalidArgument(f"The CA, {path}, is not a readable certificate in PEM.") from None
    return text
