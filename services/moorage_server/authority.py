"""The server's own CA, which agents and clients pin, and the certificates that it signs."""

import hashlib
import ipaddress
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from moorage.home import write_private

LIFETIME = timedelta(days=36500)
# A host's clock may be behind.
HEAD_START = timedelta(days=30)

_PEM = serialization.Encoding.PEM
_CA_NAME = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Moorage CA")])
_CA_USAGE = x509.KeyUsage(False, False, False, False, False, True, True, False, False)  # signs certificates and lists


class Authority:
    """It is made on first use."""

    def __init__(self, keys: Path) -> None:
        if not (file := keys / "ca.key").exists():
            key = ec.generate_private_key(ec.SECP256R1())
            draft = _draft(_CA_NAME, key).add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
            with suppress(FileExistsError):  # another service was first
                write_private(file, _signed(draft.add_extension(_CA_USAGE, critical=True), key, key), replace=False)
        self._pem = file.read_bytes()
        self.certificate = x509.load_pem_x509_certificate(self._pem).public_bytes(_PEM).decode()
        if not (keys / "ca.crt").exists():  # the folder may be read-only
            write_private(keys / "ca.crt", self.certificate)

    def certify(self, names: Collection[str], folder: Path, *, may_call: bool = False) -> Path:
        """A file in that folder with a key, and its certificate for these host names and addresses."""
        digest = hashlib.sha256(" ".join([self.certificate, *sorted(names)]).encode()).hexdigest()
        file = folder / f"certificate-{digest[:12]}.key"
        uses = [ExtendedKeyUsageOID.SERVER_AUTH, *[ExtendedKeyUsageOID.CLIENT_AUTH] * may_call]
        if not file.exists():
            signer, key = serialization.load_pem_private_key(self._pem, None), ec.generate_private_key(ec.SECP256R1())
            assert isinstance(signer, ec.EllipticCurvePrivateKey)
            draft = (
                _draft(x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, "Moorage")]), key)
                .add_extension(x509.SubjectAlternativeName(map(_alternative_name, sorted(names))), critical=False)
                .add_extension(x509.ExtendedKeyUsage(uses), critical=False)
                .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
            )
            with suppress(FileExistsError):  # another service was first
                write_private(file, _signed(draft, key, signer), replace=False)
        return file


def _draft(subject: x509.Name, key: ec.EllipticCurvePrivateKey) -> x509.CertificateBuilder:
    now, public = datetime.now(UTC), key.public_key()
    draft = x509.CertificateBuilder(_CA_NAME, subject, public, x509.random_serial_number())
    draft = draft.not_valid_before(now - HEAD_START).not_valid_after(now + LIFETIME)
    return draft.add_extension(x509.SubjectKeyIdentifier.from_public_key(public), critical=False)


def _signed(draft: x509.CertificateBuilder, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey) -> str:
    private = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return (private + draft.sign(signer, hashes.SHA256()).public_bytes(_PEM)).decode()


def _alternative_name(name: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(name))
    except ValueError:
        return x509.DNSName(name)
