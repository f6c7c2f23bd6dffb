"""Follows the other services. Each batch is committed with its bookmark, so none is missed or counted twice."""

from moorage.api.common.v1.events_pb2 import JournalEntry, WatchJournalRequest
from moorage.api.common.v1.events_pb2_grpc import EventsInternalServiceStub
from moorage.api.metrics.v1.internal_pb2 import WatchIdlenessRequest
from moorage.api.metrics.v1.internal_pb2_grpc import MetricsInternalServiceStub
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.feeds import consume
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_ledger import history, spend
from moorage_ledger.webhooks import outbox

JOURNALS = ("accounts", "offers", "instances", "volumes", "jobs", "proxy", "ledger")


def watch_of(service: str) -> str:
    return f"events of {service}"


async def follow_journal(chassis: Chassis, service: str, term: Term) -> None:
    peer = EventsInternalServiceStub(chassis.peer(service))
    await consume(
        chassis, term, watch_of(service), lambda at: peer.WatchJournal(WatchJournalRequest(cursor=at)), take_in
    )


async def follow_idleness(chassis: Chassis, term: Term) -> None:
    peer = MetricsInternalServiceStub(chassis.peer("metrics"))
    await consume(
        chassis, term, "idleness", lambda at: peer.WatchIdleness(WatchIdlenessRequest(cursor=at)), spend.add_idleness
    )


def take_in(tx: Transaction, entries: list[JournalEntry]) -> None:
    new = history.add(tx, entries)
    spend.record(tx, [entry for entry in entries if entry.HasField("charge")])
    outbox.add(tx, (entry.event for entry in new))
