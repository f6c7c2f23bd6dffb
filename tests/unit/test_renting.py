"""The pure decisions of renting: terms, a machine's fate, and who orders."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.api.common.v1.limit_pb2 import Limit
from moorage.api.instances.v1.fleets_pb2 import Allocation, Hardware, Instance
from moorage.api.instances.v1.renting_pb2 import Nodes, Order, OrderSpec, Rental
from moorage.api.instances.v1.spec_pb2 import FleetSpec, Renting
from moorage.api.instances.v1.states_pb2 import Contact, InstanceStatus
from moorage.api.jobs.v1.internal_pb2 import Shape
from moorage.api.volumes.v1.volumes_pb2 import Volume
from moorage.config.resources import Resources
from moorage.config.to_parts import resources_message
from moorage.wire.renting import NEVER, Clash, overlap
from moorage_clouds.contract import Cause, Machine, State
from moorage_clouds.deadlines import provisioning_deadline
from moorage_instances.renting import fate, terms
from moorage_instances.renting.fate import Standing, Step
from moorage_jobs import ordering, placement, verdicts
from moorage_jobs.estate import Estate
from moorage_jobs.ordering import Setback
from moorage_jobs.queue import Queue, Waiter
from moorage_jobs.volume_choice import Shelf

NOW = datetime(2030, 1, 1, tzinfo=UTC)
G5 = {"backend": "aws", "region": "us-east-1", "instance_type": "g5.xlarge", "arch": "x86", "cpus": 4, "memory": 16}
RENTAL = Rental(
    offer={**G5, "price": 1, "gpu": {"vendor": "nvidia", "name": "A10G", "count": 1, "memory": 24}},
    zone="us-east-1a",
    disk=100,
)


def resources(**keys):
    return resources_message(Resources.model_validate({key: str(value) for key, value in keys.items()}))


def filters(fleet, run, blocks=1, **order):
    spec = FleetSpec(blocks=blocks, renting=Renting(resources=resources(**fleet)))
    return terms.filters_for(OrderSpec(run="r", groups=[Nodes(count=1, resources=resources(**run))], **order), spec)


def test_a_machine_meets_both_its_fleet_and_its_run_and_defaults_fill_only_the_rest():
    (wanted,) = filters({"cpu": 1, "gpu": "A100,H100:2.."}, {"gpu": "h100:..4", "disk": "..50GB"})
    assert wanted.resources == resources(cpu="x86:1", memory="8GB..", gpu="h100:2..4", disk="50GB")


@pytest.mark.parametrize(
    ("fleet", "run", "key"),
    [
        ({"gpu": "H100"}, {"gpu": "L4"}, "gpu.names"),
        ({"gpu": 8}, {"gpu": 1}, "gpu.count"),
        ({"gpu": 0}, {"gpu": "L4"}, "gpu.count"),
    ],
)
def test_a_disagreement_names_its_key(fleet, run, key):
    assert filters(fleet, run) == f"and the run disagree on `{key}`"


def test_on_a_divided_machine_a_runs_upper_bound_limits_only_its_share():
    (wanted,) = filters({"gpu": 8}, {"gpu": 1}, blocks=8)
    assert (wanted.resources.gpu.count.min, wanted.blocks) == (8, 8)


RANGES = st.tuples(st.integers(1, 9), st.integers(0, 4)).map(lambda pair: range(pair[0], sum(pair) + 1))


@given(RANGES, RANGES)
def test_an_overlap_allows_exactly_what_both_do(first, second):
    try:
        both = overlap(*(resources(cpu=f"{each[0]}..{each[-1]}") for each in (first, second))).cpu.count
    except Clash:
        assert not {*first} & {*second}
    else:
        assert {*range(both.min, both.max + 1)} == {*first} & {*second}


@pytest.mark.parametrize(
    ("renting", "key"),
    [
        ({"resources": resources(gpu="a10g:24GB..", cpu="2..", disk="100GB..")}, ""),
        ({"resources": resources(gpu="H100")}, "resources"),
        ({"resources": resources(disk="200GB..")}, "resources"),
        ({"venue": {"max_price": 0.5}}, "max_price"),
        ({"venue": {"spot_policy": "SPOT_POLICY_SPOT"}}, "spot_policy"),
        ({"venue": {"regions": ["US-East-1"], "availability_zones": ["us-east-1b"]}}, "availability_zones"),
    ],
)
def test_a_new_spec_rules_a_machine_out_by_its_key(renting, key):
    assert terms.mismatch(Renting(**renting), RENTAL) == key


@pytest.mark.parametrize(
    ("fleet", "run", "limit"),
    [
        (Limit(), None, timedelta(days=3)),
        (Limit(), Limit(), timedelta(minutes=5)),
        (Limit(duration={"seconds": 3600}), Limit(), timedelta(hours=1)),
        (Limit(off=True), Limit(duration={}), timedelta()),
        (Limit(), Limit(off=True), NEVER),
    ],
)
def test_the_shorter_idle_duration_of_those_given_holds(fleet, run, limit):
    assert terms.idle_limit(Renting(idle_duration=fleet), Rental(idle_duration=run)) == limit


def test_deadlines_go_by_backend_and_type():
    kinds = (("aws", "m5.large"), ("aws", "P5.48xlarge"), ("aws", "g4dn.metal"), ("other", "p5.metal"))
    assert [provisioning_deadline(*kind).seconds // 60 for kind in kinds] == [10, 20, 25, 10]


MACHINES = st.none() | st.builds(Machine, id=st.just("i"), state=st.sampled_from(State), cause=st.sampled_from(Cause))


@given(st.builds(Standing), MACHINES)
def test_no_fate_buries_a_machine_that_may_exist_or_drops_a_result_that_can_be_had(standing, found):
    step = fate.next_step(standing, found)
    assert (step == Step.BURY) == (found.state == State.GONE if found else not standing.is_fresh)
    assert step != Step.TERMINATE or standing.is_doomed
    if found and found.state == State.STOPPED and found.cause != Cause.INTERRUPTED:
        assert (step == Step.WAKE) == (standing.owes and not (standing.is_doomed or standing.is_booting))


def host(name, *, busy=False, **facts):
    held = [Allocation(attempt_id="earlier", blocks=[0])] * busy
    facts = {"contact": Contact.reachable, "status": InstanceStatus.idle, "rental": RENTAL, **facts}
    hardware = Hardware(arch="x86", cpus=4, memory=15, disk=96)
    return Instance(
        id=name, name=name, project="main", backend="aws", blocks=1, hardware=hardware, allocations=held, **facts
    )


def plan(hosts, runs, orders=(), disks=(), renting=("main",), settling=(), **shape):
    queue, stored = Queue(), Shape(project="main", **{"may_rent": True, **shape}).SerializeToString()
    for number in range(runs):
        queue.add(Waiter(0, number, 0, (str(number),), stored, NOW, f"{number}/0"))
    market = placement.Market(
        NOW, {order.id: order for order in orders}, renting, Shelf(disks or (), is_known=disks is not None), settling
    )
    result = placement.plan(queue, Estate.of(hosts), (), market)
    result.placed = {claim.allocation.attempt_id: claim.instance_id for claim in result.claims}
    result.ordered = [waiter.order_id for waiter, *_ in result.to_order]
    return result


def test_a_line_places_one_order_at_a_time_behind_those_that_are_renting():
    result = plan([host("idle"), host("busy", busy=True)], 4, [Order(id="0/0", status="renting")])
    assert (result.placed, result.ordered) == ({"1": "idle"}, ["2/0"])


@pytest.mark.parametrize("keys", [{"renting": ()}, {"may_rent": False}])
def test_without_credentials_or_leave_a_run_queues(keys):
    result = plan([host("busy", busy=True)], 1, **keys)
    assert (result.ordered, result.hopeless) == ([], [])


def test_a_machine_that_is_kept_for_one_run_goes_to_no_other_and_fits_what_it_was_sold_as():
    ready = Order(id="1/0", status="ready", instance_ids=["kept"])
    kept = host("kept", order_id="1/0", rental=Rental(offer=G5, disk=100, idle_duration={}))
    result = plan([kept], 2, [ready], resources=resources(memory="16GB", disk="100GB"))
    assert (result.placed, result.ordered) == ({"1": "kept"}, ["0/0"])


def test_a_machine_that_lacks_what_it_was_rented_for_fails_the_order_and_a_stale_order_is_let_go():
    orders = [Order(id="0/0", status="ready", instance_ids=["kept"]), Order(id="stopped/0", status="renting")]
    result = plan([host("kept", order_id="0/0")], 1, orders, resources=resources(gpu="A10G"))
    assert [why for _, why in result.failed_orders] == [Setback("`kept` was rented for it, and has no GPU", 1)]
    assert result.spent_orders == ["stopped/0"]


def test_nothing_is_rented_in_place_of_a_host_that_is_about_to_be_free():
    result = plan([host("detaching", busy=True)], 2, settling={"detaching"})
    assert (result.placed, result.ordered) == ({}, ["1/0"])


def test_one_disk_goes_to_one_host_within_a_plan_and_only_in_its_zone():
    hosts = [host("far", rental=Rental(offer=G5, zone="us-east-1b")), host("near"), host("other")]
    result = plan(hosts, 2, disks=[disk("data")], volumes=[{"names": ["data"]}])
    assert (result.placed, result.ordered, result.hopeless) == ({"0": "near"}, [], [])


def disk(name, **facts):
    return Volume(
        id=name, name=name, project="main", status="active", zone="us-east-1a", spec={"backend": "aws"}, **facts
    )


@pytest.mark.parametrize("status", ["waiting", "renting", "ready"])
def test_an_order_is_withdrawn_when_another_run_has_taken_its_disk(status):
    taken = disk("data", uses=[{"instance_id": "elsewhere"}])
    order = Order(id="0/0", status=status, instance_ids=["kept"])
    result = plan([host("kept", order_id="0/0")], 1, [order], [taken], volumes=[{"names": ["data"]}])
    assert [setback for _, setback in result.failed_orders] == [Setback()]


def test_a_plan_names_the_alternative_that_it_chose():
    result = plan([host("one"), host("two")], 2, disks=[disk("a"), disk("b")], volumes=[{"names": ["a", "b"]}])
    assert result.volume_ids == {"0": ["a"], "1": ["b"]}


def test_until_the_volumes_are_known_no_run_that_mounts_one_is_judged():
    ready = Order(id="0/0", status="ready", instance_ids=["kept"])
    result = plan([host("kept", order_id="0/0")], 2, [ready], None, volumes=[{"names": ["data"]}])
    assert (result.placed, result.ordered, result.hopeless, result.failed_orders) == ({}, [], [], [])


def test_a_run_stops_ordering_after_two_machines_that_were_of_no_use():
    waits = [ordering.next_order_at(NOW, 500, wasted) - NOW for wasted in range(3)]
    assert waits[:2] == [timedelta(minutes=5)] * 2
    assert waits[2] > timedelta(days=365)


@pytest.mark.parametrize(("asked", "may_have_gpu"), [({}, False), ({"gpu": "0.."}, True), ({"gpu": "L4"}, True)])
def test_a_gpu_is_rented_only_where_one_is_mentioned(asked, may_have_gpu):
    order = OrderSpec(groups=[Nodes(count=1, resources=resources_message(Resources.model_validate(asked)))])
    (wanted,) = terms.filters_for(order, FleetSpec(blocks=1, renting=Renting()))
    assert wanted.resources.gpu.count.HasField("max") != may_have_gpu


def test_a_refusal_leads_with_why_nothing_was_rented_and_leaves_out_what_is_leaving():
    leaving = host("tried")
    leaving.status = InstanceStatus.terminating
    why = verdicts.refusal(Shape(project="main"), Estate.of([leaving]), "it is sold out", rents=True)
    assert why == "No machine can be had: it is sold out"
