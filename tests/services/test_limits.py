"""Budgets and webhooks in the ledger's database, on a clock that the test moves."""

import uuid
from datetime import timedelta
from functools import partial
from types import SimpleNamespace

import pytest
from cryptography.fernet import Fernet
from sqlalchemy import select

from moorage.api.common.v1.events_pb2 import Charge, Event, JournalEntry
from moorage.api.common.v1.states_pb2 import Occasion
from moorage.api.ledger.v1 import limits_pb2, webhooks_pb2
from moorage.errors import FailedPrecondition
from moorage.wire.webhook_secrets import new_secret
from moorage_chassis.db import tables
from moorage_chassis.rpc.access import Caller
from moorage_chassis.rpc.tokens import Kind
from moorage_chassis.vault import Vault
from moorage_chassis.world import World
from moorage_ledger import collecting
from moorage_ledger.api import limits as limits_api
from moorage_ledger.api.webhooks import WebhookApi
from moorage_ledger.limits import store, usage, warden
from moorage_ledger.tables import SCHEMA, Webhook
from moorage_ledger.webhooks import outbox, retries
from moorage_ledger.webhooks.retries import Outcome

HOUR = timedelta(hours=1)
ADMIN, MEMBER = Caller(Kind.USER, "1", "root", admin=True), Caller(Kind.USER, "2", "ann")


class Ledger:
    """Its handlers and its loops' steps, with no other service in reach."""

    def __init__(self, db, clock):
        self.db, self.clock, world = db, clock, World(now=lambda: clock.now)
        nowhere = world.dial("unix:/dev/null")
        chassis = SimpleNamespace(db=db, world=world, vault=Vault(Fernet.generate_key().decode()))
        chassis.peer = lambda name: nowhere
        self.limits, self.webhooks = limits_api.LimitApi(chassis), WebhookApi(chassis, [])

    async def hear(self, kind, name, charge=None, **keys):
        keys = {"id": str(uuid.uuid4()), "project": "main", "time": self.clock.now, **keys}
        event = Event(target={"kind": kind, "id": name, "name": name}, **keys)
        entry = JournalEntry(event=event, charge=charge and Charge(time=self.clock.now, **charge))
        await self.db.write(partial(collecting.take_in, entries=[entry]))

    async def limit(self, **terms):
        await self.db.write(lambda tx: store.put(tx, "main", limits_pb2.LimitSpec(**terms)))

    async def review(self):
        """Returns when the next review is due."""
        found = await self.db.read(partial(warden.review, now=self.clock.now))
        await self.db.write(partial(warden.record, found=found, now=self.clock.now))
        return min(standing.until for _, standing in found)

    async def told(self):
        return await self.db.read(
            lambda s: [each.event for each in s.scalars(select(tables.Event.entry).order_by("id"))]
        )

    async def hook(self, **keys):
        spec = webhooks_pb2.WebhookSpec(name="chat", url="https://example.com/", secret=new_secret(), **keys)
        return await self.webhooks.set_webhook(webhooks_pb2.SetWebhookRequest(project="main", spec=spec), ADMIN)

    async def try_all(self, outcome_for):
        """Returns each try's target and time."""
        tries, webhook_id = [], await self.db.read(lambda session: session.scalar(select(Webhook.id)))
        while found := await self.db.read(partial(outbox.next_of, webhook_id=webhook_id)):
            webhook, delivery, self.clock.now = *found[:2], max(found[2], self.clock.now)
            tries.append((name := delivery.event.target.name, self.clock.now))
            await self.db.write(partial(outbox.settle, seen=webhook, tried=delivery, outcome=outcome_for(name)))
        return tries


@pytest.fixture
async def ledger(open_database, clock):
    return Ledger(open_database("ledger", SCHEMA), clock)


async def test_a_budget_is_judged_as_each_threshold_falls_due_and_starts_anew_each_month(ledger, clock):
    start = clock.now
    await ledger.limit(budget=100, stop_after=HOUR)
    await ledger.hear("instance", "host", {"price": 10})

    for _ in range(4):
        clock.now = await ledger.review()
        (allowance,) = await ledger.db.read(store.allowances)

    news = [each for each in await ledger.told() if each.occasion == Occasion.budget]
    hours = [(each.time.ToDatetime(start.tzinfo) - start) / HOUR for each in news]
    assert hours == pytest.approx([5, 8, 10], abs=1e-4)
    assert [each.message.partition(" is ")[2][:9] for each in news] == ["50% spent", "80% spent", "spent. No"]
    assert allowance.spent == "The budget of the project `main`, $100.00 a month, is spent"
    assert allowance.stop_time.seconds == (start + 11 * HOUR).timestamp()
    await ledger.review()
    assert (clock.now.month, (await ledger.db.read(store.allowances))[0].spent) == (2, "")


async def test_a_job_moves_its_share_of_a_machine_to_its_own_users_budget(ledger, clock):
    await ledger.limit(user="ann", budget=15)
    await ledger.limit(user="bob", budget=2)
    await ledger.hear("instance", "host", {"price": 8, "user": "ann"})
    clock.now += HOUR
    await ledger.hear("job", "job", {"instance_id": "host", "share": 0.25, "user": "bob"})
    clock.now += HOUR

    await ledger.review()

    uses = await ledger.db.read(partial(usage.usage_of, project="main", now=clock.now, by_user=True))
    assert {user: (use.month_cost, use.rate) for user, use in uses.items()} == {
        "": (16, 8),
        "ann": (14, 6),
        "bob": (2, 2),
    }
    assert [each.user for each in await ledger.db.read(store.allowances) if each.spent] == ["bob"]


async def test_a_limit_that_no_service_has_confirmed_is_kept_and_said_not_to_be_in_force(ledger, monkeypatch):
    monkeypatch.setattr(limits_api, "PATIENCE", 0)

    with pytest.raises(FailedPrecondition, match="not yet in force in instances and jobs"):
        await ledger.limits.set_limit(limits_pb2.SetLimitRequest(project="main", spec={"gpus": 1}), ADMIN)

    (limit,) = (await ledger.limits.list_limits(limits_pb2.ListLimitsRequest(project="main"), MEMBER)).limits
    assert (limit.spec.gpus, limit.awaited_services) == (1, ["instances", "jobs"])


async def test_a_webhook_hears_once_of_what_it_chose_in_its_project_since_it_was_made(ledger, clock):
    await ledger.hook(occasions=[Occasion.run_end, Occasion.leak])
    await ledger.hear("run", "earlier", occasion=Occasion.run_end, time=clock.now - HOUR)
    await ledger.hear("run", "foreign", occasion=Occasion.run_end, project="other")
    await ledger.hear("run", "unchosen", occasion=Occasion.preemption)
    await ledger.hear("run", "ordinary")
    for _ in range(2):
        await ledger.hear("run", "ended", occasion=Occasion.run_end, id="repeated")
    await ledger.hear("backend", "aws", occasion=Occasion.leak)

    assert [name for name, _ in await ledger.try_all(lambda _: Outcome(True, ""))] == ["ended", "aws"]


async def test_a_refused_message_is_tried_for_a_day_and_holds_up_the_next_only_as_long_as_asked(ledger, clock):
    start, rest = clock.now, timedelta(seconds=0.5)
    await ledger.hook()
    for name in ("refused", "taken"):
        await ledger.hear("run", name, occasion=Occasion.run_end)

    tries = await ledger.try_all(lambda name: Outcome(name == "taken", "It answered 500", rest))

    assert tries[:2] == [("refused", start), ("taken", start + rest)]
    assert (len(tries), 20 * HOUR < clock.now - start < 27 * HOUR) == (len(retries.PAUSES) + 2, True)
    assert (await ledger.told())[-1].message == "Gave up on a message about the run `refused`. It answered 500"


async def test_a_full_outbox_says_what_it_drops(ledger, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_PENDING", 2)
    await ledger.hook()

    for name in "abc":
        await ledger.hear("run", name, occasion=Occasion.run_end)

    assert (await ledger.told())[-1].message == "Dropped 1 message, since 2 wait"
    assert (await ledger.hook()).pending == 2
