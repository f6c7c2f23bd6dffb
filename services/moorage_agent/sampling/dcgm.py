"""Reads the host's DCGM exporter."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import closing
from http.client import HTTPConnection

from moorage.api.metrics.v1.agent_pb2 import Relay

TIMEOUT = 5
MAX_SIZE = 2 << 20

_TYPE = re.compile(r"^# TYPE (\S+) (\w+).*\n", re.MULTILINE)


def fetch(port: int) -> str:
    """It blocks."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=TIMEOUT)) as connection:
        connection.request("GET", "/metrics")
        reply = connection.getresponse()
        text = reply.read(MAX_SIZE + 1)
    if reply.status != 200 or len(text) > MAX_SIZE:
        raise ValueError(f"it answers with status {reply.status}, or with over 2 MiB")
    return text.decode(errors="replace")


def relay_of(text: str, holders: Mapping[str, str]) -> Relay:
    """`holders` has the attempt that holds each GPU. Raises ValueError if the text is not Prometheus's."""
    from prometheus_client.parser import text_string_to_metric_families  # most hosts have no exporter

    relay, types = Relay(), dict(_TYPE.findall(text))
    places: dict[frozenset[tuple[str, str]], int] = {}
    # The parser would add `_total` to the names of counters, so it is not told the types.
    for metric in text_string_to_metric_families(_TYPE.sub("", text)):
        family = None
        for sample in metric.samples:
            if attempt_id := holders.get(sample.labels.get("UUID", "")):
                place = places.setdefault(frozenset(sample.labels.items()), len(places))
                if place == len(relay.labels):
                    relay.labels.add(attempt_id=attempt_id, labels=sample.labels)
                family = family or relay.families.add(
                    name=metric.name, type=types.get(metric.name, "untyped"), help=metric.documentation
                )
                family.values[place] = sample.value
    return relay
