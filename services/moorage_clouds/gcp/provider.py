"""The entry point. It is loaded by servers that never rent, so it leaves Google's libraries alone."""

from collections.abc import Collection

from moorage.api.offers.v1.backends_pb2 import BackendSpec
from moorage.api.offers.v1.offers_pb2 import Capability, Offer
from moorage.errors import Violation
from moorage_clouds.contract import Cloud, Notice, Owner, Provider
from moorage_clouds.gcp import families, validation

# The catalog has no prices of disks, and GCP's price list is an API of its own.
_USUAL_BALANCED_PRICE = 0.12
_BALANCED_PRICES = {
    **dict.fromkeys(("asia-east1", "europe-west1", "us-central1", "us-east1", "us-east5", "us-west1"), 0.10),
    **dict.fromkeys(("asia-southeast1", "europe-north1", "europe-west4", "us-east4", "us-west4"), 0.11),
    **dict.fromkeys(("asia-northeast1", "asia-northeast3", "europe-west6"), 0.13),
    "southamerica-east1": 0.15,
}


class GcpProvider:
    notice = Notice("gce", "169.254.169.254", "GCE_METADATA_HOST")

    def violations(self, spec: BackendSpec) -> list[Violation]:
        return validation.violations(spec)

    def rents(self, spec: BackendSpec, machine: Offer) -> bool:
        return spec.gcp.tpu if families.is_tpu(machine.instance_type.lower()) else families.is_known_vm(machine)

    def lacks(self, instance_type: str) -> Collection[Capability.ValueType]:
        abilities = {
            Capability.CAPABILITY_VOLUMES: not families.has_only_hyperdisks(instance_type),
            Capability.CAPABILITY_RESERVATION: not families.is_tpu(instance_type),
            Capability.CAPABILITY_PLACEMENT_GROUP: families.is_groupable(instance_type),
        }
        return [capability for capability, is_able in abilities.items() if not is_able]

    def disk_price(self, region: str) -> float:
        return _BALANCED_PRICES.get(region, _USUAL_BALANCED_PRICE)

    def connect(self, spec: BackendSpec, owner: Owner) -> Cloud:
        from moorage_clouds.gcp.cloud import GcpCloud

        return GcpCloud(spec, owner)


GCP: Provider = GcpProvider()
