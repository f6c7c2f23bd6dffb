"""Rules out VMs that the region's quotas have no room for. Newer families have quotas that only a launch meets."""

from google.cloud import compute_v1

from moorage.api.offers.v1.offers_pb2 import Offer
from moorage_clouds.errors import NoQuota
from moorage_clouds.gcp.families import family_of

_CPU_METRICS = {"e2": "CPUS", "n1": "CPUS", "n2": "N2_CPUS", "m1": "M1_CPUS"}


def check(region: compute_v1.Region, offer: Offer) -> None:
    quotas = {quota.metric: quota for quota in region.quotas}
    needs = [(_CPU_METRICS.get(family_of(offer.instance_type), ""), "PREEMPTIBLE_CPUS", offer.cpus)]
    if offer.gpu.count:
        model = "A100_80GB" if offer.instance_type.startswith("a2-ultragpu-") else offer.gpu.name.upper()
        needs.append((f"NVIDIA_{model}_GPUS", f"PREEMPTIBLE_NVIDIA_{model}_GPUS", offer.gpu.count))
    for metric, spot_metric, needed in needs:
        quota, for_spot = quotas.get(metric), quotas.get(spot_metric)
        if quota and offer.spot and for_spot and for_spot.limit:  # until it is granted, spot counts as the rest does
            quota = for_spot
        if quota and 0 <= quota.limit < quota.usage + needed:
            raise NoQuota(
                f"the quota {quota.metric} in {region.name} is {quota.limit:g}, of which {quota.usage:g} are in use, "
                f"and {offer.instance_type} needs {needed}"
            )
