"""Stays with a run until it ends."""

import sys
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

import click

from moorage.api.jobs.v1.runs_pb2 import Run
from moorage.api.jobs.v1.spec_pb2 import Port
from moorage.api.jobs.v1.states_pb2 import AttemptStatus, RunStatus
from moorage.cli import describe, ssh_hosts
from moorage.cli.following import announce_attempt, relay_warnings
from moorage.cli.forwarding import Forwarder
from moorage.cli.main import INTERRUPTED
from moorage.cli.output import progress, say
from moorage.cli.printing import Printer
from moorage.sdk.client import FINAL_STATUSES, Client


@dataclass(frozen=True)
class Manner:
    """What an attachment does while it stays."""

    host: str = "127.0.0.1"
    ports: Sequence[Port] = ()
    """They win over the run's own."""
    job: int = 0
    logs: bool = True
    ssh: bool = False
    asks: bool = True
    """Ctrl-C offers to stop the run."""


class Attachment:
    def __init__(self, client: Client, run: Run, manner: Manner) -> None:
        self._client = client
        self._run = run
        self._manner = manner
        self._number = describe.attempt_of(run).number
        self._printer = Printer()
        self._forwarder = Forwarder(client, run, manner.host)
        self._greeted = 0
        self._told = 0
        self._announced = ""
        self._stopping = False
        self.detached = False

    def exit_code(self) -> int:
        """The job's own, or 1 if the run did not succeed and the job has none."""
        if not self._run.HasField("sweep"):  # its own go above its progress bar
            relay_warnings(self._client, self._run)
        with closing(self._forwarder):
            while True:
                try:
                    run = self._follow()
                except KeyboardInterrupt:
                    if not self._stay():
                        again = "logs -f" if self._manner.logs and not self._is_dev_environment else "attach"
                        say(f"`{self._run.name}` goes on. `moorage {again} {self._run.name}` follows it.")
                        self.detached = True
                        return INTERRUPTED
                else:
                    self._conclude(run)
                    return 0 if run.status == RunStatus.done else describe.attempt_of(run).exit_code or 1

    def _conclude(self, run: Run) -> None:
        ssh_hosts.forget(run)
        say(*describe.headline(run))

    @property
    def _is_dev_environment(self) -> bool:
        return self._run.spec.HasField("dev_environment")

    def _follow(self) -> Run:
        client, run_id = self._client, self._run.id
        while True:
            self._await_start()
            if self._manner.logs:
                where = {"job": self._manner.job, "attempt": self._number, "offset": self._printer.offset}
                self._printer.copy(client.read_logs(run_id, follow=True, since=None, **where))
            if not client.has_next_attempt(run_id, self._number):
                return client.get(run_id)
            self._number, self._printer, self._told = self._number + 1, Printer(), 0
            self._announced = announce_attempt(client, run_id, self._number)

    def _await_start(self) -> None:
        with progress() as show:
            for run in self._client.watch(self._run.id):
                attempt = run.jobs[self._manner.job].attempt
                for step in run.steps if attempt.number == self._number else ():
                    if step.number > self._told:
                        self._told = step.number
                        show(step.message, lasting=True)
                if attempt.number > self._number or attempt.HasField("start_time") or run.status in FINAL_STATUSES:
                    break
                if run.status_message != self._announced:
                    show(run.status_message)
        if attempt.status == AttemptStatus.running and self._greeted < self._number:
            self._greeted = self._number
            self._greet(run)

    def _greet(self, run: Run) -> None:
        self._forwarder.forward(run, self._manner.job, self._manner.ports)
        if self._manner.ssh or self._is_dev_environment:
            ssh_hosts.remember(self._client, run)
        if self._is_dev_environment:
            self._forwarder.stay_present()
        if link := describe.editor_link(run):
            say(f"Open it in your editor: {link}")

    def _stay(self) -> bool:
        """Asks what Ctrl-C meant. With nobody to ask, the run is left alone."""
        click.echo(err=True)
        if not (self._manner.asks and sys.stdin.isatty()):
            return False
        action = "kill" if self._stopping else "stop"
        question = f"[{action[0]}]{action[1:]} `{self._run.name}`, [d]etach from it, or [c]ontinue?"
        answers = click.Choice([action[0], action, "d", "detach", "c", "continue"], case_sensitive=False)
        try:
            answer = click.prompt(question, "d", type=answers, show_choices=False, prompt_suffix=" ", err=True)[0]
        except click.Abort:
            click.echo(err=True)
            return False
        if answer == action[0]:
            self._client.stop(self._run.id, abort=self._stopping)
            self._stopping = True
        return bool(answer != "d")
