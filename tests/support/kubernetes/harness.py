"""The contract suite's levers on a real cluster. Faults of the link are made by a relay, and the rest are real."""

import json
import re

from moorage.api.instances.v1.workload_pb2 import Workload, WorkloadMount
from moorage.api.offers.v1.backends_pb2 import BackendSpec
from moorage.api.offers.v1.offers_pb2 import Offer
from moorage_clouds.contract import Kind, State
from moorage_clouds.kubernetes.provider import KUBERNETES
from tests.support.kubernetes.cluster import API, IMAGE, NODE
from tests.support.kubernetes.relay import Relay
from tests.support.waiting import until

KINDS = {Kind.MACHINE: "pods", "disk": "persistentvolumeclaims"}
_BUSY = json.dumps({"kind": "Status", "message": "Too many requests, please try again later."}).encode()


class KubernetesHarness:
    provider = KUBERNETES
    lists_late = False
    never_started = State.STOPPED

    def __init__(self, cluster):
        self.cluster = cluster
        self._relay = Relay(cluster.network, API, cluster.tls, self._meddle)
        (self.namespace, self._token), (self._other, other_token) = cluster.new_namespace(), cluster.new_namespace()
        self.spec = self.spec_for(self.namespace, self._token)
        self.other_spec, self.bad_spec = self.spec_for(self._other, other_token), self.spec_for(self.namespace, "wrong")
        arch = cluster.call("GET", NODE)["metadata"]["labels"]["kubernetes.io/arch"]
        self.offer = Offer(backend="kubernetes", region="test", instance_type="cpu-node", cpus=1, memory=0.1)
        self.offer.arch = {"amd64": "x86", "arm64": "arm"}[arch]
        self._is_supplied = False
        self._calls, self._to_lose, self._is_throttled, self._has_expired = 0, None, False, False

    def spec_for(self, namespace, token):
        credentials = {"kubeconfig": self.cluster.kubeconfig(self._relay.url, namespace, token)}
        return BackendSpec(type="kubernetes", credentials=credentials, kubernetes={"helper_image": IMAGE})

    def workload(self, *disks):
        if disks and not self._is_supplied:
            self._supply(*disks)
        return Workload(image=IMAGE, disks=[WorkloadMount(source=disk.id, path=f"/{disk.id}") for disk in disks])

    def _supply(self, claim):
        """As a storage class would."""
        self._is_supplied = True
        disk = {"capacity": {"storage": "10Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/var/log"}}
        disk["claimRef"] = {"namespace": self.namespace, "name": claim.id}
        self.cluster.call("POST", "/api/v1/persistentvolumes", {"metadata": {"generateName": "disk-"}, "spec": disk})
        path = f"/api/v1/namespaces/{self.namespace}/persistentvolumeclaims/{claim.id}"
        until(lambda: self.cluster.call("GET", path)["status"]["phase"] == "Bound", "a bound claim")

    def close(self):
        self.mend()
        for namespace in (self.namespace, self._other):
            self.cluster.call("DELETE", f"/api/v1/namespaces/{namespace}/pods?gracePeriodSeconds=0")
        self._relay.close()

    def ledger(self):
        return {
            (kind, thing["metadata"]["name"])
            for kind, resource in KINDS.items()
            for namespace in (self.namespace, self._other)
            for thing in self.cluster.items(resource, namespace)
        }

    def calls(self):
        return self._calls

    def sell_out(self, zone):
        self.cluster.call("PATCH", NODE, {"spec": {"taints": [{"key": "full", "effect": "NoSchedule"}]}})

    def sell_out_late(self):
        self.sell_out(self.offer.region)
        self.spec.kubernetes.schedule_timeout.FromSeconds(1)

    def no_quota(self):
        path = f"/api/v1/namespaces/{self.namespace}/resourcequotas"
        self.cluster.call("POST", path, {"metadata": {"name": "none"}, "spec": {"hard": {"pods": "0"}}})
        until(lambda: self.cluster.call("GET", f"{path}/none")["status"].get("used"), "a quota in force")

    def lose_reply(self, kind):
        self._to_lose = re.compile(rf"POST \S+/{KINDS[kind]} ".encode())

    def throttle(self):
        self._is_throttled = True

    def expire(self):
        self._has_expired = True

    def lag(self):
        """A cluster lists what it has made at once."""

    def interrupt(self, machine_id):
        """As the scheduler does just before it deletes the pod."""
        condition = {"type": "DisruptionTarget", "status": "True", "reason": "PreemptionByScheduler"}
        path = f"/api/v1/namespaces/{self.namespace}/pods/{machine_id}/status"
        self.cluster.call("PATCH", path, {"status": {"conditions": [condition]}})

    def mend(self):
        self._is_throttled = self._has_expired = False
        self.cluster.call("PATCH", NODE, {"spec": {"taints": None}})

    def _meddle(self, data, client):
        is_request = bool(re.match(rb"[A-Z]+ /", data))
        self._calls += is_request
        if self._is_throttled:
            client.sendall(
                b"HTTP/1.1 429 Busy\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s" % (len(_BUSY), _BUSY)
            )
            return b""
        if self._to_lose and self._to_lose.match(data):
            self._relay.deaf.add(client)
            self._to_lose = None
        return data.replace(self._token.encode(), b"expired") if self._has_expired else data
