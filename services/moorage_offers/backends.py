"""Each project's backends, their credentials, and the holds that keep them."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from moorage.api.offers.v1 import backends_pb2 as pb
from moorage.api.offers.v1 import internal_pb2
from moorage.errors import FailedPrecondition, NotFound
from moorage.units import count_of
from moorage.wire.messages import copy_of
from moorage_chassis.db.database import Transaction
from moorage_chassis.vault import Vault
from moorage_clouds.contract import ACCOUNT_SEPARATOR, Account
from moorage_offers.tables import Backend, Hold
from moorage_offers.topics import BACKENDS, CHANGED

HOLDS_NAMED = 3
# Longer than any call that could place it again is on its way.
LIFTED_HOLD_LASTS = timedelta(days=1)
LEAVING = "The settings no longer have its credentials. It stays, and rents nothing, while it still has {}"


def message_of(row: Backend) -> pb.Backend:
    return pb.Backend(
        project=row.project,
        spec=row.spec,
        account=row.account,
        rents=row.rents,
        problem=row.problem,
        from_config=row.from_config,
    )


def access_to(row: Backend, vault: Vault) -> pb.Backend:
    assert row.sealed is not None
    return pb.Backend(
        project=row.project, spec=pb.BackendSpec.FromString(vault.unseal(row.sealed)), account=row.account
    )


def apply_settings(tx: Transaction, vault: Vault, settings: Mapping[str, Sequence[pb.BackendSpec]]) -> None:
    """Credentials are checked afterwards, since the server must start without a network too."""
    wanted = {(project, spec.type): spec for project, specs in settings.items() for spec in specs}
    for row in tx.session.scalars(select(Backend).where(Backend.from_config, Backend.listed)).all():
        if (row.project, row.type) not in wanted:
            row.priced = False
            _withdraw(tx, row)
    for (project, _), spec in wanted.items():
        row = _row_for(tx, project, spec)
        row.from_config = True
        if spec.HasField("credentials"):
            row.sealed_unchecked, row.checked_at, row.rents = vault.seal(spec.SerializeToString()), None, True
        else:
            _withdraw(tx, row)


def record_check(tx: Transaction, vault: Vault, project: str, spec: pb.BackendSpec, answer: Account | str) -> None:
    """For a backend from the settings. After a failure its earlier credentials still look after what it has."""
    row = tx.session.get_one(Backend, (project, spec.type))
    row.checked_at, row.problem = tx.now, answer if isinstance(answer, str) else _objection(tx.session, row, answer)
    if not (row.problem or isinstance(answer, str)):
        _accept(vault, row, spec, answer)
    _publish(tx, row)


def set_checked(tx: Transaction, vault: Vault, project: str, spec: pb.BackendSpec, account: Account | None) -> None:
    _not_from_config(tx.session.get(Backend, (project, spec.type)))
    row = _row_for(tx, project, spec)
    row.from_config = False
    if account is None:
        _not_held(tx.session, row)
        _withdraw(tx, row)
    elif objection := _objection(tx.session, row, account):
        raise FailedPrecondition(f"{objection}.", reason="OTHER_ACCOUNT")
    else:
        _accept(vault, row, spec, account)


def remove(tx: Transaction, project: str, name: str) -> None:
    row = tx.session.get(Backend, (project, name))
    if row is None or not row.listed:
        raise NotFound(f"The project `{project}` has no backend `{name}`.", reason="BACKEND_NOT_FOUND")
    _not_held(tx.session, row)
    _not_from_config(row)
    row.priced = False
    _withdraw(tx, row)


def place_hold(tx: Transaction, hold: internal_pb2.PlaceHoldRequest) -> None:
    if tx.session.get(Hold, hold.id):
        return
    row = tx.session.get(Backend, (hold.project, hold.backend))
    if row is None or not (row.rents and row.sealed):
        raise FailedPrecondition(f"the project has no working credentials for {hold.backend}. See `moorage backend`")
    tx.session.add(Hold(id=hold.id, project=hold.project, backend=hold.backend, description=hold.description))


def lift_hold(tx: Transaction, hold: internal_pb2.LiftHoldRequest) -> None:
    tx.session.execute(delete(Hold).where(Hold.lifted_at < tx.now - LIFTED_HOLD_LASTS))
    tx.session.merge(Hold(id=hold.id, project=hold.project, backend=hold.backend, description="", lifted_at=tx.now))
    if (row := tx.session.get(Backend, (hold.project, hold.backend))) and row.sealed and not row.rents:
        _withdraw(tx, row)


def _row_for(tx: Transaction, project: str, spec: pb.BackendSpec) -> Backend:
    row = tx.session.get(Backend, (project, spec.type)) or Backend(project=project, type=spec.type, account="")
    public = copy_of(spec)
    public.ClearField("credentials")
    row.spec, row.problem, row.listed, row.priced = public, "", True, True
    row.rents, row.from_config = bool(row.rents), bool(row.from_config)
    _publish(tx, row)
    tx.session.add(row)
    return row


def _accept(vault: Vault, row: Backend, spec: pb.BackendSpec, account: Account) -> None:
    usable = copy_of(spec)
    usable.regions[:] = [region.lower() for region in spec.regions] or account.regions
    row.sealed, row.sealed_unchecked, row.account = vault.seal(usable.SerializeToString()), None, account.id
    row.regions, row.rents = " ".join(usable.regions), True


def _objection(session: Session, row: Backend, account: Account) -> str:
    is_kept = {*row.account.split(ACCOUNT_SEPARATOR)} <= {"", *account.id.split(ACCOUNT_SEPARATOR)}
    if not is_kept and (held := _held(session, row)):
        return f"These credentials are for the account {account.id}, and {row.account} still has {held}"
    if unknown := [region for region in row.spec.regions if region.lower() not in account.regions]:
        return f"The account {account.id} cannot use `{unknown[0][:60]}`. It has {', '.join(sorted(account.regions))}"
    return ""


def _withdraw(tx: Transaction, row: Backend) -> None:
    """Its credentials go once nothing needs them."""
    held = _held(tx.session, row)
    row.rents, row.sealed_unchecked, row.problem = False, None, LEAVING.format(held) if held else ""
    if not held:
        row.sealed, row.regions, row.account, row.listed = None, None, "", row.priced
    _publish(tx, row)


def _held(session: Session, row: Backend) -> str:
    live = Hold.project == row.project, Hold.backend == row.type, Hold.lifted_at.is_(None)
    things = sorted(session.scalars(select(Hold.description).where(*live)))
    rest = f" and {count_of(len(things) - HOLDS_NAMED, 'other')}" * (len(things) > HOLDS_NAMED)
    return ", ".join(things[:HOLDS_NAMED]) + rest


def _not_held(session: Session, row: Backend) -> None:
    if held := _held(session, row):
        raise FailedPrecondition(
            f"The backend `{row.type}` still has {held}. Delete that first.", reason="BACKEND_HELD"
        )


def _not_from_config(row: Backend | None) -> None:
    if row and row.from_config and row.priced:
        raise FailedPrecondition(f"The backend `{row.type}` comes from the server's config.yml. Change it there.")


def _publish(tx: Transaction, row: Backend) -> None:
    row.revision = tx.revision
    tx.wake(BACKENDS, CHANGED)
