"""Encryption at rest."""

import base64
import hmac
from dataclasses import dataclass, field, replace
from typing import Self

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from google.protobuf.message import Message

from moorage.errors import FailedPrecondition

# Fernet's version and the leading zeros of its time, in base64. Every sealed value starts so until the year 4147.
SEALED_PREFIX = b"gAAAAA"
WRONG_KEY = "The database was written with another encryption key. Restore keys/encryption.key in its Moorage home."

_ROOT = "root="


@dataclass(frozen=True)
class Keyring:
    """The content of `encryption.key`. It is one file, so that a crash cannot leave its parts at odds."""

    keys: tuple[str, ...] = field(repr=False)
    """The first seals, and all unseal. There are several only until a rotation has finished."""
    root: bytes = field(repr=False)
    """The source of fingerprints and derived values, which no rotation changes. It cannot unseal anything."""

    @classmethod
    def parse(cls, text: str) -> Self:
        keys = tuple(line for line in text.split() if not line.startswith(_ROOT))
        try:
            MultiFernet(map(Fernet, keys))
            roots = [base64.b64decode(line.removeprefix(_ROOT)) for line in text.split() if line.startswith(_ROOT)]
        except ValueError:
            raise FailedPrecondition("keys/encryption.key in the Moorage home is damaged. Restore it.") from None
        return cls(keys, roots[0] if roots else hmac.digest(keys[0].encode(), b"fingerprints", "sha256"))

    @property
    def text(self) -> str:
        return "\n".join((*self.keys, _ROOT + base64.b64encode(self.root).decode(), ""))

    def with_new_key(self) -> Self:
        return replace(self, keys=(Fernet.generate_key().decode(), *self.keys))

    def without_old_keys(self) -> Self:
        return replace(self, keys=self.keys[:1])


class Vault:
    """What it seals must be the whole value of a binary column, since that is where a rotation looks."""

    def __init__(self, keyring: str) -> None:
        ring = Keyring.parse(keyring)
        self._fernet = MultiFernet(map(Fernet, ring.keys))
        self._root = ring.root
        self.key_ids = tuple(hmac.digest(key.encode(), b"id", "sha256").hex()[:16] for key in ring.keys)

    def seal(self, secret: bytes) -> bytes:
        return self._fernet.encrypt(secret)

    def unseal(self, sealed: bytes) -> bytes:
        try:
            return self._fernet.decrypt(sealed)
        except InvalidToken:
            raise FailedPrecondition(WRONG_KEY) from None

    def fingerprint(self, message: Message) -> bytes:
        """Equal for equal messages. It is keyed, so a stored one cannot be used to guess a secret."""
        content = message.DESCRIPTOR.full_name.encode() + b"\0" + message.SerializeToString(deterministic=True)
        return hmac.digest(self._root, content, "sha256")

    def derive(self, purpose: str) -> bytes:
        """32 secret bytes that are the same whenever they are asked for, and so need not be stored."""
        return hmac.digest(self._root, b"\0" + purpose.encode(), "sha256")
