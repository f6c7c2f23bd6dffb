"""What Compute Engine and its guest agent add to a VM that boots."""

from tests.support.simulated import guests

# One v5e chip. Its device files lead to the null device.
_TPU = """
mount -t tmpfs tmpfs /sys/bus
chip=/sys/bus/pci/devices/0000:00:04.0
mkdir -p $chip /dev/vfio
echo 0x1ae0 >$chip/vendor
echo 0x0063 >$chip/device
echo 0x00af >$chip/subsystem_device
echo 0xff0000 >$chip/class
for name in 0 vfio; do [ -e /dev/vfio/$name ] || mknod -m 660 /dev/vfio/$name c 1 3; done
chgrp video /dev/vfio/*
"""


class Guest(guests.Guest):
    runs_script_at_every_boot = True

    def variables(self, metadata_url):
        return {"GCE_METADATA_HOST": metadata_url.removeprefix("http://")}

    def metadata(self, method, path, headers):
        if headers.get("Metadata-Flavor") != "Google":
            return 403, ""
        if (method, path) == ("GET", "/computeMetadata/v1/instance/preempted"):
            return 200, "TRUE" if self.notice else "FALSE"
        return 404, ""


class TpuGuest(Guest):
    setup = _TPU
