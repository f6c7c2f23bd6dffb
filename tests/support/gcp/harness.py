"""The test cloud as the contract suite drives it."""

import os
from contextlib import closing

import pytest

from moorage.api.offers.v1.backends_pb2 import BackendSpec
from moorage.api.offers.v1.offers_pb2 import Offer
from moorage_clouds.gcp.provider import GCP
from tests.clouds.harness import OWNER, Harness, Renter
from tests.support.gcp.cloud import OTHER_PROJECT, PROJECT, Cloud
from tests.support.simulated.faults import HANG_UP

REGION = "us-central1"


def offer_of(instance_type, gpu="", count=1, **facts):
    gpus = {"gpu": {"name": gpu, "count": count}} if gpu else {}
    return Offer(backend="gcp", region=REGION, instance_type=instance_type, **gpus, **facts)


class GcpHarness(Harness):
    provider, offer, addressless_offer = GCP, offer_of("n2-standard-2", cpus=2), None
    maker = "compute.instances.insert"

    def __init__(self, monkeypatch, lab=None):
        self.cloud = cloud = Cloud(lab)
        if lab:
            cloud.listen_outside_the_lab()
        for name in [name for name in os.environ if name.startswith(("GOOGLE_", "CLOUDSDK_"))]:
            monkeypatch.delenv(name)
        for name, value in cloud.environment.items():
            monkeypatch.setenv(name, value)
        self.spec = self.spec_with()
        self.other_spec = self.spec_with(cloud.key(OTHER_PROJECT), project_id=OTHER_PROJECT)
        self.bad_spec = self.spec_with(cloud.key(is_known=False))

    def spec_with(self, key="", tags=None, **settings):
        credentials = {"service_account": {"text": key or self.cloud.key()}}
        settings = {"project_id": PROJECT, "tpu": True, **settings}
        return BackendSpec(type="gcp", credentials=credentials, tags=tags, gcp=settings)

    def renter(self, owner=OWNER, **settings):
        return Renter(self, owner, self.spec_with(**settings))

    def vm(self, machine_id):
        return next(vm for vm in self.cloud.vms if vm.id == machine_id)

    def request_for(self, offer, renter=None, **options):
        """Rents it, and returns what the cloud was sent."""
        return self.vm((renter or self.renter()).rent(offer, **options)[1].id).body

    def ledger(self):
        return self.cloud.ledger()

    def calls(self):
        return len(self.cloud.calls)

    def reserve(self, zone):
        return self.cloud.reserve(zone, self.offer.instance_type)

    def sell_out(self, zone):
        self.cloud.sold_out.add(zone)

    def sell_out_late(self):
        self.cloud.fail_late()

    def no_quota(self):
        self.cloud.quotas = dict.fromkeys(self.cloud.quotas, 0)

    def lose_reply(self, kind):
        self.cloud.fail("compute.disks.insert" if kind == "disk" else self.maker, HANG_UP, after=True)

    def throttle(self):
        self.cloud.fail("*", "rateLimitExceeded", status=403, times=None)

    def expire(self):
        self.cloud.expired = True

    def lag(self):
        self.cloud.lag = True

    def jam_disks(self):
        pytest.skip("GCP detaches a disk without waiting for its machine")

    def interrupt(self, machine_id):
        self.vm(machine_id).interrupt()

    def shut_down(self, machine_id):
        self.vm(machine_id).shut_down()

    def mend(self):
        self.cloud.mend()


class TpuHarness(GcpHarness):
    offer, maker = offer_of("v5litepod-1", "v5litepod-1"), "tpu.nodes.create"


def fixture_of(kind):
    @pytest.fixture
    def harness(monkeypatch):
        with closing((made := kind(monkeypatch)).cloud):
            yield made

    return harness
