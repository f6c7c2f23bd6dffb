"""The moves that a resource may make."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from sqlalchemy.orm import Mapped, mapped_column

from moorage.api.common.v1.events_pb2 import Charge, Subject
from moorage.api.common.v1.states_pb2 import Occasion
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction


class IllegalMove(Exception):
    pass


class Resource:
    """The columns of every table with a lifecycle. The table adds `status`, with its own enum, and `name`."""

    id: Mapped[str] = mapped_column(primary_key=True)
    project: Mapped[str]
    message: Mapped[str]
    revision: Mapped[int] = mapped_column(index=True)
    status: Any
    name: Any

    @property
    def subject(self) -> Subject:
        return Subject(kind=type(self).__name__.lower(), id=self.id, name=self.name)

    @property
    def within(self) -> Subject | None:
        return None


@dataclass(frozen=True)
class Lifecycle:
    statuses: Any
    """The protobuf enum."""
    initial: int
    moves: Mapping[int, Collection[int]]
    """A status that has no entry is final."""

    def is_final(self, status: int) -> bool:
        return status not in self.moves

    def create(self, tx: Transaction, row: Resource, message: str) -> None:
        tx.session.add(row)
        row.status, row.message, row.revision = self.initial, message, tx.revision
        journal.note(tx, row, message, status=self.statuses.Name(self.initial))

    def move(
        self,
        tx: Transaction,
        row: Resource,
        status: int,
        message: str,
        charge: Charge | None = None,
        occasion: Occasion.Enum.ValueType = Occasion.unspecified,
    ) -> None:
        if status not in self.moves.get(row.status, ()):
            names = self.statuses.Name(row.status), self.statuses.Name(status)
            raise IllegalMove(f"{row.subject.kind} {row.id} cannot move from {names[0]} to {names[1]}")
        row.status, row.message, row.revision = status, message, tx.revision
        journal.note(tx, row, message, status=self.statuses.Name(status), charge=charge, occasion=occasion)
