"""A server that can reach nothing: its network has no route out, and it has no host that runs jobs."""

import http.client
import shutil
import socket
import ssl
import tempfile
import threading
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import grpc
import psutil

from moorage import Client
from moorage.sdk.connection import open_channel
from moorage.sdk.profile import Profile
from moorage.wire.channels import OWN_NAME
from moorage.wire.status import DETAILS_KEY
from tests.support.installation import Installation
from tests.support.machines import Network
from tests.support.prices import AWS, GCP, write_folder
from tests.support.waiting import PATIENCE

# A stream may have nothing to say. What it says later than this goes unjudged.
LISTEN_FOR = 0.4
MEMORY_CAP = 128
"""How many MiB a server may grow by while it refuses requests, one after another."""


class Answer(NamedTuple):
    code: str
    """gRPC's, or OPEN for a stream that had not ended."""
    message: str = ""
    is_ours: bool = True
    """Whether a handler's error made it, and not gRPC or Envoy."""
    reply: bytes = b""


class SealedServer(Installation):
    def __init__(self, *flags, **settings):
        self.folder = Path(tempfile.mkdtemp(prefix="moorage-fuzz-"))  # short, since it holds sockets
        catalog = str(write_folder(self.folder / "catalog", aws=AWS, gcp=GCP, runpod=AWS))
        # Its only host is played by the test, which sends no regular heartbeats.
        quiet = {"heartbeat_interval": 600, "silence_limit": 3600, "sample_interval": 0.5}
        super().__init__(self.folder, *flags, local=False, catalog=catalog, **quiet, **settings)
        self.configure(webhook_networks=["127.0.0.0/8"])
        self.environment |= {"UV_OFFLINE": "1", "KUBECONFIG": str(self.folder / "no-kubeconfig")}
        self.network = Network()
        self.prefix = self.network.enter
        self._socket = self.home / "run/hosts.sock"
        self._channel = None

    def up(self):
        super().up()
        self._channel = open_channel(grpc, self.profile)
        return self

    @property
    def profile(self):
        """The test is outside that network, so it comes in as a reverse forward does."""
        ca = (self.home / "keys/ca.crt").read_text()
        return replace(Profile.read(self.home), server=f"unix:{self._socket}", tls=True, own_ca=True, ca=ca)

    @property
    def client(self):
        self._client = self._client or Client(self.profile)
        return self._client

    def close(self):
        if self._channel:
            self._channel.close()
        super().close()
        self.network.close()
        shutil.rmtree(self.folder)

    def call(self, method, requests, token, *, listen_for=LISTEN_FOR):
        """Sends any number of messages, as bytes, whatever the method expects."""
        path = f"/{method.containing_service.full_name}/{method.name}"
        metadata = [("authorization", f"Bearer {token}")]
        call = self._channel.stream_stream(path)(iter(requests), metadata=metadata, timeout=PATIENCE)
        hang_up, first = threading.Timer(listen_for, call.cancel), b""
        if method.server_streaming:
            hang_up.start()
        try:
            for reply in call:
                first = first or reply
        except grpc.RpcError as error:
            if call.cancelled():
                return Answer("OPEN", reply=first)
            return Answer(error.code().name, error.details(), DETAILS_KEY in dict(error.trailing_metadata() or ()))
        finally:
            hang_up.cancel()
        return Answer("OK", reply=first)

    def request(self, verb, path, body, token, *, is_stream=False):
        """Returns HTTP's status and the start of the body. The status is 0 for a stream that said nothing."""
        with closing(http.client.HTTPConnection(OWN_NAME)) as connection, socket.socket(socket.AF_UNIX) as plain:
            plain.connect(str(self._socket))
            trust = ssl.create_default_context(cafile=self.home / "keys/ca.crt")
            connection.sock = trust.wrap_socket(plain, server_hostname=OWN_NAME)
            with suppress(ConnectionError, ssl.SSLEOFError):  # a refusal may come before the body's end
                connection.request(verb, path, body, {"Authorization": f"Bearer {token}"})
            connection.sock.settimeout(LISTEN_FOR if is_stream else PATIENCE)
            try:
                reply = connection.getresponse()
                return reply.status, reply.read1(500).decode(errors="replace")
            except TimeoutError:
                return (0, "") if is_stream else (504, "No answer came.")

    def memory(self, process, measure):
        """In MiB. `VmRSS` is what it has now, and `VmHWM` the most since `forget_peak`."""
        lines = Path(f"/proc/{self.pid(process)}/status").read_text().splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith(measure)) / 1024

    def forget_peak(self, process):
        Path(f"/proc/{self.pid(process)}/clear_refs").write_text("5")

    def processor_seconds(self, process):
        return sum(psutil.Process(self.pid(process)).cpu_times()[:2])
