import base64
import functools
import hashlib
import http.server
import io
import os
import subprocess
import tarfile
import threading

import grpc
import pytest

from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.api.jobs.v1.uploads_pb2 import CreateUploadRequest, Upload
from moorage.api.jobs.v1.uploads_pb2_grpc import UploadServiceStub
from moorage.config.loading import load
from moorage.errors import FailedPrecondition, InvalidArgument
from moorage.wire.channels import CHANNEL_OPTIONS, with_token

LISTING = "find . -path ./.git -prune -o ! -type d -print | LC_ALL=C sort"


def git(folder, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *identity, *arguments], cwd=folder, text=True).strip()


def send(moorage, content, **claims):
    upload = Upload(**{"digest": hashlib.sha256(content).hexdigest(), "size": len(content), **claims})
    with grpc.insecure_channel(moorage.address, CHANNEL_OPTIONS) as channel:
        uploads = UploadServiceStub(with_token(channel, moorage.token))
        return uploads.CreateUpload(iter([CreateUploadRequest(project="main", upload=upload, data=content)]))


def test_files_arrive_with_their_names_modes_and_links(moorage):
    moorage.write("tool.sh", "#!/bin/sh\necho tool ran").chmod(0o755)
    moorage.write("data/é ü.txt", "unicode")
    moorage.write("data/big.log", "ignored")
    moorage.write("data/.gitignore", "*.log")
    (moorage.work / "data" / "link").symlink_to("é ü.txt")
    (moorage.work / "data" / "empty").mkdir()
    os.mkfifo(moorage.work / "data" / "pipe")
    files = ["tool.sh", "tool.sh:~/bin/", "data:/workflow/in"]
    run, output = moorage.finish(
        "./tool.sh", "~/bin/tool.sh", "test -d in/empty", "readlink in/link", LISTING, files=files
    )
    assert run.status == RunStatus.done
    assert output.splitlines() == [
        "tool ran",
        "tool ran",
        "é ü.txt",
        "./in/.gitignore",
        "./in/link",
        "./in/é ü.txt",
        "./tool.sh",
    ]


def test_the_same_content_is_not_sent_twice(moorage):
    data = moorage.write("data/a.txt", os.urandom(8).hex())
    (spec,) = load(moorage.task("true", files=["data"]))

    def sends():
        steps = []
        moorage.client.upload(spec, steps.append)
        return bool(steps)

    assert sends()
    os.utime(data, (1, 1))
    assert not sends()
    data.write_text(os.urandom(8).hex())
    assert sends()


def test_a_missing_file_is_named_and_nothing_is_submitted(moorage):
    file = moorage.task("true", name="lacking", files=["nosuch.py"])
    assert "nosuch.py, which does not exist" in moorage.cli("apply", "-f", file, code=1).err  # before it asks
    moorage.cli("get", "lacking", code=1)


@pytest.mark.git
def test_a_local_repository_arrives_with_its_uncommitted_changes(moorage):
    repo = moorage.work / "repo"
    for name, text in {"changed.txt": "old", "deleted.txt": "", "tracked.log": "", ".gitignore": "*.log\nout/"}.items():
        moorage.write(f"repo/{name}", text)
    git(repo, "init", "-q")
    git(repo, "add", "-f", ".")
    git(repo, "commit", "-qm", "First")
    for name in ("changed.txt", "src/new.py", "ignored.log", "out/model.bin"):
        moorage.write(f"repo/{name}", "new\n")
    (repo / "deleted.txt").unlink()
    _, output = moorage.finish('test "$PWD" = "$DSTACK_REPO_DIR"', "cat changed.txt", LISTING, repos=["repo"])
    assert output.split() == ["new", "./.gitignore", "./changed.txt", "./src/new.py", "./tracked.log"]


def test_a_folder_that_is_no_repository_still_honours_gitignore(moorage):
    for name, text in {
        ".gitignore": "\ufeff*.log\r\n",
        "a.log": "",
        "sub/.gitignore": "!kept.log",
        "sub/kept.log": "",
    }.items():
        moorage.write(f"folder/{name}", text)
    _, output = moorage.finish(LISTING, repos=["folder:code"], working_dir="/workflow")
    assert output.split() == ["./code/.gitignore", "./code/sub/.gitignore", "./code/sub/kept.log"]


@pytest.fixture
def private_repository(tmp_path, monkeypatch):
    """Its address, and its commits: two on `main`, then one on `topic`."""
    source, commits = tmp_path / "source", []
    source.mkdir()
    git(source, "init", "-q", "-b", "main")
    for text in ("one", "two", "topic"):
        if text == "topic":
            git(source, "checkout", "-qb", "topic")
        (source / "file").write_text(text)
        git(source, "add", ".")
        git(source, "commit", "-qm", text)
        commits.append(git(source, "rev-parse", "HEAD"))
    git(source, "checkout", "-q", "main")
    git(source, "update-server-info")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.headers["Authorization"] == "Basic " + base64.b64encode(b"me:hunter2").decode():
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            return self.end_headers()

    for name, value in {
        "GIT_TERMINAL_PROMPT": "0",
        "GIT_CONFIG_GLOBAL": tmp_path / "gitconfig",
        "no_proxy": "*",
    }.items():
        monkeypatch.setenv(name, str(value))
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=source)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}/.git", commits
        server.shutdown()


@pytest.mark.git
def test_a_private_repository_is_cloned_with_the_users_own_credentials(moorage, private_repository, tmp_path):
    address, commits = private_repository
    url = f"http://{address}"
    with pytest.raises(FailedPrecondition, match="Cannot clone"):
        moorage.submit("true", repos=[url])
    git(tmp_path, "config", "--global", "credential.helper", "!printf 'username=me\\npassword=hunter2\\n' #")
    first, output = moorage.finish("cat file", repos=[url])
    assert output == "two"
    assert moorage.submit("true", repos=[url]).spec.repos[0].upload == first.spec.repos[0].upload
    assert moorage.finish("cat file", repos=[{"url": url, "branch": "topic"}])[1] == "topic"
    assert moorage.finish("git rev-parse HEAD", repos=[{"url": url, "hash": commits[0][:8]}])[1].strip() == commits[0]
    assert "origin/topic" in moorage.finish("git branch -r", repos=[url], single_branch=False)[1]


@pytest.mark.git
def test_credentials_in_a_url_reach_neither_the_server_nor_the_job(moorage, private_repository):
    run, output = moorage.finish(
        "cat file", "! grep -r 'hunter[2]' .", repos=[f"http://me:hunter2@{private_repository[0]}"]
    )
    assert (run.status, output) == (RunStatus.done, "two")
    assert "hunter2" not in str(run)


def test_an_archive_cannot_write_outside_the_jobs_folder(moorage, tmp_path):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        tar.addfile(link)
        tar.addfile(tarfile.TarInfo("link/planted"))
    spec = RunSpec(commands=["true"], files=[{"path": ".", "upload": send(moorage, archive.getvalue()).digest}])
    assert "through the link `link`" in moorage.wait(moorage.client.apply(spec)).status_message
    assert not (tmp_path / "planted").exists()


def test_an_upload_must_match_its_digest_and_exist_before_it_is_used(moorage):
    with pytest.raises(grpc.RpcError, match="does not match"):
        send(moorage, b"content", digest="0" * 64)
    with pytest.raises(InvalidArgument, match=r"files\[0\].upload"):
        moorage.client.apply(RunSpec(commands=["true"], files=[{"path": "a", "upload": "0" * 64}]))


def test_the_upload_limit_is_a_setting_that_both_sides_keep(plain):
    plain.configure(max_upload_size="1MB")
    plain.write("data/weights/a.bin", "x" * (2 << 20))
    refusal = plain.cli("apply", "-y", "-f", plain.task("true", files=["data"]), code=1).err
    assert "`max_upload_size` of 1 MB. Its largest parts so far are weights (2 MB)" in refusal
    with pytest.raises(grpc.RpcError, match="max_upload_size"):
        send(plain, bytes(2 << 20))
