import hashlib
import json
import secrets

import grpc
import pytest

from moorage.api.jobs.v1.agent_pb2 import ReadSecretsRequest
from moorage.api.jobs.v1.agent_pb2_grpc import JobAgentServiceStub
from moorage.api.jobs.v1.states_pb2 import AttemptReason, RunStatus
from moorage.config.loading import load
from moorage.errors import FailedPrecondition
from moorage.wire.channels import with_token
from tests.support import leaks
from tests.support.installation import attempt_of, wait_for_file
from tests.support.serving import Served
from tests.support.waiting import until

# It answers 200 only to the header that its own variable says.
GUARDED = """\
import http.server, os

class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        is_right = self.headers["Authorization"] == f"Bearer {os.environ['KEY']} ${{{{ env.KEY }}}}"
        print("right" if is_right else "wrong")
        self.send_response(200 if is_right else 401)
        self.end_headers()

http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
"""


def test_a_secret_reaches_its_jobs_and_is_found_nowhere_else(moorage):
    client, value = moorage.client, secrets.token_urlsafe(30)
    client.secrets.set("api-key", value)
    file = moorage.task('printf %s "$KEY" | sha256sum', env={"KEY": "<${{ secrets.api-key }}>"})
    task = moorage.wait(client.apply(file))
    assert moorage.output(task).split()[0] == hashlib.sha256(f"<{value}>".encode()).hexdigest()
    assert task.spec.env["KEY"] == "<${{ secrets.api-key }}>"

    moorage.write("guarded.py", GUARDED)
    header = {"name": "Authorization", "value": "Bearer ${{ env.KEY }} $${{ env.KEY }}"}
    keys = {"files": ["guarded.py"], "commands": ["exec python guarded.py"], "env": ["KEY=${{ secrets.api-key }}"]}
    served = Served(moorage, probes=[{"type": "http", "interval": "1s", "headers": [header]}], **keys).apply().ready()

    names = [task.name, served.name, served.run.deployment.replicas[0].id, "api-key", "local", "local-0"]
    until(lambda: any(served.name in str(event) for event in client.ledger.events()))
    leaks.assert_kept_secret(moorage, value, names)
    assert leaks.places_with(value, {"plan": client.plan(load(file)[0]).SerializeToString()}) == []

    client.secrets.delete("api-key")  # a replica keeps the value that it started with, and so must its probes
    moorage.kill("agent")
    answers = moorage.output(served.run).count("right")
    until(lambda: moorage.output(served.run).count("right") > answers)
    assert "wrong" not in moorage.output(served.run)


def test_the_search_would_find_a_secret_that_a_job_prints(moorage):
    moorage.client.secrets.set("loud", value := secrets.token_urlsafe(30))
    run, _ = moorage.finish('echo "x$KEY" | base64 -w0', env={"KEY": "${{ secrets.loud }}"})
    assert leaks.places_with(value, leaks.replies(moorage, [run.name])[0]) == [f"ReadLogs {run.name}"]


def test_a_missing_secret_is_refused_at_once_with_advice(moorage):
    file = moorage.task("true", image="private", registry_auth={"username": "ada", "password": "${{ secrets.nope }}"})
    advice = "The project `main` has no secret `nope`. `moorage secret set nope` makes one."
    for act in (moorage.client.plan, moorage.client.apply):
        with pytest.raises(FailedPrecondition, match=advice):
            act(load(file)[0])


def test_the_value_is_read_when_an_attempt_starts(moorage, tmp_path):
    client = moorage.client
    for name in ("changing", "doomed", "growing"):
        client.secrets.set(name, "early")
    first = moorage.submit(wait_for_file(tmp_path / "go"))
    changed, deleted, grown = (
        moorage.submit("echo $A", env={"A": f"${{{{ secrets.{name} }}}}" * count}, depends_on=[first.name], retry=True)
        for name, count in (("changing", 1), ("doomed", 1), ("growing", 30))
    )
    client.secrets.set("changing", "late")
    client.secrets.delete("doomed")
    client.secrets.set("growing", "x" * 5000)
    (tmp_path / "go").touch()
    assert moorage.output(moorage.wait(changed)) == "late\n"
    for run, why in ((deleted, "has no secret `doomed`"), (grown, "`env.A` is over 100 KiB")):
        ended = moorage.wait(run)
        assert (ended.status, attempt_of(ended).termination_reason) == (RunStatus.failed, AttemptReason.secret_error)
        assert why in ended.status_message


def test_nothing_but_the_files_own_reference_is_filled(moorage):
    moorage.client.secrets.set("inner", "never")
    moorage.client.secrets.set("outer", "${{ secrets.inner }} $$x ${{ matrix.v }}")
    env = {"A": "${{ secrets.outer }}", "B": "$${{ secrets.inner }}", "C": "${{ matrix.v }}{{ secrets.inner }}"}
    sweep = moorage.wait(moorage.submit('printf "%s\\n" "$A" "$B" "$C"', env=env, matrix={"v": ["$"]}))
    (member,) = moorage.client.queue.members(sweep.name)
    literal = "${{ secrets.inner }}"
    assert moorage.output(member).splitlines() == [f"{literal} $$x ${{{{ matrix.v }}}}", literal, literal]


def test_an_agent_gets_secrets_only_for_an_attempt_that_it_is_about_to_start(moorage):
    moorage.client.secrets.set("guarded", "value")
    keys = {"env": {"A": "${{ secrets.guarded }}"}, "stop_signal": "SIGKILL"}
    started, unplaced = (
        moorage.submit("sleep 600", **keys),
        moorage.submit("true", schedule={"cron": "0 0 1 1 *"}, **keys),
    )
    until(lambda: moorage.status(started) == "running")
    token = json.loads((moorage.home / "run/agent.json").read_text())["token"]
    with grpc.insecure_channel(moorage.address) as channel:
        for attempt_id in (attempt_of(started).id, attempt_of(unplaced).id, "unknown"):
            with pytest.raises(grpc.RpcError, match="No attempt of that id is about to start"):
                JobAgentServiceStub(with_token(channel, token)).ReadSecrets(ReadSecretsRequest(attempt_id=attempt_id))
