"""The test cloud as the contract suite drives it."""

import os

from moorage.api.offers.v1.backends_pb2 import BackendSpec
from moorage.api.offers.v1.offers_pb2 import Offer
from moorage_clouds.aws.provider import AWS
from tests.clouds.harness import Harness
from tests.support.aws.cloud import HANG_UP, Cloud

REGION = "us-east-1"
_MAKERS = {"machine": "RunInstances", "address": "AllocateAddress", "disk": "CreateVolume"}


def offer_of(instance_type, region=REGION, **facts):
    return Offer(backend="aws", region=region, instance_type=instance_type, **facts)


def spec_of(creds, **fields):
    key = {"id": creds["access_key"], "secret": creds["secret_key"]}
    return BackendSpec(type="aws", credentials={"access_key": key}, **fields)


class AwsHarness(Harness):
    provider, offer, addressless_offer = AWS, offer_of("m5.large"), offer_of("p4d.24xlarge")

    def __init__(self, monkeypatch, lab=None):
        self.cloud = cloud = Cloud(lab)
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        for name, value in cloud.environment.items():
            monkeypatch.setenv(name, value)
        self.spec, self.other_spec = spec_of(cloud.creds), spec_of(cloud.other_creds)
        self.bad_spec = spec_of({**cloud.creds, "secret_key": "not-the-secret"})

    def ledger(self):
        return self.cloud.ledger()

    def calls(self):
        return len(self.cloud.calls)

    def reserve(self, zone):
        return self.cloud.reserve(REGION, zone, self.offer.instance_type)

    def sell_out(self, zone):
        found = self.cloud.client("ec2", REGION).describe_subnets(
            Filters=[{"Name": "availability-zone", "Values": [zone]}]
        )
        subnets = [subnet["SubnetId"] for subnet in found["Subnets"]]
        self.cloud.fail(
            "RunInstances",
            "InsufficientInstanceCapacity",
            status=500,
            times=None,
            when=lambda params: params["NetworkInterface.1.SubnetId"] in subnets,
        )

    def sell_out_late(self):
        self.cloud.fail_late()

    def no_quota(self):
        self.cloud.quotas.update(dict.fromkeys(self.cloud.quotas, 0))

    def lose_reply(self, kind):
        self.cloud.fail(_MAKERS[kind], HANG_UP, after=True)

    def throttle(self):
        self.cloud.fail("*", "RequestLimitExceeded", status=503, times=None)

    def expire(self):
        self.cloud.expired = True

    def lag(self):
        self.cloud.lag = float("inf")

    def jam_disks(self):
        self.cloud.stuck_detach = True

    def interrupt(self, machine_id):
        self._vm(machine_id).interrupt()

    def shut_down(self, machine_id):
        self._vm(machine_id).shut_down()

    def mend(self):
        self.cloud.mend()

    def _vm(self, machine_id):
        return next(vm for vm in self.cloud.vms if vm.id == machine_id)
