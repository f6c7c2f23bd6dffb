"""The loop over services that are due."""

from datetime import datetime

from moorage_chassis.db.database import Transaction
from moorage_chassis.leader import Term
from moorage_chassis.service import Chassis
from moorage_jobs import topics
from moorage_jobs.deploying import store
from moorage_jobs.deploying.keeper import Keeper, Means
from moorage_jobs.hosts import Hosts
from moorage_jobs.policy import Policy
from moorage_jobs.surroundings import Surroundings
from moorage_jobs.tables import Service
from moorage_jobs.volume_choice import Shelf

SERVICES_AT_ONCE = 20


class Deployer:
    def __init__(self, chassis: Chassis, hosts: Hosts, around: Surroundings, policy: Policy) -> None:
        self._chassis = chassis
        self._hosts = hosts
        self._around = around
        self._policy = policy

    def keeper(self, tx: Transaction, service: Service) -> Keeper:
        shelf = Shelf(self._around.volumes.items.values())
        return Keeper(tx, service, Means(self._chassis.vault, self._policy.log_quota, self._hosts.estate.roster, shelf))

    async def run(self, term: Term) -> None:
        async def run_pass() -> datetime | None:
            due = await self._chassis.db.read(store.next_due)
            if due and due <= self._chassis.world.now():
                await term.write(self._reconcile_due)
            return due

        with self._chassis.db.wakeups.subscribe(topics.DEPLOY) as alarm:
            await self._chassis.reconcile("deploy", run_pass, alarm)

    def _reconcile_due(self, tx: Transaction) -> None:
        for service in store.due_services(tx.session, tx.now, SERVICES_AT_ONCE):
            self.keeper(tx, service).reconcile()
