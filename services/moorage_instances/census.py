"""Hosts, as Prometheus knows them."""

from collections import Counter
from datetime import datetime

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from sqlalchemy.orm import Session, lazyload

from moorage.api.instances.v1.states_pb2 import Contact, InstanceStatus
from moorage_instances import store
from moorage_instances.tables import Instance

_KEYS = ("project_name", "fleet_name", "fleet_id", "instance_name", "instance_id", "instance_type", "backend", "gpu")
_LABELS = [f"dstack_{key}" for key in _KEYS]
_STATES = ("pending", "provisioning", "idle", "busy", "terminating", "unreachable")


def count(session: Session, now: datetime) -> list[Metric]:
    age = CounterMetricFamily("dstack_instance_duration_seconds", "The host's age.", labels=_LABELS)
    price = GaugeMetricFamily("dstack_instance_price_dollars_per_hour", "What the host costs.", labels=_LABELS)
    gpus = GaugeMetricFamily("dstack_instance_gpu_count", "How many GPUs the host has.", labels=_LABELS)
    states, faulty = Counter[tuple[str, str, str]](), Counter[tuple[str, str]]()
    for host in session.scalars(store.LIVE.options(lazyload(Instance.holdings))):
        is_silent = host.contact > Contact.reachable and host.status != InstanceStatus.terminating
        state = "unreachable" if is_silent else InstanceStatus.Enum.Name(host.status)
        states[host.project, host.fleet.name, state] += 1
        found = host.hardware.gpus if host.hardware else ()
        faulty[host.project, host.fleet.name] += sum(bool(gpu.problem) for gpu in found)
        if host.charge and not host.charge.ended:
            kind, model = "", found[0].name if found else ""
            if host.machine:
                kind, model = host.machine.rental.offer.instance_type, host.machine.rental.offer.gpu.name
            labels = host.project, host.fleet.name, host.fleet_id, host.name, host.id, kind, host.backend, model
            age.add_metric(labels, max(0, (now - host.created_at).total_seconds()))
            price.add_metric(labels, host.charge.price)
            gpus.add_metric(labels, host.charge.gpus)
    hosts = GaugeMetricFamily("moorage_hosts", "Hosts in each state.", labels=["project", "fleet", "state"])
    broken = GaugeMetricFamily("moorage_faulty_gpus", "GPUs with a fatal error.", labels=["project", "fleet"])
    for fleet, amount in faulty.items():
        broken.add_metric(fleet, amount)
        for state in _STATES:
            hosts.add_metric((*fleet, state), states[*fleet, state])
    return [age, price, gpus, hosts, broken]
