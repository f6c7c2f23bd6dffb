"""The labels that say whose a thing is, and which launch it came with."""

import hashlib
import re
from collections.abc import Mapping

from moorage_clouds.contract import Owner
from moorage_clouds.errors import Refused

PREFIX = "moorage-"
NAME, INSTALLATION, PROJECT, TOKEN = (f"{PREFIX}{key}" for key in ("name", "installation", "project", "token"))
LONGEST = 63
KEY = re.compile(rf"[a-z][a-z0-9_-]{{0,{LONGEST - 1}}}")
VALUE = re.compile(rf"[a-z0-9_-]{{0,{LONGEST}}}")


class Labels:
    def __init__(self, owner: Owner, backend_tags: Mapping[str, str]) -> None:
        self._project = owner.project
        self._ownership = {INSTALLATION: _distinct(owner.installation), PROJECT: _distinct(owner.project)}
        self._backend_tags = dict(backend_tags)
        self.signature = " ".join(f"{key}={value}" for key, value in self._ownership.items())
        """The description of a thing that cannot have labels."""
        self.network_tag = f"{PREFIX}{digest(self.signature)}"

    def for_new(self, name: str, token: str, wanted: Mapping[str, str]) -> dict[str, str]:
        """A run's tags were not written for any one cloud, so they are bent to GCP's rules."""
        bent = {_as_key(key): _as_value(value) for key, value in sorted(wanted.items())}
        return {**bent, **self._backend_tags, NAME: _as_value(name), **self._ownership, TOKEN: token}

    def as_filter(self) -> str:
        return " ".join(f'(labels.{key} = "{value}")' for key, value in self._ownership.items())

    def owns(self, labels: Mapping[str, str]) -> bool:
        return all(labels.get(key) == value for key, value in self._ownership.items())

    def insist(self, labels: Mapping[str, str], name: str) -> None:
        if not self.owns(labels):
            raise self.not_ours(name)

    def not_ours(self, name: str) -> Refused:
        return Refused(f"{name} was not made by this installation for project {self._project}")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _as_value(text: str) -> str:
    return re.sub(r"[^a-z0-9_-]", "_", text.lower())[:LONGEST]


def _as_key(text: str) -> str:
    key = _as_value(text)
    return key if KEY.fullmatch(key) and not key.startswith(PREFIX) else f"tag-{key}"[:LONGEST]


def _distinct(text: str) -> str:
    """Two owners must not be bent into one."""
    return text if VALUE.fullmatch(text) else f"{_as_value(text)[:40]}-{digest(text)}"
