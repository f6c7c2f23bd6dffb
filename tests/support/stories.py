"""What is run both on the test cloud and, by those who choose to, on a real one."""

import time

from moorage.api.instances.v1.spec_pb2 import FleetSpec
from moorage.api.instances.v1.states_pb2 import InstanceStatus
from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.api.volumes.v1.volumes_pb2 import VolumeSpec

CLOUD_PATIENCE = 1200


def story_of_a_volume(moorage, region):
    """One run writes a file, and the next reads it on a new machine. Returns the ids of both machines and the disk."""
    client, machines = moorage.client, []
    keys = {"volumes": ["data:/workflow/data"], "idle_duration": 0, "max_duration": "5m", "resources": {"disk": "20GB"}}
    client.fleets.apply(
        FleetSpec(name="small", blocks=1, rules={"runtime": "RUNTIME_POLICY_PROCESS"}, renting={"max": 1})
    )
    volume = client.volumes.apply(VolumeSpec(name="data", backend="aws", region=region, size=1))
    try:
        for command, output in (("echo weights > data/model", ""), ("cat data/model", "weights\n")):
            run = client.wait(moorage.submit(command, **keys).id, timeout=CLOUD_PATIENCE)
            assert (run.status, moorage.output(run)) == (RunStatus.done, output), run.status_message
            host_id = run.jobs[0].attempt.placement.instance_id
            _await(lambda: client.fleets.host(host_id).status == InstanceStatus.terminated)  # noqa: B023
            machines.append(client.fleets.host(host_id).machine_id)
    finally:
        for run in client.runs(active_only=True):
            client.stop(run.id, abort=True)
        for fleet in client.fleets:
            client.fleets.delete(fleet.id, force=True)
        _await(lambda: not (list(client.fleets) or client.volumes.get(volume.id).uses))
        client.volumes.delete(volume.id)
        _await(lambda: not list(client.volumes))
    return machines, client.volumes.get(volume.id).disk_id


def _await(condition):
    deadline = time.monotonic() + CLOUD_PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)
