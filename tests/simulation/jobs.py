"""Jobs that only pretend to work."""

import asyncio
from dataclasses import dataclass

from moorage.api.jobs.v1.agent_pb2 import (
    AttemptReport,
    Health,
    Outcome,
)
from moorage.wire.times import timestamp

PORT = 8000


@dataclass(frozen=True)
class Script:
    """What a job does. It travels as the run's only command."""

    label: str
    seconds: float
    failures: int = 0
    """The last node of so many attempts exits with 1."""

    def __str__(self):
        return f"{self.label} {self.seconds} {self.failures}"

    @classmethod
    def of(cls, spec):
        label, seconds, failures = spec.commands[0].split()
        return cls(label, float(seconds), int(failures))


class Job:
    """An attempt's folder and supervisor, which outlive an agent."""

    def __init__(self, stage, host, attempt_id, launch):
        self._stage, self.host, self.id, self.launch = stage, host, attempt_id, launch
        self.script, env = Script.of(launch.spec), launch.spec.env
        self.number, self.rank = int(env["MOORAGE_ATTEMPT"]), int(env["MOORAGE_NODE_RANK"])
        self.name = f"{self.script.label}/{self.number}/{self.rank}"
        self.output, self.started_at, self.outcome = b"", stage.now(), None
        self.is_ready, self.ended = False, asyncio.Event()
        self.on_change = lambda: None
        fails = self.number <= self.script.failures and self.rank == len(launch.nodes) - 1
        stage.loop.later(self.script.seconds, self.end, "container_exited_with_error" if fails else "done_by_runner")
        for _ in range(2):
            stage.loop.later(stage.random.uniform(0, min(self.script.seconds, 30)), self._print)
        if launch.spec.HasField("service"):
            stage.loop.later(stage.random.uniform(0.5, 4), self._listen)

    def stop(self, grace):
        self._stage.loop.later(self._stage.random.uniform(0, grace), self.end, "unspecified")

    def end(self, reason):
        if self.outcome is None:
            self._print()
            code = {"done_by_runner": 0, "container_exited_with_error": 1}.get(reason)
            self.outcome = Outcome(reason=reason, exit_code=code, log_size=len(self.output))
            self.outcome.finish_time.FromDatetime(self._stage.now())
            self._stage.note(self.host.name, f"{self.name} ends: {reason}")
            self.ended.set()
            self.on_change()

    def report(self):
        health = Health(ready=True, port=PORT, address="127.0.0.1") if self.is_ready and not self.outcome else None
        started = timestamp(self.started_at)
        return AttemptReport(attempt_id=self.id, start_time=started, outcome=self.outcome, health=health)

    def _print(self):
        if self.outcome is None:
            self.output += f"{self.id} at {len(self.output)}\n".encode()
            self.on_change()

    def _listen(self):
        self.is_ready = True
        self.on_change()
