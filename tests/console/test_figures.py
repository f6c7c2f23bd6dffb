from datetime import UTC, datetime, timedelta

from moorage.api.jobs.v1.runs_pb2 import StatusChange
from moorage.api.metrics.v1.metrics_pb2 import JobMetrics
from moorage.wire.times import timestamp
from moorage_console import charts, timeline
from moorage_proxy.stats import Stats

START = datetime(2026, 5, 1, tzinfo=UTC)


def test_a_timeline_has_one_phase_for_each_stretch_of_a_status_and_fills_its_width():
    moves = [(0, "submitted"), (0, "running"), (30, "running"), (90, "done")]
    history = [StatusChange(time=timestamp(START + timedelta(seconds=at)), status=status) for at, status in moves]
    phases = timeline.phases_of(history, START + timedelta(days=1))
    assert [phase.length for phase in phases] == [timedelta(), timedelta(seconds=90), None]
    assert min(phase.width for phase in phases) > 1
    assert round(phases[-1].left + phases[-1].width) == 100


def test_a_long_chart_keeps_its_peaks_of_memory_and_its_gaps():
    metrics = JobMetrics(gpu_count=1)
    for second in range(10_000):
        point = metrics.points.add(time={"seconds": second}, memory_working_set_bytes=9 if second == 777 else 1)
        if second > 5000:
            point.gpus.add(util_percent=100 * (second % 2))
    use, _, _, memory = charts.of_job(metrics)
    assert len(use.times) <= charts.MAX_POINTS
    assert (use.series["GPU 0"][0], use.series["GPU 0"][-1]) == (None, 50)
    assert max(memory.series["Working set"]) == 9


def test_traffic_is_drawn_from_whole_spans():
    stats = Stats()
    for now, requests in ((700, 5), (991, 10), (994, 5), (1001, 99)):
        stats.count("web", now, requests=requests)
    rates, *_ = charts.of_traffic(stats.history("web", 1002))
    assert rates.series["Requests"] == [1, *[0] * 57, 3, 0]
    assert rates.times[1] - rates.times[0] == 5
