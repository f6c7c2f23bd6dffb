"""Transactions. Each is one plain function run in a thread, so none can stay open across a network call."""

import asyncio
import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from typing import TypeVar, cast

from sqlalchemy import Table, insert, update
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.orm import Session

from moorage.errors import FailedPrecondition, Unavailable
from moorage.wire.channels import TRACE
from moorage_chassis.db.dialects import READERS, Dialect
from moorage_chassis.db.tables import Event, ServiceState
from moorage_chassis.vault import WRONG_KEY
from moorage_chassis.wakeups import Wakeups
from moorage_chassis.world import World, run_in

log = logging.getLogger(__name__)

T = TypeVar("T")

_state = cast("Table", ServiceState.__table__)
_NEXT_REVISION = (
    update(_state).values(revision=_state.c.revision + 1).returning(_state.c.revision, _state.c.epoch, _state.c.key_id)
)
_ADD_EVENTS = insert(cast("Table", Event.__table__))


class Deposed(Exception):
    """Another replica has become the leader."""


@dataclass
class Transaction:
    session: Session
    revision: int
    now: datetime
    world: World
    actor: str = ""
    """The user on whose behalf it runs, for its events."""
    topics: set[str] = field(default_factory=set)
    events: list[dict[str, object]] = field(default_factory=list)
    """Rows for the journal, which are inserted together at the end."""

    def wake(self, *topics: str) -> None:
        """Wakes these topics' subscribers, on every replica, after the commit."""
        self.topics.update(topics)

    def write_events(self) -> None:
        if self.events:
            self.session.connection().execute(_ADD_EVENTS, self.events)


class Database:
    def __init__(self, dialect: Dialect, world: World, key_ids: Collection[str] = ()) -> None:
        """`key_ids` are those of the encryption keys that this replica has."""
        self._key_ids = key_ids
        self.dialect = dialect
        self.wakeups = Wakeups()
        self._world = world
        self._readers = world.executor(READERS, "db-read")
        self._writer = world.executor(1, "db-write")

    async def read(self, work: Callable[[Session], T]) -> T:
        def run() -> T:
            with _outages_as_unavailable(), Session(self.dialect.reader) as session:
                return work(session)

        return await run_in(self._readers, run)

    async def write(self, work: Callable[[Transaction], T], *, epoch: int | None = None, actor: str = "") -> T:
        """Commits `work`, unless it raises or the leader's epoch is no longer `epoch`."""
        loop, cause = asyncio.get_running_loop(), TRACE.get()

        def run() -> T:
            with (
                _outages_as_unavailable(),
                Session(self.dialect.writer, expire_on_commit=False) as session,
                session.begin(),
            ):
                # This row's lock is held until the commit, so revisions follow commit order.
                revision, current_epoch, key_id = session.connection().execute(_NEXT_REVISION).one()
                if key_id and key_id not in self._key_ids:  # it would seal with a key that has been dropped
                    raise FailedPrecondition(WRONG_KEY)
                if epoch not in (None, current_epoch):
                    raise Deposed
                transaction = Transaction(session, revision, self._world.now(), self._world, actor)
                result = work(transaction)
                transaction.write_events()
                if transaction.topics:
                    self.dialect.announce(session.connection(), transaction.topics)
            # From the thread, because the caller may have been cancelled by now.
            if transaction.topics:
                loop.call_soon_threadsafe(self.wakeups.fire, transaction.topics, cause)
            return result

        return await run_in(self._writer, run)

    def close(self) -> None:
        for executor in (self._readers, self._writer):
            executor.shutdown(cancel_futures=True)
        self.dialect.reader.dispose()
        self.dialect.writer.dispose()


@contextmanager
def _outages_as_unavailable() -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        if not (isinstance(error, OperationalError) or error.connection_invalidated):
            raise
        log.warning("the database failed: %s", error.orig)
        raise Unavailable("The server cannot use its database just now.", reason="DATABASE_UNAVAILABLE") from error
