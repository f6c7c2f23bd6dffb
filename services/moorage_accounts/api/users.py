from google.protobuf.empty_pb2 import Empty
from sqlalchemy.orm import Session

from moorage.api.accounts.v1 import users_pb2 as pb
from moorage_accounts import users
from moorage_accounts.api.changes import change
from moorage_accounts.tables import User
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.paging import read_page
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis


class UserApi:
    def __init__(self, chassis: Chassis) -> None:
        self._chassis = chassis

    async def list_users(self, request: pb.ListUsersRequest, caller: Caller) -> pb.ListUsersResponse:
        def read(session: Session) -> pb.ListUsersResponse:
            rows, token = read_page(session, users.LIVE, User.handle, request)
            return pb.ListUsersResponse(users=map(users.message_of, rows), next_page_token=token)

        return await self._chassis.db.read(read)

    async def create_user(self, request: pb.CreateUserRequest, caller: Caller) -> pb.User:
        def create(tx: Transaction) -> str:
            return users.add(tx, request.name, email=request.email, admin=request.admin).id

        return await change(self._chassis, request, caller, create, _user)

    async def update_user(self, request: pb.UpdateUserRequest, caller: Caller) -> pb.User:
        def update(tx: Transaction) -> str:
            users.update(tx, user := users.find(tx.session, request.name), request)
            return user.id

        return await change(self._chassis, request, caller, update, _user)

    async def delete_user(self, request: pb.DeleteUserRequest, caller: Caller) -> Empty:
        def delete(tx: Transaction) -> str:
            users.remove(tx, user := users.find(tx.session, request.name))
            return user.id

        return await change(self._chassis, request, caller, delete, lambda *_: Empty())


def _user(tx: Transaction, user_id: str) -> pb.User:
    return users.message_of(tx.session.get_one(User, user_id))
