"""The names and labels that say whose a pod or a claim is."""

from collections.abc import Mapping

from moorage.wire import pods
from moorage_clouds.contract import Owner
from moorage_clouds.errors import Refused
from moorage_clouds.kubernetes.api import Thing

TOKEN = "moorage/token"


def name_of(token: str) -> str:
    """The cluster refuses a second thing of one name, which is what makes a token safe to send again."""
    return f"moorage-{token}"


def token_of(thing: Thing) -> str:
    return str(thing["metadata"].get("labels", {}).get(TOKEN, ""))


class Marking:
    def __init__(self, owner: Owner, tags: Mapping[str, str]) -> None:
        self._labels = pods.owner_labels(*owner)
        self._tags = tags

    def metadata(self, token: str, name: str, tags: Mapping[str, str]) -> Thing:
        """A tag that does not meet the rules for labels becomes an annotation."""
        tags = {**tags, **self._tags, "moorage/name": name}
        labels = {key: value for key, value in tags.items() if pods.is_label(value or "a") and _is_key(key)}
        annotations = {_as_key(key): value for key, value in tags.items() if key not in labels}
        return {"name": name_of(token), "labels": labels | self._labels | {TOKEN: token}, "annotations": annotations}

    def selector(self, token: str = "") -> str:
        return pods.selector_of(self._labels | ({TOKEN: token} if token else {}))

    def owns(self, thing: Thing) -> bool:
        return bool(self._labels.items() <= thing["metadata"].get("labels", {}).items())

    def own(self, thing: Thing) -> Thing:
        if not self.owns(thing):
            raise Refused(f"`{thing['metadata']['name']}` was not made by this installation and project")
        return thing


def _is_key(key: str) -> bool:
    return pods.is_label(key.rpartition("/")[2])


def _as_key(key: str) -> str:
    """A tag's key may start or end with `_` or `-`."""
    return key if _is_key(key) else f"t{key}t"
