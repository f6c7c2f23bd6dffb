"""The seven promises, checked after every commit and at every step of a host or the cloud.

The tables are read with plain SQL, and compared with what users were told and with what hosts and the cloud did.
"""

from collections import Counter, defaultdict
from itertools import combinations

from moorage.api.common.v1.events_pb2 import JournalEntry
from moorage.api.jobs.v1.runs_pb2 import Placement
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage_clouds.contract import State
from tests.simulation.jobs import Script

NOT_LOST = "1 (nothing acknowledged is lost)"
NOT_LEAKED = "2 (nothing is leaked)"
JOBS_GO_ON = "3 (jobs outlive the control plane)"
ONE_OWNER = "4 (one owner)"
NOT_STUCK = "5 (nothing is stuck)"
LOGS_WHOLE = "6 (logs are whole)"
NOT_DROPPED = "7 (no request is dropped)"

ENDED = ("terminated", "aborted", "failed", "done")


class Promises:
    def __init__(self, stage, home):
        self._stage, self._require, self._settings = stage, stage.require, home.settings
        self._rows = {service: tables.rows for service, tables in home.tables.items()}
        self._last_event = dict.fromkeys(home.tables, 0)
        self.cloud = self.proxy = None
        self.hosts = []
        self.jobs = {}
        """Every job that has ever started, by its attempt."""
        self.acknowledged = {}
        self.versions = Counter()
        """Of each service. One that is applied after the service has failed makes a new run."""
        """The id of the run that each label's submit was answered with."""
        self.asked_to_stop = set()
        self.asked_to_delete = set()
        """Labels of runs, and ids of volumes. A request counts from when it is first sent."""
        self.labels = {}
        self._given_up = set()
        self._judged = set()
        self._unasked = set()
        self._listening_since = self._listened_at = 0.0

    def add(self, host):
        self.hosts.append(host)
        return len(self.hosts)

    def on_commit(self, replica):
        service = replica.service
        self._stage.counts["checked commits"] += 1
        query = "SELECT id, entry FROM events WHERE id > ?"
        for number, entry in self._rows[service](query, self._last_event[service]):
            self._last_event[service], event = number, JournalEntry.FromString(entry).event
            if event.message:
                self._stage.note(
                    replica.name, f"{event.target.kind} {event.target.name} {event.status}: {event.message}"
                )
        if service == "jobs":
            self._check_runs()
            self._check_attempts()
        elif service == "instances":
            self._check_instances()
            self._check_holdings()
        elif service == "volumes":
            self._check_volumes()

    def on_start(self, job):
        require, placement = self._require, job.launch.placement
        require(job.id not in self.jobs, JOBS_GO_ON, f"{job.name} has started twice")
        for other in (each for each in self.jobs.values() if each.outcome is None):
            if other.name.startswith(f"{job.script.label}/") and not job.launch.spec.HasField("service"):
                overlaps = other.number != job.number and not self._is_given_up(other.host)
                require(not overlaps or self._is_given_up(job.host), JOBS_GO_ON, f"{job.name} overlaps {other.name}")
            shared = {*placement.volume_ids} & {*other.launch.placement.volume_ids}
            is_rival = other.host is not job.host and any(map(other.host.has_disk, shared))
            require(not is_rival, ONE_OWNER, f"{job.name} and {other.name} have one volume on two hosts")
        gpus = [gpu for each in (*job.host.running, job) for gpu in each.launch.placement.gpu_ids]
        require(len(gpus) == len(set(gpus)), ONE_OWNER, f"{job.name} starts on a GPU that is in use")
        self.jobs[job.id] = job

    def on_stop(self, job):
        """Whether the stop had a reason is judged with the attempt's end."""
        if job.script.label in self.asked_to_stop or self._is_excused(job.host):
            return
        self._require(not self.proxy.has_requests_on(job.id), NOT_DROPPED, f"{job.name} is stopped under requests")

    def on_launch(self, machine, caller):
        """One that comes after its record has ended is left to the sweep, and must be gone in the end."""
        if not self._rows["instances"]("SELECT id FROM machines WHERE id = ? AND phase != 'gone'", machine.token):
            self._unasked.add(machine.id)

    def on_terminate(self, machine):
        for job in machine.host.running if machine.host and not self._is_excused(machine.host) else ():
            self._require(False, JOBS_GO_ON, f"{machine.id} is terminated under {job.name}")

    def on_detach(self, disk):
        host = disk.machine.host
        for job in () if self._is_excused(host) else host.running:
            is_mounted = disk.token in job.launch.placement.volume_ids
            self._require(not is_mounted, JOBS_GO_ON, f"{disk.id} is detached under {job.name}")

    def on_delete(self, disk):
        self._require(disk.token in self.asked_to_delete, NOT_LOST, f"{disk.id} is deleted, and nobody asked for that")

    def _check_runs(self):
        runs = self._rows["jobs"]("SELECT id, name, parent_id, active, message, spec FROM runs")
        for run in runs:
            if run.id not in self.labels:
                label = Script.of(RunSpec.FromString(run.spec)).label
                earlier = sum(not each.parent_id and self.labels.get(each.id) == label for each in runs)
                is_second = not run.parent_id and earlier >= max(1, self.versions[label])
                self._require(not is_second, NOT_LOST, f"one request id has made two runs of {label}")
                self.labels[run.id] = label
                self._stage.note("promises", f"the run {run.name} is {label}")
            self._require(run.message or not run.active, NOT_STUCK, f"{run.name} gives no reason")
        for label, run_id in self.acknowledged.items():
            self._require(any(run.id == run_id for run in runs), NOT_LOST, f"the run of {label} is gone")

    def _check_attempts(self):
        gangs = defaultdict(list)
        columns = "id, run_id, number, job_num, status, reason, message, instance_id, exit_code"
        for attempt in self._rows["jobs"](f"SELECT {columns} FROM attempts"):
            gangs[attempt.run_id, attempt.number].append(attempt)
        for (run_id, number), gang in gangs.items():
            name, hosts = f"{self.labels[run_id]}/{number}", {each.instance_id for each in gang}
            is_whole = hosts == {None} or (None not in hosts and len(hosts) == len(gang))
            self._require(is_whole, ONE_OWNER, f"{name} has only some of its nodes")
            for attempt in gang:
                if attempt.status not in ENDED:
                    self._require(attempt.message, NOT_STUCK, f"{name} gives no reason")
                elif attempt.id not in self._judged:
                    self._judged.add(attempt.id)
                    self._stage.counts["attempts"] += 1
                    why = f"{name}/{attempt.job_num} has ended as {attempt.reason} without cause: {attempt.message}"
                    self._require(self._had_cause(attempt, gang), JOBS_GO_ON, why)
        self._check_holdings()

    def _had_cause(self, attempt, gang):
        job = self.jobs.get(attempt.id)
        host = next((each for each in self.hosts if each.instance_id == attempt.instance_id), None)
        if job and job.outcome is None and not self._is_given_up(host):
            return False
        match attempt.reason:
            case "done_by_runner" | "container_exited_with_error":
                code = int(attempt.reason != "done_by_runner")
                return job and job.outcome and job.outcome.exit_code == attempt.exit_code == code
            case "terminated_by_user" | "aborted_by_user":
                return self.labels[attempt.run_id] in self.asked_to_stop
            case "terminated_by_server":
                return any(each.status == "failed" for each in gang)
            case "instance_unreachable" | "interrupted_by_no_capacity" | "executor_error" | "volume_error":
                return self._is_excused(host)
            case "failed_to_start_due_to_no_capacity":
                return not attempt.instance_id
        return attempt.reason == "scaled_down"

    def _check_holdings(self):
        held = defaultdict(set)
        for holding in self._rows["instances"]("SELECT instance_id, kind, unit, attempt_id FROM holdings"):
            held[holding.attempt_id, holding.instance_id].add((holding.kind, holding.unit))
        query = f"SELECT id, run_id, instance_id, placement FROM attempts WHERE status NOT IN {ENDED}"
        live, units = self._rows["jobs"](query), {}
        for attempt in (each for each in live if each.instance_id):
            placement, own = Placement.FromString(attempt.placement), held[attempt.id, attempt.instance_id]
            has_all = {("gpu", gpu) for gpu in placement.gpu_ids} <= own and len(own) >= placement.blocks
            self._require(has_all, ONE_OWNER, f"{self.labels[attempt.run_id]} does not hold what it was given")
            units[attempt.id] = {(attempt.instance_id, *unit) for unit in own}
        self._require(not any(a & b for a, b in combinations(units.values(), 2)), ONE_OWNER, "a block has two owners")
        holders = {attempt_id for (attempt_id, _), own in held.items() if own}
        for one, other in combinations((each for each in live if not each.instance_id), 2):
            is_split = one.run_id == other.run_id and (one.id in holders) != (other.id in holders)
            self._require(not is_split, ONE_OWNER, f"{self.labels[one.run_id]} holds only some of its nodes")

    def _check_instances(self):
        now, hosts = self._stage.time(), {host.instance_id: host for host in self.hosts}
        # Its leader commits more often than this whenever it is awake.
        if now - self._listened_at > 3 * self._settings.heartbeat_interval:
            self._listening_since = now
        self._listened_at = now
        for host in self.hosts:
            if host.instance_id and now - max(host.heard_at, self._listening_since) >= self._settings.silence_limit:
                host.was_silent = True
        for row in self._rows["instances"]("SELECT id, name, status, contact, message FROM instances"):
            self._require(row.message or row.status == "terminated", NOT_STUCK, f"{row.name} gives no reason")
            if row.contact == "lost" and (host := hosts.get(row.id)) and host not in self._given_up:
                has_cause = host.was_silent or host.was_failed or not host.running
                self._require(has_cause, JOBS_GO_ON, f"{row.name} is given up before it was silent for its limit")
                self._given_up.update([host] * (host.was_silent or host.was_failed))
            for machine in self.cloud.machines.all.values() if row.status == "terminated" else ():
                is_leaked = machine.token == row.id and machine.state != State.GONE and machine.id not in self._unasked
                self._require(not is_leaked, NOT_LEAKED, f"{row.name} is terminated, and {machine.id} still bills")

    def _check_volumes(self):
        for row in self._rows["volumes"]("SELECT id, name, status, message FROM volumes"):
            self._require(row.message or row.status == "terminated", NOT_STUCK, f"{row.name} gives no reason")
            for disk in self.cloud.disks.all.values() if row.status == "terminated" else ():
                is_leaked = disk.token == row.id and not disk.is_gone
                self._require(not is_leaked, NOT_LEAKED, f"{row.name} is deleted, and {disk.id} still bills")

    def _is_given_up(self, host):
        return host in self._given_up

    def _is_excused(self, host):
        return host is not None and (host.was_failed or self._is_given_up(host))
