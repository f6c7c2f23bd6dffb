"""What of a spec may leave this machine."""

from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.wire.messages import copy_of


def sendable(spec: RunSpec) -> RunSpec:
    if not spec.repos:
        return spec
    from moorage.sdk.git import without_credentials

    copy = copy_of(spec)
    for repo in copy.repos:
        repo.url = without_credentials(repo.url)
    return copy
