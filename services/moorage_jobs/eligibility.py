"""Whether a job may use a host, whatever its size, and how it would be run there."""

from moorage.api.instances.v1.fleets_pb2 import Instance
from moorage.api.instances.v1.renting_pb2 import Needs
from moorage.api.instances.v1.spec_pb2 import RuntimePolicy
from moorage.api.instances.v1.states_pb2 import Contact, InstanceStatus
from moorage.api.jobs.v1.internal_pb2 import Shape
from moorage.api.jobs.v1.states_pb2 import Runtime
from moorage.wire.renting import excluding_key, rule_against


def is_open(host: Instance) -> bool:
    """Whether it takes new jobs just now."""
    is_taken = host.drained or host.order_id or host.status == InstanceStatus.terminating
    return host.contact == Contact.reachable and not is_taken


def is_bespoke(host: Instance) -> bool:
    """It was made for one job, which gets it through its order."""
    return host.rental.HasField("workload")


def needs_of(shape: Shape) -> Needs:
    return Needs(user=shape.user, privileged=shape.privileged, host_mounts=shape.host_mounts, own_user=shape.own_user)


def access_problem(shape: Shape, host: Instance) -> str:
    """Needs nothing of the host's hardware."""
    if host.admins_only and not shape.admin:
        return "is open to global admins only"
    if key := excluding_key_of(shape, host):
        return f"is ruled out by the run's `{key}`"
    reported, rule = (
        host.HasField("hardware"),
        rule_against(needs_of(shape), host.rules) if host.rules.ByteSize() else "",
    )
    problems = {
        "is being removed": host.status in (InstanceStatus.terminating, InstanceStatus.terminated),
        "could not be set up": host.problem and host.status == InstanceStatus.pending,
        "is not in a fleet with `placement: cluster`": shape.groups and not host.cluster,
        "has no address that its fleet's `network` or its `internal_ip` allows": (
            shape.groups and reported and not host.internal_ip
        ),
        f"is in a fleet {rule}": rule,
        f"has a replica on port {shape.port} already. Replicas that listen on `$PORT` can share a host": (
            host.id in shape.port_holders
        ),
    }
    return next((problem for problem, applies in problems.items() if applies), "")


def runtime_problem(shape: Shape, host: Instance) -> str:
    if not (problem := host.hardware.docker_problem):
        return ""
    if key := container_key(shape, host):
        return f"cannot run the container that `{key}` needs: {problem}"
    only_containers = host.rules.runtime == RuntimePolicy.RUNTIME_POLICY_CONTAINER
    return f"cannot run containers, and its fleet allows nothing else: {problem}" if only_containers else ""


def container_key(shape: Shape, host: Instance) -> str:
    """The key that makes the job need a container on this host."""
    if shape.container_key:
        return shape.container_key
    if shape.nvcc and not host.hardware.nvcc:
        return "nvcc"
    return "shm_size" if shape.resources.shm_size > host.hardware.shm_size else ""


def runtime_of(shape: Shape, host: Instance) -> Runtime.Enum.ValueType:
    if is_bespoke(host):
        return Runtime.pod
    policy, hardware = host.rules.runtime, host.hardware
    needed = container_key(shape, host) or policy == RuntimePolicy.RUNTIME_POLICY_CONTAINER
    preferred = policy == RuntimePolicy.RUNTIME_POLICY_UNSPECIFIED or (
        shape.optional_mounts and not host.rules.forbid_host_mounts
    )
    possible = not hardware.docker_problem and hardware.arch == "x86"  # the default image's
    return Runtime.container if needed or (preferred and possible) else Runtime.process


def excluding_key_of(shape: Shape, host: Instance) -> str:
    if shape.fleets and not {host.fleet, f"{host.project}/{host.fleet}"}.intersection(shape.fleets):
        return "fleets"
    if shape.instances and not any(
        each.name == host.name or each.hostname in host.hostnames for each in shape.instances
    ):
        return "instances"
    # Naming a fleet of spot machines says that they will do.
    if host.rental.offer.spot and not (shape.venue.spot_policy or shape.fleets or shape.instances):
        return "spot_policy"
    return excluding_key(shape.venue, host.backend, host.rental) if shape.venue.ByteSize() else ""
