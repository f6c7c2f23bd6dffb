"""Numbered requests to a service that is rolled out and scaled, and to one that sleeps."""

import http.client
import itertools
import json
import random
import socket
import ssl
import threading
from collections import Counter
from contextlib import closing, suppress
from functools import partial
from typing import NamedTuple

from moorage.api.jobs.v1.states_pb2 import ReplicaPhase
from moorage.sdk.client import FINAL_STATUSES
from moorage.wire.channels import OWN_NAME
from moorage_server.served_envoy import GRACE
from tests.support.serving import Served
from tests.support.soak.farm import SERVING_HOSTS
from tests.support.soak.timing import PATIENCE, eventually, holds_within, now, tell

EVENTS = 10
PATHS = ("/?", "/?", "/?pause=0.7&", f"/events?count={EVENTS}&pause=0.3&")
# After a link is mended, TCP, the agent and Envoy's health checks each take a while to notice.
AFTER_A_CUT = 15
TO_GO = 5
"""From SIGTERM until a replica ends its tunnels."""
SLEEPY = {"replicas": "0..1", "scaling": {"metric": "rps", "target": 100, "window": "30s", "scale_down_delay": "1s"}}


class Loss(NamedTuple):
    what: str
    envoy: str
    start: float
    end: float
    is_before_routes: bool

    @property
    def is_cut_short(self):
        return "connection termination" in self.what or "IncompleteRead" in self.what


class Traffic:
    def __init__(self, farm, seed, crew):
        self._farm, self._crew = farm, crew
        self._chance = random.Random(f"traffic {seed}")
        self._trust = ssl.create_default_context(cadata=farm.ca)
        self._numbers = itertools.count()
        self._counting = threading.Lock()
        common = {"instances": list(SERVING_HOSTS), "env": ["BIND=0.0.0.0"]}
        self._web = Served(farm, name="web", replicas=2, **common)
        self._sleeper = Served(farm, name="sleeper", **SLEEPY, **common)
        self._losses = []
        self.counts = Counter()

    def deploy(self):
        for served in (self._web, self._sleeper):
            self._change(served)
        eventually(lambda: self._web.traffic.routed and self._sleeper.traffic.routed, "the services' routes")

    def start(self):
        for path in PATHS:
            self._crew.start(self._keep_asking, path)
        self._crew.start(self._keep_changing)
        self._crew.start(self._keep_waking)

    def stop_services(self):
        for envoy in self._farm.envoys:
            if not holds_within(PATIENCE, partial(self._is_answered_by, envoy)):
                yield f"{envoy.name} does not serve"
        for served in (self._web, self._sleeper):
            if (run := served.run).status in FINAL_STATUSES:
                yield f"the service {run.name} has ended by itself: {run.status_message}"
            self._farm.client.stop(served.name)

    def problems(self, spells):
        for loss in self._losses:
            if excuse := _excuse(loss, spells):
                self.counts[excuse] += 1
            else:
                self.counts["requests dropped"] += 1
                faults = [
                    f"{each.kind} {each.target}" for each in spells if loss.start <= each.end and each.start <= loss.end
                ]
                yield f"dropped from {loss.start:.1f}s to {loss.end:.1f}s on {loss.envoy}: {loss.what}, during {faults}"

    def _change(self, served, **keys):
        request_id, file = f"change-{next(self._numbers)}", served.file(**keys)
        version = eventually(
            lambda: self._farm.client.apply(file, request_id=request_id), "a change"
        ).deployment.version

        def has_settled():
            deployment = served.run.deployment
            return deployment.settled and deployment.version >= version

        eventually(has_settled, f"the settling of {served.name}")

    def _keep_changing(self):
        changes = itertools.cycle(("rollouts", "scale-outs", "rollouts", "scale-ins"))
        while not self._crew.is_over.wait(self._chance.uniform(0, 5)):
            change = next(changes)
            keys = {
                "rollouts": {"env": ["BIND=0.0.0.0", f"MARK={self.counts['rollouts']}"]},
                "scale-outs": {"replicas": 3},
                "scale-ins": {"replicas": self._chance.choice((1, 2))},
            }
            self._change(self._web, **keys[change])
            self.counts[change] += 1

    def _keep_waking(self):
        """Every other request comes while the last replica is still leaving."""

        def is_asleep():
            deployment = self._sleeper.run.deployment
            is_gone = all(replica.phase == ReplicaPhase.ended for replica in deployment.replicas)
            return not deployment.desired and (is_gone or self.counts["wakes"] % 2)

        while not self._crew.is_over.is_set():
            if holds_within(2, is_asleep):
                self._ask(self._sleeper, "/?")
                self.counts["wakes"] += 1

    def _keep_asking(self, path):
        while not self._crew.is_over.wait(0.2):
            self._ask(self._web, path)

    def _ask(self, served, path):
        """Once, to an Envoy that is ready, as a load balancer would send it."""
        number, start = next(self._numbers), now()
        envoys = eventually(lambda: [each for each in self._farm.envoys if each.is_ready], "a ready Envoy")
        envoy, path = envoys[number % len(envoys)], f"{path}n={number}"
        is_before_routes = False
        try:
            status, body = self._get(envoy, served, path)
            is_whole = status == 200 and (body.count(b"data:") == EVENTS + 1 or json.loads(body)["path"] == path)
            failure = "" if is_whole else f"{status} {body[-150:]}"
        except (OSError, ValueError, http.client.HTTPException) as error:
            failure = repr(error)[:200]
            is_before_routes = isinstance(error, ConnectionRefusedError) and not envoy.has_served
        with self._counting:
            self.counts.update({"requests": 1, "requests answered whole": not failure})
        if failure:
            self._losses.append(Loss(f"{served.name}{path}: {failure}", envoy.name, start, now(), is_before_routes))
            if len(self._losses) < 2 or self._losses[-2].end < start - 5:
                tell(f"        lost on {envoy.name}: {self._losses[-1].what}")

    def _is_answered_by(self, envoy):
        with suppress(OSError):
            return self._get(envoy, self._web, "/")[0] == 200

    def _get(self, envoy, served, path):
        with closing(http.client.HTTPConnection(OWN_NAME)) as connection:
            plain = socket.create_connection((envoy.host, served.port), PATIENCE)
            envoy.has_served = True
            connection.sock = self._trust.wrap_socket(plain, server_hostname=OWN_NAME)
            connection.request("GET", served.path + path, headers={"Authorization": f"Bearer {self._farm.token}"})
            reply = connection.getresponse()
            return reply.status, reply.read()


def _excuse(loss, spells):
    """The fault that no promise covers, if one struck then. A true drop at such a time would be missed."""
    recent = [each for each in spells if each.start <= loss.end and loss.start <= each.end + AFTER_A_CUT]
    if loss.is_before_routes and any("proxy" in each.target or "database" in each.kind for each in recent):
        return "requests refused by a new Envoy that proxy had not reached yet"
    is_new = any(each.target == loss.envoy for each in recent)
    has_no_database = any("database" in each.kind and loss.start <= each.end + TO_GO for each in recent)
    if is_new and has_no_database and "could be reached" in loss.what:
        return "requests for which a new Envoy needed a tunnel while the database was out"
    for spell in (each for each in spells if each.start <= loss.end):
        if (spell.kind, spell.target) == ("kill an Envoy", loss.envoy) and loss.start <= spell.start + 1:
            return "requests lost with a killed Envoy"
        if (spell.kind, spell.target) == (
            "restart an Envoy",
            loss.envoy,
        ) and loss.start < spell.start + GRACE < loss.end:
            return f"requests that outlasted a leaving Envoy's {GRACE:g} s of grace"
        if spell.kind == "cut a link" and spell.target in SERVING_HOSTS and loss.start <= spell.end + AFTER_A_CUT:
            return "requests lost while a replica's host was cut off"
        # An Envoy uses a tunnel until it has found the direct way, and that leads through proxy and an Envoy.
        is_on_the_way = spell.target.startswith(("proxy", "envoy")) and spell.target != loss.envoy
        if is_on_the_way and loss.is_cut_short and loss.start <= spell.start + TO_GO:
            return "requests cut short, presumably in a tunnel, as a replica of proxy or the other Envoy went away"
    return ""
