"""`stats` and `rollback`, and what other commands show of a service."""

import time
from collections.abc import Container
from contextlib import suppress

import click

from moorage.api.jobs.v1.runs_pb2 import Run, RunPlan
from moorage.api.jobs.v1.states_pb2 import ReplicaPhase
from moorage.api.proxy.v1.traffic_pb2 import Traffic, Window
from moorage.cli import describe, options
from moorage.cli.output import Cell, Styled, print_facts, print_json, print_table, progress, say
from moorage.errors import FailedPrecondition, NotFound
from moorage.sdk.client import FINAL_STATUSES, Client
from moorage.units import format_duration


@click.command()
@options.run_argument("name")
@click.option("-w", "--watch", is_flag=True, help="Keep the table up to date.")
@options.as_json
@options.project
def stats(name: str, watch: bool, as_json: bool, project: str | None) -> None:
    """Show a service's requests, their latency, and how many are under way."""
    client = options.connect(project)
    run = client.get(name)
    if not run.HasField("deployment") or run.status in FINAL_STATUSES:
        raise FailedPrecondition(f"`{run.name}` is not a live service.")
    while True:
        traffic = client.services.traffic(run.id)
        if as_json:
            print_json(traffic)
        else:
            if watch:
                click.clear()
            print_table(map(_window_row, traffic.windows), ("LAST", "REQUESTS", "RPS", "AT ONCE", "P50", "P95", "P99"))
            waiting = f", {traffic.waiting} of them waiting for a replica" * bool(traffic.waiting)
            click.echo(f"\nIn flight now: {traffic.in_flight}{waiting}.")
        if not watch:
            return
        time.sleep(options.WATCH_INTERVAL)


@click.command()
@options.run_argument("name")
@click.option("--to", type=click.IntRange(1, (1 << 31) - 1), metavar="VERSION", help="Another earlier version.")
@click.option("-d", "--detach", is_flag=True, help="Return without waiting for the rollout.")
@options.yes
@options.project
def rollback(name: str, to: int | None, detach: bool, yes: bool, project: str | None) -> None:
    """Return a service to its previous version, leaving out any that never got ready."""
    client = options.connect(project)
    run = client.get(name)
    if not yes and run.HasField("deployment"):
        options.confirm(f"Roll `{run.name}` back from version {run.deployment.version}?", default=True)
    run = client.services.roll_back(run.id, version=to or 0)
    changes = (change.message for change in reversed(client.explain(run.id).history))
    say(f"{next((each for each in changes if 'returned to' in each), 'Rolled back')}.")
    if not detach:
        click.get_current_context().exit(int(not await_rollout(client, run).deployment.settled))


def await_rollout(client: Client, run: Run) -> Run:
    """Until it has settled, stalled or ended."""
    with progress() as show:
        for now in client.watch(run.id):
            if now.deployment.settled or now.deployment.stalled:
                break
            show(now.status_message)
    if now.deployment.settled:
        client.services.routed_traffic(now.id)
    say(*(Styled(f"{now.status_message}.", "red") if now.deployment.stalled else describe.headline(now)))
    if now.deployment.stalled and (
        failed := [each for each in now.deployment.replicas if each.phase > ReplicaPhase.serving]
    ):
        say(f"`moorage logs {now.name} --replica {failed[-1].number}` has its output.")
    return now


def show_changes(plan: RunPlan) -> None:
    rows = (
        (
            change.field.removeprefix("service.").removeprefix("ingress."),
            Styled(change.before, "red"),
            Styled(change.after, "green"),
        )
        for change in plan.changes
    )
    if plan.changes:
        print_table(rows, ("CHANGE", "FROM", "TO"), err=True)
        say("\nIts replicas are replaced one by one.\n" if plan.rolls else "\nIts replicas stay as they are.\n")


def announce(client: Client, run: Run) -> None:
    with suppress(NotFound):  # it has ended already
        traffic = client.services.routed_traffic(run.id)
        print_facts(address_facts(run, traffic), err=True)


def address_facts(run: Run, traffic: Traffic) -> dict[str, Cell]:
    ingress = run.spec.service.ingress
    return {
        "URL": "\n".join(traffic.urls),
        "Model": "\n".join(f"{ingress.model.name} at {url}" for url in traffic.model_urls),
        "Access": "open to all" if ingress.public else 'with the header "Authorization: Bearer $(moorage token)"',
        "Problem": Styled(traffic.problem, "yellow") if traffic.problem else "",
    }


def show_service(client: Client, run: Run) -> None:
    traffic = Traffic() if run.termination_reason else client.services.traffic_if_known(run.id)
    facts: dict[str, Cell] = {
        "Name": run.name,
        "Id": run.id,
        "Status": describe.status(run.status),
        "Message": run.status_message,
        "Version": str(run.deployment.version),
        "Replicas": describe.replicas(run.spec),
        **(address_facts(run, traffic) if traffic.urls else {}),
        "User": run.user,
        "Submitted": describe.local_time(run.submit_time),
        "Price": describe.price(run),
        "Image": run.spec.image,
        "Volumes": describe.volumes(run.spec),
        "Commands": "\n".join(run.spec.commands),
    }
    print_facts(facts)
    show_replicas(run, traffic.tunnelled_replicas)


def show_replicas(run: Run, tunnelled: Container[int] = ()) -> None:
    rows = (
        (
            str(each.number) + f" ({each.group})" * bool(each.group),
            str(each.version),
            ReplicaPhase.Enum.Name(each.phase),
            each.instance + f":{each.port}" * bool(each.port),
            each.message + ", through a tunnel" * (each.number in tunnelled),
        )
        for each in run.deployment.replicas
    )
    if run.deployment.replicas:
        click.echo()
        print_table(rows, ("REPLICA", "VERSION", "PHASE", "HOST", "MESSAGE"))


def _window_row(window: Window) -> list[Cell]:
    latency = window.latency
    times = (_milliseconds(each) * window.HasField("latency") for each in (latency.p50, latency.p95, latency.p99))
    span = format_duration(window.length.ToTimedelta())
    return [span, f"{window.requests:,}", f"{window.rps:,.2f}", f"{window.concurrency:,.1f}", *times]


def _milliseconds(value: float) -> str:
    return f"{value:.0f} ms" if value < 1000 else f"{value / 1000:.1f} s"
