from moorage.api.jobs.v1.states_pb2 import RunStatus
from tests.hosts.conftest import BUSYBOX
from tests.support.waiting import until


def test_a_volume_on_own_hosts_pins_its_jobs_to_the_first_that_mounts_it(cluster):
    cluster.cli("apply", "-y", "-f", cluster.write("notes.yml", "type: volume\nname: notes\nbackend: remote\n"))
    keys = {"image": BUSYBOX, "volumes": ["notes:/notes"], "user": "ada"}
    cluster.finish("echo kept > /notes/file", instances=["lab-2"], **keys)

    reader, output = cluster.finish("cat /notes/file", **keys)
    elsewhere, _ = cluster.finish("true", instances=["lab-0"], **keys)

    assert (output, reader.jobs[0].attempt.placement.instance) == ("kept\n", "lab-2")
    assert elsewhere.status == RunStatus.failed
    assert "`lab-0` cannot mount the volume `notes`, which is a folder on `lab-2`" in elsewhere.status_message
    until(lambda: not cluster.client.volumes.get("notes").uses, "the end of its use")
    cluster.cli("volume", "delete", "notes", "-y")
    assert not list(cluster.hosts[2].file("var/lib/moorage-volumes").iterdir())
