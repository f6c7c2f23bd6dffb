"""What a rented machine runs at its first boot. Its only secret is an invitation for that one machine."""

import base64
import json
import zlib
from functools import cache
from importlib import resources

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from moorage.api.instances.v1.spec_pb2 import RuntimePolicy
from moorage.wire.channels import OWN_NAME
from moorage_chassis.vault import Vault
from moorage_clouds import providers
from moorage_instances import invitations
from moorage_instances.policy import Policy
from moorage_instances.tables import Instance

FORWARDED_PORT = 10998

_LOADER = """\
#!/usr/bin/env python3
import base64, json, types, zlib
script, first_boot = parts = [types.ModuleType(name) for name in ("script", "first_boot")]
for part, source in zip(parts, json.loads(zlib.decompress(base64.b64decode({code!r})))):
    exec(source, vars(part))
first_boot.main(script, json.loads({facts!r}))
"""


def login_key(instance: Instance, vault: Vault) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(vault.derive(f"login {instance.id}"))


def script_for(instance: Instance, policy: Policy, vault: Vault) -> str:
    rental, gateway, notice = instance.rented.rental, policy.gateway, providers.installed()[instance.backend].notice
    facts = {
        "secret": base64.b64encode(invitations.secret_of(vault, instance.id)).decode(),
        "address": gateway.address,
        "tls": gateway.tls,
        "ca": gateway.ca,
        "name": OWN_NAME,
        "forwarded_port": FORWARDED_PORT,
        "user": rental.user,
        "public_key": login_key(instance, vault)
        .public_key()
        .public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
        .decode(),
        "docker": instance.fleet.spec.rules.runtime != RuntimePolicy.RUNTIME_POLICY_PROCESS,
        "patience": policy.provisioning_limit(rental.offer).total_seconds(),
        "shutdown_after": policy.shutdown_after.total_seconds(),
        "notice": notice._asdict() if notice and rental.offer.spot else None,
    }
    return _LOADER.format(code=_code(), facts=json.dumps(facts))


@cache
def _code() -> str:
    folder = resources.files("moorage_agent") / "installing"
    sources = [(folder / name).read_text() for name in ("script.py", "first_boot.py")]
    return base64.b64encode(zlib.compress(json.dumps(sources).encode())).decode()
