"""Pods."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from moorage.api.offers.v1.kubernetes_pb2 import KubernetesSettings
from moorage.wire import pods
from moorage_clouds.contract import Kind, Launch, Machine, Reservation, State, Survey, Thing, Wish
from moorage_clouds.errors import Refused, SoldOut
from moorage_clouds.kubernetes import manifest, nodes, states
from moorage_clouds.kubernetes.api import Api
from moorage_clouds.kubernetes.marking import Marking, name_of, token_of

SCHEDULE_TIMEOUT = timedelta(minutes=2)
# A start that takes longer is worth a look at the pod's events.
USUAL_START = timedelta(seconds=10)


class Pods:
    def __init__(self, api_of: Callable[[str], Api], settings: KubernetesSettings, marking: Marking) -> None:
        self._api_of = api_of
        self._settings = settings
        self._marking = marking

    def locate(self, region: str, reservation: str) -> Reservation | None:
        return None

    def survey(self, wish: Wish) -> Survey:
        """A cluster is one zone."""
        manifest.check(wish.workload)
        self._selectors(wish)
        return Survey([wish.offer.region], user="", disk=wish.disk, groupable=False)

    def create(self, launch: Launch) -> Machine:
        api, name = self._api_of(launch.wish.offer.region), name_of(launch.token)
        if not (pod := api.get("pods", name)):
            spec = manifest.pod_spec(name, launch.wish, self._settings, self._selectors(launch.wish))
            metadata = self._marking.metadata(launch.token, launch.name, launch.tags)
            metadata["annotations"] |= {
                "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
                "karpenter.sh/do-not-disrupt": "true",
            }
            pod = api.create_once("pods", {"metadata": metadata, "spec": spec})
        return self._machine_of(self._marking.own(pod))

    def find(self, region: str, token: str, machine_id: str = "") -> Machine | None:
        api = self._api_of(region)
        if not (pod := api.get("pods", machine_id or name_of(token))) or not self._marking.owns(pod):
            return None
        machine, age = self._machine_of(pod), datetime.now(UTC) - pods.time_of(pod["metadata"]["creationTimestamp"])
        if machine.state == State.STARTING and not machine.reason and age > USUAL_START:
            return replace(machine, reason=_last_warning(api, pod))
        return machine

    def equip(self, region: str, token: str, machine_id: str) -> None:
        """A pod that runs has its address."""

    def start(self, region: str, machine_id: str) -> None:
        raise Refused("a pod that has ended cannot be started again")

    def things(self, region: str, token: str = "") -> list[Thing]:
        api = self._api_of(region)
        listed = api.listed(api.path("pods"), labelSelector=self._marking.selector(token))
        return [Thing(Kind.MACHINE, region, pod["metadata"]["name"], token_of(pod)) for pod in listed]

    def remove(self, thing: Thing) -> None:
        """Its secrets go with it. Without any grace, the cluster would forget a pod that its node still runs."""
        api = self._api_of(thing.region)
        if pod := api.get("pods", thing.id):
            api.delete("pods", self._marking.own(pod), gracePeriodSeconds=1)

    def _selectors(self, wish: Wish) -> list[dict[str, str]]:
        if selectors := nodes.selectors_for(self._api_of(wish.offer.region), wish.offer):
            return selectors
        raise SoldOut("the cluster no longer has such a node")

    def _machine_of(self, pod: pods.Pod) -> Machine:
        timeout = self._settings.schedule_timeout.ToTimedelta() or SCHEDULE_TIMEOUT
        return states.machine_of(pod, datetime.now(UTC), timeout)


def _last_warning(api: Api, pod: pods.Pod) -> str:
    """Only its events tell of a volume that does not attach, or a network that does not come up."""
    wanted = f"involvedObject.uid={pod['metadata']['uid']},type=Warning,reason!=FailedToRetrieveImagePullSecret"
    events = api.listed(api.path("events"), fieldSelector=f"{wanted},reason!=FailedScheduling")
    last = max(events, key=lambda event: event.get("lastTimestamp") or "", default={})
    return pods.brief(last.get("message", ""))
