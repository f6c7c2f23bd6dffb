"""A long history, made by copying the rows of runs that have really finished. Running them all would take an hour."""

from collections.abc import Iterator
from contextlib import contextmanager

import yaml
from sqlalchemy import ColumnElement, Engine, String, cast, insert, literal, select, text, true

from moorage_chassis.db.dialects import open_dialect
from moorage_chassis.db.tables import Event, Receipt
from moorage_chassis.world import World
from moorage_instances.tables import Tombstone
from moorage_jobs.tables import Attempt, Run
from moorage_ledger.tables import Charged, History, Holding, IdleTime
from moorage_server.layout import Layout
from tests.support.installation import Installation


def lengthen(moorage: Installation, runs: int) -> None:
    """To at least that many finished runs, each with its attempt, events and costs."""
    with _database(moorage, "jobs") as jobs, _database(moorage, "instances") as instances:
        with jobs.connect() as connection:
            finished = connection.execute(select(Attempt.run_id, Attempt.id).join(Run).where(~Run.active)).all()
        run_ids, attempt_ids = zip(*finished, strict=True)
        copies = runs // len(finished)
        _copy(jobs, copies, Run.id.in_(run_ids), Run.id, Run.name, Run.current_name)
        _copy(jobs, copies, Attempt.id.in_(attempt_ids), Attempt.id, Attempt.run_id)
        _copy(jobs, copies, Event.resource_id.in_(run_ids + attempt_ids), Event.resource_id)
        _copy(instances, copies, Tombstone.attempt_id.in_(attempt_ids), Tombstone.attempt_id)
        with jobs.connect() as connection:  # those runs came in pipelines, which have one receipt for all
            receipts = connection.scalars(select(Receipt.request_id).join(Run, Run.id == Receipt.resource_id)).all()
        _copy(jobs, copies, Receipt.request_id.in_(receipts[: len(finished)]), Receipt.request_id)
    with _database(moorage, "ledger") as ledger:
        of_runs = History.within_id.in_([f"run/{each}" for each in run_ids])
        subjects = History.target_id, History.target_name, History.within_id, History.within_name
        _copy(ledger, copies, Charged.event_id.in_(select(History.id).where(of_runs)), Charged.event_id)
        _copy(ledger, copies, of_runs, History.id, *subjects)
        _copy(ledger, copies, Holding.attempt_id.in_(attempt_ids), Holding.attempt_id, Holding.run_id, Holding.run)
        _copy(ledger, copies, IdleTime.attempt_id.in_(attempt_ids), IdleTime.attempt_id)


def settle(moorage: Installation) -> None:
    """PostgreSQL would have done this over time, and would otherwise do it all during the next reading."""
    with _database(moorage, "ledger") as engine:
        if engine.name == "postgresql":
            with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
                connection.execute(text("VACUUM ANALYZE"))
                connection.execute(text("CHECKPOINT"))


def _copy(engine: Engine, copies: int, originals: ColumnElement[bool], *keys: ColumnElement[str]) -> None:
    """Each copy's `keys` end in its number."""
    table, renamed = keys[0].table, {key.name for key in keys}
    numbers = select(literal(1).label("number")).cte(recursive=True, nesting=True)
    numbers = numbers.union_all(select(numbers.c.number + 1).where(numbers.c.number < copies))
    columns = [each for each in table.columns if each is not table.autoincrement_column]
    values = (each + "-" + cast(numbers.c.number, String) if each.name in renamed else each for each in columns)
    rows = select(*values).select_from(table.join(numbers, true())).where(originals).order_by(keys[0])
    with engine.begin() as connection:
        connection.execute(insert(table).from_select(columns, rows))


@contextmanager
def _database(moorage: Installation, service: str) -> Iterator[Engine]:
    layout = Layout(moorage.home)
    place = yaml.safe_load(layout.config.read_text()).get("database", layout.databases)
    engine = open_dialect(place, service, World()).writer
    try:
        yield engine
    finally:
        engine.dispose()
