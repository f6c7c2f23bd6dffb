"""Puts the offers service together."""

from moorage.api.offers.v1 import backends_pb2, internal_pb2, offers_pb2
from moorage_chassis.rpc.calls import Endpoint
from moorage_chassis.service import Chassis, Service
from moorage_offers.api.backends import BackendApi
from moorage_offers.api.internal import InternalApi
from moorage_offers.api.offers import OfferApi
from moorage_offers.checks import Checker
from moorage_offers.mirror import Mirror
from moorage_offers.policy import Policy
from moorage_offers.refresh import Refresher
from moorage_offers.searches import Searches
from moorage_offers.tables import SCHEMA


def build(chassis: Chassis, policy: Policy) -> Service:
    mirror = Mirror(chassis)
    checker = Checker(chassis, mirror)
    searches = Searches(chassis, mirror, checker, policy)
    return Service(
        endpoints=[
            Endpoint.of(offers_pb2, OfferApi(searches)),
            Endpoint.of(backends_pb2, BackendApi(chassis, mirror, checker)),
            Endpoint.of(internal_pb2, InternalApi(chassis, mirror, searches, checker)),
        ],
        schema=SCHEMA,
        prepare=searches.prepare,
        background=[mirror.follow],
        duties=[lambda term: Refresher(chassis, policy, term).run(), checker.run],
    )
