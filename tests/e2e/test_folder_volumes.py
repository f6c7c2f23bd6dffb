from moorage.api.jobs.v1.states_pb2 import RunStatus
from tests.support.installation import wait_for_file
from tests.support.waiting import until


def test_a_local_volume_is_a_folder_that_outlives_runs_until_it_is_deleted(moorage, tmp_path):
    file = moorage.write("data.yml", "type: volume\nname: data\nbackend: local\n")
    mount = ["data:/workflow/out/data"]
    assert "a folder on the first local host" in moorage.cli("apply", "-y", "-f", file).err
    moorage.finish("echo kept > out/data/file", volumes=mount)

    reader = moorage.submit("cat out/data/file", wait_for_file(tmp_path / "go"), name="reader", volumes=mount)

    moorage.await_output(reader, "kept\n")
    assert "a folder on local-0" in moorage.cli("volume").out
    assert "is used by `reader`" in moorage.cli("delete", "-y", "-f", file, code=1).err
    (tmp_path / "go").touch()
    assert moorage.wait(reader).status == RunStatus.done
    (kept,) = moorage.home.glob("hosts/*-volumes/*/file")
    until(lambda: not moorage.client.volumes.get("data").uses, "the end of its use")
    assert "Deleted" in moorage.cli("delete", "-y", "-f", file).err
    assert not kept.parent.exists()


def test_keys_that_a_folder_or_a_run_cannot_honour_are_refused_at_their_lines(moorage):
    sized = moorage.write("sized.yml", "type: volume\nbackend: remote\nsize: 1TB\n")
    shared = moorage.write("shared.yml", "type: task\ncommands: [x]\nnodes: 2\nvolumes:\n  - /a:/a\n  - data:/data\n")
    cloud = moorage.write("cloud.yml", "type: volume\nbackend: aws\nregion: us-east-1\nsize: 1TB\n")

    assert "sized.yml:3: `size` is not for `backend: remote`" in moorage.cli("apply", "-y", "-f", sized, code=1).err
    assert (
        "shared.yml:6: `volumes[1]` needs a volume for each node"
        in moorage.cli("apply", "-y", "-f", shared, code=1).err
    )
    assert "no working credentials for aws" in moorage.cli("apply", "-y", "-f", cloud, code=1).err
