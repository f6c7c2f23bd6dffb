"""Rules out machines that are larger than the account's whole quota. What is in use is left for AWS to count."""

import re
from functools import cache
from typing import NamedTuple

from botocore.exceptions import BotoCoreError, ClientError

from moorage_clouds.aws.instance_types import TypeFacts
from moorage_clouds.aws.session import Session
from moorage_clouds.errors import NoQuota


class _Quota(NamedTuple):
    name: str
    families: str
    on_demand: str
    spot: str


_QUOTAS = (
    _Quota("standard", r"([acdhimrtz]|im|is)\d", "L-1216C47A", "L-34B43A08"),
    _Quota("G and VT", r"(g|gr|vt)\d", "L-DB2E81BA", "L-3819A6DF"),
    _Quota("P", r"p\d", "L-417A185B", "L-7212CCBC"),
)
_P5_SPOT = "L-C4BD4855"


class Quotas:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._limit = cache(self._read)

    def check(self, region: str, facts: TypeFacts, *, spot: bool) -> None:
        quota = next((quota for quota in _QUOTAS if re.match(quota.families, facts.name)), None)
        if quota is None:
            return
        code = quota.spot if spot else quota.on_demand
        limit = self._limit(region, code)
        if limit is None or limit >= facts.vcpus:
            return
        # Some accounts have a quota of its own for these.
        if spot and facts.name.startswith("p5") and (self._limit(region, _P5_SPOT) or 0) >= facts.vcpus:
            return
        raise NoQuota(
            f"the quota {code} for {'spot' if spot else 'on-demand'} {quota.name} machines in {region} "
            f"is {limit} vCPUs, and {facts.name} has {facts.vcpus}"
        )

    def _read(self, region: str, code: str) -> int | None:
        try:
            quota = self._session.quotas(region).get_service_quota(ServiceCode="ec2", QuotaCode=code)["Quota"]
        except (ClientError, BotoCoreError):  # this only saves a launch that would fail, so it must not stop one
            return None
        return int(quota["Value"]) if "Value" in quota else None
