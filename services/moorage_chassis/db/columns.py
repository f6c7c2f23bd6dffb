"""The base of every table, and column types that read the same on both databases."""

from datetime import UTC, datetime
from typing import Any, TypeVar

from google.protobuf.message import Message
from sqlalchemy import (
    BigInteger,
    BindParameter,
    DateTime,
    Dialect,
    Integer,
    LargeBinary,
    MetaData,
    String,
    TypeDecorator,
    bindparam,
)
from sqlalchemy.orm import registry

MessageT = TypeVar("MessageT", bound=Message)

# SQLite numbers rows only in a column that is spelled INTEGER.
Serial = BigInteger().with_variant(Integer, "sqlite")

IDS: BindParameter[str] = bindparam("ids", expanding=True)
"""For `in_`, in a statement that is built once."""


class UtcTime(TypeDecorator[datetime]):
    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


class ProtoEnum(TypeDecorator[int]):
    """A protobuf enum, stored by name so that the table reads plainly."""

    impl = String
    cache_ok = True

    def __init__(self, enum: Any) -> None:
        super().__init__()
        self.enum = enum

    def process_bind_param(self, value: int | None, dialect: Dialect) -> str | None:
        return None if value is None else str(self.enum.Name(value))

    def process_result_value(self, value: str | None, dialect: Dialect) -> int | None:
        return None if value is None else int(self.enum.Value(value))


class Proto(TypeDecorator[MessageT]):
    """A message that no query looks into. Assign a new one to change it."""

    impl = LargeBinary
    cache_ok = True

    def __init__(self, kind: type[MessageT]) -> None:
        super().__init__()
        self.kind = kind

    def process_bind_param(self, value: MessageT | None, dialect: Dialect) -> bytes | None:
        return None if value is None else value.SerializeToString(deterministic=True)

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> MessageT | None:
        return None if value is None else self.kind.FromString(value)


def new_registry() -> registry:
    """One service's tables. Constraints get fixed names, so that a migration can find them."""
    names = {
        "pk": "pk_%(table_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
    }
    return registry(
        metadata=MetaData(naming_convention=names), type_annotation_map={datetime: UtcTime, int: BigInteger}
    )
