from hypothesis import given
from hypothesis import strategies as st

from moorage.api.instances.v1.states_pb2 import Contact, InstanceStatus
from moorage.api.jobs.v1.internal_pb2 import Shape
from moorage_jobs import verdicts
from moorage_jobs.estate import Estate
from tests.support.playground import host

ONE_GPU = Shape(project="main", resources={"gpu": {"count": {"min": 1, "max": 1}}})


def report(name, taken=(), gpus=2, **facts):
    instance = host(name, gpus)
    instance.MergeFrom(type(instance)(**{"status": InstanceStatus.busy if taken else InstanceStatus.idle, **facts}))
    for block in taken:
        instance.allocations.add(attempt_id=f"{name}:{block}", blocks=[block], gpu_ids=[f"{name}-{block}"])
    return instance


REPORTS = st.builds(
    report,
    st.sampled_from("abc"),
    st.sets(st.integers(0, 1)),
    st.sampled_from([2, 4]),
    drained=st.booleans(),
    contact=st.sampled_from([Contact.reachable, Contact.lost]),
    status=st.sampled_from([InstanceStatus.idle, InstanceStatus.busy, InstanceStatus.terminated]),
)


def seen_in(estate):
    told = verdicts.summary(ONE_GPU, estate), list(verdicts.candidates(ONE_GPU, estate))
    return estate.holders, estate.vacancies, estate.forsaken, estate.roster.hosts, told


@given(st.lists(REPORTS, max_size=12))
def test_following_changes_gives_what_a_fresh_look_gives_and_alters_no_earlier_estate(reports):
    estates, expected, latest = [Estate()], [seen_in(Estate())], {}
    for each in reports:
        latest[each.id] = each
        estates.append(estates[-1].after([each]))
        expected.append(seen_in(Estate.of(latest.values())))
        assert seen_in(estates[-1]) == expected[-1]
    assert list(map(seen_in, estates)) == expected


def test_a_job_that_comes_or_goes_has_no_host_judged_again():
    idle = Estate.of([report("a"), report("b")])
    busy = idle.after([report("a", taken=[0], revision=7)])
    assert busy.roster.survey(ONE_GPU) is idle.roster.survey(ONE_GPU)
    assert busy.vacancies == {"a": [1], "b": [0, 1]}


def test_a_waiting_run_is_told_of_five_hosts_and_how_many_more_there_are():
    full = Estate.of([report(name, taken=[0, 1]) for name in "gfedcba"])
    message = verdicts.summary(ONE_GPU, full)
    assert message.startswith("Waiting for a host: `a` has 0 of 2 blocks free")
    assert message.endswith("`e` has 0 of 2 blocks free, and the run needs 1 with 1 GPU; and 2 more hosts")


def test_an_outsize_shape_is_judged_and_not_kept():
    roster = Estate.of([report("a")]).roster
    long = Shape(project="main", fleets=["lab", *(f"fleet-{number}" for number in range(1000))])
    wide = Shape(project="main", groups=[{"nodes": 1}] * 100)
    assert [roster.survey(shape).fits_ever for shape in (long, wide)] == [True, False]
    assert [roster.survey(shape) is roster.survey(shape) for shape in (long, wide)] == [False, False]
