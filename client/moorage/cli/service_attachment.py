"""Stays with a service: its rollouts on stderr, and its replicas' output on stdout."""

import sys
import threading
from contextlib import suppress
from functools import partial

from moorage.api.jobs.v1.deployment_pb2 import Replica
from moorage.api.jobs.v1.runs_pb2 import Run
from moorage.api.jobs.v1.states_pb2 import ReplicaPhase
from moorage.cli import service
from moorage.cli.attachment import Attachment, Manner
from moorage.cli.output import say, write_raw
from moorage.cli.printing import LinePrinter
from moorage.errors import MoorageError
from moorage.sdk.client import FINAL_STATUSES, Client
from moorage.threads import in_thread

LAST_OUTPUT_PATIENCE = 5.0


class ServiceAttachment(Attachment):
    def __init__(self, client: Client, run: Run, manner: Manner) -> None:
        super().__init__(client, run, manner)
        self._copiers: dict[str, threading.Thread] = {}
        self._turn = threading.Lock()
        self._said = ""
        self._earlier = {each.id for each in run.deployment.replicas if each.phase >= ReplicaPhase.unready}

    def _follow(self) -> Run:
        if not self._said:
            service.announce(self._client, self._run)
        for run in self._client.watch(self._run.id):
            for replica in run.deployment.replicas:
                self._start_copying(run, replica)
            # What follows the last colon is a detail that may change many times a second.
            step = run.status_message.rpartition(": ")[0] or run.status_message
            if run.status not in FINAL_STATUSES and step != self._said:
                self._said = step
                say(f"{run.status_message}.", "red" if run.deployment.stalled else None)
        for copier in self._copiers.values():
            copier.join(LAST_OUTPUT_PATIENCE)
        return run

    def _start_copying(self, run: Run, replica: Replica) -> None:
        is_over = replica.id in self._earlier and replica.phase == ReplicaPhase.ended
        if replica.id not in self._copiers and replica.instance and not is_over:
            label = f"[{replica.number}] " * bool(replica.number or run.deployment.desired > 1)
            self._copiers[replica.id] = in_thread(partial(self._copy, replica.id, label))

    def _copy(self, replica_id: str, label: str) -> None:
        with suppress(MoorageError, OSError, ValueError):  # the main thread reports it, or has closed the channel
            replies = self._client.follow_logs(replica_id, tail=0 if replica_id in self._earlier else None)
            LinePrinter(label, self._write, lambda note: say(*note)).copy(replies)

    def _write(self, lines: bytes) -> None:
        with self._turn:
            write_raw(sys.stdout, lines)
