"""Tasks that count their own starts and print numbered lines, and what must be true of them in the end."""

import itertools
import random
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from moorage.api.jobs.v1.spec_pb2 import InstanceSelector, RunSpec
from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.sdk.client import FINAL_STATUSES
from tests.support.soak.farm import GANG_HOSTS
from tests.support.soak.timing import eventually

AT_ONCE = 8
LINES_A_STEP = 200
KINDS = ("quick", "quick", "slow", "slow", "followed", "failing", "stopped", "two nodes", "with a file")
ENDS = {"failing": RunStatus.failed, "stopped": RunStatus.terminated}
EXIT_CODE = 3
# Builtins alone, so that a stop cuts no line. `read` is its sleep.
SCRIPT = """
echo $MOORAGE_JOB_ID >> /mnt/starts/$TICKET.$MOORAGE_NODE_RANK
exec 3<> <(:)
for ((n = 0; n < STEPS * {lines}; n++)); do
  echo $TICKET $MOORAGE_NODE_RANK $n
  ((n == STEPS * {lines} - 1 || (n + 1) % {lines})) || read -t 1 -u 3 || true
done
"""


@dataclass
class Ticket:
    """One submit."""

    number: int
    kind: str
    steps: int
    run_ids: set = field(default_factory=set)
    """From each acknowledgement."""
    followed: bytes | None = None

    @property
    def nodes(self):
        return 2 if self.kind == "two nodes" else 1

    def output(self, rank, lines=None):
        count = self.steps * LINES_A_STEP if lines is None else lines
        text = "".join(f"{self.number} {rank} {n}\n" for n in range(count))
        return (text + f"file {self.number}\n" * (self.kind == "with a file")).encode()


class Tasks:
    def __init__(self, farm, seed, crew):
        self._farm, self._client, self._crew = farm, farm.client, crew
        self._chance = random.Random(f"tasks {seed}")
        self._room = threading.Semaphore(AT_ONCE)
        self._starts = farm.shared / "starts"
        self._starts.mkdir()
        self._starts.chmod(0o777)
        self._tickets = []
        self.counts = Counter()

    def start(self):
        self._crew.start(self._keep_submitting)

    def problems(self):
        runs = defaultdict(list)
        for run in self._client.runs(type="task"):
            runs[int(run.spec.env["TICKET"])].append(run)
        for ticket in self._tickets:
            own = runs[ticket.number]
            if len(own) != 1 or ticket.run_ids != {own[0].id}:
                yield f"submit {ticket.number} was acknowledged as {ticket.run_ids}, and has {len(own)} runs"
            else:
                yield from (f"{own[0].name} ({ticket.kind}): {text}" for text in self._problems_of(ticket, own[0]))

    def _keep_submitting(self):
        chance = self._chance
        for number in itertools.count():
            kind = chance.choice(KINDS)
            ticket = Ticket(number, kind, {"quick": 1, "stopped": 3600}.get(kind) or chance.randint(2, 25))
            is_repeated, stop_after = chance.random() < 0.3, chance.uniform(0, 15)
            while not self._room.acquire(timeout=1):
                if self._crew.is_over.is_set():
                    return
            if self._crew.is_over.wait(chance.uniform(0, 1.5)):
                return
            self._tickets.append(ticket)
            self._crew.start(self._see_through, ticket, is_repeated, stop_after)

    def _see_through(self, ticket, is_repeated, stop_after):
        client, spec = self._client, self._spec(ticket)

        def submit():
            run = eventually(lambda: client.apply(spec, request_id=f"ticket-{ticket.number}"), "an acknowledgement")
            ticket.run_ids.add(run.id)
            return run.id

        try:
            run_id = submit()
            if ticket.kind == "stopped":
                self._crew.is_over.wait(stop_after)
                eventually(lambda: client.stop(run_id), f"the stop of {run_id}")
            if ticket.kind == "followed":
                ticket.followed = eventually(lambda: b"".join(client.logs(run_id, follow=True)), f"{run_id}'s output")
            eventually(lambda: client.get(run_id).status in FINAL_STATUSES, f"the end of {run_id}")
            if is_repeated:
                submit()
                self.counts["submits repeated on purpose"] += 1
        finally:
            self._room.release()

    def _spec(self, ticket):
        env = {"TICKET": str(ticket.number), "STEPS": str(ticket.steps)}
        spec = RunSpec(commands=[SCRIPT.format(lines=LINES_A_STEP)], env=env, nodes=ticket.nodes, shell="bash")
        if ticket.kind == "two nodes":
            spec.instances.extend(InstanceSelector(name=name) for name in GANG_HOSTS)
        if ticket.kind == "failing":
            spec.commands.append(f"exit {EXIT_CODE}")
        if ticket.kind == "with a file":
            file = self._farm.write(f"{ticket.number}.txt", f"file {ticket.number}\n")
            spec.files.add(local_path=str(file), path="own.txt")
            spec.commands.append("cat own.txt")
        return spec

    def _problems_of(self, ticket, run):
        self.counts["acknowledged submits"] += 1
        self.counts[f"runs {RunStatus.Enum.Name(run.status)}"] += 1
        if run.status != ENDS.get(ticket.kind, RunStatus.done):
            yield f"is {RunStatus.Enum.Name(run.status)}: {run.status_message}"
        for job in run.jobs:
            attempt, file = job.attempt, self._starts / f"{ticket.number}.{job.job_num}"
            starts = file.read_text().split() if file.exists() else []
            log = b"".join(self._client.logs(run.id, job=job.job_num))
            self.counts.update({"starts": len(starts), "lines of output": log.count(b"\n")})
            is_stopped = ticket.kind == "stopped"
            if starts != [attempt.id] and (starts or log or not is_stopped):
                yield f"{job.name} has the attempt {attempt.id}, and was started as {starts}"
            expected = ticket.output(job.job_num, log.count(b"\n") if is_stopped else None)
            if log != expected or len(log) != attempt.log_size:
                yield f"{job.name} wrote {attempt.log_size} of {len(expected)} bytes, and its log has {len(log)}"
            if ticket.kind == "failing" and attempt.exit_code != EXIT_CODE:
                yield f"has the exit code {attempt.exit_code}"
        if ticket.kind == "followed":
            self.counts["logs followed live"] += 1
            if ticket.followed != ticket.output(0):
                yield "its follower saw other bytes than it wrote"
