"""A lab whose server rents from the test cloud."""

from contextlib import ExitStack

import yaml

from moorage.api.instances.v1.states_pb2 import InstanceStatus
from moorage.api.volumes.v1.states_pb2 import Attachment, VolumeStatus
from tests.support import prices
from tests.support.aws.cloud import Cloud
from tests.support.lab import Lab
from tests.support.logs import check_no_traceback
from tests.support.waiting import PATIENCE, until

# Cheapest first. A test that has offers marked uses types of its own, since marks outlast it.
CATALOG = f"""{prices.COLUMNS}
t2.large,us-east-1,0.01,2,8,0,,,False,,,,x86
m5.large,us-east-1,0.04,2,8,0,,,True,,,,x86
m5.large,us-east-1,0.10,2,8,0,,,False,,,,x86
m5.large,eu-west-1,0.11,2,8,0,,,False,,,,x86
c5.xlarge,us-east-1,0.17,4,8,0,,,False,,,,x86
c5.xlarge,eu-west-1,0.18,4,8,0,,,False,,,,x86
m5.xlarge,us-east-1,0.20,4,16,0,,,False,,,,x86
m5.xlarge,eu-west-1,0.21,4,16,0,,,False,,,,x86
r5.xlarge,us-east-1,0.25,4,32,0,,,False,,,,x86
r5.xlarge,eu-west-1,0.26,4,32,0,,,False,,,,x86
g5.xlarge,us-east-1,1.00,4,16,1,A10G,24,False,,nvidia,,x86
p5.48xlarge,us-east-1,20,192,2048,8,H100,80,True,,nvidia,,x86
p5.48xlarge,us-east-1,55,192,2048,8,H100,80,False,,nvidia,,x86
"""
MOVING = (InstanceStatus.provisioning, InstanceStatus.terminating)


class RentingLab(Lab):
    """No sweep runs unless a test asks, so that none hides a leak."""

    def __init__(self, *flags, **settings):
        super().__init__(*flags, **{"catalog": "prices", "cloud_lag": 1, "sweep_interval": "1d", **settings})
        self.cloud = Cloud(self)
        self.clouds = [self.cloud]
        self.environment.update(self.cloud.environment)
        self.foreign = set()
        """What the test has put in the cloud itself, and must stay there."""
        prices.write_folder(self.home / "prices", aws=CATALOG)
        self.use_backend(creds=self.cloud.creds)

    def use_backend(self, **keys):
        self.configure(projects=[{"name": "main", "backends": [{"type": "aws", **keys}] if keys else []}])

    def close(self):
        with ExitStack() as closing:
            closing.callback(super().close)
            for cloud in self.clouds:
                closing.callback(cloud.close)
            self.cli("down")

    def apply(self, code=0, flags=(), **keys):
        return self.cli("apply", "-y", "-f", self.write("thing.yml", yaml.safe_dump(keys)), *flags, code=code)

    def volume(self, name="data", **keys):
        self.apply(**{"type": "volume", "name": name, "backend": "aws", "region": "us-east-1", "size": "1GB", **keys})
        return self.client.volumes.get(name)

    def hosts(self):
        return list(self.client.fleets.hosts())

    def vm_of(self, run, job=0):
        host = self.host(self.client.get(run.id).jobs[job].attempt.placement.instance_id)
        return next(vm for cloud in self.clouds for vm in cloud.vms if vm.id == host.machine_id)

    def ledger(self):
        return {entry for cloud in self.clouds for entry in cloud.ledger()}

    def settle(self):
        """Waits until nothing is under way, and compares the cloud's ledger with the records. Returns the hosts."""

        def still():
            hosts, volumes = self.hosts(), list(self.client.volumes)
            moving = [host for host in hosts if host.status in MOVING or host.order_id]
            moving += [each for each in volumes if each.status in (VolumeStatus.submitted, VolumeStatus.terminating)]
            moving += [each for each in volumes if each.attachment in (Attachment.attaching, Attachment.detaching)]
            ledger = self.ledger()
            return (
                not moving
                and [each.revision for each in self.hosts()] == [each.revision for each in hosts]
                and (hosts, volumes, ledger)
            )

        hosts, volumes, ledger = until(still, "the end of all changes")
        assert self.foreign <= ledger
        ours = {kind: {name for of, name in ledger - self.foreign if of == kind} for kind, _ in ledger}
        assert ours.get("machine", set()) == {host.machine_id for host in hosts}
        assert ours.get("disk", set()) == {each.disk_id for each in volumes if each.disk_id and not each.spec.volume_id}
        assert ours.get("placement group", set()) == {
            f"moorage-{host.rental.group}" for host in hosts if host.rental.group
        }
        on_aws = [host for host in hosts if host.backend == "aws"]
        assert len(ours.get("spot request", ())) == sum(host.rental.offer.spot for host in on_aws)
        assert len(ours.get("address", ())) == sum(host.rental.offer.instance_type == "p5.48xlarge" for host in on_aws)
        return hosts

    def empty(self):
        """Compares, gives everything back as a user would, and compares again."""
        for cloud in self.clouds:
            cloud.mend()
        for run in [self.client.stop(run.id, abort=True) for run in self.client.runs(active_only=True)]:
            self.client.wait(run.id, timeout=PATIENCE)
        self.settle()
        for fleet in self.client.fleets:
            self.client.fleets.delete(fleet.id)
        until(lambda: not any(use for each in self.client.volumes for use in each.uses), "unused volumes")
        for volume in self.client.volumes:
            self.client.volumes.delete(volume.id)
        assert not self.settle()
        until(lambda: not list(self.client.fleets), "the end of every fleet")
        assert self.ledger() == self.foreign
        check_no_traceback(self.home)
