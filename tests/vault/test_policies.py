from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.config.loading import Choices, load
from moorage.errors import FailedPrecondition, NotFound
from moorage.policies import FleetSpec, GatewaySpec, RunSpec, VolumeSpec
from moorage_chassis.policies.vetting import Policies
from tests.support import house_rules
from tests.support.installation import is_alive, wait_for_file
from tests.support.serving import Served
from tests.support.waiting import until

HOUR = timedelta(hours=1)
ONCE = "admin@main;"
YEARLY = {"cron": "0 0 1 1 *"}


def refused(message="The policy `house` refuses this: Not today, admin."):
    return pytest.raises(FailedPrecondition, match=message)


def task(name="", **keys):
    return RunSpec(name=name, commands=["true"], **keys)


def test_the_plan_shows_what_a_policy_changed_and_the_same_file_is_unchanged(moorage):
    file = moorage.task("echo $TRAIL", "sleep 600", name="train", max_duration="1d", stop_signal="SIGKILL")
    shown = " ".join(moorage.cli("apply", "-y", "-d", "-f", file).err.split())
    assert f"house env.TRAIL {ONCE} house max_duration 86400s 7200s" in shown
    run = moorage.client.get("train")
    moorage.await_output(run, f"{ONCE}\n")
    plan = moorage.client.plan(load(file)[0])
    assert (plan.unchanged, plan.effective_spec) == (True, run.spec)
    assert "nothing has changed" in moorage.cli("apply", "-y", "-d", "-f", file, code=1).err
    note = "The policy `house` changed `env`, `max_duration`"
    until(lambda: note in [event.message for event in moorage.client.ledger.events()])


def test_a_refusal_stores_nothing_and_a_repeated_request_keeps_its_answer(moorage):
    client = moorage.client
    first = client.apply(task("twice"), request_id="twice")
    pair = client.queue.apply_pipeline([task("one"), task("two", depends_on=[{"run": "one"}])], request_id="pair")
    assert [run.spec.env["TRAIL"] for run in (first, *pair)] == [ONCE] * 3
    with refused():
        client.queue.apply_pipeline([task("innocent"), task("unlucky", priority=13)])
    with pytest.raises(NotFound):
        client.get("innocent")
    (moorage.rules / "closed").touch()
    for act in (client.plan, client.apply):
        with refused():
            act(task())
    assert client.apply(task("twice"), request_id="twice").id == first.id
    again = client.queue.apply_pipeline([task("one"), task("two", depends_on=[{"run": "one"}])], request_id="pair")
    assert [run.id for run in again] == [run.id for run in pair]


def test_a_sweep_and_its_rerun_each_meet_the_policies_once(moorage):
    sweep = moorage.wait(moorage.submit("echo $TRAIL", "exit ${{ matrix.index }}", array=2))
    (moorage.rules / "closed").touch()
    with refused():
        moorage.client.queue.rerun(sweep.name)
    (moorage.rules / "closed").rename(moorage.rules / "strict")
    rerun = moorage.wait(moorage.client.queue.rerun(sweep.name))
    members = [member for each in (sweep, rerun) for member in moorage.client.queue.members(each.id)]
    assert [moorage.output(member) for member in members] == [f"{ONCE}\n"] * 3
    assert [member.spec.max_duration.ToTimedelta() for member in members] == [2 * HOUR, 2 * HOUR, HOUR]


def test_a_change_to_a_live_run_is_bound_by_the_policies_and_changes_no_more_than_it_causes(moorage):
    run, change = moorage.submit("true", schedule=YEARLY, priority=10), moorage.client.queue.change
    assert (run.spec.priority, run.spec.env["TRAIL"]) == (11, ONCE)
    assert "now has `max_duration: 2h`" in moorage.cli("update", run.name, "--max-duration", "off").err
    (moorage.rules / "strict").touch()
    spec = change(run.name, priority=60).spec
    assert (spec.priority, spec.max_cost, spec.max_duration.ToTimedelta()) == (61, 5, 2 * HOUR)
    spec = change(run.name, max_cost="off", max_duration=HOUR / 2).spec
    assert (spec.priority, spec.max_cost, spec.max_duration.ToTimedelta(), spec.env["TRAIL"]) == (61, 5, HOUR / 2, ONCE)
    with refused():
        change(run.name, priority=13)
    with refused("would also change `preemptible`"):
        change(run.name, priority=95)
    assert moorage.client.get(run.id).spec == spec


def test_a_change_to_a_sweep_is_judged_again_for_a_member_that_differs(moorage):
    sweep, change = moorage.submit("sleep 600", array=2, stop_signal="SIGKILL"), moorage.client.queue.change
    assert change(f"{sweep.name}.1", priority=60).spec.max_cost == 5
    change(sweep.name, max_cost=100)
    members = moorage.client.queue.members(sweep.name)
    assert [(each.spec.priority, each.spec.max_cost) for each in members] == [(0, 100), (61, 5)]


def test_a_dev_environment_cannot_shed_its_limit(moorage):
    run = moorage.client.apply(moorage.dev_environment(inactivity_duration="1h", schedule=YEARLY))
    updated = moorage.client.update(run.name, inactivity_duration=None)
    assert updated.spec.dev_environment.inactivity_duration.ToTimedelta() == 2 * HOUR


def test_a_services_update_and_its_roll_back_each_meet_the_policies_once(moorage):
    asleep = {"replicas": "0..1", "scaling": {"metric": "rps", "target": 1}, "files": []}
    served = Served(moorage, priority=1, **asleep).apply()
    assert served.apply().run.deployment.version == 1
    plan = moorage.client.plan(load(served.file(priority=5))[0])
    assert [(each.field, each.before, each.after) for each in plan.changes] == [("priority", "2", "6")]
    assert served.apply().run.spec.priority == 6
    (moorage.rules / "closed").touch()
    with refused():
        moorage.client.services.roll_back(served.name)
    (moorage.rules / "closed").unlink()
    run = moorage.client.services.roll_back(served.name)
    assert (run.deployment.version, run.spec.priority, run.spec.env["TRAIL"]) == (3, 2, ONCE)


def test_fleets_volumes_and_gateways_meet_the_policies_once(moorage):
    client, documents = moorage.client, ["type: fleet\nname: lab", "type: gateway\ndomain: ml\ncertificate: null"]
    file = moorage.write("all.yml", "\n---\n".join([*documents, "type: volume\nname: data\nbackend: local"]))
    shown = " ".join(moorage.cli("apply", "-y", "-d", "-f", file).err.split())
    for line in ("rules.forbid_privileged true", "domain ml ml.corp.example", "auto_cleanup_duration 3600s"):
        assert f"house {line}" in shown
    assert client.fleets.get("lab").spec.rules.forbid_privileged
    assert client.volumes.apply(load(file)[2]).spec.auto_cleanup_duration.ToTimedelta() == HOUR
    assert client.gateways.apply(client.gateways.get("default").spec).spec.domain == "ml.corp.example"
    (moorage.rules / "closed").touch()
    specs = {"fleets": FleetSpec(), "volumes": VolumeSpec(backend="local"), "gateways": GatewaySpec(domain="other")}
    for kind, spec in specs.items():
        for act in (getattr(client, kind).plan, getattr(client, kind).apply):
            with refused(f"No {kind} today."):
                act(spec)


def test_a_policy_sees_no_secret_and_may_add_some(moorage):
    file = moorage.task('[ "$TOKEN" = from-the-shell ]', env=["TOKEN", "MOOD=pry"])
    (spec,) = load(file, Choices(variables={"TOKEN": "from-the-shell"}))
    assert moorage.wait(moorage.client.apply(spec)).status == RunStatus.done
    spec.MergeFrom(RunSpec(image="private", registry_auth={"username": "from-a", "password": "from-b"}))
    plan = moorage.client.plan(spec)
    assert plan.effective_spec.env["SEEN"].count("(secret ") == 3
    assert "from-" not in str(plan).replace("= from-the-shell ]", "")
    formats = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    key = Ed25519PrivateKey.generate().private_bytes(*formats)
    host = {"login": {"hostname": "127.0.0.1", "user": "ada", "private_key": key}}
    fleet = moorage.client.fleets.plan(FleetSpec(hosts=[host], secret_env={"A": "b"})).effective_spec
    assert (fleet.env["SEEN"], fleet.hosts[0].login.private_key) == ("(secret 2) (secret 1)", "")

    injected = RunSpec(commands=["echo $LICENCE $INJECTED"], env={"MOOD": "inject"})
    with refused("has no secret `injected`"):
        moorage.client.apply(injected)
    moorage.client.secrets.set("injected", "from-the-project")
    assert "from-the" not in str(moorage.client.plan(injected))
    assert moorage.output(moorage.wait(moorage.client.apply(injected))) == "from-the-policy from-the-project\n"


@pytest.mark.parametrize(
    ("mood", "message"),
    [
        ("crash", "failed with KeyError, whose details are in the server's log"),
        ("exit", "ended its process"),
        ("copy", "failed with TypeError"),
        ("invalid", r"made the spec invalid \(spec.priority: must be from 0 to 100\)"),
        ("nul", "made the spec invalid .*NUL"),
        ("rename", "made the spec invalid .*cannot change `name`"),
    ],
)
def test_a_faulty_policy_refuses_that_request_and_no_other(moorage, mood, message):
    with refused(f"The policy `moody` {message}"):
        moorage.client.apply(task(env={"MOOD": mood}))
    assert moorage.client.plan(task()).effective_spec.env["TRAIL"] == ONCE
    assert mood != "crash" or "a detail for the admin" in (moorage.home / "logs/server.log").read_text()


def test_a_policy_that_hangs_is_killed_and_holds_up_nothing(moorage, tmp_path):
    running = moorage.submit(wait_for_file(tmp_path / "go"))
    with ThreadPoolExecutor() as threads:
        stuck = threads.submit(moorage.client.apply, task(env={"MOOD": "hang"}))
        pid = int(until(lambda: (mark := moorage.rules / "hanging").exists() and mark.read_text()))
        (tmp_path / "go").touch()
        assert moorage.client.plan(task()).effective_spec.env["TRAIL"] == ONCE
        assert moorage.wait(running).status == RunStatus.done
        with refused("The policy `moody` gave no answer in 3s"):
            stuck.result()
    assert not is_alive(pid)


def test_an_unknown_policy_stops_the_start(plain, tmp_path):
    plain.environment |= house_rules.install(tmp_path / "site")
    plain.configure(plugins=["house", "hose"])
    error = plain.cli("up", "--detach", code=1).err
    assert "`plugins` names `hose`" in error
    assert "Installed: `absent`, `house`, `misspelt`, `moody`." in error


@pytest.mark.parametrize(
    ("name", "cause"), [("absent", "no attribute 'Absent'"), ("misspelt", "`on_runs` would never")]
)
async def test_so_does_one_that_cannot_be_loaded(tmp_path, monkeypatch, name, cause):
    monkeypatch.setenv("PYTHONPATH", house_rules.install(tmp_path)["PYTHONPATH"])
    monkeypatch.syspath_prepend(tmp_path)
    with refused(f"The policy `{name}` cannot be loaded: .*{cause}"):
        async with Policies([name], 1).running():
            pass
