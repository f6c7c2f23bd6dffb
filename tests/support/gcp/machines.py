"""The life that a VM and a TPU share. One that is only a record changes state at once."""

from tests.support.gcp.guests import Guest
from tests.support.gcp.records import Record


class Machine(Record):
    """Its `state` is one of starting, running, stopping, stopped, deleting and deleted."""

    api, guest_kind = "", Guest
    reservation = None

    def __init__(self, project, path, body, script, *, spot):
        super().__init__(project, path, body)
        self.id, self.zone, self.spot = f"{self.api}/{self.place}/{self.name}", self.place, spot
        self.state, self.guest, self.address, self._script = "starting", None, "", script
        self.disks = {}
        """By the names of their devices, without its own."""

    def __repr__(self):
        return f"<{self.id} {self.state}>"

    @property
    def machine(self):
        return self.guest and self.guest.machine

    @property
    def private_ip(self):
        """It differs from the public address only where nothing dials it."""
        return self.address.replace("192.0.2.", "198.51.100.")

    def launch(self, done):
        cloud = self.cloud
        if cloud.lab and cloud.boots:
            self.guest = self.guest_kind(cloud, self._script.encode(), self.shut_down)
        self.address = self.guest.address if self.guest else f"192.0.2.{len(cloud.vms) % 240 + 10}"
        cloud.vms.append(self)
        self.start(done)

    def start(self, done):
        self._change("starting", Guest.boot, "running", done)

    def notify(self):
        self.guest.notice = True

    def shut_down(self):
        """What `shutdown` on the machine leads to."""
        with self.cloud.lock:
            if self.state in ("starting", "running"):
                self._change("stopping", Guest.power_off, "stopped", lambda: None)

    def terminate(self, done=lambda: None):
        def vanish():
            for device in list(self.disks):
                self.detach(device)
            self.delete()
            done()

        with self.cloud.lock:
            if self.state in ("deleting", "deleted"):
                done()
            else:
                self._change("deleting", Guest.scrap, "deleted", vanish)

    def attach(self, disk, device):
        disk.attach(self, device)
        self.disks[device] = disk

    def detach(self, device):
        self.disks.pop(device).detach()

    def _change(self, meanwhile, work, goal, done):
        def arrive():
            with self.cloud.lock:
                if self.state == meanwhile:
                    self.state = goal
                done()

        self.state = meanwhile
        if self.guest:
            self.guest.do(work, arrive)
        else:
            arrive()
