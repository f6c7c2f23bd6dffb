"""Chooses the image that a machine boots."""

from functools import cache
from typing import NamedTuple

from moorage.api.offers.v1.backends_pb2 import AwsSettings, OsImage
from moorage_clouds.aws.instance_types import TypeFacts
from moorage_clouds.aws.session import Session
from moorage_clouds.aws.tags import where
from moorage_clouds.errors import Refused

_CANONICAL = "099720109477"
_UBUNTU = {
    "x86_64": "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-*",
    "arm64": "ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-arm64-server-*",
}
_DEEP_LEARNING = {
    "x86_64": "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) *",
    "arm64": "Deep Learning ARM64 Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) *",
}


class Image(NamedTuple):
    id: str
    user: str
    root_device: str
    size: int


class Images:
    def __init__(self, session: Session, settings: AwsSettings) -> None:
        self._session = session
        self._settings = settings
        self._newest = cache(self._look_up)

    def choose(self, region: str, facts: TypeFacts) -> Image:
        own = self._settings.nvidia_image if facts.nvidia else self._settings.cpu_image
        wanted = own if own.name else _public_image(facts)
        return self._newest(region, facts.architecture, wanted.name, wanted.owner or "self", wanted.user)

    def _look_up(self, region: str, architecture: str, name: str, owner: str, user: str) -> Image:
        filters = [
            where("name", name),
            where("architecture", architecture),
            where("state", "available"),
            where("root-device-type", "ebs"),
        ]
        # Anyone can publish an image of any name, so only its owner vouches for it.
        pages = self._session.ec2(region).get_paginator("describe_images").paginate(Owners=[owner], Filters=filters)
        images = (image for page in pages for image in page["Images"])
        newest = max(images, key=lambda image: (image["CreationDate"], image["ImageId"]), default=None)
        if newest is None:
            raise Refused(f"{region} has no {architecture} image named `{name}` whose owner is {owner}")
        root = newest["RootDeviceName"]
        size = next(disk["Ebs"]["VolumeSize"] for disk in newest["BlockDeviceMappings"] if disk["DeviceName"] == root)
        return Image(newest["ImageId"], user, root, size)


def _public_image(facts: TypeFacts) -> OsImage:
    if facts.nvidia:
        return OsImage(name=_DEEP_LEARNING[facts.architecture], owner="amazon", user="ubuntu")
    return OsImage(name=_UBUNTU[facts.architecture], owner=_CANONICAL, user="ubuntu")
