"""`volume` and its commands, and what `apply` does with a volume."""

import time
from collections.abc import Sequence
from contextlib import suppress

import click

from moorage.api.volumes.v1.states_pb2 import Attachment, VolumeStatus
from moorage.api.volumes.v1.volumes_pb2 import ListVolumesResponse, Volume, VolumeSpec
from moorage.cli import describe, options
from moorage.cli.output import Cell, Styled, print_facts, print_json, print_table, progress, say
from moorage.cli.plan import show_policy_changes
from moorage.errors import NotFound
from moorage.sdk.client import Client
from moorage.units import format_duration, format_gb
from moorage.wire.backends import OWN_HOSTS

POLL = 0.25
DELETION_PATIENCE = 60


@options.listing_group
def volume() -> None:
    """List and delete storage that outlives runs. `moorage apply` makes a volume."""


@volume.command("list")
@options.as_json
@options.project
def list_volumes(as_json: bool, project: str | None) -> None:
    """List every volume, and who uses it."""
    volumes = list(options.connect(project).volumes)
    if as_json:
        print_json(ListVolumesResponse(volumes=volumes))
    elif volumes:
        _show(volumes)
    else:
        say("No volumes yet. `moorage apply -f FILE` makes one.")


@volume.command()
@click.argument("name", metavar="VOLUME")
@options.as_json
@options.project
def get(name: str, as_json: bool, project: str | None) -> None:
    """Show one volume."""
    found = options.connect(project).volumes.get(name)
    if as_json:
        print_json(found)
    else:
        _show([found])


@volume.command()
@click.argument("names", metavar="VOLUME...", nargs=-1, required=True)
@options.yes
@options.project
def delete(names: tuple[str, ...], yes: bool, project: str | None) -> None:
    """Delete volumes and their data. An adopted disk is only forgotten."""
    delete_volumes(options.connect(project), names, yes=yes)


def apply_volume(client: Client, given: VolumeSpec, *, yes: bool, detach: bool, as_json: bool) -> bool:
    """Returns whether it has not failed."""
    plan, exists = client.volumes.plan(given), False
    spec = plan.effective_spec
    with suppress(NotFound):
        exists = bool(spec.name) and client.volumes.get(spec.name).status != VolumeStatus.failed
    limit = spec.auto_cleanup_duration.ToTimedelta()
    facts = {
        "Volume": spec.name or "(a generated name)",
        "Project": client.project,
        "Place": f"{spec.backend} {spec.availability_zone or spec.region}".strip(),
        "Size": format_gb(spec.size) if spec.size else "",
        "Adopts": spec.volume_id,
        "Cleanup": f"after {format_duration(limit)} without use" if limit else "",
    }
    print_facts(facts, err=True)
    say("")
    show_policy_changes(plan.policy_changes)
    if not yes:
        options.confirm("Update the volume?" if exists else "Make the volume?", default=True)
    applied = client.volumes.apply(given)
    with progress() as show:
        while not detach and applied.status == VolumeStatus.submitted:
            show(applied.status_message)
            time.sleep(POLL)
            applied = client.volumes.get(applied.id)
    if as_json:
        print_json(applied)
    if has_failed := applied.status == VolumeStatus.failed:
        say(f"The volume `{applied.name}` failed. {applied.status_message}.", "red")
    else:
        say(f"The volume `{applied.name}` is {VolumeStatus.Enum.Name(applied.status)}: {_place(applied)}.")
    return not has_failed


def delete_volumes(client: Client, names: Sequence[str], *, yes: bool) -> None:
    volumes = list(map(client.volumes.get, names))
    if not yes:
        fates = (
            f"`{each.name}`" + (", whose disk stays" if each.spec.volume_id else " and its data") for each in volumes
        )
        options.confirm(f"Delete the volume {'; '.join(fates)}?")
    deadline = time.monotonic() + DELETION_PATIENCE
    for listed in [client.volumes.delete(each.id) for each in volumes]:
        with progress() as show:
            while (
                now := client.volumes.get(listed.id)
            ).status != VolumeStatus.terminated and time.monotonic() < deadline:
                show(
                    f"Deleting `{now.name}`"
                    + f", once it has left `{now.instance}`" * (now.attachment == Attachment.detaching)
                )
                time.sleep(POLL)
        if now.status == VolumeStatus.terminated:
            say(f"`{now.name}`: {now.status_message}.")
        else:
            say(f"`{now.name}` is not gone yet, and the server goes on. {now.status_message}.", "yellow")


def _show(volumes: Sequence[Volume]) -> None:
    print_table(map(_row, volumes), ("VOLUME", "STATUS", "PLACE", "SIZE", "DISK", "USE"))
    for each in volumes:
        if each.status_message != "Ready":
            say(f"`{each.name}`: {each.status_message}.", "yellow")


def _place(each: Volume) -> str:
    if each.spec.backend not in OWN_HOSTS:
        return f"{each.spec.backend} {each.zone or each.spec.region}"
    return f"a folder on {each.instance or f'the first {each.spec.backend} host that mounts it'}"


def _row(each: Volume) -> list[Cell]:
    status = Styled(VolumeStatus.Enum.Name(each.status), "red" * (each.status == VolumeStatus.failed))
    use = ", ".join(dict.fromkeys(use.run for use in each.uses if not use.released))
    if each.attachment == Attachment.detaching:
        use = f"detaching from {each.instance}" + f", for {use}" * bool(use)
    elif not use and each.HasField("unused_time"):
        use = f"none since {describe.ago(each.unused_time)}"
    disk = each.disk_id + " (adopted)" * bool(each.spec.volume_id) if each.disk_id else each.id * bool(each.instance)
    return [each.name, status, _place(each), format_gb(each.size) if each.size else "", disk, use]
