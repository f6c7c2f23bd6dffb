"""The docs' tables against what really happens to each key."""

import json
import re
from pathlib import Path

import pytest

from moorage.config.infrastructure import KUBERNETES_KEYS
from moorage.config.loading import Choices, specs_of
from moorage.config.problems import ConfigError
from moorage.config.reader import TYPES, read_content
from moorage.config.runs import Task
from scripts import write_reference
from tests.support.every_key import (
    DEV_VALUES,
    FLEET_VALUES,
    GATEWAY_VALUES,
    SERVICE_VALUES,
    TASK_VALUES,
    VOLUME_VALUES,
    task_with,
)

PAGE = write_reference.COMING_FROM_DSTACK.read_text()


def documented(heading):
    section = PAGE.split(f"### {heading}\n")[1].split("\n#")[0]
    rows = re.findall(r"^\| (`.*?`) \| (\w+)", section, re.MULTILINE)
    return {key: status for keys, status in rows for key in re.findall(r"`(\w+)`", keys)}


def apply(text, warn=print):
    return specs_of(read_content(text.encode(), "f.yml"), Path("/project"), Choices(use_profile=False), warn)[0]


def assert_as_documented(kind, key, value, beside=""):
    status, warnings = documented(f"`type: {kind}`")[key], []
    text = task_with(key) if kind == "task" else f"type: {kind}\n{key}: {value}\n{beside}"
    if status == "Refused":
        with pytest.raises(ConfigError, match=f"`{key}` is refused"):
            apply(text)
        return
    without = re.sub(rf"(?m)^{key}: .*$", "commands: [x]" * (key in ("commands", "groups")), text)
    changes_the_spec = apply(text, warnings.append) != apply(without)
    assert (changes_the_spec, bool(warnings)) == {"Works": (True, False), "Dropped": (False, True)}[status]


def test_the_generated_docs_are_current():
    for path, text in write_reference.pages().items():
        assert path.read_text() == text, "Run scripts/write_reference.py"


def test_every_key_is_in_the_tables():
    assert set(TASK_VALUES) | {"type"} == set(Task.model_fields)
    assert set(FLEET_VALUES) | {"type"} == set(TYPES["fleet"].model_fields)
    assert set(VOLUME_VALUES) | {"type", "backend"} == set(TYPES["volume"].model_fields)
    assert set(DEV_VALUES) | set(TASK_VALUES) | {"type"} >= set(TYPES["dev-environment"].model_fields)
    assert {*SERVICE_VALUES, *TASK_VALUES, "type", "port", "scaling"} >= set(TYPES["service"].model_fields)
    assert {*GATEWAY_VALUES, "type", "domain"} == set(TYPES["gateway"].model_fields)
    for name, kind in TYPES.items():
        assert set(documented(f"`type: {name}`")) == set(kind.model_fields)


@pytest.mark.parametrize("key", TASK_VALUES)
def test_a_tasks_key_works_or_is_refused_or_warned_of_as_the_table_says(key):
    assert_as_documented("task", key, TASK_VALUES[key])


@pytest.mark.parametrize("key", FLEET_VALUES)
def test_a_fleets_key_works_or_is_refused_as_the_table_says(key):
    assert_as_documented("fleet", key, FLEET_VALUES[key], "nodes: 0..1" * (key not in ("nodes", "ssh_config", "price")))


@pytest.mark.parametrize("key", VOLUME_VALUES)
def test_a_volumes_key_works_or_is_refused_as_the_table_says(key):
    assert documented("`type: volume`")[key] == "Works"
    keys = {
        "type": "volume",
        "backend": "kubernetes" if key in KUBERNETES_KEYS else "aws",
        "region": "us-east-1",
        "size": "1GB",
    }
    changed = {**keys, key: VOLUME_VALUES[key], **({"size": None} if key in ("volume_id", "claim_name") else {})}
    assert apply(json.dumps(changed)) != apply(json.dumps(keys))
    if key in KUBERNETES_KEYS:
        with pytest.raises(ConfigError, match=f"`{key}` is not for `backend: aws`"):
            apply(json.dumps(changed | {"backend": "aws"}))


@pytest.mark.parametrize("key", DEV_VALUES)
def test_a_dev_environments_own_key_works_or_is_refused_as_the_table_says(key):
    assert_as_documented("dev-environment", key, DEV_VALUES[key])


@pytest.mark.parametrize("key", SERVICE_VALUES)
def test_a_services_own_key_works_or_is_warned_of_as_the_table_says(key):
    assert_as_documented("service", key, SERVICE_VALUES[key], "port: 8000\n" + "commands: [x]" * (key != "groups"))


@pytest.mark.parametrize("key", GATEWAY_VALUES)
def test_a_gateways_key_works_or_is_refused_as_the_table_says(key):
    assert_as_documented("gateway", key, GATEWAY_VALUES[key], "domain: example.com")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("port: 81:8000", "`port` with a public port is refused"),
        ("port: 80\nmodel: {name: m, format: tgi}", "`model.format` `tgi` is refused"),
        ("port: 80\ngroups: [{replicas: 1, router: {type: smg}}]", r"`groups\[0].router` is refused"),
        ("port: 80\ncommands: ['x ${{ groups[0].replicas[0].IP_ADDRESS }}']", "refused: replicas come and go"),
        ("port: 80\nrouting: prefix", "f.yml:4: `routing` needs `model`"),
        (
            "port: 80\nrate_limits: [{rps: 1, prefix: /a/../b}]",
            r"f.yml:4: `rate_limits\[0].prefix` must be a plain path",
        ),
        ("port: 80\nreplicas: 0..2000\nscaling: {metric: rps, target: 1}", "at most 1,000 replicas"),
        ("port: 80\ngroups: [{replicas: 1, python: 3.12}]", r"`groups\[0].python` cannot be set together with `image`"),
    ],
)
def test_what_a_service_cannot_have_is_refused_by_name(keys, message):
    with pytest.raises(ConfigError, match=message):
        apply(f"type: service\nimage: server\n{keys}")


def test_a_refused_key_at_its_default_is_accepted():
    assert apply(task_with("dstack", "false\nbackend_options: []")) == apply("type: task\ncommands: [x]")
