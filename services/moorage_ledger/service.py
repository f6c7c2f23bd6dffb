"""Puts the ledger together."""

from collections.abc import Sequence
from datetime import timedelta
from functools import partial

from moorage.api.ledger.v1 import costs_pb2, events_pb2, limits_pb2, webhooks_pb2
from moorage_chassis.rpc.calls import Endpoint
from moorage_chassis.service import Chassis, Service
from moorage_ledger import collecting, retention
from moorage_ledger.api.limits import LimitApi
from moorage_ledger.api.reports import CostApi, EventApi
from moorage_ledger.api.webhooks import WebhookApi
from moorage_ledger.limits import store, warden
from moorage_ledger.tables import SCHEMA
from moorage_ledger.webhooks import courier
from moorage_ledger.webhooks.targets import Network


def build(chassis: Chassis, webhook_networks: Sequence[Network], keep_events: timedelta | None = None) -> Service:
    return Service(
        endpoints=[
            Endpoint.of(events_pb2, EventApi(chassis)),
            Endpoint.of(costs_pb2, CostApi(chassis)),
            Endpoint.of(limits_pb2, LimitApi(chassis)),
            Endpoint.of(webhooks_pb2, WebhookApi(chassis, webhook_networks)),
        ],
        schema=SCHEMA,
        duties=[
            *(partial(collecting.follow_journal, chassis, service) for service in collecting.JOURNALS),
            partial(collecting.follow_idleness, chassis),
            partial(warden.watch_budgets, chassis),
            *(partial(warden.hand_over, chassis, service) for service in store.HEEDERS),
            partial(courier.deliver, chassis, webhook_networks),
            *(partial(retention.trim_journal, chassis, service, keep_events) for service in collecting.JOURNALS),
            *([partial(retention.expire_events, chassis, keep_events)] if keep_events else ()),
        ],
    )
