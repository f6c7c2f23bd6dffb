"""The caller, tokens, and the installation's users."""

from collections.abc import Iterator
from datetime import timedelta

from moorage.api.accounts.v1 import accounts_pb2 as pb
from moorage.api.accounts.v1 import users_pb2
from moorage.api.accounts.v1.accounts_pb2_grpc import AccountServiceStub
from moorage.api.accounts.v1.users_pb2_grpc import UserServiceStub
from moorage.sdk.connection import Connection, new_id
from moorage.wire.times import duration


class Accounts:
    """`Client.accounts`. A `user` is a name or an e-mail address, and the caller if it is empty."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._stub = AccountServiceStub(connection.channel)

    def server(self) -> pb.Server:
        return self._connection.call(lambda: self._stub.GetServer(pb.GetServerRequest()))

    def me(self) -> users_pb2.User:
        return self._connection.call(lambda: self._stub.GetCurrentUser(pb.GetCurrentUserRequest()))

    def tokens(self, user: str = "") -> Iterator[pb.Token]:
        return self._connection.pages(self._stub.ListTokens, pb.ListTokensRequest(user=user), "tokens")

    def create_token(self, name: str, *, ttl: timedelta | None = None, user: str = "") -> pb.CreateTokenResponse:
        """Without a `ttl` it works until it is revoked."""
        life = None if ttl is None else duration(ttl)
        request = pb.CreateTokenRequest(name=name, ttl=life, user=user, request_id=new_id())
        return self._connection.call(lambda: self._stub.CreateToken(request))

    def revoke_token(self, token_id: str) -> pb.Token:
        request = pb.RevokeTokenRequest(id=token_id, request_id=new_id())
        return self._connection.call(lambda: self._stub.RevokeToken(request))

    def sign_out(self) -> None:
        """Revokes this client's token."""
        request = pb.SignOutRequest(request_id=new_id())
        self._connection.call(lambda: self._stub.SignOut(request))

    def create_ticket(self) -> pb.Ticket:
        request = pb.CreateTicketRequest(request_id=new_id())
        return self._connection.call(lambda: self._stub.CreateTicket(request))

    def redeem_ticket(self, code: str) -> pb.CreateTokenResponse:
        request = pb.RedeemTicketRequest(code=code, request_id=new_id())
        return self._connection.call(lambda: self._stub.RedeemTicket(request))

    def rotate_signing_key(self, *, retire_after: timedelta | None = None) -> pb.RotateSigningKeyResponse:
        """Earlier tokens work for `retire_after`, or a week. The reply has this client's, signed with the new key."""
        grace = None if retire_after is None else duration(retire_after)
        request = pb.RotateSigningKeyRequest(retire_after=grace, request_id=new_id())
        return self._connection.call(lambda: self._stub.RotateSigningKey(request))


class Users:
    """`Client.users`, for global admins."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._stub = UserServiceStub(connection.channel)

    def __iter__(self) -> Iterator[users_pb2.User]:
        return self._connection.pages(self._stub.ListUsers, users_pb2.ListUsersRequest(), "users")

    def create(self, name: str, *, email: str = "", admin: bool = False) -> users_pb2.User:
        request = users_pb2.CreateUserRequest(name=name, email=email, admin=admin, request_id=new_id())
        return self._connection.call(lambda: self._stub.CreateUser(request))

    def update(
        self, name: str, *, email: str | None = None, admin: bool | None = None, suspended: bool | None = None
    ) -> users_pb2.User:
        """What is None stays as it is."""
        request = users_pb2.UpdateUserRequest(
            name=name, email=email, admin=admin, suspended=suspended, request_id=new_id()
        )
        return self._connection.call(lambda: self._stub.UpdateUser(request))

    def delete(self, name: str) -> None:
        request = users_pb2.DeleteUserRequest(name=name, request_id=new_id())
        self._connection.call(lambda: self._stub.DeleteUser(request))
