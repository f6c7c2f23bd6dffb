"""The trial overlay in a cluster of its own, installed as docs/deploying.md says, and a user outside it."""

import ipaddress
import json
import os
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import yaml

from moorage import Client
from moorage.sdk.profile import Profile
from tests.support.installation import Installation
from tests.support.kubernetes import images
from tests.support.kubernetes.cluster import KubernetesCluster
from tests.support.kubernetes.manifests import COMPONENT, FOLDER
from tests.support.kubernetes.relay import Relay
from tests.support.machines import SERVER, Machine

NAMESPACE = "moorage"
ADDRESS = "moorage.moorage.svc"
ROLLOUT_LIMIT = 900
NO_WAY_OUT = ["GPUHUNT_CATALOG_URL=file:///nowhere", "AWS_EC2_METADATA_DISABLED=true", "NO_GCE_CHECK=true"]


class Trial(Installation):
    def __init__(self, folder):
        super().__init__(folder)
        self.keys = folder / "keys"
        self._opened = ExitStack()

    def boot(self, image):
        self.cluster = self._opened.enter_context(closing(KubernetesCluster(with_services=True)))
        self.cluster.ctr("images", "import", image)
        images.make_postgres(self.cluster)
        self._supply("blobs", "20Gi", "ReadWriteMany")
        self._supply("data", "10Gi", "ReadWriteOnce")

    def install(self):
        self.cli("make-keys", self.keys)
        self.new_namespace(NAMESPACE)
        self.kubectl("create", "secret", "generic", "moorage-keys", f"--from-file={self.keys}")
        self.apply()
        self.await_rollout()
        self.entrance = json.loads(self.kubectl("get", "service/moorage", "--output=json"))["spec"]["clusterIP"]
        url = self._opened.enter_context(closing(Relay(self.cluster.network, (self.entrance, 3700)))).url
        recover = ("moorage", "recover", "--accounts", "127.0.0.1:7000")
        token = self.kubectl("exec", "deployment/moorage-accounts", "--", *recover).strip()
        self.environment |= {"MOORAGE_SERVER": url, "MOORAGE_TOKEN": token, "MOORAGE_CA": str(self.keys / "ca.crt")}
        self._client = Client(Profile.at(url, token, str(self.keys / "ca.crt")))

    def close(self):
        super().close()
        self._opened.close()

    def kubectl(self, *arguments):
        return self.cluster.kubectl("--namespace", NAMESPACE, *arguments)

    def new_namespace(self, name):
        """It takes only pods that meet the strictest of Kubernetes' standards."""
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        self.cluster.call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})

    def apply(self, *settings):
        overlay = {
            "resources": [os.path.relpath(FOLDER / "trial", self.work)],
            "images": [
                {"name": name, "newName": image.rpartition(":")[0], "newTag": image.rpartition(":")[2]}
                for name, image in (("moorage", images.MOORAGE), ("postgres", images.POSTGRES))
            ],
            "configMapGenerator": [
                {"name": "moorage-settings", "behavior": "merge", "literals": [*NO_WAY_OUT, *settings]}
            ],
        }
        self.write("kustomization.yaml", yaml.safe_dump(overlay))
        self.kubectl("delete", "job", "moorage-migrate", "--ignore-not-found")
        self.kubectl("apply", "--kustomize", self.work, "--warnings-as-errors")

    def await_rollout(self):
        """And the end of the pods that it has replaced."""
        deadline = time.monotonic() + ROLLOUT_LIMIT
        try:
            self.kubectl("wait", "job/moorage-migrate", "--for=condition=complete", f"--timeout={ROLLOUT_LIMIT}s")
            self.kubectl("rollout", "status", "deployment", f"--timeout={ROLLOUT_LIMIT}s")
            while any("deletionTimestamp" in pod["metadata"] for pod in self.pods()):
                assert time.monotonic() < deadline
                time.sleep(1)
        except AssertionError as error:
            raise AssertionError(self.kubectl("get", "pods") + self.logs()[-20_000:]) from error

    def pods(self):
        return [pod for pod in self.cluster.items("pods", NAMESPACE) if pod["status"]["phase"] != "Succeeded"]

    def logs(self):
        selector = "--selector=app.kubernetes.io/name=moorage"
        return self.kubectl("logs", selector, "--prefix", "--tail=-1", "--ignore-errors")

    def join_host(self):
        """A machine beside the node, which reaches the cluster's Services through it."""
        network, shared = self.cluster.network, self.cluster.folder / "shared"
        shared.mkdir()
        network.sh(f"ip link add switch type bridge && ip address add {SERVER}/24 dev switch && ip link set switch up")
        lab = SimpleNamespace(folder=self.cluster.folder, shared=shared, network=network, public_keys="")
        setup = f"ip route add {self.entrance} via {SERVER} && echo {self.entrance} {ADDRESS} >>/etc/hosts"
        host = self._opened.enter_context(closing(Machine(lab, 11, setup=setup))).boot()
        self.cli("apply", "-y", "-f", self.write("lab.yml", "{type: fleet, name: lab, runtime: process, blocks: 2}"))
        host.sh(f"{self.program} agent join {self.cli('fleet', 'invite', 'lab').out.strip()}")
        return host

    def connections(self):
        """Those that pods have opened to pods just now: the caller's labels, the callee's, and its port."""
        labels = {pod["status"].get("podIP"): pod["metadata"]["labels"] for pod in self.pods()}
        found = {}
        for process in self.cluster.processes():
            with suppress(psutil.Error, OSError):
                if process.name() == "pause":
                    sockets = list(_sockets(process.pid))
                    listening = {own[1] for own, other in sockets if not other[1]}
                    for (callee, port), (caller, _) in sockets:
                        if port in listening and caller != callee and {caller, callee} <= labels.keys():
                            pair = labels[caller], labels[callee]
                            found[pair[0][COMPONENT], pair[1][COMPONENT], port] = (*pair, port)
        return found

    def _supply(self, name, size, mode):
        """As a storage class would."""
        (path := self.cluster.folder / name).mkdir()
        node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "Exists"}]}
        disk = {"capacity": {"storage": size}, "accessModes": [mode], "local": {"path": str(path)}}
        disk["nodeAffinity"] = {"required": {"nodeSelectorTerms": [node]}}
        self.cluster.call("POST", "/api/v1/persistentvolumes", {"metadata": {"name": name}, "spec": disk})


def _sockets(pid):
    """The two ends of each TCP socket in that process's network."""
    for table in ("tcp", "tcp6"):
        for line in Path(f"/proc/{pid}/net/{table}").read_text().splitlines()[1:]:
            ends = (end.split(":") for end in line.split()[1:3])
            yield [(str(ipaddress.ip_address(bytes.fromhex(host[-8:])[::-1])), int(port, 16)) for host, port in ends]
