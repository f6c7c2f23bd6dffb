"""The secrets that sign webhooks' messages, in the form that Standard Webhooks' libraries read."""

import base64
import secrets

PREFIX = "whsec_"
SIZES = range(24, 65)
RULE = f"must be `{PREFIX}`, and {SIZES[0]} to {SIZES[-1]} bytes in base64"


def new_secret() -> str:
    return PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()


def key_of(secret: str) -> bytes:
    """Empty if it is no such secret."""
    try:
        key = base64.b64decode(secret.removeprefix(PREFIX), validate=True)
    except ValueError:
        return b""
    return key if secret.startswith(PREFIX) and len(key) in SIZES else b""
