"""Blobs and retention with real servers. SeaweedFS's `weed` must be on the PATH."""

import hashlib
import json
import random
import shutil
import subprocess
import tracemalloc
from contextlib import closing, suppress

import botocore.exceptions
import psycopg
import pytest

from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.errors import NotFound
from moorage_chassis.blobs import open_shelf
from moorage_chassis.blobs.s3 import PART_SIZE
from tests.blobs.contract import BucketContract, put
from tests.support import buckets
from tests.support.installation import Installation, read_until
from tests.support.kubernetes.cluster import KubernetesCluster
from tests.support.kubernetes.installation import PodInstallation
from tests.support.kubernetes.relay import Relay
from tests.support.logs import check_no_traceback
from tests.support.machines import Network
from tests.support.needs import program
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(600)


class Seaweed(buckets.S3Server):
    """In a network of its own. It checks signatures, as moto does not."""

    def __init__(self, folder):
        credentials = [{"accessKey": buckets.ACCESS_KEY, "secretKey": buckets.SECRET_KEY}]
        identity = {"name": "test", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
        self._network = Network()
        self.link = Relay(self._network, ("127.0.0.1", 8333))
        flags = [f"-dir={folder}", f"-s3.config={folder}/s3.json", "-ip=127.0.0.1", "-volume.max=500"]
        flags += [f"-{part}.localSocket={folder}/{part}" for part in ("s3", "filer")]
        command = [*self._network.enter, program("weed"), "server", "-s3", "-master.volumeSizeLimitMB=64", *flags]
        super().__init__(command, int(self.link.url.rpartition(":")[2]))
        until(self._stores, "a working SeaweedFS")

    def close(self):
        super().close()
        self.link.close()
        self._network.close()

    def _stores(self):
        with suppress(botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            return self.client.put_object(Bucket=self.new_bucket(), Key="probe", Body=b".")


@pytest.fixture(autouse=True)
def _local_boto3(monkeypatch):
    buckets.keep_boto3_local(monkeypatch)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    if not program("weed") or subprocess.run(["unshare", "--net", "true"], check=False).returncode:
        pytest.skip("it needs root, and SeaweedFS's `weed`")
    with closing(Seaweed(tmp_path_factory.mktemp("weed"))) as server:
        yield server


class TestSeaweed(BucketContract):
    def test_more_keys_than_a_page_are_listed_and_deleted(self, shelf):
        for number in range(1100):
            put(shelf, f"logs/run/{number}", b".")
        assert len(dict(shelf.keys())) == 1100
        shelf.delete_under("logs/run")
        assert not list(shelf.keys())

    def test_a_large_upload_takes_little_memory(self, shelf):
        class Noise:
            digest, left = hashlib.sha256(), 200

            def read(self, size):
                self.left -= 1
                self.digest.update(piece := random.Random(self.left).randbytes(size) * (self.left >= 0))
                return piece

        put(shelf, "jobs/warm", b".")
        tracemalloc.start()
        shelf.write("jobs/large", noise := Noise())
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        with shelf.open("jobs/large") as file:
            assert hashlib.file_digest(file, "sha256").digest() == noise.digest.digest()
        assert peak < 4 * PART_SIZE


@pytest.fixture(params=["moto", "seaweed"])
def server(request):
    if request.param == "seaweed":
        yield request.getfixturevalue("s3")
    else:
        with closing(buckets.moto_server()) as started:
            yield started


def on_s3(folder, server):
    place = f"s3://{server.new_bucket()}/lab"
    installation = Installation(folder, blobs=place, s3_endpoint=server.url)
    installation.environment |= buckets.ENVIRONMENT
    return installation, open_shelf(place, server.url)


def test_a_task_has_its_files_and_its_log_on_s3(tmp_path, server):
    moorage, shelf = on_s3(tmp_path, server)
    (moorage.work / "data").write_bytes(data := random.Random(0).randbytes(20 << 20))
    lines = "for n in $(seq 150); do echo $n; sleep 0.1; done"
    with closing(moorage):
        run, output = moorage.up().finish("sha256sum <data", lines, files=["data"])
        assert output.split() == [hashlib.sha256(data).hexdigest(), "-", *map(str, range(1, 151))]
        assert {key.partition("/")[0] for key, _ in shelf.keys("")} == {"jobs", "logs"}
        assert not list((moorage.home / "blobs").iterdir())
        until(lambda: len(list(shelf.keys("logs/"))) < 64, "packed segments")
        assert moorage.output(run) == output
        moorage.client.delete(run.id)
        until(lambda: not list(shelf.keys("logs/")), "the log's deletion")
        check_no_traceback(moorage.home)


def test_while_s3_is_away_runs_go_on_and_their_logs_catch_up(tmp_path, s3):
    moorage, _ = on_s3(tmp_path, s3)
    with closing(moorage):
        earlier, _ = moorage.up().finish("echo earlier")
        s3.link.cut()
        try:
            run = moorage.wait(moorage.submit("seq 1000"))
            with moorage.background(moorage.program, "logs", earlier.name) as reader:
                read_until(reader, "cannot use its blob store, s3://")
                s3.link.is_cut = False
                assert reader.stdout.read().endswith("earlier\n")
        finally:
            s3.link.is_cut = False
        assert run.status == RunStatus.done
        assert moorage.output(run).split() == list(map(str, range(1, 1001)))
        check_no_traceback(moorage.home)


@pytest.mark.postgres
def test_the_settings_remove_logs_and_events_and_then_runs(tmp_path, postgres):
    flags = "--split", "--database", postgres.new_database()
    moorage = Installation(tmp_path, *flags, keep_logs="5s", keep_events="5s", local_price=3600)

    def events_in_the_journal():
        with psycopg.connect(flags[-1]) as database:
            return database.execute("SELECT count(*) FROM moorage_jobs.events WHERE revision > 0").fetchone()[0]

    def is_gone():
        with suppress(NotFound):
            return not moorage.client.get(run.id)
        return True

    with closing(moorage):
        run = moorage.up().wait(moorage.submit("echo hello; sleep 1"))
        until(lambda: "after the server's `keep_logs`" in moorage.cli("logs", run.name, code=None).err, "expiry")
        until(lambda: not events_in_the_journal() and run.id not in moorage.cli("event", "--json").out, "no event")
        assert not list(open_shelf(moorage.home / "blobs").keys())
        assert "Running on" in moorage.cli("why", run.name).out
        moorage.cli("down")
        moorage.configure(keep_runs="1s")
        moorage.up()
        until(is_gone, "the run's deletion")
        assert run.name in moorage.cli("cost", "--by", "run").out
        check_no_traceback(moorage.home)


@pytest.mark.kubernetes
def test_a_pods_rotated_log_goes_on_whole_after_the_server_has_lost_its_scratch_folder(tmp_path):
    with closing(KubernetesCluster()) as cluster, closing(PodInstallation(tmp_path, cluster)) as moorage:
        filler, ticks = "x" * 999, "until [ -e /tmp/go ]; do echo line $((n += 1)); sleep 0.2; done; echo end $n"
        run = moorage.up().submit(f"for part in $(seq 10); do yes {filler} | head -440; sleep 0.5; done; n=0", ticks)
        moorage.await_output(run, "line 40\n")  # by when the kubelet has rotated its 4 MiB
        moorage.kill("server")
        shutil.rmtree(moorage.home / "scratch")
        moorage.up()
        until(lambda: not moorage.cli("exec", run.name, "--", "touch", "/tmp/go", code=None).returncode, "a way in")
        assert moorage.wait(run).status == RunStatus.done
        *lines, last = moorage.output(run).splitlines()
        assert lines == [filler] * 4400 + [f"line {n}" for n in range(1, int(last.split()[1]) + 1)]
        check_no_traceback(moorage.home)
