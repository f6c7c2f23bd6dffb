"""What follows from a valid spec: its shape, and its public and secret halves."""

from google.protobuf.duration_pb2 import Duration

from moorage.api.jobs.v1.internal_pb2 import Shape, VolumeNeed
from moorage.api.jobs.v1.spec_pb2 import NodeGroup, RunSpec
from moorage.api.offers.v1.offers_pb2 import Capability, OfferFilter
from moorage.wire.backends import OWN_HOSTS
from moorage.wire.bounds import stop_grace_of
from moorage.wire.job_paths import WORKFLOW, in_job_folder, is_under, resolve, working_dir_of
from moorage.wire.messages import copy_of
from moorage.wire.nodes import groups_of, node_count, size_of, volume_names
from moorage.wire.renting import with_defaults
from moorage_chassis.vault import Vault
from moorage_jobs.policy import Policy

# A century. A time much farther off could not be written down.
LONGEST_SECONDS = 100 * 365 * 86400


def shape_of(spec: RunSpec, project: str, user: str, *, admin: bool) -> Shape:
    groups, several = groups_of(spec), node_count(spec) > 1
    backends = {name.lower() for name in spec.venue.backends}
    return Shape(
        project=project,
        user=user,
        admin=admin,
        resources=None if several else groups[0].resources,
        groups=[NodeGroup(nodes=size_of(group), resources=group.resources) for group in groups if several],
        # Jobs share their host's network, so a second would meet the first's ports or its Docker's bridge.
        whole_host=several or spec.docker,
        container_key=_container_key(spec),
        nvcc=spec.nvcc,
        privileged=spec.privileged or spec.docker,
        host_mounts=any(not mount.optional for mount in spec.mounts),
        optional_mounts=any(mount.optional for mount in spec.mounts),
        own_user=bool(spec.user or spec.docker),
        venue=spec.venue,
        fleets=spec.fleets,
        instances=spec.instances,
        may_rent=not (spec.reuse_only or spec.instances or (backends and backends.issubset(OWN_HOSTS))),
        volumes=[VolumeNeed(rank=rank, names=names) for rank, _, names in volume_names(spec)],
    )


def without_live_keys(spec: RunSpec) -> RunSpec:
    """Without what can be changed while it runs."""
    if not spec.dev_environment.HasField("inactivity_duration"):
        return spec
    rest = copy_of(spec)
    rest.dev_environment.ClearField("inactivity_duration")
    return rest


def inactivity_duration_of(spec: RunSpec) -> Duration | None:
    keys = spec.dev_environment
    return keys.inactivity_duration if keys.HasField("inactivity_duration") else None


def set_inactivity_duration(limit: Duration | None, spec: RunSpec) -> None:
    spec.dev_environment.ClearField("inactivity_duration")
    if limit is not None:
        spec.dev_environment.inactivity_duration.CopyFrom(limit)


def with_uploads_of(spec: RunSpec, other: RunSpec) -> RunSpec:
    copy = copy_of(spec)
    for key in ("files", "repos"):
        for entry, earlier in zip(getattr(copy, key), getattr(other, key), strict=False):
            entry.upload = earlier.upload
    return copy


def offer_filter_of(spec: RunSpec) -> OfferFilter:
    resources = groups_of(spec)[0].resources
    return with_defaults(OfferFilter(resources=resources, venue=spec.venue, capabilities=capabilities_of(spec)))


def capabilities_of(spec: RunSpec) -> list[Capability.ValueType]:
    needed = {
        Capability.CAPABILITY_PRIVILEGED: spec.privileged or spec.docker,
        Capability.CAPABILITY_MULTI_NODE: node_count(spec) > 1,
        Capability.CAPABILITY_HOST_MOUNTS: any(not mount.optional for mount in spec.mounts),
        Capability.CAPABILITY_VOLUMES: bool(spec.volumes),
    }
    return [capability for capability, is_needed in needed.items() if is_needed]


def default_image_of(spec: RunSpec, policy: Policy) -> str:
    return (
        policy.default_docker_image if spec.docker else policy.default_nvcc_image if spec.nvcc else policy.default_image
    )


def longest_of(spec: RunSpec) -> float | None:
    """For how many seconds one attempt can hold its host."""
    if not spec.HasField("max_duration"):
        return None
    return min(spec.max_duration.ToNanoseconds() / 1e9 + stop_grace_of(spec).total_seconds(), LONGEST_SECONDS)


def uploads_of(spec: RunSpec) -> set[str]:
    return {file.upload for file in spec.files} | {repo.upload for repo in spec.repos}


def seal_secrets(spec: RunSpec, vault: Vault) -> tuple[RunSpec, bytes | None]:
    """The spec as everyone may see it, and the rest, sealed. Merged, they give the spec back."""
    public, secrets = RunSpec(), RunSpec(secret_env=spec.secret_env)
    public.CopyFrom(spec)
    public.secret_env.update(dict.fromkeys(spec.secret_env, ""))
    if spec.HasField("registry_auth"):
        secrets.registry_auth.CopyFrom(spec.registry_auth)  # some registries take a token as the name
        public.registry_auth.Clear()
    return public, vault.seal(secrets.SerializeToString()) if secrets.ByteSize() else None


def whole_spec(public: RunSpec, sealed_secrets: bytes | None, vault: Vault) -> RunSpec:
    spec = copy_of(public)
    spec.MergeFromString(vault.unseal(sealed_secrets) if sealed_secrets else b"")
    return spec


def _container_key(spec: RunSpec) -> str:
    for key in ("image", "entrypoint", "user", "privileged", "docker"):
        if getattr(spec, key):
            return key
    linkable = (is_under(each.path.rpartition("/")[0], WORKFLOW) and not each.read_only for each in spec.volumes)
    if not (all(mount.optional for mount in spec.mounts) and all(linkable)):
        return "volumes"
    destinations = {"files": [file.path for file in spec.files], "repos": [repo.path for repo in spec.repos]}
    for key, paths in destinations.items():
        if not all(in_job_folder(resolve(working_dir_of(spec), path)) for path in paths):
            return key
    return ""


def type_of(spec: RunSpec) -> str:
    return "service" if spec.HasField("service") else "dev-environment" if spec.HasField("dev_environment") else "task"
