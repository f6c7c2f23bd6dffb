from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from moorage.api.instances.v1.fleets_pb2 import Allocation, Gpu, Hardware, Instance
from moorage.api.instances.v1.states_pb2 import Contact
from moorage.api.jobs.v1.internal_pb2 import Shape
from moorage.config.resources import Resources
from moorage.config.to_parts import resources_message
from moorage_jobs import placement
from moorage_jobs.estate import Estate
from moorage_jobs.queue import Queue, Waiter


def host(name="h", *, blocks=4, gpus=0, taken=(), **facts):
    cards = [Gpu(id=f"{name}-gpu{number}", vendor="nvidia", name="A100", memory=80) for number in range(gpus)]
    hardware = Hardware(arch="x86", cpus=16, memory=62, disk=500, gpus=cards)
    held = [Allocation(attempt_id="earlier", blocks=taken)] if taken else []
    facts = {"contact": Contact.reachable, "project": "main", **facts}
    return Instance(id=name, name=name, blocks=blocks, hardware=hardware, allocations=held, **facts)


def plan(hosts, *wishes):
    """The attempts are named by their places among the wishes."""
    queue = Queue()
    for number, wish in enumerate(wishes):
        resources = resources_message(Resources.model_validate({k: v for k, v in wish.items() if k != "priority"}))
        shape = Shape(project="main", resources=resources).SerializeToString(deterministic=True)
        queue.add(Waiter(-wish.get("priority", 0), number, 0, (str(number),), shape, datetime.now(UTC)))
    return placement.plan(queue, Estate.of(hosts))


def started(result):
    return [claim.allocation.attempt_id for claim in result.claims]


@pytest.mark.parametrize(
    ("wish", "blocks", "gpus"),
    [
        ({}, 1, 1),
        ({"cpu": "5.."}, 2, 2),
        ({"memory": "64GB"}, 4, 4),
        ({"gpu": "a100:80GB:2"}, 2, 2),
        ({"gpu": {"total_memory": "200GB.."}}, 3, 3),
        ({"gpu": "1", "cpu": "16"}, 4, 1),
        ({"gpu": "0"}, 1, 0),
    ],
)
def test_a_job_takes_the_fewest_blocks_that_meet_its_needs(wish, blocks, gpus):
    (claim,) = plan([host(gpus=4)], wish).claims
    assert (len(claim.allocation.blocks), len(claim.allocation.gpu_ids)) == (blocks, gpus)


@pytest.mark.parametrize(
    ("wish", "reason"),
    [
        ({"gpu": "H100"}, "has 2 x A100 with 80 GB, which is not the kind of GPU that the run needs"),
        ({"gpu": "3"}, "has 2 x A100 with 80 GB, and the run needs 3"),
        ({"cpu": "arm"}, "is x86, and the run needs arm"),
        ({"memory": "1TB.."}, "has 62 GB of memory, and the run needs 1 TB"),
        ({"disk": "600GB.."}, "has 500 GB of disk, and the run needs 600 GB"),
    ],
)
def test_what_can_never_fit_is_told_why(wish, reason):
    assert [why for _, why in plan([host(gpus=2)], wish).hopeless] == [f"No capacity: `h` {reason}"]


def test_a_large_job_is_not_starved_by_later_small_ones():
    assert started(plan([host(taken=[0])], {"cpu": "16"}, {}, {})) == []
    assert started(plan([host(taken=[0])], {"cpu": "16"}, {"priority": 1})) == ["1"]


def test_a_waiting_job_does_not_hold_up_hosts_that_it_cannot_use():
    assert started(plan([host("gpu", gpus=4, taken=[0]), host("cpu")], {"gpu": "4"}, {})) == ["1"]


def test_a_silent_host_is_waited_for_and_a_foreign_one_is_not():
    result = plan([host(contact=Contact.unreachable)], {})
    assert (result.claims, result.hopeless) == ([], [])
    assert plan([host(project="other"), host(admins_only=True)], {}).hopeless


wishes = st.fixed_dictionaries(
    {}, optional={"cpu": st.integers(1, 20).map(str), "gpu": st.integers(0, 9).map(str), "priority": st.integers(0, 2)}
)


@given(st.lists(st.tuples(st.integers(1, 8), st.integers(0, 8)), max_size=4), st.lists(wishes, max_size=20))
def test_no_block_or_gpu_is_given_twice_and_equal_jobs_start_in_order(shapes, queue):
    hosts = [host(f"h{number}", blocks=blocks, gpus=gpus) for number, (blocks, gpus) in enumerate(shapes)]
    result = plan(hosts, *queue)
    units = [
        (claim.instance_id, unit)
        for claim in result.claims
        for unit in (*claim.allocation.blocks, *claim.allocation.gpu_ids)
    ]
    assert len(units) == len(set(units))
    for claim in result.claims:
        number = int(claim.allocation.attempt_id)
        assert len(claim.allocation.gpu_ids) == int(queue[number].get("gpu", len(claim.allocation.gpu_ids)))
        assert {str(earlier) for earlier in range(number) if queue[earlier] == queue[number]} <= set(started(result))
