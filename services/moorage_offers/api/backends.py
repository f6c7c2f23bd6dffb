from google.protobuf.empty_pb2 import Empty
from sqlalchemy import select

from moorage.api.offers.v1 import backends_pb2 as pb
from moorage.errors import FailedPrecondition, InvalidArgument
from moorage.wire.backends import backend_named
from moorage_chassis.db import journal
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.paging import read_page
from moorage_chassis.db.receipts import once
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_clouds.backend_rules import reaches_into_server, violations_of_backend
from moorage_offers import backends
from moorage_offers.checks import Checker, account_of, present_problem
from moorage_offers.mirror import Mirror
from moorage_offers.tables import Backend


class BackendApi:
    def __init__(self, chassis: Chassis, mirror: Mirror, checker: Checker) -> None:
        self._db = chassis.db
        self._vault = chassis.vault
        self._mirror = mirror
        self._checker = checker

    async def list_backends(self, request: pb.ListBackendsRequest, caller: Caller) -> pb.ListBackendsResponse:
        query = select(Backend).where(Backend.project == request.project, Backend.listed)
        await self._checker.await_checks(request.project)
        rows, token = await self._db.read(lambda session: read_page(session, query, Backend.type, request))
        response = pb.ListBackendsResponse(backends=map(backends.message_of, rows), next_page_token=token)
        for row, listed in zip(rows, response.backends, strict=True):
            if request.check and row.sealed and not row.problem:
                listed.problem = await present_problem(backends.access_to(row, self._vault))
        return response

    async def set_backend(self, request: pb.SetBackendRequest, caller: Caller) -> pb.Backend:
        project, spec = request.project, request.spec
        if reaches_into_server(spec.credentials):
            caller.check_admin("set a backend with a kubeconfig, or with credentials that use the server's environment")
        spec.type = backend_named(spec.type)
        if violations := violations_of_backend(spec):
            raise InvalidArgument.of_spec(*violations)
        account = await account_of(project, spec) if spec.HasField("credentials") else None
        if isinstance(account, str):
            raise FailedPrecondition(f"{account}. Nothing was changed.", reason="CREDENTIALS_FAILED")

        def write(tx: Transaction) -> pb.Backend:
            def act() -> str:
                backends.set_checked(tx, self._vault, project, spec, account)
                journal.note(tx, journal.Thing(project, "backend", spec.type, spec.type), "Set")
                return spec.type

            name = once(tx, self._vault, caller.id, request, act)
            return backends.message_of(tx.session.get_one(Backend, (project, name)))

        backend = await self._db.write(write, actor=caller.name)
        await self._mirror.load()  # the caller's next search must cover it
        return backend

    async def delete_backend(self, request: pb.DeleteBackendRequest, caller: Caller) -> Empty:
        def remove(tx: Transaction) -> str:
            backends.remove(tx, request.project, name := backend_named(request.type))
            journal.note(tx, journal.Thing(request.project, "backend", name, name), "Deleted")
            return request.type

        await self._db.write(
            lambda tx: once(tx, self._vault, caller.id, request, lambda: remove(tx)), actor=caller.name
        )
        await self._mirror.load()
        return Empty()
