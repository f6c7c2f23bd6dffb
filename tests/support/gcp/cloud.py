"""A GCP that Google's real libraries talk to. It keeps a ledger, fails on demand and, in a lab, boots its VMs."""

import json
import os
import re
from functools import cache
from pathlib import Path

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.gcp import discovery, disks, instances, nodes, project
from tests.support.gcp.project import Project, Reservation
from tests.support.gcp.records import LINK
from tests.support.simulated.cloud import SimulatedCloud
from tests.support.simulated.faults import HANG_UP, Fault
from tests.support.simulated.serving import Server

PROJECT, OTHER_PROJECT, HOST_PROJECT = "research-1", "research-2", "networks-1"
MANUAL = Path(__file__).parents[3] / "docs/gcp.md"
QUOTAS = ("CPUS", "N2_CPUS", "NVIDIA_T4_GPUS", "NVIDIA_L4_GPUS", "SSD_TOTAL_GB", "TPU_LITE_PODSLICE_V5")

_ACTIONS = project.ACTIONS | instances.ACTIONS | disks.ACTIONS | nodes.ACTIONS
# Where a permission is not named after its method.
_PERMISSIONS = {"insert": "create", "wait": "get", "listUsable": "list", "patch": "update"}
_UNKNOWN = Fault("authError", 401, "Request had invalid authentication credentials.")


class Cloud(SimulatedCloud):
    def __init__(self, lab=None):
        self.held = []
        super().__init__(lab)
        self.projects = {name: Project(self, name) for name in (PROJECT, OTHER_PROJECT, HOST_PROJECT)}
        self.project = self.projects[PROJECT]
        self.quotas, self.usage, self.has_tpu_api = dict.fromkeys(QUOTAS, 1000), {}, True
        self._servers.append(server := Server(self._answer, lab and lab.network))
        self._url = server.url
        self.environment = {
            "MOORAGE_GCP_COMPUTE_ENDPOINT": server.url,
            "MOORAGE_GCP_TPU_ENDPOINT": server.url,
            # With a file named, google-auth looks no further, and so never at the metadata address.
            "GOOGLE_APPLICATION_CREDENTIALS": os.devnull,
            "NO_GCE_CHECK": "true",
            "NO_PROXY": "*",
            "no_proxy": "*",
        }

    def listen_outside_the_lab(self):
        self._servers.append(server := Server(self._answer))
        self._url = server.url
        self.environment |= dict.fromkeys(("MOORAGE_GCP_COMPUTE_ENDPOINT", "MOORAGE_GCP_TPU_ENDPOINT"), server.url)

    def key(self, of=PROJECT, *, is_known=True):
        """The text of a key file. Its account may use its own project and the host project."""
        pem = _private_key(is_known).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        account = {"client_email": f"moorage@{of}.iam.gserviceaccount.com", "private_key": pem.decode()}
        return json.dumps({"type": "service_account", "project_id": of, "token_uri": f"{self._url}/token", **account})

    def live_vms(self):
        with self.lock:
            return [vm for vm in self.vms if vm.state != "deleted"]

    def records(self, collection):
        with self.lock:
            found = [record for each in self.projects.values() for record in each.records.values()]
            return [record for record in found if record.path.split("/")[-2] == collection]

    def ledger(self):
        """All that exists in any project, as (kind, id)."""
        with self.lock:
            return {
                *(("machine", vm.id) for vm in self.live_vms()),
                *(("placement group", policy.name) for policy in self.records("resourcePolicies")),
                *(("disk", disk.name) for disk in self._disks() if not ("sourceImage" in disk.body and disk.user)),
            }

    def reserve(self, zone, instance_type, name="booked", of=PROJECT, **fields):
        home = self.projects[of]
        body = {
            "zone": f"{LINK}{home.path}/zones/{zone}",
            "status": "READY",
            "specificReservationRequired": True,
            "specificReservation": {"count": "1", "instanceProperties": {"machineType": instance_type}},
        }
        with self.lock:
            return home.add(Reservation(home, f"{home.path}/zones/{zone}/reservations/{name}", body | fields)).name

    def mend(self):
        """It also lets the operations that `held_verbs` held take their course."""
        super().mend()
        with self.lock:
            self.sold_out, self.held_verbs = set(), set()
            while self.held:
                self.held.pop(0).run()

    def _disks(self):
        return self.records("disks")

    def _answer(self, verb, target, headers, body):
        with self.noting_errors():
            api = discovery.api("compute" if target.startswith("/compute/") else "tpu")
            request = api.read(verb, target, body)
            try:
                with self._meeting_faults(request.action, request.params, _UNKNOWN):
                    reply = self._perform(request, _project_of(headers.get("Authorization", "")))
            except Fault as fault:
                return None if fault.code == HANG_UP else _refusal(fault, request.action)
            api.check_reply(request, reply)
            return 200, json.dumps(reply)
        return None

    def _perform(self, request, own_project):
        action, params = request.action, request.params
        if own_project is None:
            raise _UNKNOWN
        path = params.get("parent") or params.get("name")
        is_public = action == "compute.images.getFromFamily"
        name = own_project if is_public else params.get("project") or path.split("/")[1]
        permission = _permission_for(action)
        assert is_public or permission in _documented(), f"{MANUAL} lacks {permission}"
        if name not in (own_project, HOST_PROJECT):
            raise Fault("forbidden", 403, f"Required '{permission}' permission for 'projects/{name}'")
        with self.lock:
            if self.closed:
                raise Fault(HANG_UP)
            if path:
                nodes.check_access(self.projects[name], path)
            return _ACTIONS[action](self.projects[name], params)


@cache
def _private_key(is_known):
    return rsa.generate_private_key(65537, 2048)


def _project_of(authorization):
    """With a service account's key the libraries sign their own tokens."""
    try:
        claims = jwt.decode(authorization.removeprefix("Bearer "), _private_key(True).public_key(), ["RS256"])
    except jwt.InvalidTokenError:
        return None
    assert claims["scope"] == "https://www.googleapis.com/auth/cloud-platform"
    return re.search(r"@([^.]+)", claims["iss"])[1]


@cache
def _documented():
    return set(re.findall(r"\b(?:compute|tpu)\.\w+\.\w+", MANUAL.read_text()))


def _permission_for(action):
    collection, _, verb = action.rpartition(".")
    return f"{collection.replace('tpu.acceleratorTypes', 'tpu.acceleratortypes')}.{_PERMISSIONS.get(verb, verb)}"


def _refusal(fault, action):
    """Compute Engine has Google's older form of errors, and the TPU API the newer."""
    error = {"code": fault.status, "message": fault.message}
    if action.startswith("compute."):
        error["errors"] = [{"reason": fault.code, "message": fault.message}]
    else:
        code = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", fault.code).upper()
        error["status"] = {"INVALID": "INVALID_ARGUMENT", "AUTH_ERROR": "UNAUTHENTICATED"}.get(code, code)
    return fault.status, json.dumps({"error": error})
