import grpc
import pytest
from grpc_health.v1 import health, health_pb2_grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse

from moorage_chassis.rpc import peers


async def test_a_replica_that_is_leaving_gets_only_the_calls_that_no_other_can_answer():
    """A leader is still named as such for a moment after SIGTERM."""
    server, states = grpc.aio.server(), health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(states, server)
    await states.set(peers.ACCEPTING, HealthCheckResponse.NOT_SERVING)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    await server.start()
    try:
        async with peers.dial(address) as balanced, peers.dial(address, is_one=True) as direct:
            with pytest.raises(grpc.RpcError, match="unhealthy"):
                await health_pb2_grpc.HealthStub(balanced).Check(HealthCheckRequest())
            reply = await health_pb2_grpc.HealthStub(direct).Check(HealthCheckRequest())
            assert reply.status == HealthCheckResponse.SERVING
    finally:
        await server.stop(None)
