"""From a backend's credentials to the way into each of its Kubernetes clusters. Every function blocks."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.config.kube_config import KUBE_CONFIG_DEFAULT_LOCATION, KubeConfigLoader, KubeConfigMerger

from moorage.api.offers.v1.backends_pb2 import BackendSpec

IN_CLUSTER = "in-cluster"
OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class BadKubeconfig(Exception):
    """Its text never quotes the file, which holds secrets."""


class Way(NamedTuple):
    configuration: Any
    """It renews its own token."""
    namespace: str


def regions_of(spec: BackendSpec) -> list[str]:
    if _is_in_cluster(spec):
        return [IN_CLUSTER]
    if regions := [region.lower() for region in spec.regions]:
        return regions
    if not isinstance(current := _kubeconfig(spec).get("current-context"), str) or not current:
        raise BadKubeconfig("the kubeconfig has no `current-context`. Name the `contexts` to use")
    return [current.lower()]


def way_into(spec: BackendSpec, region: str) -> Way:
    configuration = Configuration()
    try:
        if _is_in_cluster(spec):
            config.load_incluster_config(configuration)
            return Way(configuration, spec.kubernetes.namespace or OWN_NAMESPACE.read_text().strip())
        kubeconfig = _kubeconfig(spec)
        contexts = {str(each["name"]).lower(): each["name"] for each in kubeconfig.get("contexts") or ()}
        if region not in contexts:
            raise BadKubeconfig(f"the kubeconfig has no context `{region}`. It has {', '.join(contexts) or 'none'}")
        loader: Any = KubeConfigLoader(kubeconfig, contexts[region], config_base_path=None)
        loader.load_and_set(configuration)
        user = next(
            (
                each
                for each in kubeconfig.get("users") or ()
                if each["name"] == loader.current_context["context"].get("user")
            ),
            None,
        )
        if user and "exec" in user["user"] and not (configuration.api_key or configuration.cert_file):
            raise BadKubeconfig(f"the `exec` plugin of the context `{region}` has failed, or is not on the server")
        own = loader.current_context["context"].get("namespace")
        return Way(configuration, spec.kubernetes.namespace or own or "default")
    except (config.ConfigException, OSError) as error:
        raise BadKubeconfig(f"the context `{region}` cannot be loaded: {str(error).rstrip('.')}") from None
    except (LookupError, TypeError, AttributeError, ValueError):
        raise BadKubeconfig(f"the kubeconfig's entries for the context `{region}` are damaged") from None


def _is_in_cluster(spec: BackendSpec) -> bool:
    return spec.credentials.from_environment and "KUBERNETES_SERVICE_HOST" in os.environ


def _kubeconfig(spec: BackendSpec) -> dict[str, Any]:
    try:
        if spec.credentials.from_environment:
            merged = KubeConfigMerger(os.environ.get("KUBECONFIG", KUBE_CONFIG_DEFAULT_LOCATION)).config
            if merged is None:
                raise BadKubeconfig("the server is not in a pod, and has no `$KUBECONFIG` or ~/.kube/config")
            found = merged.value
        else:
            found = yaml.safe_load(spec.credentials.kubeconfig)
    except (yaml.YAMLError, RecursionError, config.ConfigException, OSError):
        raise BadKubeconfig("the kubeconfig is not valid YAML, or cannot be read") from None
    if not isinstance(found, dict):
        raise BadKubeconfig("the kubeconfig must be what `kubectl config view --flatten` prints")
    return found
