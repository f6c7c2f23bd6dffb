from collections.abc import Callable, Sequence
from typing import Any

from sqlalchemy import select
from sqlalchemy.orm import Session

from moorage.api.common.v1.sweep_pb2 import SweepResponse
from moorage.api.instances.v1 import fleets_pb2 as pb
from moorage.api.instances.v1.spec_pb2 import FleetSpec, SshHost
from moorage.api.instances.v1.states_pb2 import Contact, FleetStatus, OrderStatus
from moorage.errors import FailedPrecondition, InvalidArgument, PermissionDenied, Violation
from moorage.units import format_duration
from moorage.wire.backends import LOCAL
from moorage.wire.differences import without_secrets
from moorage.wire.fleet_rules import violations_of_fleet
from moorage.wire.ssh_keys import read_private_key
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.paging import read_page
from moorage_chassis.db.receipts import is_repeat, once
from moorage_chassis.policies.vetting import Vetted
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_instances import invitations, membership, removal, store, views
from moorage_instances.policy import Policy
from moorage_instances.renting import room, upkeep
from moorage_instances.renting.quotes import Quoter
from moorage_instances.renting.sweep import MachineSweep
from moorage_instances.ssh import host_keys
from moorage_instances.tables import Fleet, Instance, Invitation, Order

MAX_ORDERS = 100


class FleetApi:
    def __init__(self, chassis: Chassis, policy: Policy, quoter: Quoter, sweep: MachineSweep) -> None:
        self._quoter = quoter
        self._sweep = sweep
        self._db = chassis.db
        self._vault = chassis.vault
        self._policy = policy
        self._policies = chassis.policies

    async def list_instances(self, request: pb.ListInstancesRequest, caller: Caller) -> pb.ListInstancesResponse:
        def read(session: Session) -> pb.ListInstancesResponse:
            rows, token = read_page(
                session, store.LIVE.where(Instance.project == request.project), Instance.name, request
            )
            return pb.ListInstancesResponse(instances=map(views.instance_message, rows), next_page_token=token)

        return await self._db.read(read)

    async def get_instance(self, request: pb.GetInstanceRequest, caller: Caller) -> pb.Instance:
        return await self._db.read(
            lambda session: views.instance_message(store.find_instance(session, request.project, request.name))
        )

    async def plan_fleet(self, request: pb.PlanFleetRequest, caller: Caller) -> pb.FleetPlan:
        vetted = await self._vet(request.spec, caller, request.project)
        spec = vetted.effective

        def read(session: Session) -> pb.FleetPlan:
            changes = membership.changes_for(session, request.project, spec)
            return pb.FleetPlan(
                exists=changes.fleet is not None,
                added=[host.login.hostname for host in changes.added],
                kept=[views.instance_message(instance) for instance, _ in changes.kept],
                removed=map(views.instance_message, changes.removed),
                to_rent=max(0, max(spec.renting.min, spec.renting.target) - len(changes.kept)),
                effective_spec=without_secrets(spec),
                policy_changes=vetted.changes,
            )

        if request.max_offers < 0:
            raise InvalidArgument.of(Violation("max_offers", "must not be negative"))
        plan = await self._db.read(read)
        if request.max_offers and spec.HasField("renting"):
            plan.offers.CopyFrom(await self._quoter.offers_for_fleet(request.project, spec, request.max_offers))
        return plan

    async def apply_fleet(self, request: pb.ApplyFleetRequest, caller: Caller) -> pb.Fleet:
        def apply(tx: Transaction) -> Fleet:
            if earlier := membership.changes_for(tx.session, request.project, spec).fleet:
                self._check_right(caller, rents=earlier.rents)
            return membership.apply(tx, self._vault, request.project, spec)

        if not await is_repeat(self._db, caller.id, request):
            spec = (await self._vet(request.spec, caller, request.project)).effective
            if trials := await self._db.read(lambda session: self._new_logins(session, request.project, spec)):
                from moorage_instances.ssh.trials import try_logins  # paramiko is large

                await try_logins(trials)
        return await self._change_fleet(request, caller, apply)

    async def get_fleet(self, request: pb.GetFleetRequest, caller: Caller) -> pb.Fleet:
        return await self._db.read(lambda session: _fleet(session, request.project, request.name))

    async def list_fleets(self, request: pb.ListFleetsRequest, caller: Caller) -> pb.ListFleetsResponse:
        def read(session: Session) -> pb.ListFleetsResponse:
            rows, token = read_page(session, store.fleets_of(request.project), Fleet.name, request)
            return pb.ListFleetsResponse(fleets=(_message(session, row) for row in rows), next_page_token=token)

        return await self._db.read(read)

    async def delete_fleet(self, request: pb.DeleteFleetRequest, caller: Caller) -> pb.Fleet:
        def delete(tx: Transaction) -> Fleet:
            fleet = _not_local(store.find_fleet(tx.session, request.project, request.name))
            self._check_right(caller, rents=fleet.rents)
            removal.delete_fleet(tx, fleet, force=request.force)
            return fleet

        return await self._change_fleet(request, caller, delete)

    async def delete_instance(self, request: pb.DeleteInstanceRequest, caller: Caller) -> pb.Instance:
        def delete(tx: Transaction, instance: Instance) -> None:
            _not_local(instance.fleet)
            removal.start(tx, instance, force=request.force)

        return await self._change_instance(request, caller, delete)

    async def drain_instance(self, request: pb.DrainInstanceRequest, caller: Caller) -> pb.Instance:
        def drain(tx: Transaction, instance: Instance) -> None:
            if instance.backend == LOCAL and not caller.admin:
                raise PermissionDenied("Only a global admin may drain the server's own machine.")
            instance.drained = not request.undrain
            journal.note(tx, instance, "Drained" if instance.drained else "Undrained")
            store.publish(tx, instance)

        return await self._change_instance(request, caller, drain)

    async def trust_host_key(self, request: pb.TrustHostKeyRequest, caller: Caller) -> pb.Instance:
        return await self._change_instance(
            request, caller, lambda tx, instance: host_keys.trust(tx, instance, request.fingerprint)
        )

    async def create_invitation(self, request: pb.CreateInvitationRequest, caller: Caller) -> pb.Invitation:
        def write(tx: Transaction) -> pb.Invitation:
            def create() -> str:
                fleet = _not_local(store.find_fleet(tx.session, request.project, request.name))
                self._check_right(caller, rents=fleet.rents)
                journal.note(tx, fleet, "Invited a host")
                return invitations.create(tx, self._vault, fleet)

            if invitation := tx.session.get(Invitation, once(tx, self._vault, caller.id, request, create)):
                return invitations.message_of(invitation, self._vault, self._policy.gateway)
            raise FailedPrecondition("The invitation that this request id made has expired.")

        return await self._db.write(write, actor=caller.name)

    async def sweep_machines(self, request: pb.SweepMachinesRequest, caller: Caller) -> SweepResponse:
        if let_go := set(request.let_go):
            caller.check_admin("let strangers go")
        return await self._sweep.once(request.project, dry_run=request.dry_run, actor=caller.name, let_go=let_go)

    async def _change_fleet(self, request: Any, caller: Caller, change: Callable[[Transaction], Fleet]) -> pb.Fleet:
        def write(tx: Transaction) -> pb.Fleet:
            return _fleet(tx.session, request.project, once(tx, self._vault, caller.id, request, lambda: change(tx).id))

        return await self._db.write(write, actor=caller.name)

    async def _change_instance(
        self, request: Any, caller: Caller, change: Callable[[Transaction, Instance], None]
    ) -> pb.Instance:
        def write(tx: Transaction) -> pb.Instance:
            def act() -> str:
                instance = store.find_instance(tx.session, request.project, request.name)
                self._check_right(caller, rents=instance.fleet.rents)
                change(tx, instance)
                return instance.id

            return views.instance_message(tx.session.get_one(Instance, once(tx, self._vault, caller.id, request, act)))

        return await self._db.write(write, actor=caller.name)

    def _new_logins(self, session: Session, project: str, spec: FleetSpec) -> list[tuple[SshHost, host_keys.Keys]]:
        """Of hosts that are up, where nothing else would show that a key is wrong."""
        return [
            (host, host_keys.pinned_for(session, instance))
            for instance, host in membership.changes_for(session, project, spec).kept
            if host and instance.sealed_ssh and instance.contact == Contact.reachable
            if (old := SshHost.FromString(self._vault.unseal(instance.sealed_ssh))).login != host.login
            or old.jump != host.jump
        ]

    async def _vet(self, spec: FleetSpec, caller: Caller, project: str) -> Vetted[FleetSpec]:
        self._check_right(caller, rents=spec.HasField("renting"))
        return await self._policies.vet(spec, caller, project, self._check)

    def _check_right(self, caller: Caller, *, rents: bool) -> None:
        if not (rents or caller.is_project_admin or self._policy.users_change_own_hosts):
            raise PermissionDenied("Only a project's admins may change fleets of your own hosts on this server.")

    def _check(self, spec: FleetSpec) -> None:
        violations = violations_of_fleet(spec)
        shortest = self._policy.unreachable_after
        if spec.HasField("silence_limit") and spec.silence_limit.ToTimedelta() < shortest:
            violations.append(
                Violation("silence_limit", f"must be at least four heartbeats: {format_duration(shortest)}")
            )
        for index, host in enumerate(spec.hosts if not violations else ()):
            for field in ("login", "jump") if host.HasField("jump") else ("login",):
                try:
                    read_private_key(getattr(host, field).private_key)
                except ValueError as error:
                    violations.append(Violation(f"hosts[{index}].{field}.private_key", str(error)))
        if violations:
            raise InvalidArgument.of_spec(*violations)


def _fleet(session: Session, project: str, name_or_id: str) -> pb.Fleet:
    fleet = store.find_fleet(session, project, name_or_id)
    message = _message(session, fleet, store.members_of(session, fleet))
    if fleet.grows and fleet.status == FleetStatus.active:
        own = select(Order).where(Order.fleet_id == fleet.id, Order.sequence >= fleet.revision, Order.for_fleet)
        orders = session.scalars(own.order_by(Order.sequence.desc(), Order.id).limit(MAX_ORDERS)).all()
        message.orders.extend(map(views.order_message, reversed(orders)))
        is_short = upkeep.shortfall(session, fleet, room.census_of(session, fleet)) and not fleet.failures
        message.filling = bool(is_short) or not all(
            order.released or order.status == OrderStatus.waiting for order in orders
        )
    return message


def _message(session: Session, fleet: Fleet, members: Sequence[Instance] = ()) -> pb.Fleet:
    message = views.fleet_message(fleet, members)
    if fleet.grows and (waiting := room.held_back(session, fleet)):
        message.problem = waiting[0].message
    return message


def _not_local(fleet: Fleet) -> Fleet:
    if fleet.name == LOCAL:
        raise FailedPrecondition(
            "The fleet `local` is the server's own machine. `moorage up --no-local` switches it off."
        )
    return fleet
