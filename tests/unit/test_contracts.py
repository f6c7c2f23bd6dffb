import pytest
from google.api import annotations_pb2

from moorage.api.common.v1 import access_pb2
from moorage.api.common.v1.access_pb2 import Permission
from moorage.wire.contracts import all_services, public_services
from moorage_chassis.rpc.access import ROLE_FOR

SAFE_TO_REPEAT = ("PlanRun", "PlanFleet", "PlanVolume", "PlanGateway", "CreateUpload", "SweepMachines", "SweepVolumes")
METHODS = [method for service in all_services() for method in service.methods]


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.name)
def test_every_method_keeps_to_the_apis_rules(method):
    permission = method.GetOptions().Extensions[access_pb2.permission]
    route = method.GetOptions().Extensions[annotations_pb2.http].WhichOneof("pattern")
    fields = method.input_type.fields_by_name
    assert permission != Permission.PERMISSION_UNSPECIFIED
    assert (permission == Permission.PERMISSION_SERVICE) == (method.containing_service not in public_services())
    for_users = permission in (Permission.PERMISSION_USER, Permission.PERMISSION_GLOBAL_ADMIN, *ROLE_FOR)
    for_newcomers = method.name in ("JoinFleet", "DownloadBundle", "RedeemTicket")
    assert bool(route) == ((for_users or for_newcomers) and not (method.client_streaming and method.server_streaming))
    if permission in ROLE_FOR:
        assert "project" in fields
    if method.name.startswith("List") and route:
        assert {"page_size", "page_token"} <= set(fields)
    if route not in (None, "get") and method.name not in SAFE_TO_REPEAT:
        assert "request_id" in fields
