"""What EC2 says of a type of machine, and where it offers it."""

from functools import cache
from typing import NamedTuple

from moorage_clouds.aws.failures import ignoring
from moorage_clouds.aws.session import Session
from moorage_clouds.aws.tags import where
from moorage_clouds.errors import Refused


class TypeFacts(NamedTuple):
    name: str
    architecture: str
    vcpus: int
    nvidia: bool
    groupable: bool
    network_cards: int
    efas: int


class InstanceTypes:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.facts = cache(self._facts)
        self.offerings = cache(self._offerings)

    def _facts(self, region: str, name: str) -> TypeFacts:
        pages = self._session.ec2(region).get_paginator("describe_instance_types")
        with ignoring("InvalidInstanceType"):
            # The stubs list the types that existed when they were made.
            for page in pages.paginate(InstanceTypes=[name]):  # type: ignore[list-item]
                for found in page["InstanceTypes"]:
                    network = found["NetworkInfo"]
                    return TypeFacts(
                        name,
                        "arm64" if "arm64" in found["ProcessorInfo"]["SupportedArchitectures"] else "x86_64",
                        found["VCpuInfo"]["DefaultVCpus"],
                        any(gpu["Manufacturer"] == "NVIDIA" for gpu in found.get("GpuInfo", {}).get("Gpus", ())),
                        "cluster" in found.get("PlacementGroupInfo", {}).get("SupportedStrategies", ()),
                        network.get("MaximumNetworkCards", 1),
                        network.get("EfaInfo", {}).get("MaximumEfaInterfaces", 0),
                    )
        raise Refused(f"{region} has no {name}")

    def _offerings(self, region: str, *names: str) -> list[str]:
        """Each zone, once for each of these types that it offers."""
        pages = self._session.ec2(region).get_paginator("describe_instance_type_offerings")
        return [
            offering["Location"]
            for page in pages.paginate(LocationType="availability-zone", Filters=[where("instance-type", *names)])
            for offering in page["InstanceTypeOfferings"]
        ]
