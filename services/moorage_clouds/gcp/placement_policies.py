"""Compact placement policies. They take no labels, so the name has the token and the description the owner."""

from google.api_core.exceptions import GoogleAPICallError
from google.cloud import compute_v1

from moorage_clouds.contract import Kind, Thing
from moorage_clouds.gcp.failures import is_duplicate
from moorage_clouds.gcp.labels import PREFIX, Labels
from moorage_clouds.gcp.names import name_for
from moorage_clouds.gcp.operations import Operations
from moorage_clouds.gcp.session import Session, call, listed, look_up


class PlacementPolicies:
    def __init__(self, session: Session, labels: Labels) -> None:
        self._session = session
        self._labels = labels
        self._operations = Operations(session)

    def ensure(self, region: str, token: str) -> str:
        """Returns its path."""
        project = self._session.project
        policy = compute_v1.ResourcePolicy(
            name=name_for(token),
            description=self._labels.signature,
            group_placement_policy=compute_v1.ResourcePolicyGroupPlacementPolicy(collocation="COLLOCATED"),
        )
        try:
            self._operations.finish(
                call(self._client.insert_unary, project=project, region=region, resource_policy_resource=policy)
            )
        except GoogleAPICallError as error:
            if not is_duplicate(error):
                raise
        return f"projects/{project}/regions/{region}/resourcePolicies/{policy.name}"

    def things(self, region: str) -> list[Thing]:
        return [
            Thing(Kind.PLACEMENT_GROUP, region, policy.name, policy.name.removeprefix(PREFIX))
            for policy in listed(self._client.list, project=self._session.project, region=region)
            if policy.description == self._labels.signature
        ]

    def remove(self, region: str, name: str) -> None:
        which = {"project": self._session.project, "region": region, "resource_policy": name}
        if policy := look_up(self._client.get, **which):
            if policy.description != self._labels.signature:
                raise self._labels.not_ours(f"placement policy {name}")
            if operation := look_up(self._client.delete_unary, **which):
                self._operations.finish(operation)

    @property
    def _client(self) -> compute_v1.ResourcePoliciesClient:
        return self._session.client(compute_v1.ResourcePoliciesClient)
