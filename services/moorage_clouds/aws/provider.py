"""The entry point. It is loaded by servers that never rent, so it leaves boto3 alone."""

from collections.abc import Collection

from moorage.api.offers.v1.backends_pb2 import BackendSpec
from moorage.api.offers.v1.offers_pb2 import Capability, Offer
from moorage.errors import Violation
from moorage_clouds.aws import families, validation
from moorage_clouds.contract import Cloud, Notice, Owner, Provider

# The catalog has no prices of disks, and AWS's price API needs a permission of its own.
_USUAL_GP3_PRICE = 0.096
_GP3_PRICES = {
    **dict.fromkeys(("us-east-1", "us-east-2", "us-west-2"), 0.08),
    **dict.fromkeys(("ca-central-1", "eu-west-1"), 0.088),
    **dict.fromkeys(("eu-west-2", "eu-west-3"), 0.0928),
    **dict.fromkeys(("ap-northeast-2", "ap-south-1"), 0.0912),
    "eu-central-1": 0.0952,
    "eu-north-1": 0.0836,
    "sa-east-1": 0.152,
}


class AwsProvider:
    notice = Notice("ec2", "http://169.254.169.254", "AWS_EC2_METADATA_SERVICE_ENDPOINT")

    def violations(self, spec: BackendSpec) -> list[Violation]:
        return validation.violations(spec)

    def rents(self, spec: BackendSpec, machine: Offer) -> bool:
        instance_type = machine.instance_type.lower()
        return families.is_known(instance_type) or any(
            instance_type == name.lower() for name in spec.aws.experimental_instance_types
        )

    def lacks(self, instance_type: str) -> Collection[Capability.ValueType]:
        return ()

    def disk_price(self, region: str) -> float:
        return _GP3_PRICES.get(region, _USUAL_GP3_PRICE)

    def connect(self, spec: BackendSpec, owner: Owner) -> Cloud:
        from moorage_clouds.aws.cloud import AwsCloud

        return AwsCloud(spec, owner)


AWS: Provider = AwsProvider()
