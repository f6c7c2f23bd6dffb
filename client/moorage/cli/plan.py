"""Shows a run's plan: existing hosts first, and then offers."""

from collections.abc import Sequence

from moorage.api.common.v1.changes_pb2 import Change
from moorage.api.jobs.v1.runs_pb2 import RunPlan, Verdict
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.cli import describe, describe_batch, offer_tables
from moorage.cli.output import Styled, print_facts, print_table, say
from moorage.sdk.git import without_credentials
from moorage.wire.nodes import groups_of, node_count

HOSTS_SHOWN = 5


def show_policy_changes(changes: Sequence[Change]) -> None:
    if changes:
        rows = ((each.policy, each.field, Styled(each.before, "red"), Styled(each.after, "green")) for each in changes)
        print_table(rows, ("POLICY", "CHANGES", "FROM", "TO"), err=True)
        say("")


def show_plan(project: str, plan: RunPlan, verbose: bool) -> None:
    spec = plan.effective_spec
    groups = spec.service.groups or groups_of(spec)
    facts = {
        "Run": spec.name or "(a generated name)",
        "Project": project,
        "Repository": "".join(repo.local_path or without_credentials(repo.url) for repo in spec.repos),
        "Replicas": describe.replicas(spec),
        "Nodes": str(count) if (count := node_count(spec)) > 1 else "",
        "Resources": "\n".join(
            f"{each.name}: " * bool(each.name) + describe.requirements(each.resources) for each in groups
        ),
        **describe_batch.terms(spec),
        "Limited to": describe.venue(spec.venue),
        "Idle GPUs": describe.idle_rule(spec),
        "Volumes": describe.volumes(spec),
        "Image": spec.image or (f"the default, because {plan.container_reason}" if plan.container_reason else ""),
    }
    print_facts(facts, err=True)
    say("")
    show_policy_changes(plan.policy_changes)
    rows = (
        (each.placement.instance, describe.runtime(each.placement), describe.share(each.placement), each.reason)
        for each in plan.candidates[:HOSTS_SHOWN]
    )
    if plan.candidates:
        print_table(rows, ("HOST", "RUNTIME", "SHARE", "STATE"), err=True)
    if plan.refusal and (spec.depends_on or spec.HasField("schedule")):
        say(f"{plan.refusal}. Unless that changes before its turn, it will not start.", "yellow")
    elif plan.refusal and (count > 1 or not plan.candidates or not plan.refusal.startswith("No capacity")):
        say(f"{plan.refusal}.", "yellow")
    say("")
    if plan.offers.sources:
        offer_tables.show_offers(plan.offers, verbose, err=True, outlook=_outlook(plan, spec))
    elif plan.offers_problem:
        say(f"{plan.offers_problem}.", "yellow")
    elif plan.HasField("offers") and plan.refusal:
        say("The server has no prices. `moorage offer` fetches them.")
    else:
        return
    say("")


def _outlook(plan: RunPlan, spec: RunSpec) -> str:
    nodes, has_volumes = node_count(spec), bool(spec.volumes)
    if not plan.rents:
        return ""
    if sum(each.verdict == Verdict.VERDICT_FREE for each in plan.candidates) >= nodes:
        return "They are tried only if no host is free."
    if any(each.verdict == Verdict.VERDICT_LATER for each in plan.candidates) and has_volumes:
        return "They are tried only if its volumes are free and no host is."
    what, fleet = "The first that can be had is" if nodes == 1 else f"Up to {nodes} machines are", plan.fleet
    return f"{what} rented, for {f'the fleet `{fleet}`' if fleet else 'a fleet of its own'}."
