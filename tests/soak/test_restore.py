"""A backup is restored after the installation has moved on. Nothing is killed, shared or run twice without a word."""

import io
import json
import os
import subprocess
import tarfile
from contextlib import closing

import pytest

from moorage.api.common.v1.states_pb2 import Occasion
from moorage.api.instances.v1.states_pb2 import InstanceStatus
from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.api.ledger.v1.events_pb2 import EventFilter
from tests.support import buckets
from tests.support.installation import MOORAGE, Installation, attempt_of, is_alive, wait_for_file
from tests.support.kubernetes.cluster import KubernetesCluster
from tests.support.kubernetes.installation import PodInstallation
from tests.support.logs import check_no_traceback
from tests.support.renting import RentingLab
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(900)


@pytest.fixture
def moorage(tmp_path):
    installation = Installation(tmp_path, local_blocks=2)
    yield installation
    installation.close()


def go_back(moorage, file, *flags):
    moorage.cli("down")
    moorage.cli("restore", file, "--force", *flags)
    moorage.up()


def strangers_of(moorage):
    return json.loads(moorage.cli("strangers", "--json").out)["strangers"]


@pytest.mark.parametrize("database", ["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def test_jobs_from_after_the_backup_wait_for_a_person(moorage, tmp_path, database, request):
    def submit(name, *commands):
        return moorage.submit(f"echo $$ >> {tmp_path}/{name}.starts", "echo before", *commands, name=name)

    def starts(name):
        return list(map(int, (tmp_path / f"{name}.starts").read_text().split()))

    client, file = moorage.up().client, tmp_path / "backup"
    lasting = submit("lasting", wait_for_file(tmp_path / "1"), "echo after", wait_for_file(tmp_path / "2"))
    ending = submit("ending", wait_for_file(tmp_path / "1"), "exit 7")
    queued = submit("queued")
    for run in (lasting, ending):
        moorage.await_output(run, "before")
    moorage.cli("backup", file)
    (tmp_path / "1").touch()
    assert moorage.wait(queued).status == RunStatus.done
    stranger = submit("stranger", wait_for_file(tmp_path / "never"))
    moorage.await_output(stranger, "before")
    moorage.await_output(lasting, "after")
    stranger_id = attempt_of(client.get(stranger.id)).id
    url = request.getfixturevalue("postgres").new_database() if database == "postgres" else "sqlite"

    go_back(moorage, file, "--database", url)

    assert attempt_of(moorage.wait(ending)).exit_code == 7
    assert "It has run on `local-0` since the backup. Held by" in client.get(queued.id).status_message
    (found,) = strangers_of(moorage)
    assert (found["kind"], found["id"], found["place"]) == ("job", stranger_id, "local-0")
    report = moorage.cli("doctor", code=1).out
    assert f"moorage strangers let-go {stranger_id}" in report
    assert "moorage release queued" in report
    until(lambda: [each for each in client.ledger.events(EventFilter(kinds=["job"])) if each.occasion == Occasion.leak])
    newcomer = submit("newcomer")
    (tmp_path / "2").touch()
    assert (moorage.wait(lasting).status, moorage.output(lasting)) == (RunStatus.done, "before\nafter\n")
    moorage.cli("down")
    moorage.up()
    assert moorage.status(newcomer) == "submitted"
    assert "has no record of" in moorage.cli("fleet").err
    assert is_alive(starts("stranger")[0])

    moorage.cli("strangers", "let-go", "--all", "-y")

    assert moorage.wait(newcomer).status == RunStatus.done
    assert not is_alive(starts("stranger")[0])
    assert [len(starts(name)) for name in ("lasting", "ending", "queued", "stranger")] == [1] * 4
    moorage.cli("release", "queued")
    assert (moorage.wait(queued).status, len(starts("queued"))) == (RunStatus.done, 2)
    assert "problem" not in moorage.cli("doctor").out
    until(lambda: not any(moorage.home.glob("hosts/*/attempts/*")), "a clean host")
    check_no_traceback(moorage.home)


@pytest.mark.lab
def test_machines_and_disks_from_after_the_backup_wait_for_a_person():
    aws = RentingLab()
    try:
        aws.up()
        waiting = "echo started; while [ ! -e /mnt/go ]; do sleep 0.1; done"
        first, _ = aws.finish("true", idle_duration="1h")
        known = aws.vm_of(first)
        aws.cli("backup", file := aws.work / "backup")
        runs = [aws.submit(waiting, f"echo {number} >> /mnt/ends", idle_duration="1h") for number in range(2)]
        for run in runs:
            aws.await_output(run, "started")
        (unknown,) = {aws.vm_of(run).id for run in runs} - {known.id}
        disk = aws.volume().disk_id

        go_back(aws, file)

        until(lambda: len(list(aws.client.strangers)) == 2, "both jobs")
        found = strangers_of(aws)
        assert sorted(each["kind"] for each in found) == ["disk", "job", "job", "machine"]
        assert {disk, unknown} < {each["id"] for each in found}
        assert unknown in aws.cli("doctor", code=1).out
        assert unknown in aws.cli("sweep").out
        (host,) = aws.hosts()
        aws.client.fleets.delete(host.fleet)
        (aws.shared / "go").touch()
        until(lambda: [each.ended for each in aws.client.strangers] == [True] * 2, "the end of both jobs")
        assert sorted((aws.shared / "ends").read_text().split()) == ["0", "1"]
        assert aws.host(host.id).status == InstanceStatus.terminating
        assert {vm.id for vm in aws.cloud.live_vms()} == {known.id, unknown}
        assert "it stays" in aws.cli("strangers", "let-go", disk, "-y", code=1).err

        aws.cli("strangers", "let-go", "--all", "-y")

        until(lambda: aws.cloud.ledger() == {("disk", disk)}, "the end of both machines")
        aws.cloud.expired = True
        assert "problem  backends      aws in `main`" in aws.cli("doctor", code=1).out
        aws.foreign.add(("disk", disk))
        aws.empty()
    finally:
        aws.close()


@pytest.mark.kubernetes
def test_a_known_pod_goes_on_and_one_from_after_the_backup_waits_for_a_person(tmp_path):
    with closing(KubernetesCluster()) as cluster, closing(PodInstallation(tmp_path, cluster)) as pods:
        known = pods.up().submit("echo started; sleep 900")
        pods.await_output(known, "started")
        pods.cli("backup", file := tmp_path / "backup")
        later = pods.submit("echo started; sleep 900")
        pods.await_output(later, "started")
        name = pods.pod_of(later)["metadata"]["name"]

        go_back(pods, file)

        until(lambda: not any(host.caution for host in pods.client.fleets.hosts()), "the known pod's answer")
        assert name in pods.cli("sweep").out
        assert [each["id"] for each in strangers_of(pods)] == [name]
        assert [each["status"]["phase"] for each in pods.items()] == ["Running"] * 2
        pods.cli("strangers", "let-go", name, "-y")
        until(lambda: len(pods.items()) == 1, "the stranger's end")
        assert (pods.status(known), pods.finish("echo new")[1]) == ("running", "new\n")
        pods.empty()


def test_logs_that_are_merged_during_a_slow_backup_are_whole_in_s3(moorage, tmp_path):
    (moorage.work / "ballast").write_bytes(os.urandom(8 << 20))  # so that the backup stalls before the logs
    moorage.up().finish("true", files=["ballast"])
    run = moorage.submit("for n in $(seq 100000); do echo $n; sleep 0.03; done")
    moorage.await_output(run, "\n20\n")
    known = moorage.output(run)
    with subprocess.Popen([MOORAGE, "backup", "-"], env=moorage.environment, stdout=subprocess.PIPE) as backup:
        start = backup.stdout.read(1)
        moorage.await_output(run, f"\n{len(moorage.output(run).split()) + 200}\n")
        content = start + backup.stdout.read()
    assert not backup.returncode
    (tmp_path / "other").mkdir()
    with tarfile.open(fileobj=io.BytesIO(content)) as tar:
        *_, last_blob, _ = tar.getnames()
    assert not (moorage.home / last_blob).exists()  # it was cut out of a merged one
    other, s3 = Installation(tmp_path / "other"), buckets.moto_server()
    try:
        other.environment |= buckets.ENVIRONMENT
        other.configure(blobs=f"s3://{s3.new_bucket()}/moorage", s3_endpoint=s3.url)
        other.cli("restore", "-", stdin=content)
        output = other.up().output(run)
        assert output.startswith(known)
        assert output.split() == [str(number + 1) for number in range(len(output.split()))]
        assert "s3://" in other.cli("doctor", code=None).out
        assert "and 0 blobs" not in other.cli("backup", tmp_path / "from-s3").err
    finally:
        other.close()
        s3.close()


def test_doctor_names_a_service_and_a_host_that_are_silent_from_near_and_far(moorage, tmp_path):
    def problems(**variables):
        findings = json.loads(moorage.cli("doctor", "--json", code=1, **variables).out)["findings"]
        return {each["check"]: each["message"] for each in findings if each["level"] == "problem"}

    moorage.configure(split=True, heartbeat_interval=0.5, tls=True, local=True)
    moorage.up()
    remote = {"MOORAGE_SERVER": f"https://{moorage.address}", "MOORAGE_TOKEN": moorage.token}
    remote |= {"MOORAGE_CA": str(moorage.home / "keys/ca.crt"), "MOORAGE_HOME": str(tmp_path / "laptop")}
    assert f"The certificate of {moorage.address} is valid" in moorage.cli("doctor", **remote).out
    with moorage.paused(["logs", "agent"]):
        near = until(lambda: "hosts" in (found := problems()) and found, "a silent host")
        assert near["services"] == "The logs service does not answer."
        assert "`local-0` in `main` was last heard" in near["hosts"]
        assert problems(**remote).keys() == {"services", "hosts"}
