"""A server whose only backend is the test cluster."""

import yaml

from moorage.api.volumes.v1.states_pb2 import VolumeStatus
from tests.support.docker_engine import python_contents
from tests.support.installation import Installation
from tests.support.kubernetes.cluster import API, IMAGE
from tests.support.kubernetes.relay import Relay
from tests.support.logs import check_no_traceback
from tests.support.waiting import PATIENCE, until

PYTHON_IMAGE = "test.invalid/python:1"
SMALL = {"cpu": 1, "memory": "300MB"}


class PodInstallation(Installation):
    """No sweep runs unless a test asks, so that none hides a leak."""

    def __init__(self, folder, cluster):
        usual = {"local": False, "heartbeat_interval": 1, "sample_interval": 1, "sweep_interval": "1d"}
        super().__init__(folder, default_image=cluster.make_image(PYTHON_IMAGE, **python_contents()), **usual)
        self.cluster, self.link = cluster, Relay(cluster.network, API)
        self.namespace, token = cluster.new_namespace()
        (folder / "kubeconfig").write_text(cluster.kubeconfig(self.link.url, self.namespace, token))
        backend = {"type": "kubernetes", "kubeconfig": {"filename": str(folder / "kubeconfig")}, "helper_image": IMAGE}
        backend |= {"schedule_timeout": "8s", "tolerations": [{"key": "team", "value": "ml"}]}
        self.configure(projects=[{"name": "main", "backends": [backend]}])

    def close(self):
        super().close()
        self.link.close()

    def task(self, *commands, **keys):
        keys = {"image": IMAGE, **keys, "resources": SMALL | keys.get("resources", {})}
        return super().task(*commands, **{key: value for key, value in keys.items() if value is not None})

    def apply(self, code=0, **keys):
        return self.cli("apply", "-y", "-f", self.write("thing.yml", yaml.safe_dump(keys)), code=code)

    def items(self, kind="pods"):
        return self.cluster.items(kind, self.namespace)

    def pod_of(self, run, job=0):
        name = self.client.fleets.host(self.client.get(run.id).jobs[job].attempt.placement.instance_id).machine_id
        return self.cluster.call("GET", self.path("pods", name))

    def path(self, kind, name=""):
        return f"/api/v1/namespaces/{self.namespace}/{kind}/{name}".rstrip("/")

    def empty(self):
        """Stops every run as a user would. Pods and their secrets must then go by themselves."""
        self.link.is_cut = False
        for run in [self.client.stop(run.id, abort=True) for run in self.client.runs(active_only=True)]:
            self.client.wait(run.id, timeout=PATIENCE)
        until(lambda: not list(self.client.fleets.hosts()), "the end of every host")
        assert self.items() == []
        until(lambda: not any(each.uses or each.status == VolumeStatus.submitted for each in self.client.volumes))
        for each in self.client.volumes:
            self.client.volumes.delete(each.id)
        for each in self.client.fleets:
            if not each.made_for_run:
                self.client.fleets.delete(each.id)
        until(lambda: not (self.items("secrets") or list(self.client.volumes) or list(self.client.fleets)), "emptiness")
        check_no_traceback(self.home)
