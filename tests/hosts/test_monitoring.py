"""Fake GPUs under a `utilization_policy`, in a cost report, and before a real Prometheus."""

import csv
import json
import math
import re
import time
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

import pytest
import yaml

from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.jobs.v1.states_pb2 import AttemptReason, AttemptStatus, RunStatus
from moorage.api.ledger.v1.events_pb2 import EventFilter
from moorage.wire.times import as_datetime
from tests.hosts.test_gpus import A100
from tests.support.installation import attempt_of
from tests.support.lab import Lab
from tests.support.machines import SERVER
from tests.support.needs import program
from tests.support.serving import Served
from tests.support.waiting import until

pytestmark = [pytest.mark.lab, pytest.mark.xdist_group("monitoring")]

MONITORING = Path(__file__).parents[2] / "monitoring"
WINDOW = timedelta(seconds=4)
AWKWARD = 'a "quoted" C:\\name\nand {a="line"} 1'
EXPORTER = f"""
# HELP DCGM_FI_DEV_GPU_TEMP GPU temperature (in C).
# TYPE DCGM_FI_DEV_GPU_TEMP gauge
DCGM_FI_DEV_GPU_TEMP{{gpu="0",UUID="GPU-fake-0",modelName={json.dumps(AWKWARD)},dstack_user_name="forged"}} 61
DCGM_FI_DEV_GPU_TEMP{{gpu="7",UUID="GPU-fake-7"}} 30
# HELP DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION Energy since boot (in mJ).
# TYPE DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION counter
DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{{gpu="0",UUID="GPU-fake-0"}} 123456
moorage_up{{UUID="GPU-fake-0"}} 0
"""


@pytest.fixture(scope="module")
def _gpus():
    lab = Lab(sample_interval=0.5)
    try:
        (lab.shared / "metrics").write_text(EXPORTER)
        machine = lab.machine(setup="busybox httpd -p 127.0.0.1:9400 -h /mnt")
        machine.file("/etc/fake-gpus").write_text(A100 * 8)
        lab.up().fleet(machine, blocks="auto", env=lab.fake_nvml(), price=3600)
        yield lab
    finally:
        lab.close()


@pytest.fixture
def gpus(_gpus):
    """One host with eight GPUs, at a dollar a second."""
    yield _gpus
    _gpus.machines[0].mend()
    _gpus.await_contact("lab-0", "reachable")
    _gpus.clear()


def set_use(lab, *percents):
    draft = lab.machines[0].file("/etc/draft")
    draft.write_text("\n".join(map(str, percents)))
    draft.rename(draft.with_name("fake-gpu-use"))


def start(lab, gpus=1, **keys):
    policy = {"min_gpu_utilization": 10, "time_window": WINDOW}
    resources = {"gpu": {"count": {"min": gpus, "max": gpus}}}
    run = lab.client.apply(
        RunSpec(commands=["echo on", "sleep 1000"], resources=resources, utilization_policy=policy, **keys)
    )
    lab.await_output(run, "on")
    return run


def await_samples(lab, run, span):
    def covered():
        points = lab.client.metrics.get(run.id).points
        return points and as_datetime(points[-1].time) - as_datetime(points[0].time) > span

    until(covered, f"samples of {span}")


def test_the_policy_ends_a_job_with_one_idle_gpu_and_spares_a_busy_and_a_new_one(gpus):
    set_use(gpus, 10, 0, 90, 3)
    busy = start(gpus)
    new = gpus.submit(
        "echo on",
        "sleep 1000",
        resources={"gpu": 1},
        utilization_policy={"min_gpu_utilization": 10, "time_window": "5m"},
    )
    gpus.await_output(new, "on")
    half_idle, without_gpu = start(gpus, 2, retry={}), start(gpus, 0)

    ended = gpus.wait(half_idle)

    attempt = attempt_of(ended)
    assert (ended.status, attempt.status, attempt.number) == (RunStatus.failed, AttemptStatus.terminated, 1)
    assert attempt.termination_reason == AttemptReason.terminated_due_to_utilization_policy
    assert "GPU 1 stayed below 10% for 4s, with at most 3% in" in ended.status_message
    await_samples(gpus, busy, WINDOW * 2)
    assert [gpus.status(run) for run in (busy, new, without_gpu)] == ["running"] * 3
    table = gpus.cli("metrics", half_idle.name).out
    assert ("90%" in table, "20 GB" in table, "80 GB" in table, "GPU 1" in table) == (True,) * 4
    assert gpus.client.metrics.get(half_idle.id).gpu_memory_total_bytes == 160 << 30


def test_the_policy_spares_a_job_whose_host_is_cut_off_and_its_samples_come_late(gpus):
    set_use(gpus, 90)
    run = start(gpus)
    await_samples(gpus, run, timedelta())
    set_use(gpus, 0)
    until(lambda: not gpus.client.metrics.get(run.id).points[-1].gpus[0].util_percent)

    gpus.machines[0].cut()
    set_use(gpus, 90)
    cut_at = datetime.now(UTC)
    time.sleep(WINDOW.total_seconds() * 2)

    assert gpus.status(run) == "running"
    gpus.machines[0].mend()
    late = until(lambda: gpus.client.metrics.get(run.id, since=cut_at + WINDOW / 2).points[3:], "the late samples")
    assert {point.gpus[0].util_percent for point in late} == {90}
    assert all(earlier.cpu_time_seconds <= later.cpu_time_seconds for earlier, later in pairwise(late))
    assert gpus.status(run) == "running"


def test_runs_and_idle_time_share_what_the_fleet_costs(gpus):
    set_use(gpus, 90, 0)
    since = datetime.now(UTC)
    run = gpus.submit("sleep 1000", resources={"gpu": 2}, max_duration=4)
    attempt = attempt_of(gpus.wait(run))
    until_ = datetime.now(UTC)
    ending = EventFilter(targets=[f"job/{attempt.id}"])
    until(lambda: "terminated" in [event.status for event in gpus.client.ledger.events(ending)], "the ledger's news")

    def lines():
        report = gpus.client.ledger.costs(["run"], since=since, until=until_)
        own = {line.run: line for line in report.lines}
        return run.name in own and own[run.name].idle_gpu_hours and (own, report.total)

    own, total = until(lines, "the run's idle time")
    seconds, line = (until_ - since).total_seconds(), own[run.name]
    assert (total.cost, total.gpu_hours * 3600) == pytest.approx((seconds, seconds * 8), rel=1e-4)
    assert line.cost + own[""].cost == pytest.approx(total.cost)
    assert line.cost >= 1
    assert line.gpu_hours * 3600 == pytest.approx(line.cost * 8, rel=1e-4)
    assert line.idle_gpu_hours <= line.gpu_hours / 2
    assert f"${line.cost:.2f}" in gpus.cli("ps", "-n", 1).out
    rows = list(csv.DictReader(gpus.cli("cost", "--by", "fleet,backend", "--csv").out.splitlines()))
    assert {(row["kind"], row["fleet"], row["backend"]) for row in rows} == {
        ("runs", "lab", "remote"),
        ("idle", "lab", "remote"),
    }
    assert "(idle)" in gpus.cli("cost", "--by", "user").out


@pytest.mark.prometheus
def test_prometheus_scrapes_it_and_every_query_of_the_dashboard_has_data(gpus):
    set_use(gpus, 90)
    run, web = start(gpus), Served(gpus, resources={"gpu": 0}).apply().ready()
    scraping = {
        "job_name": "moorage",
        "scheme": "https",
        "authorization": {"credentials": gpus.token},
        "tls_config": {"ca_file": str(gpus.home / "keys/ca.crt")},
        "static_configs": [{"targets": [f"{SERVER}:{gpus.port}"]}],
    }
    settings = {
        "global": {"scrape_interval": "2s"},
        "scrape_configs": [scraping],
        "rule_files": [str(MONITORING / "alerts.yml")],
    }
    config = gpus.write("prometheus.yml", yaml.safe_dump(settings))
    assert "12 rules found" in gpus.run(program("promtool"), "check", "config", config).out

    def ask(path, *words):
        done = gpus.run("curl", "-sG", f"http://127.0.0.1:9090/api/v1/{path}", *words, code=None)
        return json.loads(done.out)["data"] if done.out.startswith('{"status":"success"') else {}

    def query(text):
        found = ask("query", "--data-urlencode", f"query={text}").get("result", [])
        return [each["metric"] for each in found if not math.isnan(float(each["value"][1]))]

    places = f"--config.file={config}", f"--storage.tsdb.path={gpus.folder}/tsdb", "--web.listen-address=127.0.0.1:9090"
    with gpus.background(program("prometheus"), *places, "--log.level=error"):
        (relayed,) = until(lambda: query("DCGM_FI_DEV_GPU_TEMP"), "a scrape")
        assert (relayed["modelName"], relayed["dstack_run_name"], relayed["dstack_user_name"]) == (
            AWKWARD,
            run.name,
            "admin",
        )
        gpus.finish("true", resources={"gpu": 0})
        web.fetch(count=3)
        panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
        for target in (target for panel in panels for target in panel.get("targets", ())):
            text = target["expr"].replace("$project", ".+").replace("$__rate_interval", "2m")
            until(lambda text=text: query(text), text)
        assert ask("metadata")["DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION"][0]["type"] == "counter"
        assert query("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION == 123456")
        assert not query("moorage_up == 0")
        names = set(ask("label/__name__/values"))
    assert set(re.findall(r"(?:moorage|dstack_job)_\w+(?=[{\[ )])", _expressions())) <= names


def _expressions():
    (group,) = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"]
    return " ".join(rule["expr"] for rule in group["rules"])


def test_a_run_waits_for_a_quota_of_gpus_and_ends_at_its_max_cost(gpus):
    gpus.client.limits.set("admin", gpus=3)
    try:
        holder = gpus.submit("sleep 600", resources={"gpu": 2})
        waiter = gpus.submit("sleep 600", resources={"gpu": 2}, max_cost=0.25)
        until(lambda: gpus.status(holder) == "running")
        assert "is 3 GPUs, with 2 in use, and the run needs 2" in gpus.cli("why", waiter.name).out
    finally:
        gpus.client.limits.delete("admin")
    assert gpus.wait(waiter).status_message == "Stopped at its `max_cost` of $0.2500"
