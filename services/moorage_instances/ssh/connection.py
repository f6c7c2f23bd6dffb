"""One SSH connection to a host, through its jump host if it has one. Every method blocks."""

import io
import socket
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NamedTuple

import paramiko
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from moorage.api.instances.v1.spec_pb2 import SshHost, SshLogin
from moorage.errors import FailedPrecondition, Unavailable
from moorage.threads import in_thread
from moorage.wire.fleet_rules import SSH_PORT, address_of, place_of
from moorage.wire.ssh_keys import read_private_key
from moorage_chassis.rpc import addresses
from moorage_instances.ssh.host_keys import Keys, ShownKey

CONNECT_TIMEOUT = 15
COMMAND_TIMEOUT = 300
MAX_OUTPUT = 1 << 16
PIECE_SIZE = 1 << 18
BROKEN = (OSError, EOFError, paramiko.SSHException)


class Result(NamedTuple):
    code: int
    lines: list[str]


class Connection:
    def __init__(self, host: SshHost, pinned: Keys) -> None:
        self._host = host
        self._pinned = pinned
        self._transports: list[paramiko.Transport] = []
        self._closed = False
        self._socket: socket.socket | None = None
        self.shown: dict[str, ShownKey] = {}
        """The key of each machine that has answered, by its place."""

    def open(self) -> None:
        """Raises Unavailable for what may pass by itself, and FailedPrecondition for what needs a person."""
        hops = [(self._host.login, place_of(self._host), "")]
        if self._host.HasField("jump"):
            hops.insert(0, (self._host.jump, address_of(self._host.jump), "the jump host "))
        for login, place, role in hops:
            try:
                self._log_in(login, place, f"{role}{address_of(login)}")
            except (*BROKEN, UnicodeError) as error:
                cause = getattr(error, "strerror", "") or getattr(error, "text", "") or str(error) or "it hung up"
                raise Unavailable(
                    f"Cannot connect to {role}{address_of(login)}: {cause}. Check its `hostname`, its `port` and "
                    "that sshd runs"
                ) from None

    def close(self) -> None:
        """Makes every blocked method return."""
        self._closed = True
        if self._socket:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
        for transport in self._transports:
            transport.close()

    def run(self, command: str, stdin: Iterable[bytes] = ()) -> Result:
        with self._transports[-1].open_session(timeout=CONNECT_TIMEOUT) as channel:
            channel.settimeout(COMMAND_TIMEOUT)
            channel.set_combine_stderr(True)
            channel.exec_command(command)
            with suppress(OSError):  # it has ended early, and its output says why
                for piece in stdin:
                    channel.sendall(piece)
                channel.shutdown_write()
            output = b""
            while piece := channel.recv(PIECE_SIZE):
                output = (output + piece)[-MAX_OUTPUT:]
            code = channel.recv_exit_status()
        if code < 0:
            raise Unavailable("The SSH connection broke")
        return Result(code, output.decode(errors="replace").splitlines())

    def forward(self, port: int, target: str) -> int:
        """Leads a loopback port of the host to a Unix socket here. Returns the port: another, if that one is taken."""

        def accept(channel: paramiko.Channel, *_: object) -> None:
            in_thread(lambda: _relay(channel, target))

        for wanted in dict.fromkeys((port, 0)):  # the sshd of a connection that was cut may still hold it
            with suppress(paramiko.SSHException):
                return self._transports[-1].request_port_forward("127.0.0.1", wanted, accept)
        raise FailedPrecondition(
            "It cannot reach the server, and its sshd refuses a reverse forward. Set `AllowTcpForwarding yes` there, "
            "or give the server an `address` that the host can reach"
        )

    def answers(self) -> bool:
        self._transports[-1].global_request("keepalive@openssh.com")
        return self._transports[-1].is_active()

    def _dial(self, hostname: str, port: int) -> socket.socket:
        """`close` could not interrupt `socket.create_connection`, so a silent host would hold up a shutdown."""
        failure = OSError("it was given up")
        for family, kind, protocol, _, address in socket.getaddrinfo(hostname, port, type=socket.SOCK_STREAM):
            if self._closed:
                break
            try:
                self._socket = link = socket.socket(family, kind, protocol)
                link.settimeout(CONNECT_TIMEOUT)
                link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                link.connect(address)
                return link
            except OSError as error:
                failure = error
                if self._socket:
                    self._socket.close()
        raise failure

    def _log_in(self, login: SshLogin, place: str, label: str) -> None:
        address = login.hostname, login.port or SSH_PORT
        link: Any
        if self._transports:
            link = self._transports[-1].open_channel("direct-tcpip", address, ("", 0), timeout=CONNECT_TIMEOUT)
        else:
            link = self._dial(*address)
        transport = paramiko.Transport(link)
        self._transports.append(transport)
        if self._closed:
            self.close()
            raise EOFError
        if pinned := self._pinned.get(place):
            options, family = transport.get_security_options(), pinned.algorithm.replace("ssh-rsa", "rsa-")
            options.key_types = sorted(options.key_types, key=lambda name: not name.startswith(family))
        transport.start_client(timeout=CONNECT_TIMEOUT)
        key = transport.get_remote_server_key()
        self.shown[place] = ShownKey(key.get_name(), key.fingerprint)
        if pinned and pinned.fingerprint != key.fingerprint:
            raise FailedPrecondition(
                f"The host key of {label} has changed. If that is expected, run `moorage fleet trust {key.fingerprint}`"
            )
        with suppress(paramiko.AuthenticationException):
            transport.auth_publickey(login.user, _key_of(login))
        if not transport.is_authenticated():
            raise FailedPrecondition(
                f"The key is refused for `{login.user}` at {label}. Check `user` and `identity_file`, and that the "
                "public key is in that user's ~/.ssh/authorized_keys"
            )


def _key_of(login: SshLogin) -> paramiko.PKey:
    key = read_private_key(login.private_key)
    if isinstance(key, rsa.RSAPrivateKey):
        return paramiko.RSAKey(key=key)
    if isinstance(key, ec.EllipticCurvePrivateKey):
        return paramiko.ECDSAKey(vals=(key, key.public_key()))
    text = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()
    return paramiko.Ed25519Key.from_private_key(io.StringIO(text))


def _relay(channel: paramiko.Channel, target: str) -> None:
    def copy(source: Any, sink: Any) -> None:
        with suppress(*BROKEN):
            while data := source.recv(PIECE_SIZE):
                sink.sendall(data)
        with suppress(*BROKEN):
            gateway.shutdown(socket.SHUT_RDWR)
        with suppress(*BROKEN):
            channel.close()

    try:
        gateway = addresses.connect(target)
    except OSError:
        gateway = socket.socket()  # the copies then end at once
    with gateway:
        back = in_thread(lambda: copy(gateway, channel))
        copy(channel, gateway)
        back.join()
