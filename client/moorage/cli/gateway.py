"""`gateway` and its commands, and what `apply` does with a gateway."""

import pkgutil
from collections.abc import Sequence
from contextlib import suppress

import click

from moorage.api.proxy.v1.gateways_pb2 import Gateway, GatewaySpec, ListGatewaysResponse
from moorage.cli import describe, options
from moorage.cli.output import Cell, Styled, print_facts, print_json, print_table, say
from moorage.cli.plan import show_policy_changes
from moorage.errors import InvalidArgument, NotFound
from moorage.sdk.client import Client
from moorage.wire.gateway_rules import DEFAULT_NAME, domain_of

_KEYS = {"spec.supplied.chain": "certificate.path", "spec.supplied.private_key": "certificate.key_path"}
_name = click.argument("name", metavar="GATEWAY")


@options.listing_group
def gateway() -> None:
    """List and change the domains of services. `moorage apply` makes a gateway."""


gateway.add_command(pkgutil.resolve_name("moorage_server.host_commands:join_gateway"), "join")


@gateway.command("list")
@options.as_json
@options.project
def list_gateways(as_json: bool, project: str | None) -> None:
    """List every gateway."""
    gateways = list(options.connect(project).gateways)
    if as_json:
        print_json(ListGatewaysResponse(gateways=gateways))
    elif gateways:
        _show(gateways)
    else:
        say("No gateways yet. `moorage apply -f FILE` makes one.")


@gateway.command()
@_name
@options.as_json
@options.project
def get(name: str, as_json: bool, project: str | None) -> None:
    """Show one gateway, with its certificates and the Envoys that were invited to it."""
    found = options.connect(project).gateways.get(name)
    if as_json:
        print_json(found)
        return
    _show([found])
    certificates = [
        (
            each.hostname,
            describe.local_time(each.expire_time) * each.HasField("expire_time"),
            Styled(each.problem, "yellow"),
        )
        for each in found.certificates
    ]
    envoys = [(each.id, describe.ago(each.create_time), ", ".join(each.connected) or "none") for each in found.envoys]
    tables: dict[tuple[str, ...], Sequence[Sequence[Cell]]] = {
        ("CERTIFICATE", "EXPIRES", "PROBLEM"): certificates,
        ("ENVOY", "INVITED", "CONNECTED"): envoys,
    }
    for header, rows in tables.items():
        if rows:
            click.echo()
            print_table(rows, header)


@gateway.command()
@_name
@click.option("--set-default", is_flag=True, help="Make it the project's default.")
@click.option("--domain", metavar="DOMAIN", help="Its new domain.")
@options.project
def update(name: str, set_default: bool, domain: str | None, project: str | None) -> None:
    """Change a gateway without its file."""
    if not set_default and domain is None:
        raise click.UsageError("Give --set-default or --domain.")
    client = options.connect(project)
    spec = client.gateways.get(name).spec
    spec.default, spec.domain = spec.default or set_default, spec.domain if domain is None else domain
    _show([_apply(client, spec)])


@gateway.command()
@click.argument("names", metavar="GATEWAY...", nargs=-1, required=True)
@options.yes
@options.project
def delete(names: tuple[str, ...], yes: bool, project: str | None) -> None:
    """Delete gateways. Their services stay at their paths."""
    delete_gateways(options.connect(project), names, yes=yes)


@gateway.command()
@_name
@options.project
def invite(name: str, project: str | None) -> None:
    """Print a token with which Envoys on other machines serve a gateway. They get its certificates' keys."""
    invitation = options.connect(project).gateways.invite(name)
    click.echo(invitation.token)
    say(f"Run `moorage gateway join TOKEN` there. `moorage gateway evict {name} {invitation.id}` revokes it.")


@gateway.command()
@_name
@click.argument("envoy_id", metavar="ENVOY")
@options.project
def evict(name: str, envoy_id: str, project: str | None) -> None:
    """Revoke a token that `invite` has made."""
    options.connect(project).gateways.evict(name, envoy_id)
    say(f"Evicted `{envoy_id}`.")


def apply_gateway(client: Client, given: GatewaySpec, *, yes: bool, as_json: bool) -> bool:
    """Returns whether it works."""
    spec = (plan := client.gateways.plan(given)).effective_spec
    name, domain, earlier = spec.name or DEFAULT_NAME, domain_of(spec, client.project), ""
    with suppress(NotFound):
        earlier = client.gateways.get(name).spec.domain
    facts = {
        "Gateway": name,
        "Project": client.project,
        "Domain": domain + f", in place of {earlier}" * (earlier not in ("", domain)),
        "HTTPS": _https(spec) + ", agreeing to the ACME directory's terms" * spec.HasField("acme"),
    }
    print_facts(facts, err=True)
    say("")
    show_policy_changes(plan.policy_changes)
    if not yes:
        options.confirm("Update the gateway?" if earlier else "Make the gateway?", default=True)
    applied = _apply(client, given)
    if as_json:
        print_json(applied)
    if applied.problem:
        say(f"The gateway `{name}` is stored, and does not work yet. {applied.problem}.", "red")
    else:
        say(f"The gateway `{name}` is up. Point the DNS record *.{domain} at the server.")
    return not applied.problem


def delete_gateways(client: Client, names: Sequence[str], *, yes: bool) -> None:
    specs = [client.gateways.get(name).spec for name in dict.fromkeys(names)]
    if not yes:
        options.confirm(f"Delete the gateway {'; '.join(f'`{each.name}` at {each.domain}' for each in specs)}?")
    for spec in specs:
        client.gateways.delete(spec.name)
        say(f"Deleted `{spec.name}`.")


def _apply(client: Client, spec: GatewaySpec) -> Gateway:
    try:
        return client.gateways.apply(spec)
    except InvalidArgument as error:
        lines = (f"`{_KEYS.get(field, field.removeprefix('spec.'))}` {phrase}." for field, phrase in error.violations)
        raise InvalidArgument("\n".join(lines) or error.message) from None


def _show(gateways: Sequence[Gateway]) -> None:
    rows = (
        (
            each.spec.name,
            f"*.{each.spec.domain}",
            "yes" * each.spec.default,
            _https(each.spec),
            str(1 + sum(len(invited.connected) for invited in each.envoys)),
        )
        for each in gateways
    )
    print_table(rows, ("GATEWAY", "DOMAIN", "DEFAULT", "HTTPS", "ENVOYS"))
    for each in gateways:
        if each.problem:
            say(f"`{each.spec.name}`: {each.problem}.", "yellow")


def _https(spec: GatewaySpec) -> str:
    return {"acme": "through ACME", "supplied": "your certificate"}.get(spec.WhichOneof("certificate") or "", "none")
