"""Makes each provider match the records: asks for machines, watches those in doubt, and ends them."""

import asyncio
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import or_, select
from sqlalchemy.orm import Session

from moorage.api.instances.v1.states_pb2 import Contact, InstanceStatus
from moorage.units import format_duration
from moorage.wire.backoff import Backoff
from moorage.wire.bounds import DELIVERY_PATIENCE
from moorage_chassis.crew import Crew
from moorage_chassis.db.database import Transaction
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_clouds import contract
from moorage_clouds.access import Clouds
from moorage_clouds.contract import Kind, Launch, Machines, State, Thing, Wish
from moorage_clouds.errors import CloudError, NoQuota, Refused, SoldOut
from moorage_instances import removal, topics
from moorage_instances.liveness import silence_limit_of
from moorage_instances.policy import Policy
from moorage_instances.renting import boot_script, fate, records
from moorage_instances.renting.fate import Standing, Step
from moorage_instances.renting.marks import Marks
from moorage_instances.tables import Instance, Machine, Phase

T = TypeVar("T")

LONGEST_PAUSE = 30
# A pod comes and goes in seconds.
QUICK_POLL = timedelta(seconds=0.5)
QUICK_FOR = timedelta(seconds=20)
# A machine that cannot reach the server from where it is now would otherwise bill without a break.
REST_AFTER_FUTILE_WAKE = 4 * 3600


class Keeper:
    def __init__(self, chassis: Chassis, policy: Policy, clouds: Clouds, marks: Marks, term: Term) -> None:
        self._chassis = chassis
        self._policy = policy
        self._clouds = clouds
        self._marks = marks
        self._term = term
        self._backoffs: dict[str, Backoff] = {}
        self._silent_since: dict[str, float] = {}
        self._resting_until: dict[str, float] = {}

    async def run(self) -> None:
        await Crew(self._chassis, "machines", _in_doubt, self._tend).run(topics.RENTALS)

    async def _tend(self, instance_id: str) -> datetime | None:
        instance, world = await self._chassis.db.read(lambda s: s.get_one(Instance, instance_id)), self._chassis.world
        machine, pause = instance.rented, self._policy.clouds.poll_interval
        silent_since = self._silent_since.pop(instance_id, None)
        if instance.status == InstanceStatus.terminated:
            return None
        try:
            if instance.status == InstanceStatus.provisioning and world.now() > machine.deadline:
                await self._time_out(instance)
            elif machine.phase == Phase.GONE:
                await self._clear_away(instance)
            elif machine.phase == Phase.MADE:
                await self._look_at(instance, silent_since)
            elif instance.removal_at:
                await self._settle(instance)
            else:
                await self._ask(instance)
        except CloudError as error:
            await self._write(
                instance, records.problem, f"a call to {instance.backend} failed, and is repeated: {error}"
            )
            backoff = self._backoffs.setdefault(instance_id, world.backoff(LONGEST_PAUSE))
            return world.now() + timedelta(seconds=backoff.next_delay())
        self._backoffs.pop(instance_id, None)
        if machine.problem:
            await self._write(instance, records.problem, "")
        is_quick = machine.is_bespoke and world.now() < (instance.removal_at or instance.created_at) + QUICK_FOR
        return world.now() + (min(pause, QUICK_POLL) if is_quick else pause)

    async def _ask(self, instance: Instance) -> None:
        """After an answer that settles nothing it asks again, which the token makes safe."""
        rental, is_first = instance.rented.rental, not instance.rented.asks
        wish = Wish(rental.offer, rental.disk, rental.reservation, rental.workload)
        script = (
            "" if instance.rented.is_bespoke else boot_script.script_for(instance, self._policy, self._chassis.vault)
        )
        launch = Launch(wish, rental.zone, instance.id, instance.name, script, rental.group, dict(rental.tags))
        try:
            await self._clouds.hold(instance.id, instance.project, instance.backend, f"the host `{instance.name}`")
            if not await self._write(instance, _count_ask):
                return
            found = await self._make(instance, lambda machines: machines.create(launch))
        except Refused as error:
            await self._mark(instance, error)
            await self._write(
                instance, records.refused, error, is_settled=is_first or isinstance(error, SoldOut | NoQuota)
            )
        else:
            await self._write(instance, records.seen, found, self._policy.shutdown_after)
            await self._marks.after(instance.project, rental.offer, "", None)

    async def _settle(self, instance: Instance) -> None:
        """It is no longer wanted, so asking again could only make what must then be ended."""
        machine, was_fresh = instance.rented, self._is_fresh(instance)
        if machine.asks and (found := await self._call(instance, lambda m: m.find(machine.region, instance.id))):
            await self._write(instance, records.seen, found, self._policy.shutdown_after)
        elif not was_fresh:
            await self._write(instance, records.gone)

    async def _time_out(self, instance: Instance) -> None:
        limit = format_duration(self._policy.provisioning_limit(instance.rented.rental.offer))
        await self._write(instance, _if_booting, partial(records.overdue, limit=limit))

    async def _look_at(self, instance: Instance, silent_since: float | None) -> None:
        machine, was_fresh = instance.rented, self._is_fresh(instance)
        region, machine_id = machine.region, machine.machine_id
        found = await self._call(instance, lambda machines: machines.find(region, instance.id, machine_id))
        # The loop's clock stands still while this machine sleeps, and a failed call starts the count again.
        clock, silence = asyncio.get_running_loop().time(), 0.0
        is_repaired = found and found.state == State.STARTING and instance.seen_at and not machine.woken
        if found and (found.state == State.RUNNING or is_repaired) and instance.contact == Contact.unreachable:
            silence = clock - self._silent_since.setdefault(instance.id, silent_since or clock)
        if machine.woken and silence > self._policy.provisioning_limit(machine.rental.offer).total_seconds():
            self._resting_until[instance.id] = clock + REST_AFTER_FUTILE_WAKE
        standing = Standing(
            is_fresh=was_fresh,
            is_booting=instance.status == InstanceStatus.provisioning,
            is_doomed=self._is_doomed(instance),
            owes=machine.owes or bool(instance.holdings),
            silent_too_long=silence >= self._patience_with(instance).total_seconds(),
        )
        if found:
            await self._write(instance, records.seen, found, self._policy.shutdown_after)
        step = fate.next_step(standing, found)
        was_taken = found is not None and found.cause == contract.Cause.INTERRUPTED and not machine.interrupted
        if step == Step.GIVE_UP or (step == Step.BURY and (was_taken or not standing.is_doomed)):
            if standing.is_booting:
                await self._mark(instance, records.late_failure(found))
            await self._write(instance, records.lost, found)
        if step == Step.BURY:
            await self._write(instance, records.gone)
        elif step == Step.TERMINATE:
            await self._call(
                instance, lambda machines: machines.remove(Thing(Kind.MACHINE, region, machine_id, instance.id))
            )
        elif step == Step.WAKE and self._resting_until.get(instance.id, clock) <= clock:
            self._resting_until.pop(instance.id, None)
            await self._write(instance, _count_waking)
            await self._call(instance, lambda machines: machines.start(region, machine_id))
        elif step == Step.EQUIP:
            await self._write(instance, _count_equipping)
            await self._make(instance, lambda machines: machines.equip(region, instance.id, machine_id))

    async def _clear_away(self, instance: Instance) -> None:
        """Addresses and spot requests, and the placement group if it was the last in it."""
        machine = instance.rented
        tokens = [instance.id] * bool(machine.asks)
        if machine.group and not await self._chassis.db.read(partial(_is_in_use, group=machine.group)):
            tokens.append(machine.group)

        def clear(machines: Machines) -> bool:
            things = [thing for token in tokens for thing in machines.things(machine.region, token)]
            for thing in things:
                machines.remove(thing)
            return not things

        may_be_unlisted = self._is_fresh(instance) and (machine.equipped or machine.group in tokens)
        if not tokens or (await self._call(instance, clear) and not may_be_unlisted):
            await self._clouds.lift_hold(instance.id, instance.project, instance.backend)
            await self._write(instance, removal.finish, instance.message)

    async def _mark(self, instance: Instance, error: CloudError) -> None:
        """After the last zone, the whole region is marked."""
        rental = instance.rented.rental
        await self._marks.after(instance.project, rental.offer, "" if rental.last_zone else rental.zone, error)

    def _patience_with(self, instance: Instance) -> timedelta:
        """One that was woken for a result gets the time to boot, and to shut itself down again with that result."""
        policy, machine = self._policy, instance.rented
        extra = policy.provisioning_limit(machine.rental.offer) + policy.shutdown_after
        return silence_limit_of(instance, policy) + extra * machine.woken

    def _is_fresh(self, instance: Instance) -> bool:
        """Asked before the call whose silence it excuses."""
        asked_at = instance.rented.asked_at
        if instance.rented.is_bespoke and instance.rented.machine_id:  # a cluster lists what it has made at once
            return False
        return asked_at is not None and self._chassis.world.now() < asked_at + self._policy.clouds.list_lag

    def _is_doomed(self, instance: Instance) -> bool:
        if not (instance.removal_at and removal.may_retire(instance)):
            return False
        since = max(instance.removal_at, instance.rented.idle_since or instance.removal_at)
        is_late = instance.contact == Contact.reachable and self._chassis.world.now() > since + DELIVERY_PATIENCE
        return instance.forced or not instance.rented.owes or is_late

    async def _call(self, instance: Instance, work: Callable[[Machines], T]) -> T:
        return await self._clouds.call_as_leader(
            self._term, instance.project, instance.backend, lambda cloud: work(cloud.machines)
        )

    async def _make(self, instance: Instance, work: Callable[[Machines], T]) -> T:
        """The provider's lag counts from when the request leaves."""
        stamp = partial(self._write, instance, _stamp)
        return await self._clouds.call_as_leader(
            self._term, instance.project, instance.backend, lambda cloud: work(cloud.machines), stamp
        )

    async def _write(self, instance: Instance, change: Callable[..., T], *arguments: Any, **keys: Any) -> T:
        return await self._term.write(
            lambda tx: change(tx, tx.session.get_one(Instance, instance.id), *arguments, **keys)
        )


def _in_doubt(session: Session) -> dict[str, int]:
    moving = Instance.status.in_((InstanceStatus.provisioning, InstanceStatus.terminating))
    doubtful = or_(moving, Instance.contact != Contact.reachable, Machine.suspect, Machine.asleep)
    query = select(Instance.id, Instance.revision).join(Machine).where(Instance.current_name.is_not(None), doubtful)
    return dict(session.execute(query).all())


def _count_ask(tx: Transaction, instance: Instance) -> bool:
    """Before the call, so that a crash during it leaves a machine that is known to be in doubt."""
    if not instance.removal_at:
        instance.rented.asks, instance.rented.asked_at = instance.rented.asks + 1, tx.now
    return not instance.removal_at


def _stamp(tx: Transaction, instance: Instance) -> None:
    instance.rented.asked_at = tx.now


def _count_equipping(tx: Transaction, instance: Instance) -> None:
    instance.rented.equipped, instance.rented.asked_at = True, tx.now


def _count_waking(tx: Transaction, instance: Instance) -> None:
    instance.rented.woken = True


def _if_booting(tx: Transaction, instance: Instance, change: Callable[[Transaction, Instance], None]) -> None:
    if instance.status == InstanceStatus.provisioning:
        change(tx, instance)


def _is_in_use(session: Session, group: str) -> bool:
    return (
        session.scalar(select(Machine.id).where(Machine.group == group, Machine.phase != Phase.GONE).limit(1))
        is not None
    )
