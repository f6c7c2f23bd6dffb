import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st
from prometheus_client.parser import text_string_to_metric_families

from moorage.api.jobs.v1.internal_pb2 import PlacedJob
from moorage.api.jobs.v1.spec_pb2 import UtilizationPolicy
from moorage.api.metrics.v1.agent_pb2 import Frame, Relay, Sample
from moorage.cli.cost import as_text_cell
from moorage.cli.metrics import sparkline
from moorage_agent.gpus import amd
from moorage_agent.sampling import cgroups, trees
from moorage_metrics import utilization
from moorage_metrics.exporting import job_series
from moorage_metrics.exporting.exposition import written
from moorage_metrics.policy import Policy
from tests.support.needs import program

NOW = datetime(2030, 1, 1, tzinfo=UTC)
POLICY = Policy(timedelta(seconds=10), timedelta(hours=1), timedelta(days=7))
RULE = UtilizationPolicy(min_gpu_utilization=10, time_window=timedelta(minutes=5))
WINDOW = range(0, 310, 10)


def judge(use_by_age, now=NOW):
    samples = [
        (
            NOW - timedelta(seconds=age),
            Sample(gpus=[{"number": number, "util_percent": percent} for number, percent in enumerate(use)]),
        )
        for age, use in sorted(use_by_age.items())
    ]
    return utilization.judge([each for each in samples if each[0] <= now], 2, RULE, POLICY, now)


def test_one_gpu_that_is_idle_for_the_whole_window_is_enough():
    assert (
        "GPU 1 stayed below 10% for 5m, with at most 9% in 31 samples" in judge(dict.fromkeys(WINDOW, (99, 9))).message
    )


def test_a_gpu_that_has_fallen_off_does_not_protect_the_idle_one_beside_it():
    assert "GPU 0 stayed below" in judge(dict.fromkeys(WINDOW, (0,))).message


@pytest.mark.parametrize(
    "use_by_age",
    [
        pytest.param(dict.fromkeys(WINDOW, (10, 10)), id="at the minimum"),
        pytest.param({**dict.fromkeys(WINDOW, (0, 0)), 100: (50, 0), 200: (0, 50)}, id="each busy once"),
        pytest.param(dict.fromkeys(WINDOW[:-1], (0, 0)), id="new"),
        pytest.param(dict.fromkeys((*range(0, 100, 10), *range(130, 400, 10)), (0, 0)), id="a gap"),
        pytest.param(dict.fromkeys(range(40, 600, 10), (0, 0)), id="cut off"),
        pytest.param(dict.fromkeys(range(0, 330, 30), (0, 0)), id="too few"),
        pytest.param({**dict.fromkeys(WINDOW, (0, 0)), 100: ()}, id="no GPU answers"),
        pytest.param(dict.fromkeys(WINDOW, (None, None)), id="unknown"),
        pytest.param({}, id="none"),
    ],
)
def test_anything_less_gives_no_verdict(use_by_age):
    assert judge(use_by_age) > NOW


@given(st.sets(st.integers(0, 80), max_size=4), st.sets(st.integers(0, 80), max_size=4), st.integers(0, 80))
def test_no_verdict_falls_due_before_the_time_that_is_given_for_the_next_look(first_busy, second_busy, looked):
    use = {tick * 10: (50 * (tick in first_busy), 50 * (tick in second_busy)) for tick in range(81)}
    due = judge(use, NOW - timedelta(seconds=looked * 10))
    for now in (NOW - timedelta(seconds=tick * 10) for tick in range(looked)) if isinstance(due, datetime) else ():
        assert now >= due or isinstance(judge(use, now), datetime)


def scrape_of(text):
    jobs = {
        "job": PlacedJob(
            attempt_id="job", user=text, placement={"instance_id": "host", "gpu_name": text, "gpu_ids": ["a"]}
        )
    }
    labels = dict(zip(jobs, written(map(job_series.labels_of, jobs.values())), strict=True))
    frames = {"host": Frame(samples=[{"attempt_id": "job", "gpus": [{"util_percent": 93}]}])}
    own = [
        {"attempt_id": "job", "labels": {"model": text, **more}} for more in ({}, {"not a name": "x"}, {"empty": ""})
    ]
    families = [
        {"name": name, "type": text, "help": f"So {text}.", "values": {0: 1, 1: 1, 2: 1, 9: 1}}
        for name in ("DCGM_X", "DCGM_{")
    ]
    relays = dict.fromkeys(("host", "stranger"), Relay(labels=own, families=families))
    found = *job_series.sampled(jobs, labels, frames, NOW), *job_series.relayed(jobs, labels, relays)
    return b"".join(piece for family in found for piece in family.pieces()).decode()


@given(st.text('a"\\\n{},= #é', min_size=1))
def test_any_text_in_a_label_comes_back_as_it_was(text):
    samples = [sample for family in text_string_to_metric_families(scrape_of(text)) for sample in family.samples]
    assert {(sample.labels["dstack_user_name"], sample.labels["dstack_gpu"]) for sample in samples} == {(text, text)}
    assert [sample.labels["model"] for sample in samples if sample.name.startswith("DCGM")] == [text]


@pytest.mark.prometheus
def test_promtool_parses_the_series_of_a_job_and_objects_only_to_dstacks_names():
    text = scrape_of('a "b" \\ c\nd')
    done = subprocess.run(
        [program("promtool"), "check", "metrics"], input=text, text=True, capture_output=True, check=False
    )
    assert {line.split()[0] for line in done.stderr.splitlines()} == {"dstack_job_cpu_count", "dstack_job_gpu_count"}
    ratio = next(each for each in text_string_to_metric_families(text) if each.name == "dstack_job_gpu_usage_ratio")
    keys = "project_name user_name run_name run_id job_name job_id job_num replica_num run_type backend gpu gpu_num"
    assert (set(ratio.samples[0].labels), ratio.samples[0].value) == ({f"dstack_{key}" for key in keys.split()}, 0.93)


def test_a_container_is_read_from_cgroup_v2_with_the_groups_below_it(tmp_path):
    folder = tmp_path / "system.slice/docker-abc123.scope"
    folder.mkdir(parents=True)
    (folder / "cpu.stat").write_text("usage_usec 2500000\nuser_usec 2000000\n")
    (folder / "memory.current").write_text("1000\n")
    (folder / "memory.stat").write_text("anon 600\nactive_file 100\ninactive_file 300\n")
    assert cgroups.usage_of("0::/system.slice/docker-abc123.scope/init\n", "abc123", tmp_path) == (2.5, 1000, 700)
    with pytest.raises(LookupError):
        cgroups.usage_of("0::/user.slice\n", "abc123", tmp_path)


@pytest.mark.parametrize("handler", ["SIG_DFL", "SIG_IGN"])
def test_the_time_of_workers_that_come_and_go_counts_once_whether_or_not_they_are_reaped(handler):
    program = f"""if True:
        import os, signal, sys, time
        signal.signal(signal.SIGCHLD, signal.{handler})
        for _ in sys.stdin:
            if not os.fork():
                while time.process_time() < 0.3: pass
                print(flush=True), input(), os._exit(0)
            try: os.wait()
            except ChildProcessError: pass
            print(flush=True)
    """
    tree, pipe = trees.Tree(), subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", program], stdin=pipe, stdout=pipe, bufsize=0) as keeper:
        for _ in range(6):  # each worker is read once at the end of its work, and once it is gone
            keeper.stdin.write(b"\n")
            keeper.stdout.readline()
            usage = tree.usage([keeper.pid], trees.children_by_parent())
    assert usage.cpu_seconds == pytest.approx(0.9, abs=0.15)


def test_amds_gpus_are_read_from_their_drivers_files(tmp_path, monkeypatch):
    monkeypatch.setattr(amd, "PCI_DEVICES", tmp_path)
    driver, folder = amd.Amd(), tmp_path / "0000:05:00.0"
    driver.order = [folder.name, "0000:06:00.0"]
    folder.mkdir()
    for name, value in (("gpu_busy_percent", 97), ("mem_info_vram_used", 5), ("mem_info_vram_total", 9)):
        (folder / name).write_text(f"{value}\n")
    ((address, usage),) = driver.usage(driver.order).items()
    assert (address, usage.util_percent, usage.memory_usage_bytes, usage.memory_total_bytes) == (folder.name, 97, 5, 9)


@pytest.mark.parametrize(
    ("text", "cell"),
    [
        ("train-1", "train-1"),
        ("=cmd|'/c calc'!A1", "'=cmd|'/c calc'!A1"),
        (" +1", "' +1"),
        ("@x;-2", "'@x;'-2"),
        ("\t=1\r\n=2", "\\t=1\\r\\n=2"),
    ],
)
def test_no_cell_of_a_csv_file_is_a_formula(text, cell):
    assert as_text_cell(text) == cell


def test_a_sparkline_is_drawn_to_scale_and_shows_a_gap():
    assert sparkline([(0, 0), (1, 50), (2, 100), (6, 100), (7, 15)], (0, 7), 8, 100) == "▁▅█   █▂"
