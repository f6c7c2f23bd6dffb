"""Users, projects, members, tokens and secrets."""

from datetime import timedelta

import pytest

from moorage.api.accounts.v1.accounts_pb2 import RedeemTicketRequest
from moorage.api.accounts.v1.accounts_pb2_grpc import AccountServiceStub
from moorage.api.common.v1.roles_pb2 import Role
from moorage.api.ledger.v1.events_pb2 import EventFilter
from moorage.errors import (
    AlreadyExists,
    FailedPrecondition,
    InvalidArgument,
    MoorageError,
    NotFound,
    PermissionDenied,
    Unauthenticated,
)
from moorage.wire.channels import dial
from tests.support.teams import unique
from tests.support.waiting import until


def roles(client):
    return {member.user: Role.Enum.Name(member.role) for member in client.projects.members()}


def refusal(client):
    try:
        client.projects.get()
    except MoorageError as error:
        return error.reason


def test_members_are_added_by_name_or_address_and_an_unknown_one_changes_nothing(team):
    first, second = team.person(), team.person(email=f"{(handle := unique('Mail'))}@Example.org")

    with pytest.raises(NotFound, match=r"`nobody`, `no@example\.org`\. Nothing was changed"):
        team.root.projects.add_members(first.name, "nobody", "no@example.org")
    assert roles(team.root) == {"admin": "admin"}

    team.root.projects.add_members(first.name.upper(), first.name, role="manager")
    team.root.projects.add_members(first.name, f"{handle.lower()}@example.org")
    assert roles(second) == {"admin": "admin", first.name: "manager", second.name: "user"}
    added = until(lambda: list(second.ledger.events(EventFilter(targets=[f"member/{second.name}"]))))
    assert [(event.actor, event.message) for event in added] == [("admin", "Added, as user")]
    with pytest.raises(NotFound, match="no member"):
        team.root.projects.remove_members(second.name, team.person().name)
    assert second.name in roles(team.root)


def test_a_grant_holds_in_every_service_as_soon_as_it_is_made(team):
    for _ in range(5):
        person = team.person()
        own = team.client(person.profile.token, person.projects.create(unique("own")).name)
        assert not list(own.runs()) + list(own.volumes) + list(own.webhooks)


def test_a_manager_can_neither_make_nor_unmake_an_admin(team):
    manager, owner, user = (team.person(role) for role in ("manager", "admin", "user"))
    robot = owner.projects.create_service_account("ci").user
    for overreach in (
        lambda: manager.projects.add_members(manager.name, role="admin"),
        lambda: manager.projects.add_members(owner.name, role="user"),
        lambda: manager.projects.remove_members(owner.name),
        lambda: manager.projects.remove_members(robot),
        lambda: manager.accounts.create_token("mine", user=robot),
        lambda: owner.accounts.create_token("mine", user=user.name),
        lambda: list(owner.accounts.tokens("admin")),
    ):
        with pytest.raises(PermissionDenied):
            overreach()
    with pytest.raises(NotFound):
        owner.accounts.revoke_token(user.token_id)
    manager.projects.add_members(user.name, role="manager")
    assert roles(owner)[user.name] == "manager"


def test_a_project_keeps_an_admin(team):
    founder, heir = team.person(), team.person()
    own = team.client(founder.profile.token, founder.projects.create(unique("own")).name)
    own.projects.create_service_account("ci", role="admin")
    for abandon in (own.projects.leave, lambda: own.projects.add_members(founder.name, role="user")):
        with pytest.raises(FailedPrecondition, match="without an admin"):
            abandon()
    own.projects.add_members(heir.name, role="admin")
    own.projects.leave()
    assert until(lambda: refusal(own)) == "NOT_MEMBER"


def test_only_a_public_project_is_seen_and_joined_and_an_archived_one_is_closed(team):
    person = team.person()

    def seen(client, **options):
        return [Role.Enum.Name(each.role) for each in client.projects.list(**options) if each.name == team.project]

    with pytest.raises(PermissionDenied):
        person.projects.join()
    assert seen(person) == []
    team.root.projects.update(public=True)
    assert seen(person) == ["unspecified"]
    assert person.projects.join().role == Role.user

    with pytest.raises(PermissionDenied):
        team.person("admin").projects.update(archived=True)
    team.root.projects.update(archived=True)
    assert until(lambda: refusal(person)) == "NOT_MEMBER"
    assert (seen(person, show_archived=True), seen(team.root), seen(team.root, show_archived=True)) == (
        [],
        [],
        ["admin"],
    )
    team.root.projects.update(archived=False, public=False)
    assert refusal(person) is None


def test_a_service_account_stays_in_its_project_and_ends_with_its_place(team):
    owner = team.person("admin")
    name = owner.projects.create_service_account("ci", role="admin").user
    robot = team.client(owner.accounts.create_token("deploy", user=name).value)

    assert (name, robot.accounts.me().project) == (f"ci.{team.project}", team.project)
    for escape in (
        lambda: robot.projects.create("mine"),
        lambda: robot.projects.create_service_account("twin"),
        lambda: robot.accounts.create_token("forever"),
    ):
        with pytest.raises(PermissionDenied):
            escape()
    with pytest.raises(FailedPrecondition, match="another project"):
        team.moorage.client.projects.add_members(name)
    with pytest.raises(FailedPrecondition):
        team.root.users.update(name, admin=True)
    owner.projects.remove_members(name)
    assert until(lambda: refusal(robot)) == "TOKEN_INVALID"


def test_a_suspended_user_comes_back_and_a_deleted_ones_name_gives_nothing_back(team):
    person = team.person("manager")
    team.root.users.update(person.name, suspended=True)
    assert until(lambda: refusal(person)) == "USER_SUSPENDED"
    team.root.users.update(person.name, suspended=False)
    assert refusal(person) is None

    team.root.users.delete(person.name)
    team.root.users.create(person.name)

    assert until(lambda: refusal(person)) == "TOKEN_INVALID"
    assert refusal(team.signed_in(person.name)) == "NOT_MEMBER"


def test_bad_and_taken_names_are_refused_and_the_first_admin_stays(team):
    users, projects, person = team.root.users, team.root.projects, team.person(email=f"{unique('a')}@example.org")
    for error, attempt in (
        *(
            (InvalidArgument, lambda name=name: users.create(name))
            for name in ("", "a.b", "a@b", "<b>", "a\n", "a" * 61)
        ),
        *((InvalidArgument, lambda name=name: projects.create(name)) for name in ("", "Big", "a_b", "a-", "a/b")),
        (InvalidArgument, lambda: users.create("fine", email="no address")),
        (InvalidArgument, lambda: team.root.secrets.set("a b", "c")),
        (InvalidArgument, lambda: team.root.secrets.set("a", "c" * 5001)),
        (AlreadyExists, lambda: users.create(person.name.upper())),
        (AlreadyExists, lambda: users.create("fine", email=person.accounts.me().email.upper())),
        (AlreadyExists, lambda: projects.create("main")),
        (FailedPrecondition, lambda: users.delete("admin")),
        (FailedPrecondition, lambda: users.update("admin", admin=False)),
        (FailedPrecondition, lambda: users.update("admin", suspended=True)),
        (FailedPrecondition, lambda: projects.update("main", archived=True)),
    ):
        with pytest.raises(error):
            attempt()
    assert "fine" not in [user.name for user in users]


def test_a_ticket_works_once_and_its_session_ends_with_the_token_behind_it(team):
    person = team.signed_in(team.person("user").name, ttl=timedelta(hours=1))
    code = person.accounts.create_ticket().code
    session = person.accounts.redeem_ticket(code)
    browser = team.client(session.value)
    grandchild = team.client(browser.accounts.redeem_ticket(browser.accounts.create_ticket().code).value)
    unused = person.accounts.create_ticket().code

    (source,) = (token for token in person.accounts.tokens() if token.current)
    assert (session.token.session, session.token.expire_time) == (True, source.expire_time)
    assert grandchild.accounts.me().name == person.name
    person.accounts.sign_out()
    for spoiled in (code, unused, "", code[:-1], "é"):
        with pytest.raises(Unauthenticated, match="sign-in link"):
            team.root.accounts.redeem_ticket(spoiled)
    assert [until(lambda each=each: refusal(each)) for each in (browser, grandchild)] == ["TOKEN_REVOKED"] * 2


async def test_a_lost_reply_to_a_ticket_can_be_asked_for_again(team):
    request = RedeemTicketRequest(code=team.root.accounts.create_ticket().code, request_id="once")
    async with dial(team.moorage.address) as channel:
        redeem = AccountServiceStub(channel).RedeemTicket
        assert await redeem(request) == await redeem(request)


def test_secrets_are_kept_by_project_and_never_come_back(moorage, team):
    flags = ("--project", team.project)
    moorage.cli("secret", "set", "hf", *flags, stdin=b"\xef\xbb\xbfline one\r\n")
    moorage.cli("secret", "set", "other", "two", *flags)
    team.root.secrets.delete("other")

    assert [(secret.name, secret.updated_by) for secret in team.person("user").secrets] == [("hf", "admin")]
    assert "line one" not in moorage.cli("secret", "get", "hf", "--json", *flags).out
    with pytest.raises(NotFound):
        moorage.client.secrets.get("hf")
    assert "must be 1 to 5,000" in moorage.cli("secret", "set", "empty", *flags, code=1).err
