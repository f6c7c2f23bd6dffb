"""What both overlays under k8s/ promise. tests/soak applies them to a cluster."""

import functools
import re
from importlib import resources

import pytest

from moorage.config.server import Settings
from moorage.wire.contracts import owner_of, public_services
from moorage_chassis.db.dialects import READERS
from moorage_chassis.leader import RENEW_EVERY
from moorage_chassis.rpc import lull
from moorage_chassis.rpc.listening import GRACE_AMONG_OTHERS
from moorage_ledger.collecting import JOURNALS
from moorage_ledger.limits.store import HEEDERS
from moorage_server import installing
from moorage_server.layout import SERVICES, WITH_DATABASE
from moorage_server.serve_command import serve
from tests.support.kubernetes.manifests import COMPONENT, allows, of_kind, render, selects

pytestmark = pytest.mark.kubernetes

PARTS = (*SERVICES, "envoy")
PORT, API_PORT, POSTGRES_PORT = 7000, 3700, 5432
PUBLIC_PORTS = {API_PORT, API_PORT + 1, 80, 443}
DNS_CACHE = 30


@pytest.fixture(params=["trial", "production"])
def things(request):
    return render(request.param)


@functools.cache
def source_of(name):
    return "".join(file.read_text() for file in resources.files(f"moorage_{name}").rglob("*.py"))


def pods_of(things):
    templates = (spec["template"] for spec in of_kind(things, "Deployment", "Job", "StatefulSet").values())
    return {template["metadata"]["labels"][COMPONENT]: template for template in templates}


def container_of(pod):
    (container,) = pod["spec"]["containers"]
    return container


def variables_of(things, pod):
    """As the kubelet works them out. A secret stands for itself by its key."""
    (variables,) = (dict(thing["data"]) for thing in things if thing["kind"] == "ConfigMap")
    fields = {f"metadata.labels['{COMPONENT}']": pod["metadata"]["labels"][COMPONENT], "status.podIP": "10.0.0.1"}
    for each in container_of(pod)["env"]:
        match each:
            case {"value": text}:
                variables[each["name"]] = expanded(text, variables)
            case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
                variables[each["name"]] = fields[path]
            case {"valueFrom": {"secretKeyRef": {"key": key}}}:
                variables[each["name"]] = key
    return variables


def expanded(text, variables):
    return re.sub(r"\$\((\w+)\)", lambda match: variables[match[1]], text)


def settings_of(things, pod):
    variables = variables_of(things, pod).items()
    return Settings.model_validate(
        {name.removeprefix("MOORAGE_").lower(): value for name, value in variables if name.startswith("MOORAGE_")}
    )


def call_graph():
    """Each caller, callee and port."""
    public = set(map(owner_of, public_services()))
    by_variable = {"gateway": public, "ledger": {*JOURNALS, *HEEDERS}}
    calls = {(caller, callee, PORT) for caller in ("envoy", "metrics") for callee in SERVICES}
    calls |= {("envoy", "console", PORT + 1), ("envoy", "proxy", PORT + 1), ("instances", "envoy", API_PORT + 2)}
    calls |= {("proxy", "proxy", PORT), ("proxy", "proxy", PORT + 1)}  # its replicas pass calls on to the leader
    for caller in SERVICES:
        source = source_of(caller)
        assert bool(re.search(r'\.peer\([^"]', source)) == (caller in by_variable), caller
        source += source_of("chassis") + source_of("clouds") * ("moorage_clouds.access import Cloud" in source)
        callees = {*re.findall(r'\.peer\("(\w+)"\)', source), *by_variable.get(caller, ())}
        calls |= {(caller, callee, PORT) for callee in callees}
    return calls


def test_the_policies_are_the_call_graph(things):
    labels = {name: pod["metadata"]["labels"] for name, pod in pods_of(things).items()}
    callers = labels | {"stranger": {}, "namesake": {COMPONENT: "envoy"}}
    ports = (*range(PORT, PORT + 3), *range(API_PORT, API_PORT + 4), 80, 443, POSTGRES_PORT)
    allowed = {
        (caller, callee, port)
        for caller in callers
        for callee in labels
        for port in ports
        if allows(things, callers[caller], labels[callee], port)
    }
    expected = call_graph() | {(caller, "envoy", port) for caller in callers for port in PUBLIC_PORTS}
    if "postgres" in labels:
        expected |= {(caller, "postgres", POSTGRES_PORT) for caller in (*WITH_DATABASE, "migrate")}
    assert allowed == expected


def test_every_pod_is_confined(things):
    for pod in pods_of(things).values():
        spec, container = pod["spec"], container_of(pod)
        assert spec["securityContext"]["runAsNonRoot"]
        assert (spec["enableServiceLinks"], spec["automountServiceAccountToken"]) == (False, False)
        assert container["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        }
        assert container["resources"]["requests"].keys() == {"cpu", "memory"}
        assert "memory" in container["resources"]["limits"]


def test_each_part_is_served_by_replicas_that_are_replaced_one_at_a_time(things):
    pods, deployments = pods_of(things), of_kind(things, "Deployment")
    assert deployments.keys() == {f"moorage-{part}" for part in PARTS}
    for part in PARTS:
        name, container = f"moorage-{part}", container_of(pods[part])
        deployment, service = deployments[name], of_kind(things, "Service")[name]
        budget, scaler = (of_kind(things, kind)[name] for kind in ("PodDisruptionBudget", "HorizontalPodAutoscaler"))
        for selector in (deployment["selector"], budget["selector"], {"matchLabels": service["selector"]}):
            assert [other for other, pod in pods.items() if selects(selector, pod["metadata"]["labels"])] == [part]
        assert (scaler["scaleTargetRef"]["name"], scaler["minReplicas"], deployment.get("replicas", 2)) == (name, 2, 2)
        assert (budget["maxUnavailable"], deployment["strategy"]["rollingUpdate"]["maxUnavailable"]) == (1, 0)
        assert service["clusterIP"] == "None"

        delay = settings_of(things, pods[part]).shutdown_delay
        assert DNS_CACHE - deployment["minReadySeconds"] < delay
        longest_stop = delay + RENEW_EVERY + lull.MOST_LOOKS * lull.LOOK_EVERY + GRACE_AMONG_OTHERS
        assert longest_stop < pods[part]["spec"]["terminationGracePeriodSeconds"]

        command, *arguments = (expanded(each, variables_of(things, pods[part])) for each in container["args"])
        given = serve.make_context(command, arguments).params
        assert (command, given["service"]) == ("serve", part)
        if part == "envoy":
            assert container["readinessProbe"]["httpGet"] == {"port": API_PORT + 3, "path": "/ready"}
        else:
            assert container["readinessProbe"]["grpc"] == {"port": PORT + 2}
            assert container["livenessProbe"]["grpc"] == {"port": PORT + 2, "service": "live"}


def test_a_service_gets_the_keys_and_only_its_own_password(things, tmp_path):
    installing.make_keys(tmp_path / "keys")
    made = {file.name for file in (tmp_path / "keys").iterdir()}
    for part in PARTS:
        pod = pods_of(things)[part]
        (keys,) = (volume["secret"] for volume in pod["spec"]["volumes"] if volume["name"] == "keys")
        assert {item["key"] for item in keys["items"]} == {name for name in made if not name.startswith("password-")}
        password = variables_of(things, pod).get("PGPASSWORD")
        if part in WITH_DATABASE:
            assert settings_of(things, pod).database.startswith(f"postgresql://moorage_{part}@")
            assert password in made & {f"password-{part}"}
        else:
            assert password is None
    assert variables_of(things, pods_of(things)["migrate"])["PGPASSWORD"] in made & {"password-owner"}


def test_the_trial_has_a_volume_and_connections_for_every_replica():
    things = render("trial")
    pods, scalers = pods_of(things), of_kind(things, "HorizontalPodAutoscaler")
    place = settings_of(things, pods["logs"]).blobs
    mounts = {name: [each["mountPath"] for each in container_of(pod)["volumeMounts"]] for name, pod in pods.items()}
    assert {name for name in pods if place in mounts[name]} == blob_keepers()
    starting_and_ending, connections = 2, READERS + 2
    replicas = sum(scalers[f"moorage-{name}"]["maxReplicas"] + starting_and_ending for name in WITH_DATABASE)
    limit = re.search(r"max_connections=(\d+)", container_of(pods["postgres"])["command"][-1])[1]
    assert replicas * connections < int(limit)


def test_production_keeps_nothing_in_the_cluster_and_encrypts_its_calls():
    things = render("production")
    pods = pods_of(things)
    assert not of_kind(things, "PersistentVolumeClaim", "StatefulSet")
    assert all(settings_of(things, pods[part]).mutual_tls for part in PARTS)
    assert settings_of(things, pods["logs"]).blobs.startswith("s3://")
    assert {name for name, pod in pods.items() if "moorage-s3" in str(container_of(pod)["envFrom"])} == blob_keepers()
    assert [name for name, spec in of_kind(things, "Service").items() if "type" in spec] == ["moorage"]


def blob_keepers():
    return {name for name in SERVICES if "chassis.blobs" in source_of(name)}
