"""Hosts in words."""

from collections import Counter
from collections.abc import Iterator, Sequence

from moorage.api.instances.v1.fleets_pb2 import Instance
from moorage.api.instances.v1.states_pb2 import Contact, InstanceStatus
from moorage.cli.output import Cell, Styled, print_table, say
from moorage.units import capitalized, count_of, dollars, format_gb


def show_hosts(hosts: Sequence[Instance], *, verbose: bool = False, err: bool = False) -> None:
    header: tuple[str, ...] = ("HOST", "ADDRESS", "STATUS", "BLOCKS IN USE", "HARDWARE", "CONTAINERS")
    more = ("NODE ADDRESS", "AGENT", "STARTED BY", "LINK", "FOLDER") * verbose
    rows = [_row(host, verbose) for host in hosts]
    if any(host.HasField("rental") or host.price for host in hosts):
        header = (*header[:3], "RENTED AS", "PRICE", *header[3:])
        rows = [[*row[:3], *_rental(host, verbose), *row[3:]] for row, host in zip(rows, hosts, strict=True)]
    print_table(rows, (*header, *more), err=err)
    for host in hosts:
        for problem in _problems(host):
            say(f"`{host.name}`: {capitalized(problem)}.", "yellow")


def _problems(host: Instance) -> Iterator[str]:
    hardware = host.hardware
    if host.status == InstanceStatus.terminating:
        yield host.status_message
        yield from [host.problem] * bool(host.problem and host.HasField("rental"))
    elif host.contact != Contact.reachable:
        yield host.problem or host.status_message
    if host.caution:
        yield host.caution
    if hardware.gpu_problem:
        yield hardware.gpu_problem
    for index, gpu in enumerate(hardware.gpus):
        if gpu.problem:
            yield f"GPU {index} {gpu.problem}, and takes no new job"
    if host.setup.release and not host.setup.started_by:
        yield "It has neither systemd nor cron, so after a reboot its agent waits for the server's SSH to start it"


def _status(host: Instance) -> Styled:
    if host.contact > Contact.reachable:
        return Styled(Contact.Enum.Name(host.contact), "red")
    if host.problem and host.status == InstanceStatus.pending:
        return Styled("failing", "red")
    return Styled(InstanceStatus.Enum.Name(host.status) + ", drained" * host.drained, "yellow" * host.drained)


def _rental(host: Instance, verbose: bool) -> tuple[str, str]:
    if not host.HasField("rental"):
        return "", dollars(host.price) if host.price else ""
    offer = host.rental.offer
    words = [offer.backend, host.rental.zone, offer.instance_type, "spot" * offer.spot, host.machine_id * verbose]
    return " ".join(filter(None, words)), dollars(offer.price)


def _row(host: Instance, verbose: bool) -> list[Cell]:
    hardware, setup = host.hardware, host.setup
    row: list[Cell] = [host.name, next(iter(host.hostnames), ""), _status(host)]
    if not host.HasField("hardware"):
        return row
    used = sum(len(allocation.blocks) for allocation in host.allocations)
    models = Counter(f"{gpu.name} {format_gb(gpu.memory)}" for gpu in hardware.gpus)
    parts = [count_of(hardware.cpus, "CPU"), format_gb(hardware.memory)]
    parts += [f"{count} x {model}" for model, count in models.items()]
    containers = f"no: {hardware.docker_problem}" if hardware.docker_problem else "yes"
    row += [f"{used} of {host.blocks}", ", ".join(parts), containers]
    link = "reverse forward" if setup.forwarded else "direct"
    return row + [host.internal_ip, setup.release, setup.started_by, link, setup.folder] * verbose
