"""A whole Moorage in a folder of its own, driven as a user drives it."""

import itertools
import os
import re
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import yaml

from moorage import Client
from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.home import is_locked
from moorage.sdk.client import FINAL_STATUSES
from moorage.sdk.profile import PROFILE_FILE
from tests.support.waiting import PATIENCE, free_port, until

MOORAGE = str(Path(sys.executable).with_name("moorage"))
_NOT_INHERITED = ("MOORAGE_", "AWS_", "GOOGLE_", "CLOUDSDK_")


class Installation:
    def __init__(self, folder, *flags, **settings):
        self.home, self.work = folder / "home", folder / "work"
        self.port = free_port()
        self.flags = flags
        self.program = MOORAGE
        self.prefix = []
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)},
            "MOORAGE_HOME": str(self.home),
            "UV_PYTHON_DOWNLOADS": "never",
            "GPUHUNT_CATALOG_URL": (folder / "published").as_uri(),
            "HOME": str(folder / "user"),
            "NO_COLOR": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
            "NO_GCE_CHECK": "true",
            "MOORAGE_GCP_COMPUTE_ENDPOINT": "http://127.0.0.1:9",
            "MOORAGE_GCP_TPU_ENDPOINT": "http://127.0.0.1:9",
        }
        self._numbers = itertools.count()
        self._client = None
        self.home.mkdir()
        self.work.mkdir()
        self.http_port = free_port()
        self.https_port = self.http_port + 1
        self.configure(
            port=self.port,
            gateway_http_port=self.http_port,
            gateway_https_port=self.https_port,
            # Never this machine's own Docker, or a real authority.
            docker_host=f"unix://{folder}/no-docker.sock",
            acme_directory="https://127.0.0.1:9/",
        )
        self.configure(**settings)

    @property
    def address(self):
        return f"127.0.0.1:{self.port}"

    @property
    def token(self):
        return yaml.safe_load((self.home / PROFILE_FILE).read_text())["token"]

    @property
    def client(self):
        self._client = self._client or Client(self.address, self.token)
        return self._client

    def configure(self, **settings):
        file = self.home / "config.yml"
        file.write_text(yaml.safe_dump({**(yaml.safe_load(file.read_text()) if file.exists() else {}), **settings}))

    def up(self):
        self.cli("up", "--detach", *self.flags)
        return self

    def close(self):
        if any(self.home.glob("*.pid")):
            self.cli("down")
        if self._client:
            self._client.close()
        for process in psutil.process_iter(["cmdline"]):  # supervisors, which outlive `down` on purpose
            if any(str(self.home / "hosts") in argument for argument in process.info["cmdline"] or ()):
                with suppress(psutil.NoSuchProcess):
                    for member in (*process.children(recursive=True), process):
                        with suppress(psutil.NoSuchProcess):
                            member.kill()

    def clear(self):
        """Ends every run, so that the next test finds the host idle."""
        for run in [self.client.stop(run.id, abort=True) for run in self.client.runs(active_only=True)]:
            self.client.wait(run.id, timeout=PATIENCE)
        until(lambda: not any(instance.allocations for instance in self.client.instances()), "an idle host")

    def cli(self, *arguments, **options):
        return self.run(self.program, *arguments, **options)

    def ssh_command(self):
        """ssh looks for the user's home in /etc/passwd."""
        return f"ssh -F {self.environment['HOME']}/.ssh/config"

    @contextmanager
    def background(self, *arguments):
        """A command with pipes for its input, and for both its outputs together."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        argv = [*self.prefix, *map(str, arguments)]
        with subprocess.Popen(argv, cwd=self.work, env=self.environment, text=True, bufsize=1, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *arguments, code=0, stdin=b"", **variables):
        done = subprocess.run(
            [*self.prefix, *map(str, arguments)],
            cwd=self.work,
            env={**self.environment, **variables},
            input=stdin,
            capture_output=True,
            check=False,
            timeout=150,
        )
        done.out, done.err = done.stdout.decode(errors="replace"), done.stderr.decode()
        assert "Traceback" not in done.err
        assert code in (done.returncode, None), done.err + done.out[-2000:]
        return done

    def write(self, name, text):
        path = self.work / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))
        return path

    def task(self, *commands, **keys):
        keys = {"type": "task", "name": f"run-{next(self._numbers)}", **keys}
        return self.write(f"{keys['name']}.yml", yaml.safe_dump({**keys, "commands": list(commands) or None}))

    def dev_environment(self, **keys):
        keys = {"type": "dev-environment", "name": f"dev-{next(self._numbers)}", **keys}
        return self.write(f"{keys['name']}.yml", yaml.safe_dump(keys))

    def submit(self, *commands, **keys):
        return self.client.apply(self.task(*commands, **keys))

    def finish(self, *commands, **keys):
        """Runs a task to its end. Returns the run and its output."""
        run = self.wait(self.submit(*commands, **keys))
        return run, self.output(run)

    def wait(self, run):
        return self.client.wait(run.id, timeout=PATIENCE * 2)

    def output(self, run, job=0):
        return b"".join(self.client.logs(run.id, job=job)).decode()

    def await_output(self, run, text, job=0):
        def has_written():
            ended = self.client.get(run.id).status in FINAL_STATUSES
            output = self.output(run, job)
            assert text in output or not ended, self.client.get(run.id).status_message + output
            return text in output

        until(has_written, f"{text!r} in the output")

    def status(self, run):
        return RunStatus.Enum.Name(self.client.get(run.id).status)

    def pid(self, process):
        return int((self.home / f"{process}.pid").read_text())

    @contextmanager
    def paused(self, processes):
        """Worse than dead ones, since their callers get no refusal."""
        pids = [self.pid(process) for process in processes]
        try:
            for pid in pids:
                os.kill(pid, signal.SIGSTOP)
            yield
        finally:
            for pid in pids:
                os.kill(pid, signal.SIGCONT)

    @contextmanager
    def without_relay(self):
        """Envoy finds nothing where tunnels open, as when no proxy runs."""
        socket = self.home / "run/relay.sock"
        away = socket.rename(socket.with_suffix(".away"))
        try:
            yield
        finally:
            away.rename(socket)

    def kill(self, process):
        os.kill(self.pid(process), signal.SIGKILL)
        until(lambda: not is_locked(self.home / f"{process}.pid"), f"the end of {process}")


def attempt_of(run):
    return run.jobs[0].attempt


def wait_for_file(path):
    """A command that holds a job until the test lets it go on."""
    return f"while [ ! -e {path} ]; do sleep 0.02; done"


def read_until(process, pattern):
    """Returns the match in the first line of its output that has one."""
    seen = []
    for line in process.stdout:
        seen.append(line)
        if match := re.search(pattern, line):
            return match
    raise AssertionError(f"no {pattern!r} in: {''.join(seen)}")


def is_alive(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False
