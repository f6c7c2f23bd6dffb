"""The life of a VM and of its spot request. One that is only a record changes state at once."""

import base64
from datetime import UTC, datetime, timedelta

from tests.support.aws.guests import Guest
from tests.support.aws.records import Record, new_id, tags_for
from tests.support.aws.volumes import Volume


class SpotRequest(Record):
    not_found = "InvalidSpotInstanceRequestID.NotFound"

    def __init__(self, region, params):
        super().__init__(region, "sir", tags_for(params, "spot-instances-request"))
        options = params["InstanceMarketOptions"].get("SpotOptions", {})
        self.type = options.get("SpotInstanceType", "one-time")
        self.stops = options.get("InstanceInterruptionBehavior") == "stop"
        self.vm, self._cancelled = None, False
        region.spot_requests[self.id] = self

    @property
    def state(self):
        if self._cancelled:
            return "cancelled"
        if self.vm.state == "terminated":
            return "open" if self.type == "persistent" else "closed"
        return "disabled" if self.vm.state == "stopped" else "active"

    @property
    def is_live(self):
        return self.state not in ("cancelled", "closed")

    def cancel(self):
        self._cancelled = True
        if self.vm.state == "stopped":
            self.vm.terminate()

    def filterable(self):
        return {"spot-instance-request-id": self.id, "state": self.state}

    def describe(self):
        facts = {"SpotInstanceRequestId": self.id, "State": self.state, "Type": self.type, "InstanceId": self.vm.id}
        return {**facts, "Tags": self.tag_list()}


class VM(Record):
    not_found = "InvalidInstanceID.NotFound"

    def __init__(self, region, params, request, zone, spot_request):
        self._cloud, self.params, self._spot_request = region.cloud, params, spot_request
        super().__init__(region, "i", tags_for(params, "instance"))
        self.region, self.zone, self.type, self.request = region.name, zone, params["InstanceType"], request
        self.state, self.reason, self.spot = "pending", "", bool(spot_request)
        self.group = params.get("Placement", {}).get("GroupName", "")
        target = params.get("CapacityReservationSpecification", {}).get("CapacityReservationTarget", {})
        self.reservation = target.get("CapacityReservationId")
        self.interfaces = [new_id("eni") for _ in params["NetworkInterfaces"]]
        self._launched = datetime.now(UTC)
        self._fails = self._cloud.take_late_failure()
        boots = self._cloud.lab and self._cloud.boots and not self._fails
        self.guest = Guest(self._cloud, base64.b64decode(params.get("UserData", "")), self.shut_down) if boots else None
        self.address = self.guest.address if self.guest else f"192.0.2.{len(self._cloud.vms) % 240 + 10}"
        (disk,) = params["BlockDeviceMappings"]
        Volume(region, zone, disk["Ebs"], tags_for(params, "volume"), root=True).attach(self, disk["DeviceName"])
        if spot_request:
            spot_request.vm = self
        region.vms[self.id] = self
        self._cloud.vms.append(self)

    def __repr__(self):
        return f"<{self.id} {self.type} {self.state}>"

    @property
    def machine(self):
        return self.guest and self.guest.machine

    def console(self):
        return self.guest.console() if self.guest else ""

    def notify(self):
        if self.guest:
            action = "stop" if self._spot_request.stops else "terminate"
            self.guest.notice = {"action": action, "time": f"{datetime.now(UTC) + timedelta(minutes=2):%FT%TZ}"}

    def interrupt(self):
        if self._spot_request.stops:
            self.stop("Server.SpotInstanceShutdown")
        else:
            self.terminate("Server.SpotInstanceTermination")

    def shut_down(self):
        """What `shutdown` on the VM leads to."""
        stops = self.params.get("InstanceInitiatedShutdownBehavior", "stop") == "stop"
        (self.stop if stops else self.terminate)("Client.InstanceInitiatedShutdown")

    def launch(self):
        if self._fails:
            self.state, self.reason = "terminated", "Server.InsufficientInstanceCapacity"
            self._let_go()
        else:
            self.start()

    def start(self):
        self._change("pending", "", Guest.boot, "running")

    def stop(self, reason):
        with self._cloud.lock:
            if self.state in ("pending", "running"):
                self._change("stopping", reason, Guest.power_off, "stopped")

    def terminate(self, reason="Client.UserInitiatedShutdown"):
        with self._cloud.lock:
            if self.state not in ("shutting-down", "terminated"):
                self._change("shutting-down", reason, Guest.scrap, "terminated")

    def volumes(self):
        return [volume for volume in self.home.volumes.values() if volume.vm is self]

    def elastic_ips(self):
        return [address for address in self.home.addresses.values() if address.vm is self]

    def filterable(self):
        return {
            "instance-id": self.id,
            "instance-state-name": self.state,
            "spot-instance-request-id": self._spot_request and self._spot_request.id,
        }

    def describe(self):
        exists, wanted = self.state != "terminated", self.params["NetworkInterfaces"]
        public = self.elastic_ips() or (self.state == "running" and wanted[0].get("AssociatePublicIpAddress"))
        interfaces = [
            {
                "NetworkInterfaceId": name,
                "Attachment": {key: one.get(key, 0) for key in ("DeviceIndex", "NetworkCardIndex")},
            }
            for name, one in zip(self.interfaces, wanted, strict=True)
        ]
        return {
            "InstanceId": self.id,
            "InstanceType": self.type,
            "ImageId": self.params["ImageId"],
            "LaunchTime": self._launched,
            "State": {"Name": self.state},
            "StateReason": {"Code": self.reason, "Message": f"{self.reason}: as told"} if self.reason else None,
            "Placement": {"AvailabilityZone": self.zone, "GroupName": self.group},
            "PrivateIpAddress": self.address if exists else None,
            "PublicIpAddress": self.address if public else None,
            "SpotInstanceRequestId": self._spot_request and self._spot_request.id,
            "NetworkInterfaces": interfaces[::-1] if exists else [],  # EC2 promises no order
            "BlockDeviceMappings": [{"DeviceName": one.device, "Ebs": {"VolumeId": one.id}} for one in self.volumes()],
            "Tags": self.tag_list(),
        }

    def _change(self, meanwhile, reason, work, goal):
        def arrive():
            with self._cloud.lock:
                if self.state == meanwhile:
                    self.state = goal
                    if goal == "terminated":
                        self._let_go()
                        self._relaunch()

        self.state, self.reason = meanwhile, reason
        if self.guest:
            self.guest.do(work, arrive)
        else:
            arrive()

    def _let_go(self):
        for address in self.elastic_ips():
            address.vm = None
        for volume in self.volumes():
            volume.detach()
            if volume.root:
                volume.delete()

    def _relaunch(self):
        if self._spot_request and self._spot_request.is_live and not self._cloud.closed:
            untagged = {**self.params, "TagSpecifications": []}
            VM(self.home, untagged, self.request, self.zone, self._spot_request).launch()
