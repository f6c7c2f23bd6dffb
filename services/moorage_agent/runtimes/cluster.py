"""What a job needs in order to work with the other nodes of its run: the hostfile, SSH and variables."""

from __future__ import annotations

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from moorage.api.jobs.v1.agent_pb2 import Launch
from moorage.wire.job_paths import LENT
from moorage.wire.variables import with_prefixes
from moorage_agent.inventory import interfaces

NODE_SSH_PORT = 10022
HOSTFILE = "mpi/hostfile"

_SSH_CONFIG = """\
Host {addresses}
    Port {port}
    IdentityFile "{kit}/ssh/key"
    IdentitiesOnly yes
    HostKeyAlias node
    UserKnownHostsFile "{kit}/ssh/known_hosts"
    ConnectionAttempts 600
    LogLevel ERROR
Match all
Include ~/.ssh/config
"""
_SSH = """\
#!/bin/sh
for ssh in /usr/bin/ssh /usr/local/bin/ssh {lent}/ssh; do
    [ -x $ssh ] && exec $ssh -F {config} "$@"
done
echo "Neither the job nor its host has ssh." >&2
exit 127
"""


class KitFile(NamedTuple):
    path: str
    text: str
    mode: int


def hostfile(launch: Launch) -> str:
    return "".join(f"{node.address} slots={node.gpus}\n" if node.gpus else f"{node.address}\n" for node in launch.nodes)


def hostfile_command(launch: Launch, kit: str) -> str:
    return f"printf %s {shlex.quote(hostfile(launch))} >{kit}/{HOSTFILE}"


def hostfile_variables(kit: str) -> dict[str, str]:
    return with_prefixes({"MPI_HOSTFILE": f"{kit}/{HOSTFILE}"})


def kit_files(launch: Launch, kit: str) -> Iterator[KitFile]:
    """Their paths are relative to `kit`."""
    yield KitFile(HOSTFILE, hostfile(launch), 0o644)
    if launch.ssh_seed:
        private, public = node_key(launch)
        addresses = " ".join(node.address for node in launch.nodes)
        yield KitFile("ssh/key", private, 0o600)
        yield KitFile("ssh/known_hosts", f"node {public}\n", 0o644)
        yield KitFile("ssh/config", _SSH_CONFIG.format(addresses=addresses, port=NODE_SSH_PORT, kit=kit), 0o644)
        yield KitFile("bin/ssh", _SSH.format(lent=LENT, config=shlex.quote(f"{kit}/ssh/config")), 0o755)


def kit_variables(launch: Launch, kit: str) -> dict[str, str]:
    variables = hostfile_variables(kit)
    # By themselves they take the first interface, or the address of the host's name, which is often loopback.
    if launch.ssh_seed and (interface := interfaces().get(launch.placement.internal_ip)):
        variables |= {"GLOO_SOCKET_IFNAME": interface, "NCCL_SOCKET_IFNAME": f"={interface}"}
    return variables


def with_kit(path: str, launch: Launch, kit: str) -> str:
    return f"{kit}/bin:{path}" if launch.ssh_seed else path


def node_key(launch: Launch) -> tuple[str, str]:
    """The private and the public key, in OpenSSH's formats."""
    if not launch.ssh_seed:
        return "", ""
    from cryptography.hazmat.primitives import serialization as formats  # large, and most jobs have one node
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key = Ed25519PrivateKey.from_private_bytes(launch.ssh_seed)
    private = key.private_bytes(formats.Encoding.PEM, formats.PrivateFormat.OpenSSH, formats.NoEncryption())
    public = key.public_key().public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH)
    return private.decode(), public.decode()
