"""The entry point. It is loaded by servers that have no cluster, so it leaves the client library alone."""

import re
from collections.abc import Collection, Iterator

from moorage.api.offers.v1.backends_pb2 import BackendSpec
from moorage.api.offers.v1.offers_pb2 import Capability, Offer
from moorage.errors import Violation
from moorage_clouds.contract import Cluster, ContainerProvider, Owner

MAX_KUBECONFIG = 1 << 20
MAX_TOLERATIONS = 64
SCHEDULE_SECONDS = range(1, 8 * 60 + 1)  # within the ten minutes that any machine has to come up
EFFECTS = ("", "NoSchedule", "PreferNoSchedule", "NoExecute")

_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_NAME = r"[A-Za-z0-9]([A-Za-z0-9._-]{0,61}[A-Za-z0-9])?"
_TAINT_KEY = re.compile(rf"([a-z0-9.-]{{1,253}}/)?{_NAME}")
_WORD = re.compile(r"[!-~]{1,255}")


class KubernetesProvider:
    notice = None
    agent = "moorage_agent.pods"

    def violations(self, spec: BackendSpec) -> list[Violation]:
        return [Violation(*problem) for problem in _problems(spec)]

    def rents(self, spec: BackendSpec, machine: Offer) -> bool:
        return True

    def lacks(self, instance_type: str) -> Collection[Capability.ValueType]:
        return (Capability.CAPABILITY_WHOLE_MACHINES,)

    def disk_price(self, region: str) -> float:
        return 0

    def connect(self, spec: BackendSpec, owner: Owner) -> Cluster:
        from moorage_clouds.kubernetes.cloud import KubernetesCloud

        return KubernetesCloud(spec, owner)


def _problems(spec: BackendSpec) -> Iterator[tuple[str, str]]:
    settings, credentials = spec.kubernetes, spec.credentials
    if not (credentials.kubeconfig or credentials.from_environment):
        yield "credentials", "must be a kubeconfig, or come from the environment"
    if len(credentials.kubeconfig) > MAX_KUBECONFIG:
        yield "credentials.kubeconfig", "must be under 1MB"
    for index, region in enumerate(spec.regions):
        if not _WORD.fullmatch(region):
            yield f"regions[{index}]", "must be the name of a context, without spaces"
    if settings.namespace and not _NAMESPACE.fullmatch(settings.namespace):
        yield "kubernetes.namespace", "must be up to 63 lower-case letters, digits and dashes"
    if settings.helper_image and not _WORD.fullmatch(settings.helper_image):
        yield "kubernetes.helper_image", "must be the name of an image"
    if settings.HasField("schedule_timeout") and settings.schedule_timeout.seconds not in SCHEDULE_SECONDS:
        yield "kubernetes.schedule_timeout", "must be from 1s to 8m"
    if len(settings.tolerations) > MAX_TOLERATIONS:
        yield "kubernetes.tolerations", f"may have at most {MAX_TOLERATIONS} entries"
    for index, each in enumerate(settings.tolerations[:MAX_TOLERATIONS]):
        if not _TAINT_KEY.fullmatch(each.key):
            yield f"kubernetes.tolerations[{index}].key", "must be the key of a taint"
        if each.value and not re.fullmatch(_NAME, each.value):
            yield f"kubernetes.tolerations[{index}].value", "must be up to 63 letters, digits and `._-`"
        if each.effect not in EFFECTS:
            yield f"kubernetes.tolerations[{index}].effect", f"must be one of {', '.join(EFFECTS[1:])}"


KUBERNETES: ContainerProvider = KubernetesProvider()
