"""Chooses the image that a VM boots, and hands a machine its script."""

import base64
from functools import cache

from google.cloud import compute_v1

from moorage_clouds.errors import Refused
from moorage_clouds.gcp.session import Session, look_up

USER = "ubuntu"

_UBUNTU = "ubuntu-os-cloud", "ubuntu-2404-lts-amd64"
# Beside NVIDIA's driver it has the container toolkit, which Ubuntu's own accelerator images lack.
_DEEP_LEARNING = "deeplearning-platform-release", "common-cu129-ubuntu-2404-nvidia-580"
# GCP runs a startup script at every boot, and a launch's script is for the first alone.
_STARTUP = """\
#!/bin/sh
folder=/var/lib/moorage-first-boot
mkdir -m 700 $folder 2>/dev/null || exit 0
id {user} >/dev/null 2>&1 || useradd --create-home --shell /bin/bash --password '*' {user}
echo {script} | base64 -d >$folder/script
chmod 700 $folder/script
exec $folder/script
"""


class Images:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._newest = cache(self._look_up)

    def choose(self, *, has_gpus: bool) -> compute_v1.Image:
        return self._newest(*(_DEEP_LEARNING if has_gpus else _UBUNTU))

    def _look_up(self, project: str, family: str) -> compute_v1.Image:
        images = self._session.client(compute_v1.ImagesClient)
        if image := look_up(images.get_from_family, project=project, family=family):
            return image
        raise Refused(f"{project} no longer has the image family {family}")


def metadata_for(script: str) -> dict[str, str]:
    return {"startup-script": _STARTUP.format(user=USER, script=base64.b64encode(script.encode()).decode())}
