"""What all of EC2's records share: ids, tags, filters, and being unknown for a while."""

import abc
import re
import secrets
import time
from typing import Any, NamedTuple

from tests.support.simulated.faults import Fault


class Record(abc.ABC):
    not_found = ""

    def __init__(self, region, prefix, tags):
        self.id, self.tags, self.home = new_id(prefix), dict(tags), region
        self._born, self._lag = time.monotonic(), region.cloud.lag

    @property
    def is_known(self):
        return time.monotonic() - self._born >= min(self._lag, self.home.cloud.lag)

    @abc.abstractmethod
    def filterable(self):
        """Its value for each filter that is not about tags."""

    def tag_list(self):
        return [{"Key": key, "Value": value} for key, value in self.tags.items()]

    def matches(self, filters):
        facts = {**self.filterable(), **{f"tag:{key}": value for key, value in self.tags.items()}}
        for wanted in filters:
            name = wanted["Name"]
            if name not in facts and not name.startswith("tag:"):
                raise Fault("InvalidParameterValue", message=f"The filter '{name}' is invalid")
            if facts.get(name) is None or not any(is_like(facts[name], value) for value in wanted["Values"]):
                return False
        return True


class View(NamedTuple):
    """A region as one call sees it."""

    region: Any
    flat_params: dict
    lagging: bool

    def get(self, records, key, kind):
        if key not in records or (self.lagging and not records[key].is_known):
            raise Fault(kind.not_found, message=f"The ID '{key}' does not exist")
        return records[key]

    def select(self, records, kind, params, keys):
        found = [self.get(records, key, kind) for key in params.get(keys, ())] or records.values()
        return [one for one in found if (one.is_known or not self.lagging) and one.matches(params.get("Filters", ()))]

    def once(self, zone, make):
        """A client token makes one thing in each zone."""
        key = self.flat_params["Action"], zone, self.flat_params["ClientToken"]
        if key not in self.region.tokens:
            self.region.tokens[key] = self.flat_params, make()
        first_params, made = self.region.tokens[key]
        if first_params != self.flat_params:
            raise Fault("IdempotentParameterMismatch")
        return made


def new_id(prefix):
    return f"{prefix}-{secrets.token_hex(9)[:17]}"


def tags_for(params, kind):
    specifications = [one for one in params.get("TagSpecifications", ()) if one["ResourceType"] == kind]
    tags = {tag["Key"]: tag.get("Value", "") for one in specifications for tag in one["Tags"]}
    if len(tags) > 50:
        raise Fault("TagLimitExceeded")
    if any(key.startswith("aws:") for key in tags):
        raise Fault("InvalidParameterValue", message="Tag keys starting with 'aws:' are reserved for internal use")
    return tags


def is_like(value, pattern):
    parts = ({"*": ".*", "?": "."}.get(part, re.escape(part[-1])) for part in re.findall(r"\\.|.", pattern))
    return bool(re.fullmatch("".join(parts), value))
