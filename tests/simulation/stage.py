"""What all parts of one simulation share: its clock, its chance, its faults and its trace."""

import uuid
from collections import Counter
from datetime import UTC, datetime, timedelta
from random import Random

from tests.simulation.loop import VirtualLoop

START = datetime(2030, 1, 1, tzinfo=UTC)
THEMES = ("own", "rented", "volumes", "service")
# The chance of each fault at each place where it can strike. A seed scales them, and switches some off.
FAULTS = {
    "drop-request": 0.03,
    "drop-reply": 0.03,
    "repeat-call": 0.1,
    "delay-call": 0.04,
    "break-stream": 0.03,
    "stall-stream": 0.03,
    "cut-off-replica": 0.05,
    "crash-before-commit": 0.012,
    "crash-after-commit": 0.012,
    "fail-commit": 0.015,
    "lose-commit-reply": 0.015,
    "lose-notification": 0.03,
    "pause-at-commit": 0.012,
    "crash-before-cloud-call": 0.03,
    "crash-after-cloud-call": 0.03,
    "pause-before-cloud-call": 0.04,
    "pause-after-cloud-call": 0.03,
    "cloud-refuses": 0.25,
    "cloud-fails": 0.08,
    "cloud-loses-reply": 0.1,
    "cloud-acts-late": 0.2,
    "cloud-lists-late": 0.4,
    "take-machine": 0.08,
    "halt-machine": 0.08,
    "stray-machine": 0.02,
    "silence-host": 0.2,
    "restart-agent": 0.1,
    "reboot-host": 0.03,
}


class Stage:
    def __init__(self, seed, faults=None):
        """`faults` gives the chance of each fault by hand."""
        self.seed = seed
        self.loop = VirtualLoop()
        self.random = self.chance("stage")
        self.trace = []
        self.counts = Counter()
        self.errors = []
        """What the product raised without meaning to. It fails the seed, but only a broken promise cuts it short."""
        self.broken = self.loop.create_future()
        self.is_stormy = False
        self.calm_at = 0.0
        """When the last frozen replica has woken, and the last stray call has arrived."""
        self._rates = _mix(self.chance("faults")) if faults is None else faults

    def chance(self, purpose):
        return Random(f"{self.seed} {purpose}")

    def time(self):
        return self.loop.time()

    def now(self):
        return START + timedelta(seconds=self.loop.time())

    def new_id(self):
        return str(uuid.UUID(int=self.random.getrandbits(128), version=4))

    def latency(self):
        return self.random.uniform(0.0005, 0.02)

    def note(self, who, what):
        self.trace.append(f"{self.time():9.3f}  {who:<12} {what}")

    def strikes(self, fault, who, where="", weight=1.0):
        if not self.is_stormy or self.random.random() >= self._rates.get(fault, 0) * weight:
            return False
        self.counts[fault] += 1
        self.note(who, f"FAULT {fault} {where}")
        return True

    def haunt(self, delay, callback, *arguments):
        """For a fault that has its effect later, perhaps after the storm."""
        self.calm_at = max(self.calm_at, self.time() + delay + 2)
        self.loop.later(delay, callback, *arguments)

    def require(self, holds, promise, otherwise):
        if not (holds or self.broken.done()):
            self.note("promises", f"BROKEN {promise}: {otherwise}")
            self.broken.set_result((promise, otherwise))

    def error(self, who, text):
        self.note(who, f"ERROR {text}")
        self.errors.append(f"{who}: {text}")


def _mix(chance):
    """A few faults at a high rate reach states that all of them together would get in each other's way of."""
    share, scale = chance.uniform(0.3, 1), chance.choice([0.5, 1, 1, 2])
    return {fault: rate * scale for fault, rate in FAULTS.items() if chance.random() < share}
