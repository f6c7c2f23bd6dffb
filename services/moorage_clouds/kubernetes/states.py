"""A pod as a machine of the contract."""

from datetime import datetime, timedelta

from moorage.units import format_duration
from moorage.wire import pods
from moorage.wire.pods import GATE, Pod
from moorage_clouds.contract import Cause, Machine, State


def machine_of(pod: Pod, now: datetime, schedule_timeout: timedelta) -> Machine:
    """Once past its gate it counts as running until it is deleted: its agent says how the job has ended."""
    name, status, gate = pod["metadata"]["name"], pod["status"], pods.state_of(pod, GATE)
    address, disruption = status.get("podIP", ""), pods.disruption_of(pod)
    cause = Cause.INTERRUPTED if disruption else Cause.OTHER
    if pod["metadata"].get("deletionTimestamp"):
        reason = "its node has not confirmed the pod's end" if pods.is_stranded(pod, now) else disruption
        return Machine(name, State.ENDING, address, address, cause, reason)
    if pods.is_past_gate(pod):
        return Machine(name, State.RUNNING, address or name, address or name)  # an ended pod may lose its address
    if disruption:
        return Machine(name, State.STOPPED, cause=cause, reason=disruption)
    if "terminated" in gate:
        return Machine(name, State.STOPPED, reason="its first container failed. Is `helper_image` a static BusyBox?")
    if pods.has_ended(pod):
        return Machine(name, State.STOPPED, reason=f"its node refused it: {pods.brief(status.get('message', ''))}")
    if obstacle := pods.obstacle_of(pod, GATE, now):
        return Machine(name, State.STOPPED, reason=f"its node {obstacle}. See `helper_image`")
    if "running" in gate and address:
        return Machine(name, State.RUNNING, address, address)
    if pod["spec"].get("nodeName"):
        return Machine(name, State.STARTING)
    why = _why_unplaced(pod)
    if now - pods.time_of(pod["metadata"]["creationTimestamp"]) < schedule_timeout:
        return Machine(name, State.STARTING, reason=f"no node can take it yet: {why}" * bool(why))
    reason = f"no node took it within {format_duration(schedule_timeout)}" + f": {why}" * bool(why)
    return Machine(name, State.STOPPED, cause=Cause.SOLD_OUT, reason=reason)


def _why_unplaced(pod: Pod) -> str:
    """Without the scheduler's further sentences, which are about what it tried next."""
    message = pods.condition_of(pod, "PodScheduled").get("message", "")
    why = pods.brief(message.partition(". ")[0])
    return why + ". Check its volumes' `storage_class_name`" * ("PersistentVolumeClaims" in why)
