"""Envoys' credentials. They follow from the service key, since the server's own Envoy starts before any service."""

import hmac

OWN_ENVOY = "own"


def credential_for(envoy_id: str, service_key: bytes) -> str:
    return f"envoy.{envoy_id}.{hmac.digest(service_key, f'envoy {envoy_id}'.encode(errors='replace'), 'sha256').hex()}"


def envoy_of(credential: str, service_key: bytes) -> str:
    """Empty if it is none. Whether it has been evicted, only the proxy service knows."""
    if not credential.startswith("envoy."):
        return ""
    envoy_id = credential.split(".")[1]
    given, expected = (each.encode(errors="replace") for each in (credential, credential_for(envoy_id, service_key)))
    return envoy_id if hmac.compare_digest(given, expected) else ""
