"""What other services are told, so that they can check a token by themselves."""

from sqlalchemy import func, select
from sqlalchemy.orm import Session

from moorage.api.accounts.v1.internal_pb2 import AccessRecord, Roster, VerificationKey
from moorage_accounts import users
from moorage_accounts.tables import Project, SigningKey, Token, User
from moorage_chassis.db.tables import ServiceState

_LATEST = select(
    ServiceState.generation,
    *(select(func.max(table.revision)).scalar_subquery() for table in (SigningKey, User, Project)),
    select(func.max(Token.revision)).where(Token.revoked).scalar_subquery(),
)


def latest_cursor(session: Session) -> str:
    """Not the present one, which moves on with writes that the watch has nothing to say of."""
    generation, *revisions = session.execute(_LATEST).one()
    return f"{generation}:{max(filter(None, revisions))}"


def access_records(session: Session, after: int | None) -> list[AccessRecord]:
    after = after or 0
    keys = session.scalars(select(SigningKey).where(SigningKey.revision > after))
    people = session.scalars(select(User).where(User.revision > after))
    projects = session.scalars(select(Project).where(Project.revision > after))
    revoked = session.scalars(select(Token.id).where(Token.revision > after, Token.revoked))
    return [
        *(AccessRecord(key=_verification_key(key)) for key in keys),
        *(AccessRecord(user=users.message_of(user)) for user in people),
        *(AccessRecord(roster=_roster(project)) for project in projects),
        *(AccessRecord(revoked_token_id=token_id) for token_id in revoked),
    ]


def _verification_key(key: SigningKey) -> VerificationKey:
    return VerificationKey(
        id=key.id,
        public_key=key.public_key,
        current=key.sealed_private_key is not None,
        for_users=key.for_users,
        for_agents=key.for_agents,
    )


def _roster(project: Project) -> Roster:
    members = () if project.archived else project.members
    return Roster(project=project.name, roles={each.user_id: each.role for each in members if not each.user.suspended})
