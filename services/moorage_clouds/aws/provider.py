"""The entry point. It is loaded by servers that never rent, so it leaves boto3 alone."""

from moorage.api.offers.v1.backends_pb2 import BackendSpec
from moorage.errors import Violation
from moorage_clouds.aws import families, validation
from moorage_clouds.contract import Cloud, Notice, Owner, Provider


class AwsProvider:
    notice = Notice("ec2", "http://169.254.169.254", "AWS_EC2_METADATA_SERVICE_ENDPOINT")

    def violations(self, spec: BackendSpec) -> list[Violation]:
        return validation.violations(spec)

    def rents(self, spec: BackendSpec, instance_type: str) -> bool:
        return families.is_known(instance_type) or any(
            instance_type == name.lower() for name in spec.aws.experimental_instance_types
        )

    def connect(self, spec: BackendSpec, owner: Owner) -> Cloud:
        from moorage_clouds.aws.cloud import AwsCloud

        return AwsCloud(spec, owner)


AWS: Provider = AwsProvider()
