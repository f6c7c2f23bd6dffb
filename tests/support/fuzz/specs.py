"""Valid specs that use most of their fields, in protobuf's JSON."""

from moorage.wire.webhook_secrets import new_secret
from tests.support.keys import private_key

# Nothing listens there, in a network that has only the server.
NOWHERE = "http://127.0.0.1:9/"
RESOURCES = {
    "cpu": {"count": {"min": 1}},
    "memory": {"min": 1, "max": 4000},
    "disk": {"min": 10},
    "gpu": {"names": ["L4"], "count": {"min": 1, "max": 2}, "memory": {"min": 16}},
}
VENUE = {"backends": ["aws"], "regions": ["us-east-1"], "max_price": 5}
TASK = {"commands": ["true"], "env": {"A": "1"}, "max_duration": "3600s", "max_cost": 10}
RANGE = {"min": 1, "max": 2, "scaling": {"metric": "SCALING_METRIC_RPS", "target": 5}}
SERVICE = {
    "port": 8000,
    "replicas": RANGE,
    "probes": [{"url": "/health", "headers": [{"name": "X-A", "value": "1"}]}],
    "ingress": {"rate_limits": [{"prefix": "/", "rps": 5}], "model": {"name": "model", "prefix": "/v1"}},
}
RUNS = {
    "task": {**TASK, "resources": RESOURCES, "ports": [{"container_port": 80}]},
    "retried": {**TASK, "retry": {"on_events": ["RETRY_EVENT_NO_CAPACITY", "RETRY_EVENT_ERROR"], "duration": "60s"}},
    "rented": {**TASK, "venue": VENUE, "resources": RESOURCES, "tags": {"team": "a"}},
    "watched": {
        **TASK,
        "resources": RESOURCES,
        "utilization_policy": {"min_gpu_utilization": 9, "time_window": "300s"},
    },
    "boxed": {**TASK, "image": "none", "mounts": [{"instance_path": "/a", "path": "/b"}], "fleets": ["lab"]},
    "mounting": {**TASK, "volumes": [{"names": ["data"], "path": "/data"}], "secret_env": {"B": "2"}},
    "grouped": {"groups": [{"name": "head", "commands": ["true"]}, {"name": "rest", "commands": ["true"]}]},
    "nightly": {**TASK, "schedule": {"cron": ["0 0 1 1 *"]}},
    "later": {**TASK, "depends_on": [{"run": "task"}]},
    "sweep": {**TASK, "sweep": {"matrix": [{"name": "lr", "values": ["1", "2"]}], "max_parallel": 1}},
    "dev": {"dev_environment": {"ide": "vscode", "inactivity_duration": "600s"}},
    "web": {"commands": ["true"], "service": SERVICE},
    "mixed": {"service": {"port": 8000, "groups": [{"name": "one", "commands": ["true"], "replicas": RANGE}]}},
}
LOGIN = {"hostname": "127.0.0.1", "port": 9, "user": "ada", "private_key": private_key()}
SPECS = {
    "RunSpec": list(RUNS.values()),
    "FleetSpec": [
        {"blocks": 2, "env": {"A": "1"}, "silence_limit": "3600s", "price": 1, "rules": {"users": {"ada": "ada"}}},
        {"hosts": [{"login": LOGIN}], "network": "127.0.0.0/8"},
        {"renting": {"min": 1, "max": 2, "resources": RESOURCES, "venue": VENUE, "retry_duration": "60s"}},
    ],
    "VolumeSpec": [
        {"backend": "remote", "auto_cleanup_duration": "600s"},
        {"backend": "aws", "region": "us-east-1", "size": 10, "tags": {"team": "a"}},
    ],
    "GatewaySpec": [{"domain": "other.test"}, {"domain": "signed.test", "acme": {}}],
    "LimitSpec": [{"gpus": 800, "price": 500, "budget": 1000, "stop_after": "60s"}, {"user": "ada", "gpus": 1}],
    "WebhookSpec": [{"name": "hook", "url": NOWHERE, "secret": new_secret()}],
    "BackendSpec": [{"type": "runpod"}],
    "OfferFilter": [{"resources": RESOURCES, "venue": VENUE}, {"auto_blocks": True}],
}
# Their libraries take seconds to load, and to give up on a cloud that is not there.
CLOUDS = [
    {"type": "aws", "regions": ["us-east-1"], "credentials": {"access_key": {"id": "AKIA" + "A" * 16, "secret": "s"}}},
    {"type": "gcp", "gcp": {"project_id": "no-project"}, "credentials": {"service_account": {"text": "{}"}}},
    {"type": "kubernetes", "kubernetes": {"namespace": "none"}, "credentials": {"kubeconfig": "users: []"}},
]
HARDWARE = {
    "arch": "x86",
    "cpus": 64,
    "memory": 512,
    "disk": 4000,
    "addresses": ["127.0.0.1/8"],
    "gpus": [{"id": f"GPU-{number}", "vendor": "nvidia", "name": "L4", "memory": 24} for number in range(32)],
}
