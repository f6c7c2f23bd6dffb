import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from weakref import WeakValueDictionary

import grpc
from google.api.httpbody_pb2 import HttpBody

from moorage.api.accounts.v1.internal_pb2 import IssueAgentTokenRequest
from moorage.api.accounts.v1.internal_pb2_grpc import AccountsInternalServiceStub
from moorage.api.instances.v1 import agent_pb2 as pb
from moorage.errors import InvalidArgument, NotFound, Violation
from moorage.wire.fleet_rules import HOSTNAME
from moorage.wire.times import duration
from moorage_chassis.db.database import Transaction
from moorage_chassis.db.receipts import once
from moorage_chassis.rpc.access import Caller
from moorage_chassis.service import Chassis
from moorage_instances import bundles, invitations, membership, store, views
from moorage_instances.bundles import Bundles, Platform
from moorage_instances.heartbeats import Beat, Beats
from moorage_instances.policy import Policy
from moorage_instances.renting import orders
from moorage_instances.tables import Instance

RENEWAL_PATIENCE = 1.0


class AgentApi:
    def __init__(self, chassis: Chassis, policy: Policy, built: Bundles, beats: Beats) -> None:
        self._db = chassis.db
        self._vault = chassis.vault
        self._policy = policy
        self._bundles = built
        self._beats = beats
        self._turns = WeakValueDictionary[str, asyncio.Lock]()
        self._accounts = AccountsInternalServiceStub(chassis.peer("accounts"))

    async def heartbeat(self, request: pb.HeartbeatRequest, caller: Caller) -> pb.HeartbeatResponse:
        async with self._turns.setdefault(caller.id, asyncio.Lock()):  # so that one host cannot fill a shared commit
            reply = await self._beats.add(Beat(caller.id, request))
        if reply is None:
            raise NotFound("This agent's instance does not exist.")
        reply.interval.CopyFrom(duration(self._policy.heartbeat_interval))
        reply.sample_interval.FromTimedelta(self._policy.sample_interval)
        reply.dcgm_port = self._policy.dcgm_port
        if request.HasField("setup"):
            reply.release = bundles.release()
        if caller.has_old_key and not reply.retire:
            with suppress(grpc.RpcError):  # the next heartbeat tries again
                asking = IssueAgentTokenRequest(instance_id=caller.id)
                reply.token = (await self._accounts.IssueAgentToken(asking, timeout=RENEWAL_PATIENCE)).value
        return reply

    async def download_bundle(self, request: pb.DownloadBundleRequest, caller: Caller) -> AsyncIterator[HttpBody]:
        bundle = await self._bundles.for_host(Platform(request.machine, request.python, request.glibc))
        pieces = bundle.pieces()
        while data := await asyncio.to_thread(next, pieces, b""):
            yield HttpBody(content_type="application/gzip", data=data)

    async def join_fleet(self, request: pb.JoinFleetRequest, caller: None) -> pb.JoinFleetResponse:
        if not HOSTNAME.fullmatch(request.hostname):
            raise InvalidArgument.of(Violation("hostname", "must be a host name"))

        def write(tx: Transaction) -> pb.JoinFleetResponse:
            invitation = invitations.find(tx, request.secret)

            def join() -> str:
                fleet = invitations.spend(tx, invitation)
                if rented := tx.session.get(Instance, invitation.id):
                    rented.rented.joined = True
                    orders.note_phase(tx, rented, "Fetching its agent")
                return (rented or membership.admit(tx, fleet, request.hostname)).id

            instance = tx.session.get_one(Instance, once(tx, self._vault, invitation.id, request, join))
            env = store.env_of(instance.fleet, self._vault)
            return pb.JoinFleetResponse(instance=views.instance_message(instance), env=env)

        reply = await self._db.write(write)
        token = await self._accounts.IssueAgentToken(IssueAgentTokenRequest(instance_id=reply.instance.id))
        reply.agent_token = token.value
        return reply
