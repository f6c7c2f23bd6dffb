"""An AWS that real boto3 talks to. It keeps a ledger, fails on demand and, in a lab, boots its VMs."""

import functools
import os

import boto3
from botocore.config import Config

from tests.support.aws import wire
from tests.support.aws.ec2 import REGIONS, Region
from tests.support.aws.instances import QUOTA_CODES
from tests.support.aws.placement import Reservation
from tests.support.simulated.cloud import SimulatedCloud
from tests.support.simulated.faults import HANG_UP, Fault
from tests.support.simulated.serving import Server

__all__ = ["ACCOUNT", "HANG_UP", "OTHER_ACCOUNT", "Cloud", "Fault"]

ACCOUNT, OTHER_ACCOUNT = "111111111111", "222222222222"
_KEYS = {"AKIATESTCLOUD0000001": (ACCOUNT, "first-secret"), "AKIATESTCLOUD0000002": (OTHER_ACCOUNT, "second-secret")}
_session = functools.cache(boto3.Session)


class Cloud(SimulatedCloud):
    def __init__(self, lab=None):
        super().__init__(lab)
        self.creds, self.other_creds = (
            {"type": "access_key", "access_key": key, "secret_key": secret} for key, (_, secret) in _KEYS.items()
        )
        self.quotas = {code: 10_000 for codes in QUOTA_CODES.values() for code in codes}
        self._regions = {}
        self._front = Server(functools.partial(self._answer, self._with_faults), lab and lab.network)
        self._back = Server(functools.partial(self._answer, self._perform))
        self._servers += [self._front, self._back]
        self.environment = {
            "AWS_ENDPOINT_URL": self._front.url,
            "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "BOTO_CONFIG": os.devnull,
            "NO_PROXY": "*",
            "no_proxy": "*",
        }

    def client(self, service, region, creds=None):
        """For the test's own use: it meets no hook, fault or lag, and is not in `calls`."""
        creds = creds or self.creds
        with self.lock:
            return _session().client(
                service,
                region,
                endpoint_url=self._back.url,
                aws_access_key_id=creds["access_key"],
                aws_secret_access_key=creds["secret_key"],
                config=Config(proxies={}, retries={"total_max_attempts": 1}),
            )

    def live_vms(self):
        with self.lock:
            return [vm for vm in self.vms if vm.state != "terminated"]

    def ledger(self):
        """All that exists in any account, as (kind, id). A placement group's id is its name."""
        with self.lock:
            found = {("machine", vm.id) for vm in self.live_vms()}
            for region in self._regions.values():
                found |= {("spot request", one.id) for one in region.spot_requests.values() if one.is_live}
                found |= {("address", key) for key in region.addresses}
                found |= {("placement group", key) for key in region.groups}
                found |= {("disk", one.id) for one in region.volumes.values() if not one.root}
            return found

    def reserve(self, region, zone, instance_type, count=1, block=False, *, state="active", tenancy="default"):
        with self.lock:
            home = self._region(ACCOUNT, region)
            reservation = Reservation(home, zone, instance_type, count, block, state, tenancy)
            home.reservations[reservation.id] = reservation
            return reservation.id

    def mend(self):
        super().mend()
        self.stuck_detach = False

    def _disks(self):
        return [volume for region in self._regions.values() for volume in region.volumes.values()]

    def _answer(self, perform, method, path, headers, body):
        with self.noting_errors():
            call = wire.Call.read(headers, body)
            try:
                return perform(call)
            except Fault as fault:
                return None if fault.code == HANG_UP else call.refusal(fault)
        return None

    def _with_faults(self, call):
        with self._meeting_faults(call.action, call.params, call.expired()):
            return self._perform(call, lagging=True)

    def _perform(self, call, *, lagging=False):
        account, secret = _KEYS.get(call.key, (None, ""))
        if not account or call.region not in REGIONS or not call.is_signed_with(secret):
            raise call.unrecognized()
        if call.action == "GetCallerIdentity":
            return wire.identity(account)
        if call.action == "GetServiceQuota":
            return wire.quota(self.quotas, call.params["QuotaCode"])
        with self.lock:
            if self.closed:
                raise Fault(HANG_UP)
            return self._region(account, call.region).answer(call, lagging=lagging)

    def _region(self, account, name):
        if (account, name) not in self._regions:
            self._regions[account, name] = Region(self, account, name)
        return self._regions[account, name]
