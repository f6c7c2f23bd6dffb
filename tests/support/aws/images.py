"""The images that a region has. Each public one comes with an older one, and with a stranger's newer namesake."""

from typing import NamedTuple

from tests.support.aws.records import is_like, new_id

CANONICAL, AMAZON, STRANGER = "099720109477", "898082745236", "666666666666"
_PUBLIC = (
    ("ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-{}", CANONICAL, "x86_64", 8),
    ("ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-arm64-server-{}", CANONICAL, "arm64", 8),
    ("Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) {}", AMAZON, "x86_64", 75),
    ("Deep Learning ARM64 Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) {}", AMAZON, "arm64", 75),
)


class Image(NamedTuple):
    name: str
    owner: str
    architecture: str
    size: int
    day: str
    root_device: str = "/dev/sda1"


def public():
    return {
        new_id("ami"): Image(name.format(day.replace("-", "")), owner, architecture, size, day)
        for name, publisher, architecture, size in _PUBLIC
        for owner, day in ((publisher, "2026-03-01"), (publisher, "2026-09-01"), (STRANGER, "2026-10-01"))
    }


def register_image(view, params):
    (disk,), image_id = params["BlockDeviceMappings"], new_id("ami")
    day = f"2026-11-{len(view.region.images):02}"
    facts = params["Architecture"], disk["Ebs"]["VolumeSize"], day, params["RootDeviceName"]
    view.region.images[image_id] = Image(params["Name"], view.region.account, *facts)
    return {"ImageId": image_id}


def describe_images(view, params):
    owners = [{"self": view.region.account, "amazon": AMAZON}.get(owner, owner) for owner in params.get("Owners", ())]
    return {
        "Images": [
            _describe(image_id, image)
            for image_id, image in view.region.images.items()
            if image.owner in (owners or [image.owner])
            and image_id in params.get("ImageIds", [image_id])
            and _matches(image, params.get("Filters", ()))
        ]
    }


def _matches(image, filters):
    facts = {"name": image.name, "architecture": image.architecture, "state": "available", "root-device-type": "ebs"}
    return all(any(is_like(facts[wanted["Name"]], value) for value in wanted["Values"]) for wanted in filters)


def _describe(image_id, image):
    return {
        "ImageId": image_id,
        "Name": image.name,
        "OwnerId": image.owner,
        "Architecture": image.architecture,
        "CreationDate": f"{image.day}T00:00:00.000Z",
        "RootDeviceName": image.root_device,
        "BlockDeviceMappings": [
            {"DeviceName": "/dev/sdb", "VirtualName": "ephemeral0"},
            {"DeviceName": image.root_device, "Ebs": {"VolumeSize": image.size}},
        ],
    }


ACTIONS = (register_image, describe_images)
