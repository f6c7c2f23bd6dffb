"""etcd, the control plane, containerd, a kubelet and a registry, in namespaces that have no route out."""

import base64
import hashlib
import http.client
import io
import itertools
import json
import platform
import ssl
import subprocess
import tarfile
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import psutil
import yaml

from tests.support.docker_engine import PASSWORD, USERNAME, configure_registry, root_file_system
from tests.support.kubernetes.relay import Relay
from tests.support.litter import throw_away
from tests.support.machines import PATH, Network
from tests.support.needs import program
from tests.support.waiting import until

API = ("127.0.0.1", 6443)
IMAGE = "test.invalid/busybox:1"
NODE, NODE_ADDRESS = "/api/v1/nodes/node", "10.88.0.1"
ROLE = Path(__file__).parents[3] / "docs/kubernetes-role.yml"


class KubernetesCluster:
    def __init__(self, *, with_services=False):
        """`with_services` adds CoreDNS, kube-proxy and the controllers of workloads."""
        self.folder = folder = Path(tempfile.mkdtemp(prefix="moorage-k8s-"))
        self.network = Network()
        self._numbers = itertools.count()
        self._make_disk()
        self.tls = ssl.create_default_context(cafile=folder / "api.crt")
        self._relay = Relay(self.network, API)
        namespaces = ["--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
        programs = [str(Path(program(name)).parent) for name in ("kubelet", *["coredns"] * with_services)]
        with (folder / "console").open("w") as console:
            self._unshare = subprocess.Popen(
                [*self.network.enter, program("unshare"), *namespaces, "sh", Path(__file__).with_name("boot.sh")],
                cwd=folder,
                env={"PATH": ":".join([*programs, PATH]), "HOME": str(folder), "DNS": NODE_ADDRESS * with_services},
                stdin=subprocess.DEVNULL,
                stdout=console,
                stderr=console,
            )
        try:
            until(lambda: (folder / "kubelet.log").exists() or self._unshare.poll(), "the control plane's start")
            assert self._unshare.poll() is None, (folder / "console").read_text()
            self.make_image(IMAGE)
            until(self._takes_pods, "a ready node")
        except BaseException:
            self.close()
            raise

    def close(self):
        with suppress(Exception):  # or their cgroups would stay behind
            for process in self.processes():
                with suppress(psutil.NoSuchProcess):
                    if process.name() == "kubelet":  # it would start them again
                        process.kill()
            for task in self.ctr("tasks", "list", "--quiet").split():
                self.ctr("tasks", "delete", "--force", task)
        for init in psutil.Process(self._unshare.pid).children() if self._unshare.poll() is None else ():
            init.kill()
        self._unshare.wait()
        self._relay.close()
        self.network.close()
        throw_away(self.folder)

    def call(self, method, path, body=None):
        """As its administrator."""
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": "Bearer admin", "Content-Type": kind}
        with closing(http.client.HTTPSConnection(self._relay.url.removeprefix("https://"), context=self.tls)) as link:
            link.request(method, path, body and json.dumps(body), headers)
            reply = link.getresponse()
            answer = json.load(reply)
        assert reply.status < 300 or (reply.status, method) == (404, "DELETE"), answer
        return answer

    def kubectl(self, *arguments):
        command = [*self.network.enter, program("kubectl"), "--kubeconfig", self.folder / "admin.yml", *arguments]
        done = subprocess.run(command, env={"HOME": str(self.folder)}, capture_output=True, text=True, check=False)
        assert not done.returncode, done.stderr
        return done.stdout

    def processes(self):
        return psutil.Process(self._unshare.pid).children(recursive=True)

    def items(self, kind, namespace):
        return self.call("GET", f"/api/v1/namespaces/{namespace}/{kind}")["items"]

    def new_namespace(self):
        """Returns its name, and the token of an account that has only the documented role."""
        name = f"team-{next(self._numbers)}"
        for thing in yaml.safe_load_all(ROLE.read_text().replace("moorage", name)):
            group = "/api/v1" if thing["apiVersion"] == "v1" else f"/apis/{thing['apiVersion']}"
            within = f"/namespaces/{name}" * ("namespace" in thing["metadata"])
            self.call("POST", f"{group}{within}/{thing['kind'].lower()}s", thing)
        review = {"spec": {"user": f"system:serviceaccount:{name}:{name}"}}
        for wanted in (
            {"verb": "list", "resource": "nodes"},
            {"verb": "create", "resource": "pods", "namespace": name},
        ):
            review["spec"]["resourceAttributes"] = wanted
            until(
                lambda: self.call("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", review)["status"][
                    "allowed"
                ]
            )
        request = {"spec": {"expirationSeconds": 7200}}
        return name, self.call("POST", f"/api/v1/namespaces/{name}/serviceaccounts/{name}/token", request)["status"][
            "token"
        ]

    def kubeconfig(self, url, namespace, token, context="Test"):
        authority = base64.b64encode((self.folder / "api.crt").read_bytes()).decode()
        return yaml.safe_dump(
            {
                "current-context": context,
                "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority-data": authority}}],
                "users": [{"name": "moorage", "user": {"token": token}}],
                "contexts": [
                    {"name": context, "context": {"cluster": "test", "user": "moorage", "namespace": namespace}}
                ],
            }
        )

    def make_image(self, name, config=None, **contents):
        self._import(name, root_file_system(**contents), config or {})
        return name

    def publish(self, name):
        """Moves an image from the node to the registry."""
        self.ctr("images", "push", "--plain-http", "--user", f"{USERNAME}:{PASSWORD}", name)
        self.ctr("images", "remove", name)

    def ctr(self, *arguments):
        (init,) = psutil.Process(self._unshare.pid).children()
        command = [program("ctr"), "--address", self.folder / "containerd.sock", "--namespace", "k8s.io", *arguments]
        enter = [program("nsenter"), f"--target={init.pid}", "--all"]
        done = subprocess.run([*enter, *command], capture_output=True, text=True, check=False)
        assert not done.returncode, done.stderr
        return done.stdout

    def _import(self, name, layer, config):
        (archive := self.folder / "image.tar").write_bytes(_image(name, layer, config))
        self.ctr("images", "import", archive)

    def _takes_pods(self):
        nodes = self.call("GET", "/api/v1/nodes")["items"]
        ready = {"type": "Ready", "status": "True"}
        return any(
            ready.items() <= each.items() and not node["spec"].get("taints")
            for node in nodes
            for each in node["status"]["conditions"]
        )

    def _make_disk(self):
        folder = self.folder
        certify = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test -keyout api.key"
        certify += " -out api.crt -addext subjectAltName=IP:127.0.0.1"
        subprocess.run([program("openssl"), *certify.split()], cwd=folder, check=True, capture_output=True)
        subprocess.run(
            [program("gcc"), "-static", "-o", folder / "pause", Path(__file__).with_name("pause.c")], check=True
        )
        layer = _tar({"pause": (folder / "pause").read_bytes()})
        (folder / "pause.tar").write_bytes(_image("test.invalid/pause:1", layer, {"Entrypoint": ["/pause"]}))
        configure_registry(folder)


def _image(name, layer, config):
    arch = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
    digest = f"sha256:{hashlib.sha256(layer).hexdigest()}"
    facts = {"architecture": arch, "os": "linux", "config": config, "rootfs": {"type": "layers", "diff_ids": [digest]}}
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    return _tar(
        {"manifest.json": json.dumps(manifest).encode(), "config.json": json.dumps(facts).encode(), "layer.tar": layer}
    )


def _tar(files):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(content), 0o755
            tar.addfile(member, io.BytesIO(content))
    return archive.getvalue()
