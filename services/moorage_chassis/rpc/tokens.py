"""The format of tokens: JWTs signed with Ed25519."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum

import jwt
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from moorage.errors import Unauthenticated

ISSUER = "moorage"
ALGORITHM = "EdDSA"


class Kind(StrEnum):
    USER = "user"
    AGENT = "agent"
    SERVICE = "service"
    ENVOY = "envoy"


@dataclass(frozen=True)
class Claims:
    token_id: str
    kind: Kind
    subject: str
    """A user's or an instance's id."""
    expires: datetime | None
    key_id: str


def sign(claims: Claims, key: Ed25519PrivateKey) -> str:
    """Ed25519 is deterministic, so the same claims give the same token and no token need be stored."""
    # The subject is an audience, which is the claim that Envoy can look up in a list of members.
    payload: dict[str, object] = {"iss": ISSUER, "jti": claims.token_id, "aud": [claims.kind, claims.subject]}
    if claims.expires:
        payload["exp"] = claims.expires
    return jwt.encode(payload, key, ALGORITHM, headers={"kid": claims.key_id, "typ": None})


def verify(token: str, key_named: Callable[[str], Ed25519PublicKey]) -> Claims:
    """Checks the signature. Expiry is left to the caller, who has the clock and may cache the result."""
    try:
        key = key_named(key_id := jwt.get_unverified_header(token)["kid"])
        audience = [Kind.USER, Kind.AGENT]
        payload = jwt.decode(token, key, [ALGORITHM], issuer=ISSUER, audience=audience, options={"verify_exp": False})
        kind, subject = payload["aud"]
    except (jwt.InvalidTokenError, KeyError, ValueError):
        raise Unauthenticated("This server did not issue that token.", reason="TOKEN_INVALID") from None
    expires = datetime.fromtimestamp(payload["exp"], UTC) if "exp" in payload else None
    return Claims(payload["jti"], Kind(kind), subject, expires, key_id)
