"""Services, and the requests that their users make."""

import http.client
import itertools
import json
import shutil
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import yaml

from moorage.api.jobs.v1.states_pb2 import ReplicaPhase
from tests.support.waiting import PATIENCE, free_port, until

APP = Path(__file__).with_name("served_app.py")

_numbers = itertools.count()


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def seen(self):
        """What the application says of itself and of the request."""
        assert self.status == 200, self.body
        return json.loads(self.body)


def connect(port, *, host="", tls=None, source="127.0.0.1"):
    """Always to loopback, whatever the host name."""
    connection = http.client.HTTPConnection(host or "127.0.0.1", port, timeout=PATIENCE)
    connection.sock = socket.create_connection(("127.0.0.1", port), PATIENCE, (source, 0))
    if tls:
        connection.sock = tls.wrap_socket(connection.sock, server_hostname=host)
    return connection


def ask(port, path="/", *, token="", body=None, headers=None, **where):
    headers = {**({"Authorization": f"Bearer {token}"} if token else {}), **(headers or {})}
    with closing(connect(port, **where)) as connection:
        connection.request("GET" if body is None else "POST", path, body, headers)
        reply = connection.getresponse()
        return Reply(reply.status, reply.headers, reply.read())


def download_slowly(port, path, sizes, headers=None, pause=4, **where):
    """How many bytes arrive for each size, which ends the path, at callers that pause after the headers."""

    def download(size):
        with closing(connect(port, **where)) as connection:
            connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 16)
            connection.request("GET", f"{path}{size}", headers=headers or {})
            reply = connection.getresponse()
            time.sleep(pause)
            return len(reply.read())

    with ThreadPoolExecutor(len(sizes)) as pool:
        return list(pool.map(download, sizes))


class Served:
    """One service. Each `apply` changes its file."""

    def __init__(self, moorage, **keys):
        self.moorage = moorage
        self.keys = {"type": "service", "name": f"web-{next(_numbers)}", "port": free_port(), "files": [APP.name]}
        self.keys |= {"commands": [f"exec python {APP.name}"], "stop_signal": "SIGKILL", **keys}
        self.name = self.keys["name"]
        self.path = f"/proxy/services/main/{self.name}"
        self.port = moorage.port + 1

    def file(self, **keys):
        self.keys |= keys
        shutil.copy2(APP, self.moorage.work)
        return self.moorage.write(f"{self.name}.yml", yaml.safe_dump(self.keys))

    def apply(self, **keys):
        self.moorage.client.apply(self.file(**keys))
        return self

    def ready(self):
        run = self.moorage.client.services.wait_ready(self.name, timeout=PATIENCE)
        assert run.deployment.settled, run.status_message + self.moorage.output(run)
        return self

    @property
    def run(self):
        return self.moorage.client.get(self.name)

    @property
    def traffic(self):
        return self.moorage.client.services.traffic(self.name)

    @property
    def phases(self):
        """Of its live replicas, by number."""
        replicas = self.run.deployment.replicas
        return {
            each.number: ReplicaPhase.Enum.Name(each.phase) for each in replicas if each.phase != ReplicaPhase.ended
        }

    def await_serving(self, count):
        until(lambda: list(self.phases.values()) == ["serving"] * count, f"{count} serving")

    def await_message(self, text):
        return until(lambda: text in (message := self.run.status_message) and message, repr(text))

    def ask(self, path="/", **options):
        return ask(self.port, self.path + path, **{"token": self.moorage.token, **options})

    def fetch(self, path="/", count=1, url=""):
        """The lines of its replies, over HTTPS, from inside a lab."""
        lab = self.moorage
        trust, header = ("--cacert", lab.home / "keys/ca.crt"), f"Authorization: Bearer {lab.token}"
        urls = [(url or self.traffic.urls[0]) + path[1:]] * count
        return lab.run("curl", "-sf", "-w", "\n", *trust, "-H", header, *urls).out.splitlines()

    @contextmanager
    def events(self, gate):
        """A stream that has sent its first event, and who sends it. It ends once the gate exists."""
        with closing(connect(self.port)) as connection:
            headers = {"Authorization": f"Bearer {self.moorage.token}"}
            connection.request("GET", f"{self.path}/events?gate={gate}", headers=headers)
            reply = connection.getresponse()
            yield reply, json.loads(reply.readline().removeprefix(b"data:"))


class Load:
    """Steady quick, slow and streaming requests. `failures` has each that did not come back whole."""

    PATHS = ("/", "/", "/?pause=0.7", "/events?count=10&pause=0.15")

    def __init__(self, served, **options):
        self._served = served
        self._options = {"token": served.moorage.token, **options}
        self._over = threading.Event()
        self._threads = [threading.Thread(target=self._keep_asking, args=[path]) for path in self.PATHS]
        self.failures = []
        self.answers = Counter()
        """By mark and replica."""

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        for thread in self._threads:
            thread.join()

    def await_more(self, count=20):
        goal = self.answers.total() + count
        until(lambda: self.failures or self.answers.total() >= goal, "more answers")

    def _keep_asking(self, path):
        while not self._over.wait(0.01):
            try:
                reply = self._served.ask(path, **self._options)
                assert reply.status == 200
                assert reply.body.count(b"data:") == 11 * path.startswith("/events")
                seen = json.loads(reply.body.partition(b"\n")[0].removeprefix(b"data:"))
                self.answers[seen["mark"], seen["replica"]] += 1
            except AssertionError:
                self.failures.append((path, reply.status, reply.body[-200:]))
            except (OSError, http.client.HTTPException) as error:
                self.failures.append((path, error))
