"""Answers EC2's calls. moto reads and writes all, and keeps networks, security groups and types.

Its machines, disks and addresses change state at once and never fail, so the modules here keep those.
"""

import os
import uuid

os.environ["MOTO_EC2_LOAD_DEFAULT_AMIS"] = "false"

from botocore import xform_name
from moto.core.request import Request
from moto.core.responses import ActionResult
from moto.ec2.models import EC2Backend
from moto.ec2.responses import EC2Response

from tests.support.aws import addresses, images, instances, placement, volumes
from tests.support.aws.records import View

REGIONS = ("us-east-1", "eu-west-1")
PAGE = 4


def describe_regions(view, params):
    return {"Regions": [{"RegionName": name} for name in REGIONS]}


_OWN_ACTIONS = {
    action.__name__: action
    for action in (
        describe_regions,
        *addresses.ACTIONS,
        *images.ACTIONS,
        *instances.ACTIONS,
        *placement.ACTIONS,
        *volumes.ACTIONS,
    )
}


class Region:
    """One account's part of a region."""

    def __init__(self, cloud, account, name):
        self.cloud, self.account, self.name = cloud, account, name
        self.vms, self.spot_requests, self.volumes, self.addresses, self.groups = {}, {}, {}, {}, {}
        self.reservations, self.tokens, self.later_pages = {}, {}, {}
        self.images = images.public()
        self.moto = moto = EC2Backend(name, account)
        # A real default VPC comes with a way to the internet.
        gateway = moto.create_internet_gateway()
        moto.attach_internet_gateway(gateway.id, moto.default_vpc.id)
        (table,) = moto.route_tables.values()
        moto.create_route(table.id, "0.0.0.0/0", gateway_id=gateway.id)

    def answer(self, call, *, lagging):
        for volume in self.volumes.values():
            volume.settle()
        request = Request.from_primitives("POST", f"http://{call.headers['Host']}/", call.headers, call.body)
        status, _, body = _Response(View(self, call.params, lagging), call.action).respond(request)
        return int(status), body.decode() if isinstance(body, bytes) else body


class _Response(EC2Response):
    def __init__(self, view, action):
        super().__init__()
        self._view, self._action = view, action

    @property
    def ec2_backend(self):
        return self._view.region.moto

    def get_current_account(self):
        return self._view.region.account

    def _get_action(self):
        return self._action

    def respond(self, request):
        self.setup_class(request)
        own_action = _OWN_ACTIONS.get(xform_name(self._action))
        if own_action:
            self.RESPONSE_KEY_PATH_TO_TRANSFORMER = {}
        if token := self.params.get("NextToken"):
            return self.serialized(ActionResult(self._view.region.later_pages[token]))
        return self.serialized(ActionResult(own_action(self._view, self.params))) if own_action else self.call_action()

    def serialized(self, action_result):
        result = action_result.result
        if self._action in _PAGED and isinstance(result, dict):
            key = _PAGED[self._action]
            items, token = list(result[key]), None
            if len(items) > PAGE:
                token = uuid.uuid4().hex
                self._view.region.later_pages[token] = {key: items[PAGE:]}
            action_result = ActionResult({key: items[:PAGE], "NextToken": token})
        return super().serialized(action_result)


_PAGED = {
    "DescribeImages": "Images",
    "DescribeInstances": "Reservations",
    "DescribeInstanceTypeOfferings": "InstanceTypeOfferings",
    "DescribeRouteTables": "RouteTables",
    "DescribeSecurityGroups": "SecurityGroups",
    "DescribeSpotInstanceRequests": "SpotInstanceRequests",
    "DescribeSubnets": "Subnets",
    "DescribeVolumes": "Volumes",
    "DescribeVpcs": "Vpcs",
}
