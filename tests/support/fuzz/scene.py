"""A project with one of everything, and for each RPC a request that is valid in it."""

import base64
import hashlib
import itertools
import random
import re
from dataclasses import replace
from datetime import UTC, datetime

from google.protobuf.json_format import ParseDict
from google.protobuf.message_factory import GetMessageClass

from moorage import Client
from moorage.api.common.v1 import access_pb2
from moorage.api.common.v1.access_pb2 import Permission
from moorage.api.instances.v1.agent_pb2 import JoinToken
from moorage.api.jobs.v1.runs_pb2 import VERDICT_FREE
from moorage.api.proxy.v1.gateways_pb2 import EnvoyTicket
from moorage.sdk.client import FINAL_STATUSES
from moorage.wire.contracts import public_services
from moorage.wire.messages import from_word
from moorage_chassis.envoy import names
from tests.support.fuzz.specs import HARDWARE, RUNS, SPECS
from tests.support.waiting import until

METHODS = {method.name: method for service in public_services() for method in service.methods}
DATA = b"some bytes\n"
UPLOAD = {"digest": hashlib.sha256(DATA).hexdigest(), "size": len(DATA)}
LIVE_RUNS = ("task", "watched", "nightly", "sweep", "dev", "web")
TYPES = [f"type.googleapis.com/envoy.config.{kind}" for kind in ("cluster.v3.Cluster", "listener.v3.Listener")]


def build(method, fields):
    """Leaves out those that its request does not have."""
    own = {name: value for name, value in fields.items() if name in method.input_type.fields_by_name}
    return ParseDict(own, GetMessageClass(method.input_type)())


class Scene:
    def __init__(self, server, project, specs=SPECS):
        self._server, self._specs = server, specs
        self.project, self._user = project, f"{project}-user"
        self._numbers = itertools.count()
        self._tokens = {}
        with Client(replace(server.profile, project=project)) as client:
            self._furnish(client)

    def token_for(self, method):
        return self._tokens.get(method.GetOptions().Extensions[access_pb2.permission], self._token)

    def request(self, method, chance=None):
        """An RPC that nothing here knows gets what its fields' names suggest."""
        chance, fresh = chance or random.Random(0), f"{self.project}-{next(self._numbers)}"
        fields = {**self._common(chance, fresh), "name": self._name_for(method, chance, fresh)}
        for field in method.input_type.fields:
            if field.message_type and (choices := self._specs.get(field.message_type.name)):
                spec = {"name": fresh} if "name" in field.message_type.fields_by_name else {}
                spec |= chance.choice(choices)
                fields[field.name] = [spec] if field.is_repeated else spec
        return build(method, fields | self._special(chance).get(method.name, {}))

    def _furnish(self, client):
        project = self.project
        self._token = client.accounts.create_token(project).value
        client.projects.create(project, public=True)
        client.users.create(self._user)
        client.projects.add_members(self._user)
        client.secrets.set("key", "value")
        self._token_id = client.accounts.create_token("spare").token.id
        self._ticket = client.accounts.create_ticket().code
        fleet = self._do("ApplyFleet", spec={"name": "lab", "blocks": 32, "price": 1, "cluster": True})
        first, self._secret = (from_word(JoinToken, client.fleets.invite("lab").token).secret for _ in range(2))
        joined = self._send("JoinFleet", GetMessageClass(METHODS["JoinFleet"].input_type)(secret=first, hostname="one"))
        self._host, self._tokens[Permission.PERMISSION_AGENT] = joined.instance.name, joined.agent_token
        self._do("Heartbeat", hardware=HARDWARE)
        self._volume = self._do("ApplyVolume", spec={"name": "data", "backend": "remote"}).id
        self._do("ApplyGateway", spec={"name": "edge", "domain": f"{project}.test"})
        envoy = client.gateways.invite("edge")
        self._envoy, self._tokens[Permission.PERMISSION_ENVOY] = (
            envoy.id,
            from_word(EnvoyTicket, envoy.token).credential,
        )
        self._do("SetWebhook", spec=SPECS["WebhookSpec"][0])
        self._do("SetLimit", spec=SPECS["LimitSpec"][0])
        self._do("CreateUpload", upload=UPLOAD, data=_base64(DATA))
        until(self._has_room, "the scheduler's word of the host")
        files = {"files": [{"path": "file", "upload": UPLOAD["digest"]}]}
        runs = [self._do("ApplyRun", spec={"name": name, **RUNS[name], **files}) for name in LIVE_RUNS]
        self._service = self._do("ApplyRun", spec={"name": "web", **RUNS["web"], "priority": 1}).id  # to roll back
        self._attempts = until(lambda: self._placed(client), "the runs' placement")
        self._do("ReportAttempts", send_time=_now(), reports=[{"attempt_id": self._attempts[0], "start_time": _now()}])
        self._cursor = self._do("ListEvents").cursor
        things = (*runs, fleet, joined.instance)
        self.known = [self._user, self._volume, self._cursor, self._cursor.partition(":")[0], "data", "edge", "aws"]
        self.known += [*(thing.name for thing in things), *(thing.id for thing in things), *self._attempts]

    def _has_room(self):
        return any(each.verdict == VERDICT_FREE for each in self._do("PlanRun", spec=RUNS["task"]).candidates)

    @staticmethod
    def _placed(client):
        runs = [client.get(name) for name in ("task", "watched", "dev")]
        runs += [client.get(replica.id) for replica in client.get("web").deployment.replicas if replica.version == 2]
        assert not any(run.status in FINAL_STATUSES for run in runs), [run.status_message for run in runs]
        attempts = [run.jobs[0].attempt for run in runs]
        return all(attempt.HasField("placement") for attempt in attempts) and [attempt.id for attempt in attempts]

    def _do(self, name, **fields):
        return self._send(name, build(METHODS[name], {"project": self.project, **fields}))

    def _send(self, name, request):
        method = METHODS[name]
        answer = self._server.call(method, [request.SerializeToString()], self.token_for(method))
        assert answer.code == "OK", f"{name}: {answer}"
        return GetMessageClass(method.output_type).FromString(answer.reply)

    def _name_for(self, method, chance, fresh):
        if method.name.startswith("Create") and method.name != "CreateInvitation":
            return fresh
        by_pattern = {
            "Fleet|Invitation": "lab",
            "Instance|Host": self._host,
            "Volume": "data",
            "Gateway|Envoy": "edge",
            "Webhook": "hook",
            "Secret": "key",
            "User": self._user,
            "Traffic|RollBack": "web",
            "Sweep|Members": "sweep",
            "UpdateRun": "dev",
            "HoldRun|ReleaseRun": "nightly",
            "RequeueRun": "watched",
        }
        fitting = (name for pattern, name in by_pattern.items() if re.search(pattern, method.name))
        return next(fitting, chance.choice(LIVE_RUNS))

    def _common(self, chance, fresh):
        return {
            "project": self.project,
            "request_id": fresh,
            "run": chance.choice(("task", "task", *LIVE_RUNS)),
            "users": [self._user],
            "attempt_id": chance.choice(self._attempts),
            "digest": UPLOAD["digest"],
            "volume_id": self._volume,
            "cursor": self._cursor,
            "page_size": 2,
            "max_offers": 3,
            "node": {"id": fresh, "cluster": "machine", "metadata": {"host": "127.0.0.1", "http_port": 80}},
        }

    def _special(self, chance):
        attempt, now = chance.choice(self._attempts), _now()
        ended = {"reason": "done_by_runner", "exit_code": 0, "log_size": 11, "finish_time": now}
        news = chance.choice([{}, {"health": {"ready": True, "port": 8000, "address": "127.0.0.1"}}] * 4)
        news = {"outcome": ended} if chance.random() < 0.1 else news
        gpu = {"util_percent": 5, "memory_usage_bytes": 1, "memory_total_bytes": 2}
        sample = {"attempt_id": attempt, "age": 5, "cpu_seconds": 1, "memory": 9, "cpu_percent": 5, "gpus": [gpu]}
        relay = {
            "labels": [{"attempt_id": attempt, "labels": {"gpu": "0"}}],
            "families": [{"name": "DCGM_FI_DEV_GPU_TEMP", "type": "gauge", "help": "Heat", "values": {"0": 40}}],
        }
        cluster, clock = names.SERVICE_PREFIX + self._service, next(self._numbers)
        histogram = {"sample_count": 1, "sample_sum": 2, "bucket": [{"cumulative_count": 1, "upper_bound": 2}]}
        statistics = [
            {"name": f"cluster.{cluster}.{name}", "metric": [metric]}
            for name, metric in (
                (names.TRIES[0], {"counter": {"value": 3}}),
                (names.UNDER_WAY[0], {"gauge": {"value": 1}}),
                (names.LATENCY, {"histogram": histogram}),
            )
        ]
        return {
            "RevokeToken": {"id": self._token_id},
            "RedeemTicket": {"code": self._ticket},
            "SetSecret": {"value": "other"},
            "UpdateUser": {"email": "ada@example.com"},
            "UpdateProject": {"public": True},
            "RotateSigningKey": {"retire_after": "3600s"},
            "DeleteBackend": {"type": "runpod"},
            "ChangeRun": {"priority": 5, "max_duration": {"duration": "60s"}, "max_cost": 2},
            "UpdateRun": {"inactivity_duration": "60s"},
            "CreateUpload": {"upload": UPLOAD, "data": _base64(DATA)},
            "OpenTunnel": {"target": {"port": 80}},
            "EvictEnvoy": {"id": self._envoy},
            "GetCostReport": {"group_by": ["COST_KEY_DAY", "COST_KEY_RUN"]},
            "JoinFleet": {"secret": _base64(self._secret), "hostname": "two"},
            "Heartbeat": {"hardware": HARDWARE, "setup": {"folder": "/agent"}},
            "DownloadBundle": {"machine": "x86_64", "python": "3.9", "glibc": "2.36"},
            "ReportAttempts": {"send_time": now, "reports": [{"attempt_id": attempt, "start_time": now, **news}]},
            "AppendLog": {"chunk": {"data": _base64(DATA * clock), "marks": [{"offset": 0, "time": now}]}},
            "PushSamples": {
                "boot_id": "boot",
                "clock": clock,
                "relay": relay,
                "frames": [{"clock": clock, "samples": [sample]}],
            },
            "DeltaAggregatedResources": {"type_url": chance.choice(TYPES)},
            "StreamLoadStats": {"cluster_stats": [{"cluster_name": cluster, "upstream_locality_stats": [{}]}]},
            "StreamMetrics": {"identifier": {"node": {"id": "envoy"}}, "envoy_metrics": statistics},
            "Check": {"attributes": {"context_extensions": {"service": self._service}}},
        }


def _now():
    return datetime.now(UTC).isoformat()


def _base64(data):
    return base64.b64encode(data).decode()
