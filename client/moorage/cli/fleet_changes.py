"""Applies and deletes fleets, and follows their hosts meanwhile."""

import time
from collections.abc import Sequence

from moorage.api.instances.v1.fleets_pb2 import Fleet, FleetPlan, Instance
from moorage.api.instances.v1.spec_pb2 import FleetSpec
from moorage.api.instances.v1.states_pb2 import Contact, FleetStatus, InstanceStatus
from moorage.cli import describe, offer_tables, options
from moorage.cli.host_tables import show_hosts
from moorage.cli.output import print_facts, print_json, progress, say
from moorage.cli.plan import show_policy_changes
from moorage.sdk.client import Client
from moorage.units import count_of, dollars

POLL = 0.25


def apply_fleet(
    client: Client, spec: FleetSpec, max_offers: int, verbose: bool, *, yes: bool, detach: bool, as_json: bool
) -> bool:
    """Returns whether no host is failing."""
    plan = client.fleets.plan(spec, max_offers=max_offers)
    _show_plan(client.project, plan.effective_spec, plan)
    show_policy_changes(plan.policy_changes)
    if plan.offers.sources:
        offer_tables.show_offers(plan.offers, verbose, err=True, outlook="They are tried in this order.")
        say("")
    elif plan.HasField("offers"):
        say("No backend that it may use has credentials, so it can rent nothing. See `moorage backend`.\n", "yellow")
    if not yes:
        options.confirm("Update the fleet?" if plan.exists else "Make the fleet?", default=not plan.removed)
    fleet = client.fleets.apply(spec)
    say(f"Applied the fleet `{fleet.name}`.")
    if as_json:
        print_json(fleet)
    if spec.HasField("renting"):
        try:
            return detach or _await_rentals(client, fleet)
        except KeyboardInterrupt:
            say(f"\nThe server goes on renting. `moorage fleet delete {fleet.name}` ends that.", "yellow")
            raise
    if not spec.hosts and not fleet.instances:
        say(f"It has no hosts. `moorage fleet invite {fleet.name}` lets one join.")
    if detach or not fleet.instances:
        return True
    fleet = _await_hosts(client, fleet)
    show_hosts(fleet.instances, err=True)
    if failing := [host for host in _absent(fleet) if host.problem]:
        say(f"{len(failing)} of {count_of(len(spec.hosts), 'host')} failed. Apply again to retry at once.", "red")
    return not failing


def delete_fleets(client: Client, names: Sequence[str], *, yes: bool, force: bool = False) -> None:
    fleets = list(map(client.fleets.get, names))
    hosts = [host for fleet in fleets for host in fleet.instances]
    if not yes:
        listing = ", ".join(f"`{fleet.name}`" for fleet in fleets)
        options.confirm(f"Delete the fleet {listing}, with {count_of(len(hosts), 'host')}?{_of_jobs(hosts, force)}")
    for fleet in fleets:
        client.fleets.delete(fleet.id, force=force)
    if _await_removal(client, hosts, force):
        for fleet in fleets:
            while client.fleets.get(fleet.id).status != FleetStatus.terminated:
                time.sleep(POLL)
            say(f"Deleted the fleet `{fleet.name}`.")


def delete_hosts(client: Client, names: Sequence[str], *, yes: bool, force: bool) -> None:
    hosts = list(map(client.fleets.host, names))
    if not yes:
        options.confirm(f"Remove {', '.join(f'`{host.name}`' for host in hosts)}?{_of_jobs(hosts, force)}")
    for host in hosts:
        client.fleets.delete_host(host.id, force=force)
    _await_removal(client, hosts, force)


def _show_plan(project: str, spec: FleetSpec, plan: FleetPlan) -> None:
    renting = spec.renting
    facts = {
        "Fleet": spec.name or "(a generated name)",
        "Project": project,
        "Resources": describe.requirements(renting.resources) if spec.HasField("renting") else "",
        "Limited to": describe.venue(renting.venue),
        "Nodes": f"{renting.min}..{renting.max if renting.HasField('max') else ''}" if spec.HasField("renting") else "",
        "Price": f"{dollars(spec.price)} an hour for each host" if spec.price else "",
        "Rent now": count_of(plan.to_rent, "machine") if plan.to_rent else "",
        "Add": ", ".join(plan.added),
        "Keep": ", ".join(map(_label, plan.kept)),
        "Remove": ", ".join(_label(host) + " (once its jobs end)" * bool(host.allocations) for host in plan.removed),
    }
    print_facts(facts, err=True)
    say("")


def _label(host: Instance) -> str:
    return host.name if host.HasField("rental") else host.hostnames[0]


def _await_rentals(client: Client, fleet: Fleet) -> bool:
    told: dict[str, int] = {}
    with progress() as show:
        while True:
            for order in fleet.orders:
                for step in order.steps[told.get(order.id, 0) :]:
                    show(step, lasting=True)
                told[order.id] = len(order.steps)
            if not fleet.filling:
                break
            time.sleep(POLL)
            fleet = client.fleets.get(fleet.id)
    if fleet.instances:
        show_hosts(fleet.instances, err=True)
    elif not fleet.problem:
        say("It has no machines yet. Runs rent them as they need them.")
    if fleet.problem:
        again = "Apply it again to retry"
        if any(order.over_limit for order in fleet.orders):
            again = "The server rents the rest once there is room"
        elif fleet.spec.renting.min or fleet.spec.renting.HasField("retry_duration"):
            again = "The server tries again"
        say(f"It could not rent all of its machines: {fleet.problem}. {again}.", "red")
    return not fleet.problem


def _absent(fleet: Fleet) -> list[Instance]:
    """Those that the server is to bring up. One that joined must return by itself."""
    listed = {host.login.hostname for host in fleet.spec.hosts}
    staying = (host for host in fleet.instances if host.status != InstanceStatus.terminating)
    return [host for host in staying if host.hostnames[0] in listed and host.contact != Contact.reachable]


def _await_hosts(client: Client, fleet: Fleet) -> Fleet:
    with progress() as show:
        while waiting := [host for host in _absent(fleet) if not host.problem]:
            show(f"Setting up {count_of(len(waiting), 'host')}: `{waiting[0].name}`: {waiting[0].status_message}")
            time.sleep(POLL)
            fleet = client.fleets.get(fleet.id)
    return fleet


def _of_jobs(hosts: Sequence[Instance], force: bool) -> str:
    if not (jobs := sum(len(host.allocations) for host in hosts)):
        return ""
    return f" {count_of(jobs, 'job')} there will {'be killed' if force else 'run to the end first'}."


def _await_removal(client: Client, hosts: Sequence[Instance], force: bool) -> bool:
    """Returns whether all are gone. It does not wait for jobs, or for a host that is silent."""
    all_gone = True
    for listed in hosts:
        with progress() as show:
            while (host := client.fleets.host(listed.id)).status != InstanceStatus.terminated:
                is_rented = host.HasField("rental")
                if not force and (host.allocations or (host.contact == Contact.unreachable and not is_rented)):
                    break
                show(
                    f"Terminating `{host.name}`{f'. {host.problem}' * bool(host.problem)}"
                    if is_rented
                    else f"Cleaning `{host.name}`"
                )
                time.sleep(POLL)
        if host.status == InstanceStatus.terminated:
            say(f"`{host.name}`: {'Terminated' if host.HasField('rental') else host.status_message}.")
        else:
            all_gone, until = False, "its jobs have ended" if host.allocations else "it returns or is given up"
            say(f"`{host.name}` takes no new job, and goes once {until}. --force does not wait.", "yellow")
    return all_gone
