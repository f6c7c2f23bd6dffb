"""A backend's keys, in a file of its own or in the server's config.yml."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from moorage.config.entries import Name
from moorage.config.model import Conflict, Dropped, Model, Text
from moorage.config.placement import BackendName, Tags
from moorage.config.quantities import Duration

OWN_KEYS = {
    "aws": {
        "vpc_name",
        "vpc_ids",
        "default_vpcs",
        "subnet_ids",
        "public_ips",
        "iam_instance_profile",
        "os_images",
        "experimental_instance_types",
    },
    "gcp": {
        "project_id",
        "vm_service_account",
        "vpc_name",
        "vpc_project_id",
        "subnetworks",
        "extra_vpcs",
        "roce_vpcs",
        "public_ips",
        "nat_check",
        "tpu",
        "preview_features",
    },
    "kubernetes": {
        "kubeconfig",
        "contexts",
        "proxy_jump",
        "namespace",
        "networking",
        "tolerations",
        "helper_image",
        "schedule_timeout",
    },
}
_SHARED_KEYS = {"type", "regions", "creds", "tags", "other"}


class Backend(Model):
    """A provider that a project uses."""

    type: BackendName
    """The provider."""
    regions: list[Name] = []
    """The regions that the project may use. The default is all."""
    creds: dict[str, Any] | None = Field(None, repr=False)
    """`type: default` takes its credentials from the server's environment. aws also has `type: access_key`, with
    `access_key` and `secret_key`. gcp has `type: service_account`, with its key in `data`, or else in the file
    `filename`. Without `creds` its prices are searched, and nothing is rented."""
    tags: Tags = {}
    """Tags for everything that is made there."""
    vpc_name: Name | None = None
    """aws, gcp: the network."""
    public_ips: bool = True
    """aws, gcp: gives machines public addresses."""
    vpc_ids: dict[str, Name] = {}
    """aws: the network in each region."""
    default_vpcs: bool = True
    """aws: allows the default network in other regions."""
    subnet_ids: list[Name] = []
    """aws: in a network that has any of these subnets, no other is used."""
    iam_instance_profile: Name | None = None
    """aws: the machines' profile."""
    os_images: dict[Literal["cpu", "nvidia"], dict[Literal["name", "owner", "user"], Name]] = {}
    """aws: the machines' images."""
    experimental_instance_types: list[Name] = []
    """aws: further types of machine."""
    project_id: Name | None = None
    """gcp: the project."""
    vm_service_account: Name | None = None
    """gcp: the machines' account."""
    vpc_project_id: Name | None = None
    """gcp: the project of a shared network."""
    subnetworks: dict[str, Name] = {}
    """gcp: the subnetwork in each region."""
    extra_vpcs: list[Name] = []
    """gcp: networks for GPUDirect."""
    roce_vpcs: Annotated[list[Name], Field(max_length=1)] = []
    """gcp: the network for RDMA."""
    nat_check: bool = True
    """gcp: checks that private machines have a route out."""
    tpu: bool = False
    """gcp: allows TPUs."""
    preview_features: list[Name] = []
    """gcp: features in preview."""
    kubeconfig: dict[Literal["filename", "data"], Text] = Field({}, repr=False)
    """kubernetes: its credentials, as the text `data`, or else in the file `filename`."""
    contexts: list[Name | dict[Literal["name", "proxy_jump"], Any]] = []
    """kubernetes: the contexts to use. Each is a region. The default is the current one."""
    proxy_jump: dict[Literal["hostname", "port"], Name] = {}
    """kubernetes: the SSH endpoint."""
    namespace: Name | None = None
    """kubernetes: the namespace. The default is the context's."""
    tolerations: list[dict[Literal["key", "operator", "value", "effect"], Name]] = []
    """kubernetes: the taints that pods put up with."""
    helper_image: Name | None = None
    """kubernetes: an image with a static BusyBox. The default is `busybox:1.37.0-musl`."""
    schedule_timeout: Duration | None = None
    """kubernetes: how long a pod may wait for a node, up to 8m. The default is 2m."""
    networking: Dropped = None
    """No SSH leads into a cluster."""
    other: dict[str, Any] = {}
    """The keys of any other provider, which are written beside `type`."""

    @classmethod
    def rearranged(cls, mapping: dict[str, Any]) -> dict[str, Any]:
        if str(mapping.get("type")).lower() in OWN_KEYS:
            return mapping
        other = {key: value for key, value in mapping.items() if key not in _SHARED_KEYS}
        return {key: value for key, value in mapping.items() if key not in other} | ({"other": other} if other else {})

    @model_validator(mode="after")
    def _keys_of_its_type(self) -> Self:
        for key in sorted(self.model_fields_set - _SHARED_KEYS - OWN_KEYS.get(self.type, set())):
            raise Conflict(key, f"is not for `type: {self.type}`")
        return self
