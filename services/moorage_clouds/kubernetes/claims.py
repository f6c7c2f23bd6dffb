"""Persistent volume claims. A pod names its claims when it is made, so to attach one is to note whose turn it is."""

import hashlib
import math
from collections.abc import Callable, Mapping
from contextlib import suppress

from kubernetes.utils import parse_quantity

from moorage.api.volumes.v1.volumes_pb2 import ClaimOptions
from moorage.units import GB
from moorage.wire import pods
from moorage_clouds.contract import Disk
from moorage_clouds.errors import Refused, Unsure
from moorage_clouds.kubernetes.api import Api, Missing, Thing
from moorage_clouds.kubernetes.marking import Marking, token_of

CLAIMS = "persistentvolumeclaims"
ATTACHED, LEAVING = "attached", "leaving"


class Claims:
    def __init__(self, api_of: Callable[[str], Api], marking: Marking) -> None:
        self._api_of = api_of
        self._marking = marking

    def zones(self, region: str) -> list[str]:
        return [region]

    def create(
        self, region: str, zone: str, size: int, token: str, name: str, tags: Mapping[str, str], claim: ClaimOptions
    ) -> Disk:
        spec = {
            "accessModes": list(claim.access_modes) or ["ReadWriteOnce"],
            "resources": {"requests": {"storage": f"{size}Gi"}},
            **({"storageClassName": claim.storage_class_name} if claim.storage_class_name else {}),
        }
        metadata = self._marking.metadata(token, name, tags)
        made = self._api_of(region).create_once(CLAIMS, {"metadata": metadata, "spec": spec})
        return self._disk_of(region, self._marking.own(made))

    def find(self, region: str, disk_id: str) -> Disk | None:
        claim = self._api_of(region).get(CLAIMS, disk_id)
        return self._disk_of(region, claim) if claim else None

    def owned(self, region: str) -> list[Disk]:
        api = self._api_of(region)
        return [
            self._disk_of(region, each) for each in api.listed(api.path(CLAIMS), labelSelector=self._marking.selector())
        ]

    def attach(self, region: str, disk_id: str, machine_id: str) -> None:
        if not (pod := self._api_of(region).get("pods", machine_id)):
            raise Refused("its pod is gone")
        volumes = self._marking.own(pod)["spec"]["volumes"]
        if all(each.get("persistentVolumeClaim", {}).get("claimName") != disk_id for each in volumes):
            raise Refused("its pod was made with another claim")
        self._label(region, machine_id, disk_id, ATTACHED)

    def detach(self, region: str, disk_id: str, machine_id: str, *, force: bool) -> None:
        """It stays while the pod's job may still write to it. Force could take the label away, but not the disk."""
        pod = self._api_of(region).get("pods", machine_id)
        if pod and _turn_label(disk_id) in self._marking.own(pod)["metadata"]["labels"]:
            may_write = pods.is_past_gate(pod) and not pods.has_ended(pod)
            self._label(region, machine_id, disk_id, LEAVING if may_write else None)

    def delete(self, region: str, disk_id: str) -> None:
        api = self._api_of(region)
        if claim := api.get(CLAIMS, disk_id):
            if user := self._disk_of(region, self._marking.own(claim)).machine_id:
                raise Unsure(f"the pod {user} still has it")
            api.delete(CLAIMS, claim)

    def _label(self, region: str, pod_name: str, disk_id: str, value: str | None) -> None:
        api = self._api_of(region)
        with suppress(Missing):
            api.call("PATCH", api.path("pods", pod_name), {"metadata": {"labels": {_turn_label(disk_id): value}}})

    def _disk_of(self, region: str, claim: Thing) -> Disk:
        """One that is not bound counts as ready, since most storage classes wait for the first pod."""
        api, name = self._api_of(region), claim["metadata"]["name"]
        users = api.listed(api.path("pods"), labelSelector=f"{self._marking.selector()},{_turn_label(name)}")
        user = next(users, {}).get("metadata", {"name": "", "labels": {}})
        return Disk(
            id=name,
            zone=region,
            size=math.ceil(parse_quantity(claim["spec"]["resources"]["requests"]["storage"]) / GB),
            ready=not claim["metadata"].get("deletionTimestamp"),
            token=token_of(claim) if self._marking.owns(claim) else "",
            machine_id=user["name"],
            device=name if user["labels"].get(_turn_label(name)) == ATTACHED else "",
        )


def _turn_label(claim_name: str) -> str:
    """On the pod, so that an adopted claim stays untouched, and a pod that is gone holds nothing."""
    return f"moorage/claim-{hashlib.sha256(claim_name.encode()).hexdigest()[:32]}"
