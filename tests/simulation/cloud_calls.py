"""What the simulated cloud's machines and disks share: its places, its lag, and the faults around each call."""

from functools import wraps

from moorage_clouds.errors import Unsure
from tests.simulation.loop import PROCESS

REGION = "us-east-1"
ZONES = ["us-east-1a", "us-east-1b"]
# The settings' `cloud_lag`. A request takes effect within one half of it, and is listed within the other.
LAG = 20
# Most calls are these, and faults would otherwise seldom strike any other.
POLLS = ("find", "things", "owned")


def call(method):
    """Around each call, its caller may crash or freeze, and the cloud may fail before or after it acts."""

    @wraps(method)
    def faulty(self, *arguments, **options):
        stage, caller, name = self._stage, PROCESS.get(), method.__qualname__
        weight = 0.5 if method.__name__ in POLLS else 2
        caller.may_crash("crash-before-cloud-call", name, weight)
        if stage.strikes("cloud-fails", caller.name, name):
            raise Unsure("it is throttled")
        try:
            return method(self, *arguments, **options)
        finally:
            caller.may_crash("crash-after-cloud-call", name, weight)
            caller.may_pause("pause-after-cloud-call", name, weight)
            if stage.strikes("cloud-loses-reply", caller.name, name):
                raise Unsure("it gave no answer")

    return faulty


def listing_time(stage):
    return stage.time() + stage.random.uniform(0, LAG / 2) * stage.strikes("cloud-lists-late", "cloud")
