"""An attempt as its agent is told of it."""

import re
from collections.abc import Sequence

from sqlalchemy.orm import Session

from moorage.api.jobs.v1.agent_pb2 import Assignment, Delivery, Goal, IfExists, Launch, Node, Probing
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.jobs.v1.states_pb2 import AttemptReason
from moorage.wire.bounds import stop_grace_of
from moorage.wire.nodes import ADDRESS, group_of, rank_of
from moorage.wire.references import SECRETS, VARIABLES, Reference
from moorage.wire.replicas import rewrite_probes
from moorage.wire.spec_rules import secrets_named_in
from moorage.wire.times import duration
from moorage.wire.variables import with_prefixes
from moorage_chassis.vault import Vault
from moorage_jobs import specs, store
from moorage_jobs.policy import Policy
from moorage_jobs.project_secrets import filled_texts
from moorage_jobs.tables import ATTEMPTS, Attempt, Replica

DEFAULT_STOP_SIGNAL = "SIGINT"
LOOPBACK = "127.0.0.1"
STAY = "echo 'The dev environment is ready.'; while :; do sleep 86400; done"


def assignment_of(session: Session, attempt: Attempt, vault: Vault, policy: Policy) -> Assignment:
    if ATTEMPTS.is_final(attempt.status):
        return Assignment(attempt_id=attempt.id, goal=Goal.GOAL_WITHDRAWN)
    if attempt.reason:
        goal = Goal.GOAL_ABORT if attempt.reason == AttemptReason.aborted_by_user else Goal.GOAL_STOP
        return Assignment(attempt_id=attempt.id, goal=goal)
    assignment, keys = Assignment(attempt_id=attempt.id, goal=Goal.GOAL_RUN), attempt.run.spec.dev_environment
    if keys.HasField("inactivity_duration"):
        assignment.inactivity_duration.CopyFrom(keys.inactivity_duration)
    if attempt.run.spec.HasField("max_duration"):
        assignment.max_duration.CopyFrom(attempt.run.spec.max_duration)
    if attempt.run.is_replica and attempt.job_num == 0:
        assignment.probing.CopyFrom(_probing(session.get_one(Replica, attempt.run_id), vault))
    if not attempt.started_at:  # so that a host which has lost its records cannot start it again
        assignment.launch.CopyFrom(_launch(attempt, store.gang_of(session, attempt), vault, policy))
    return assignment


def _probing(replica: Replica, vault: Vault) -> Probing:
    spec = specs.whole_spec(replica.run.spec, replica.run.sealed_secrets, vault)
    plain = {name: SECRETS.fill(text, {}) for name, text in spec.env.items() if not SECRETS.names_in(text)}
    variables = {**plain, **spec.secret_env}

    def fill(text: str) -> str:
        """One with a project's secret is left to the agent: the replica has the value that it started with."""
        pieces = VARIABLES.split(text)
        return VARIABLES.join(
            variables.get(each.name, each) if isinstance(each, Reference) else each for each in pieces
        )

    rewrite_probes(spec.service.probes, fill)
    return Probing(
        port=spec.service.port, fixed_port=replica.fixed_port, probes=spec.service.probes, known=replica.health
    )


def _launch(attempt: Attempt, gang: Sequence[Attempt], vault: Vault, policy: Policy) -> Launch:
    placements = [member.placement for member in gang if member.placement]
    nodes = [Node(address=each.internal_ip or LOOPBACK, gpus=len(each.gpu_ids)) for each in placements]
    own = specs.whole_spec(attempt.run.spec, attempt.run.sealed_secrets, vault)
    if not (lacks_secrets := bool(secrets_named_in(own))):
        own.MergeFrom(filled_texts(own, {}))
    spec = _complete_spec(attempt, own, nodes, vault)
    return Launch(
        project=attempt.project,
        run_id=attempt.within.id,
        run_name=attempt.run.name,
        spec=spec,
        placement=attempt.placement,
        default_image=specs.default_image_of(spec, policy),
        deliveries=_deliveries(spec),
        log_quota=attempt.log_quota,
        start_timeout=duration(policy.start_timeout),
        nodes=nodes,
        devices=attempt.preparations.devices,
        ssh_seed=vault.derive(f"ssh {gang[0].id}") if len(gang) > 1 else b"",
        lacks_secrets=lacks_secrets,
    )


def _complete_spec(attempt: Attempt, own: RunSpec, nodes: Sequence[Node], vault: Vault) -> RunSpec:
    """Later layers win: the standard variables, the fleet's, and the run's."""
    run = attempt.run
    spec = RunSpec(stop_signal=DEFAULT_STOP_SIGNAL, env=_standard_variables(attempt, nodes))
    if attempt.sealed_host_env:
        spec.MergeFromString(vault.unseal(attempt.sealed_host_env))
    spec.MergeFrom(own)
    spec.env.update(spec.secret_env)
    spec.stop_grace.FromTimedelta(stop_grace_of(spec))

    def address(match: re.Match[str]) -> str:
        return nodes[rank_of(run.spec, int(match[1]), int(match[2])) or 0].address

    group = group_of(run.spec, attempt.job_num)
    spec.commands[:] = [ADDRESS.sub(address, command) for command in group.commands]
    spec.resources.CopyFrom(group.resources)
    if spec.HasField("dev_environment"):
        spec.commands.append(STAY)
    spec.ClearField("secret_env")
    spec.ClearField("groups")
    if not (attempt.placement and attempt.placement.host_mounts):
        spec.ClearField("mounts")
    return spec


def _standard_variables(attempt: Attempt, nodes: Sequence[Node]) -> dict[str, str]:
    run = attempt.run
    values = {
        "RUN_NAME": run.full_name,
        "RUN_ID": run.parent_id if run.is_replica else run.id,
        "REPO_ID": run.spec.repos[0].upload[:16] if run.spec.repos else "none",
        "JOB_ID": attempt.id,
        "ATTEMPT": attempt.number,
        "NODE_RANK": attempt.job_num,
        "NODES_NUM": len(nodes),
        "MASTER_NODE_IP": nodes[0].address,
        "NODES_IPS": "\n".join(node.address for node in nodes),
        "GPUS_PER_NODE": nodes[attempt.job_num].gpus,
        "GPUS_NUM": sum(node.gpus for node in nodes),
    }
    return with_prefixes(values | ({"REPLICA_NUM": run.replica_num} if run.is_replica else {}))


def _deliveries(spec: RunSpec) -> list[Delivery]:
    """The repository goes first, so that `files` can replace parts of it."""
    choices = {True: IfExists.IF_EXISTS_SKIP, False: IfExists.IF_EXISTS_FAIL}
    return [
        *(Delivery(upload=repo.upload, path=repo.path, if_exists=choices[repo.skip_if_exists]) for repo in spec.repos),
        *(Delivery(upload=file.upload, path=file.path) for file in spec.files),
    ]
