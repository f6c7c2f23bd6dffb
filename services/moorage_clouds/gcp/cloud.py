"""One GCP project, as one project of one installation sees it."""

from google.cloud import compute_v1

from moorage.api.offers.v1.backends_pb2 import BackendSpec
from moorage_clouds.contract import Account, Owner
from moorage_clouds.gcp.disks import GcpDisks
from moorage_clouds.gcp.failures import translated
from moorage_clouds.gcp.labels import Labels
from moorage_clouds.gcp.machines import GcpMachines
from moorage_clouds.gcp.names import Api
from moorage_clouds.gcp.networks import Networks
from moorage_clouds.gcp.placement_policies import PlacementPolicies
from moorage_clouds.gcp.session import Session, listed
from moorage_clouds.gcp.tpu_api import TpuApi
from moorage_clouds.gcp.tpu_launcher import TpuLauncher
from moorage_clouds.gcp.tpus import Tpus
from moorage_clouds.gcp.vm_launcher import VmLauncher
from moorage_clouds.gcp.vms import Vms


class GcpCloud:
    def __init__(self, spec: BackendSpec, owner: Owner) -> None:
        self._session = session = Session(spec)
        self._wants_tpus, settings = spec.gcp.tpu, spec.gcp
        self._tpu_api = tpu_api = TpuApi(session, is_wanted=settings.tpu)
        labels, networks = Labels(owner, spec.tags), Networks(session, settings)
        vms = Vms(session, labels, private=settings.private_ips)
        tpus = Tpus(tpu_api, labels, private=settings.private_ips)
        launchers: dict[Api, VmLauncher | TpuLauncher] = {
            Api.VM: VmLauncher(session, settings, labels, networks),
            Api.TPU: TpuLauncher(session, settings, labels, networks, tpu_api),
        }
        self.machines = GcpMachines(
            session, launchers, {Api.VM: vms, Api.TPU: tpus}, PlacementPolicies(session, labels)
        )
        self.disks = GcpDisks(session, labels, vms, tpus)

    @translated()
    def account(self) -> Account:
        project = self._session.project
        regions = listed(self._session.client(compute_v1.RegionsClient).list, project=project)
        account = Account(project, sorted(region.name for region in regions))
        if self._wants_tpus:
            self._tpu_api.locations()  # it fails if that API is not enabled
        return account
