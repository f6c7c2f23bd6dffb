"""The manifests under k8s/, as Kustomize renders them, and what their selectors mean."""

import functools
import subprocess
from pathlib import Path

import yaml

from tests.support.needs import program

FOLDER = Path(__file__).parents[3] / "k8s"
COMPONENT = "app.kubernetes.io/component"


@functools.cache
def render(overlay):
    text = subprocess.check_output([program("kubectl"), "kustomize", FOLDER / overlay], env={})
    return list(yaml.load_all(text, yaml.CSafeLoader))


def of_kind(things, *kinds):
    return {thing["metadata"]["name"]: thing["spec"] for thing in things if thing["kind"] in kinds}


def selects(selector, labels):
    expressions = selector.get("matchExpressions", [])
    assert all(each["operator"] == "In" for each in expressions)
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        labels.get(each["key"]) in each["values"] for each in expressions
    )


def allows(things, caller, callee, port):
    """Whether the network policies let a pod with the labels `caller` connect."""
    policies = [each for each in of_kind(things, "NetworkPolicy").values() if selects(each["podSelector"], callee)]
    return not policies or any(
        port in [each["port"] for each in rule["ports"]]
        and ("from" not in rule or any(selects(peer["podSelector"], caller) for peer in rule["from"]))
        for policy in policies
        for rule in policy.get("ingress", [])
    )
