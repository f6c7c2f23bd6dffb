"""The clusters of one kubeconfig, as one project of one installation sees them."""

from contextlib import suppress
from functools import cache, partial

from moorage.api.offers.v1.backends_pb2 import BackendSpec
from moorage.wire import clusters
from moorage_clouds.contract import ACCOUNT_SEPARATOR, Account, Node, Owner
from moorage_clouds.errors import CloudError, Denied, NoQuota
from moorage_clouds.kubernetes import nodes
from moorage_clouds.kubernetes.api import Api
from moorage_clouds.kubernetes.claims import Claims
from moorage_clouds.kubernetes.machines import Pods
from moorage_clouds.kubernetes.marking import Marking


class KubernetesCloud:
    def __init__(self, spec: BackendSpec, owner: Owner) -> None:
        self._spec = spec
        self._api_of = cache(partial(Api, spec))
        marking = Marking(owner, spec.tags)
        self.machines = Pods(self._api_of, spec.kubernetes, marking)
        self.disks = Claims(self._api_of, marking)

    def account(self) -> Account:
        """A cluster that is down or refuses does not take the others with it. Each search then names it."""
        try:
            apis = {region: self._api_of(region) for region in clusters.regions_of(self._spec)}
        except clusters.BadKubeconfig as problem:
            raise Denied(str(problem)) from None
        failures = []
        for api in apis.values():
            try:
                for path in ("/api/v1/nodes", "/api/v1/pods"):
                    api.call("GET", path, query={"limit": "1"})
                # The right to list every pod says nothing of this namespace, not even that it exists.
                with suppress(NoQuota):
                    api.call("POST", api.path("secrets"), {"metadata": {"generateName": "trial-"}}, {"dryRun": "All"})
            except CloudError as failure:
                failures.append(failure)
        if len(failures) == len(apis):
            raise failures[0]
        places = {region: f"{api.namespace}@{api.server}" for region, api in sorted(apis.items())}
        if len(set(places.values())) < len(places):  # each one's sweep would take the other's pods for leaks
            raise Denied("two of its contexts name the same cluster and namespace")
        return Account(ACCOUNT_SEPARATOR.join(f"{region}={place}" for region, place in places.items()), list(apis))

    def stock(self, region: str) -> list[Node]:
        return list(nodes.stock_of(self._api_of(region), self._spec.kubernetes.tolerations))
