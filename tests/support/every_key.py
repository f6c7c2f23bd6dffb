"""A value for every key of a task, and documents of the other types that use most of theirs."""

import json

from moorage.config.infrastructure import Fleet
from tests.support.keys import private_key

TASK_VALUES = {
    "array": "4",
    "availability_zones": "[us-east-1a]",
    "backend_options": "[{type: vastai, min_score: 1}]",
    "backends": "[aws]",
    "commands": "[other]",
    "creation_policy": "reuse",
    "depends_on": "[prepare, {run: train, 'on': either}]",
    "docker": "true",
    "dstack": "true",
    "entrypoint": "python -u",
    "env": "[A=1]",
    "files": "[a.py]",
    "fleets": "[lab, team/shared]",
    "groups": "[{commands: [x], nodes: 2}]",
    "home_dir": "/home/me",
    "idle_duration": "1h",
    "image": "ubuntu",
    "instance_name": "big",
    "instance_types": "[p5.48xlarge]",
    "instances": "[lab-0, {hostname: 10.0.0.1}, {fleet: lab, instance: 1}]",
    "matrix": "{lr: [1e-3, 0.10]}",
    "max_cost": "20",
    "max_duration": "1h30m",
    "max_parallel": "2\narray: 4",
    "max_price": "2.5",
    "name": "other",
    "nodes": "2",
    "nvcc": "true",
    "pool_name": "old",
    "ports": "[8080]",
    "preemptible": "true",
    "priority": "5",
    "privileged": "true",
    "python": "3.10",
    "regions": "[us-east-1]",
    "registry_auth": "{username: me, password: secret}\nimage: ubuntu",
    "repos": "[.]",
    "reservation": "cr-1",
    "resources": "{gpu: 'A100:40GB..:2', cpu: 'arm:4..', memory: 16G.., disk: 1TB, shm_size: 1KB}",
    "retry": "{on_events: [error], duration: 2h}",
    "retry_policy": "{retry: true}",
    "schedule": "{cron: '0 9 * * mon'}",
    "setup": "[x]",
    "shell": "sh",
    "single_branch": "false\nrepos: ['https://example.com/r.git']",
    "spot_policy": "auto",
    "startup_order": "master-first",
    "stop_criteria": "master-done",
    "stop_duration": "off",
    "stop_grace": "1m",
    "stop_signal": "term",
    "tags": "{team: a}",
    "termination_idle_time": "5m",
    "termination_policy": "dont-destroy",
    "user": "1000:1000",
    "utilization_policy": "{min_gpu_utilization: 10, time_window: 30m}",
    "volumes": "['/data:/data:ro', 'cache:/cache', {instance_path: /mnt, path: /c, optional: true}]",
    "working_dir": "src",
}

DEV_VALUES = {
    "ide": "zed",
    "inactivity_duration": "2h",
    "init": "[make]",
    "setup": "[make]",
    "version": "abc\nide: vscode",
}
SERVICE_VALUES = {
    "auth": "false",
    "drain_timeout": "1m",
    "gateway": "edge",
    "groups": "[{commands: [x], replicas: 2, nodes: 2}]",
    "https": "false",
    "max_unavailable": "1",
    "model": "llama",
    "nodes": "2",
    "probes": "[{type: http, url: /health}]",
    "rate_limits": "[{rps: 1}]",
    "ready_timeout": "2h",
    "replicas": "3",
    "router": "{type: sglang}",
    "routing": "prefix\nmodel: llama",
    "strip_prefix": "false",
}
GATEWAY_VALUES = {
    "backend": "aws",
    "certificate": "null",
    "default": "true",
    "instance_type": "t3.large",
    "load_balancer": "{type: alb}",
    "name": "edge",
    "public_ip": "false",
    "region": "eu-west-1",
    "replicas": "2",
    "router": "{type: sglang}",
    "tags": "{team: a}",
}
FLEET_VALUES = {
    "price": "2.5",
    **{key: TASK_VALUES[key] for key in Fleet.model_fields if key in TASK_VALUES},
    "blocks": "auto",
    "retry": "{duration: 2h}",
    "forbid": "[privileged]",
    "placement": "cluster",
    "runtime": "process",
    "silence_limit": "5m",
    "ssh_config": json.dumps({"user": "me", "ssh_key": {"private": private_key()}, "hosts": ["a"]}),
    "users": "{admin: '1000:1000'}",
}
VOLUME_VALUES = {
    "access_modes": ["ReadWriteMany"],
    "auto_cleanup_duration": "3d",
    "availability_zone": "us-east-1b",
    "claim_name": "data",
    "name": "data",
    "read_only": True,
    "region": "eu-west-1",
    "size": "1TB",
    "storage_class_name": "fast",
    "tags": {"team": "a"},
    "volume_id": "vol-1",
}
OTHER_TYPES = {
    "service": """
type: service
port: 81:8000
commands: [serve]
env: [KEY]
model: llama
gateway: team/edge
https: auto
replicas: 0..4
scaling: {metric: rps, target: 10, window: 30s}
rate_limits: [{rps: 1, key: {type: header, header: Authorization}}, {prefix: /login, rps: 0.5, burst: 3}]
probes: [{type: http, url: /health, method: POST, body: '{}', headers: [{name: X, value: '${{ env.KEY }}'}]}]
""",
    "service with groups": """
type: service
port: 8000
model: {name: m, format: tgi, eos_token: </s>}
replicas:
  - {count: 1, commands: [route], router: {type: sglang}}
  - {count: 1..4, image: worker, scaling: {metric: rps, target: 3}, resources: {gpu: H100}}
""",
    "dev-environment": "{type: dev-environment, ide: vscode, init: [make], inactivity_duration: 2h, ports: ['*:80']}",
    "cloud fleet": "{type: fleet, nodes: 0..2, blocks: auto, idle_duration: -1, resources: {gpu: 8}}",
    "ssh fleet": """
type: fleet
ssh_config:
  user: me
  identity_file: ~/.ssh/id
  network: 10.0.0.0/24
  proxy_jump: {hostname: gate, user: me, identity_file: key}
  hosts: [10.0.0.1, {hostname: b, port: 2222, blocks: 4}]
""",
    "volume": "{type: volume, backend: aws, region: eu-west-1, size: 1TB, auto_cleanup_duration: 3d}",
    "gateway": "{type: gateway, backend: aws, region: r, domain: '${{ run.project_name }}.test', certificate: null}",
}


def task_with(key, value=None):
    commands = "" if key in ("commands", "groups") else "commands: [x]\n"
    return f"type: task\n{commands}{key}: {TASK_VALUES[key] if value is None else value}\n"
