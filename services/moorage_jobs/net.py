"""The net under a lost wake-up of a host's watch. One query does what each watch would otherwise ask for itself."""

from functools import partial

from moorage_chassis.db.database import Database
from moorage_chassis.db.watch import read_changes
from moorage_jobs import store, topics


class AssignmentNet:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._cursor = ""

    async def run_pass(self) -> None:
        hosts, position = await self._db.read(partial(read_changes, cursor=self._cursor, read=store.hosts_with_news))
        self._db.wakeups.fire(map(topics.of_instance, hosts))
        self._cursor = position.cursor
