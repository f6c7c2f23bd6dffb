"""One seed: users work through a storm of faults, the storm ends, and then everything must settle."""

import asyncio

from moorage_clouds.contract import State
from tests.simulation import workload
from tests.simulation.cloud import Cloud
from tests.simulation.hosts import Host
from tests.simulation.network import Network
from tests.simulation.promises import ENDED, LOGS_WHOLE, NOT_LEAKED, NOT_STUCK, Promises
from tests.simulation.proxy import Proxy
from tests.simulation.replicas import Servers
from tests.simulation.users import Users

PATIENCE = 900
"""Seconds that runs may take after the storm."""
TIDYING_PATIENCE = 150
"""Seconds for the records to end, and then for the cloud to be empty: two sweeps, and the cloud's lag."""
LONGEST_STORY = 4 * PATIENCE
MISHAP_EVERY = 10


class Story:
    def __init__(self, stage, home, theme=None):
        self._stage, self._home = stage, home
        self._load = workload.choose(stage.chance("workload"), theme)
        self._network = network = Network(stage)
        self._promises = promises = Promises(stage, home)
        self._servers = Servers(stage, network, home, promises.on_commit)
        self._cloud = promises.cloud = home.provider.cloud = Cloud(stage, network, promises)
        self._proxy = promises.proxy = Proxy(stage, network)
        self.users = Users(stage, network, promises)

    async def tell(self):
        stage, load, users = self._stage, self._load, self.users
        stage.loop.later(LONGEST_STORY, stage.require, False, NOT_STUCK, "a user's request is never answered")
        self._servers.start()
        await self._bring_own_hosts()
        volume_ids = [await users.apply_volume(spec) for spec in load.volumes]
        await asyncio.sleep(5 if volume_ids else 1)
        stage.is_stormy = True
        async with asyncio.TaskGroup() as tasks:
            work = tasks.create_task(self._work())
            for _ in range(workload.STORM // MISHAP_EVERY):
                stage.loop.later(stage.random.uniform(0, MISHAP_EVERY), self._cause_mishaps)
                await asyncio.sleep(MISHAP_EVERY)
            stage.is_stormy = False
            stage.note("story", "the storm is over")
            if load.service:
                await self._finish_rollout()
            await self._await_none(NOT_STUCK, lambda: ["a user's request"] * (not work.done()) + self._live_runs())
        await asyncio.sleep(stage.calm_at - stage.time())
        await self._await_none(NOT_LEAKED, self._cloud.disks.attached, TIDYING_PATIENCE)
        for volume_id in volume_ids:
            await users.delete_volume(volume_id)
        await self._await_none(NOT_STUCK, self._undelivered)
        await self._check_logs()
        for fleet in load.fleets:
            await users.delete_fleet(fleet.name)
        await self._await_none(NOT_STUCK, self._live_records, TIDYING_PATIENCE)
        await self._await_none(NOT_LEAKED, self._cloud.bills_for, TIDYING_PATIENCE)
        stage.counts["machines"] += len(self._cloud.machines.all)

    async def _bring_own_hosts(self):
        stage, load = self._stage, self._load
        for number in range(load.own_hosts):
            await self.users.apply_fleet(load.fleets[0])
            secret = await self.users.invite(load.fleets[0].name)
            Host(stage, self._network, self._promises, f"own-{number}", secret, gpus=2).power_on()

    async def _work(self):
        load, users = self._load, self.users
        for fleet in () if load.own_hosts else load.fleets:
            await users.apply_fleet(fleet)
        if load.service:
            self._proxy.start()
        self._rollout = asyncio.create_task(users.roll_out(load.service))
        await asyncio.gather(self._rollout, *map(users.submit, load.tasks), *map(self._try_out, load.spare_volumes))

    async def _try_out(self, spec):
        """A volume that is made in the storm, and deleted at any moment."""
        volume_id = await self.users.apply_volume(spec)
        await asyncio.sleep(30 * self._stage.random.random() ** 2)
        await self.users.delete_volume(volume_id)

    def _cause_mishaps(self):
        stage, chance, machines = self._stage, self._stage.random, self._cloud.machines
        slot = chance.choice(self._servers.slots)
        if stage.strikes("cut-off-replica", slot.name):
            self._network.cut_off(slot, chance.uniform(5, 60))
        if stage.strikes("stray-machine", "cloud"):
            machines.add_stray()
        for machine in [each for each in machines.all.values() if each.host and each.state == State.RUNNING]:
            if stage.strikes("take-machine", machine.id):
                machines.take_back(machine)
            elif stage.strikes("halt-machine", machine.id):
                machines.halt(machine)
        for host in [each for each in self._promises.hosts if each.is_up]:
            if stage.strikes("silence-host", host.name):
                self._network.cut_off(host, chance.choice([0.5, 1, 2.5]) * self._home.settings.silence_limit)
            elif stage.strikes("restart-agent", host.name):
                host.stop_agent()
                stage.loop.later(chance.uniform(0, 5), host.power_on)
            elif stage.strikes("reboot-host", host.name):
                host.was_failed = True
                host.power_off()
                stage.loop.later(chance.uniform(5, 60), host.power_on)

    async def _finish_rollout(self):
        def lacking():
            last = self._load.service[-1].spec
            jobs = (self._promises.jobs.get(attempt_id) for attempt_id in self._proxy.routed)
            serving = [job.launch.spec.commands == last.commands for job in jobs if job and job.outcome is None]
            has_ended = not self._rows("jobs", "SELECT id FROM runs WHERE is_service AND active")
            is_done = self._rollout.done() and (has_ended or serving == [True] * last.service.replicas.min)
            return [] if is_done else ["the rollout of web"]

        await self._await_none(NOT_STUCK, lacking)
        await self.users.stop("web")

    async def _await_none(self, promise, left, patience=PATIENCE):
        deadline = self._stage.time() + patience
        while names := left():
            self._stage.require(self._stage.time() < deadline, promise, f"after {patience} calm seconds: {names}")
            await asyncio.sleep(1)

    def _rows(self, service, query):
        return self._home.tables[service].rows(query)

    def _live_runs(self):
        return [" ".join(row) for row in self._rows("jobs", "SELECT name, status, message FROM runs WHERE active")]

    def _undelivered(self):
        hosts = (host for host in self._promises.hosts if not host.is_destroyed)
        return [f"{job.name} on {host.name}" for host in hosts for job in host.jobs.values()]

    def _live_records(self):
        queries = (
            ("jobs", f"SELECT 'attempt', id, message FROM attempts WHERE status NOT IN {ENDED}"),
            ("instances", "SELECT 'instance', name, message FROM instances WHERE status != 'terminated'"),
            ("instances", "SELECT 'fleet', name, message FROM fleets WHERE status != 'terminated'"),
            ("instances", "SELECT 'order', name, message FROM orders WHERE NOT released"),
            ("instances", "SELECT 'holding', attempt_id FROM holdings"),
            ("instances", "SELECT 'expense', id FROM expenses WHERE price > 0"),
            ("volumes", "SELECT 'volume', name, message FROM volumes WHERE status != 'terminated'"),
            ("volumes", "SELECT 'use', run FROM uses"),
            ("offers", "SELECT 'hold', description FROM holds WHERE lifted_at IS NULL"),
        )
        return [" ".join(row) for service, query in queries for row in self._rows(service, query)]

    async def _check_logs(self):
        """A log may be short only if it says so, and its host has ended before it could deliver the rest."""
        for attempt in self._rows("jobs", "SELECT id, run_id, number, job_num FROM attempts"):
            if job := self._promises.jobs.get(attempt.id):
                text, is_cut = await self.users.read_log(attempt.run_id, attempt.id, attempt.number, attempt.job_num)
                may_be_cut = job.host.is_destroyed and (job.host.was_failed or job.host.was_silent)
                is_whole = text == job.output or (is_cut and may_be_cut)
                self._stage.require(is_whole, LOGS_WHOLE, f"{job.name} has {len(text)} of {len(job.output)} bytes")
                self._stage.counts["jobs"] += 1
