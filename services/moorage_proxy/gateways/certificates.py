"""Checks a certificate that a user supplies, so that Envoy need not refuse it."""

from datetime import datetime
from typing import NoReturn

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes

from moorage.errors import InvalidArgument, Violation
from moorage_proxy.landscape import Keys

MAX_SIZE = 64 << 10
LEAST_RSA_BITS = 2048

_PEM = serialization.Encoding.PEM
_CURVES = (ec.SECP256R1, ec.SECP384R1, ec.SECP521R1)


def checked(chain: str, private_key: str, domain: str, now: datetime) -> Keys:
    """Written anew, so nothing else that the files held is kept."""
    if max(len(chain), len(private_key)) > MAX_SIZE:
        _refuse("chain", "and its key may each have at most 64 KiB")
    try:
        leaf, *rest = x509.load_pem_x509_certificates(chain.encode())
        names = _names_of(leaf)
    except ValueError:
        _refuse("chain", "is not a certificate in PEM")
    try:
        key = serialization.load_pem_private_key(private_key.encode(), None)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        _refuse("private_key", "is not a key in PEM, without a passphrase")
    is_strong_rsa = isinstance(key, rsa.RSAPrivateKey) and key.key_size >= LEAST_RSA_BITS
    if not (is_strong_rsa or (isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, _CURVES))):
        _refuse("private_key", "must be RSA with 2,048 bits or more, or ECDSA on P-256, P-384 or P-521")
    if key.public_key() != leaf.public_key():
        _refuse("private_key", "is not the key of the chain's first certificate")
    if f"*.{domain}" not in map(str.lower, names):
        _refuse("chain", f"is for {', '.join(names[:5]) or 'no DNS name'}, and must be for `*.{domain}`")
    if leaf.not_valid_after_utc <= now:
        _refuse("chain", f"expired on {leaf.not_valid_after_utc:%Y-%m-%d}")
    return Keys(b"".join(each.public_bytes(_PEM) for each in (leaf, *rest)).decode(), key_text(key))


def key_text(key: PrivateKeyTypes) -> str:
    return key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode()


def renewal_and_expiry(chain: str) -> tuple[datetime, datetime]:
    """The last third of its life is left for trying."""
    leaf = x509.load_pem_x509_certificate(chain.encode())
    start, end = leaf.not_valid_before_utc, leaf.not_valid_after_utc
    return end - (end - start) / 3, end


def _names_of(certificate: x509.Certificate) -> list[str]:
    alternatives = (
        each.value for each in certificate.extensions if isinstance(each.value, x509.SubjectAlternativeName)
    )
    return [name for each in alternatives for name in each.get_values_for_type(x509.DNSName)]


def _refuse(field: str, phrase: str) -> NoReturn:
    raise InvalidArgument.of_spec(Violation(f"supplied.{field}", phrase)) from None
