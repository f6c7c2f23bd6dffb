"""One AWS account, as one project of one installation sees it."""

from moorage.api.offers.v1.backends_pb2 import BackendSpec
from moorage_clouds.aws.disks import AwsDisks
from moorage_clouds.aws.failures import translated
from moorage_clouds.aws.instances import Instances
from moorage_clouds.aws.launcher import Launcher
from moorage_clouds.aws.machines import AwsMachines
from moorage_clouds.aws.networks import Networks
from moorage_clouds.aws.session import Session
from moorage_clouds.aws.tags import Tags
from moorage_clouds.contract import Account, Owner


class AwsCloud:
    def __init__(self, spec: BackendSpec, owner: Owner) -> None:
        self._home = spec.regions[0] if spec.regions else "us-east-1"
        self._session = session = Session(spec.credentials)
        tags = Tags(owner, spec.tags)
        networks = Networks(session, spec.aws)
        instances = Instances(session, tags)
        launcher = Launcher(session, spec.aws, tags, networks)
        self.machines = AwsMachines(session, tags, instances, launcher, private=spec.aws.private_ips)
        self.disks = AwsDisks(session, tags, instances, networks)

    @translated()
    def account(self) -> Account:
        identity = self._session.sts(self._home).get_caller_identity()
        enabled = self._session.ec2(self._home).describe_regions()["Regions"]
        return Account(identity["Account"], sorted(region["RegionName"] for region in enabled))
