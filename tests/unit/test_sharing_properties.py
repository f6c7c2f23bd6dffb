"""What holds for every fleet and workload."""

import itertools
import random

import pytest

from moorage.api.common.v1.allowance_pb2 import Allowance
from tests.support.playground import Job, Playground, host

USERS = ("ada", "bob", "cy")
GPU_PRICE = 0.5

BATCHES = [0, *(pytest.param(batch, marks=pytest.mark.soak) for batch in range(1, 4))]


def random_playground(seed):
    rng = random.Random(seed)
    hosts = []
    for fleet in range(rng.randint(1, 2)):
        gpus, price = rng.choice((2, 4, 8)), rng.choice((0, GPU_PRICE))
        hosts += [host(f"f{fleet}-{n}", gpus, fleet=f"f{fleet}", price=price * gpus) for n in range(rng.randint(1, 3))]
    limited = [user for user in ("", *USERS) if seed % 2 and rng.random() < 0.5]
    kinds = ({"gpus": rng.randint(2, 12)} if rng.random() < 0.6 else {"price": rng.randint(1, 6)} for _ in limited)
    allowances = [Allowance(project="main", user=user, **kind) for user, kind in zip(limited, kinds, strict=True)]
    jobs = [
        Job(
            f"j{number}",
            gpus=rng.choice((1, 1, 1, 2, 2, 4, 8)),
            nodes=rng.choice((1, 1, 1, 1, 2, 3)),
            user=rng.choice(USERS),
            priority=rng.choice((0, 0, 1, 2)),
            preemptible=rng.random() < 0.4,
            takes=(takes := rng.randint(2, 30)),
            limit=rng.choice((None, takes, takes * 2)),
            arrives=rng.randint(0, 60),
        )
        for number in range(rng.randint(5, 30))
    ]
    return Playground(hosts, jobs, allowances)


def fleets_for(playground, job, others=()):
    """The fleets that are large enough, and in which its quotas would hold it beside the others."""
    found = set()
    for fleet, members in itertools.groupby(playground.hosts.values(), key=lambda each: each.fleet):
        one, *rest = members
        price = one.price * (job.nodes if job.nodes > 1 else job.gpus / one.blocks)
        held = [(job.user, job.gpus * job.nodes, price), *((each.user, *each.load) for each in others)]
        if one.blocks >= job.gpus and len(rest) >= job.nodes - 1 and is_within(playground.allowances, held):
            found.add(fleet)
    return found


def is_within(allowances, held):
    for each in allowances:
        own = [load for user, *load in held if each.user in ("", user)]
        if each.HasField("gpus") and sum(gpus for gpus, _ in own) > each.gpus:
            return False
        if each.HasField("price") and sum(price for _, price in own) > each.price + 1e-9:
            return False
    return True


def check_state(playground):
    for each in playground.hosts.values():
        units = [unit for allocation in each.allocations for unit in (*allocation.blocks, *allocation.gpu_ids)]
        assert len(units) == len(set(units)), "a block or a GPU has two owners"
    for job in playground.running:
        assert len({seat[0].id for seat in job.seats}) == job.nodes, "a gang is partial"
        assert len({seat[0].fleet for seat in job.seats}) == 1
        assert {len(allocation.gpu_ids) for _, allocation in job.seats} == {job.gpus}
    assert is_within(playground.allowances, [(job.user, *job.load) for job in playground.running]), "a quota is passed"


def check_victims(playground, plan):
    for attempt_id, heir in plan.victims.items():
        victim = playground.job_of(attempt_id)
        assert set(victim.ids) <= set(plan.victims), "a gang is preempted in part"
        assert victim.preemptible
        passed_it = heir.user in victim.passed and heir.outranks(victim.priority, victim.sequence)
        assert victim.priority < heir.priority or passed_it


def check_order(playground, plan):
    """Room that is promised to a run is kept for it, so plans with leaving runs are judged by their outcome."""
    started = {playground.job_of(gang.claims[0].allocation.attempt_id): gang for gang in plan.gangs}
    if plan.victims or any(job.preempted for job in playground.running):
        return
    for (job, gang), other in itertools.product(started.items(), set(playground.waiting) - set(started)):
        is_earlier = (other.user, other.priority) == (job.user, job.priority) and other.sequence < job.sequence
        if not (other.priority > job.priority or is_earlier) or job.preemptible or job.limit:
            continue
        # A quota must have room for it beside all that runs or is ahead, or it waits for that and not for a host.
        ahead = [each for each in playground.waiting if each is not other and each.priority >= other.priority]
        if playground.allowances and ahead:
            continue
        fleet = playground.hosts[gang.claims[0].instance_id].fleet
        assert fleet not in fleets_for(playground, other, playground.running), f"{job.name} passes {other.name}"


def check_heirs(playground, plan):
    """A run that others were preempted for loses their room only to a higher priority, or to another heir."""
    heirs = set(map(playground.job_of, playground.heirs))
    served = {*plan.heirs, *(claim.allocation.attempt_id for claim in plan.claims)}
    for heir in (each for each in heirs if each.ids[0] not in served):
        rivals = (each for each in playground.waiting if each is not heir)
        assert any(each.priority > heir.priority or each in heirs for each in rivals), f"{heir.name} lost its room"


def check(playground, plan):
    check_heirs(playground, plan)
    check_state(playground)
    check_victims(playground, plan)
    check_order(playground, plan)


@pytest.mark.parametrize("batch", BATCHES)
def test_random_workloads_keep_every_rule_and_all_that_fits_gets_done(batch):
    preemptions = passers = 0
    for seed in range(batch * 40, batch * 40 + 40):
        playground = random_playground(seed).play(check)
        for job in playground.jobs.values():
            assert job.done == bool(fleets_for(playground, job)), f"seed {seed}: {job}"
            preemptions, passers = preemptions + len(job.starts[1:]), passers + bool(job.passed)
    assert preemptions > 20
    assert passers > 20


@pytest.mark.parametrize("batch", BATCHES)
@pytest.mark.parametrize("quota", [None, 8])
def test_a_stream_of_small_runs_never_delays_a_large_one_beyond_what_max_duration_says(quota, batch):
    passers = 0
    for seed in range(batch * 10, batch * 10 + 10):
        rng = random.Random(seed)
        first = [Job(f"first{n}", gpus=2, takes=(t := rng.randint(5, 60)), limit=t) for n in range(rng.randint(1, 4))]
        large = Job("large", gpus=8, arrives=1)
        small = [
            Job(f"s{n}", takes=(t := rng.randint(2, 50)), limit=rng.choice((None, t)), arrives=rng.randint(2, 70))
            for n in range(25)
        ]
        for job in small:
            job.preemptible = rng.random() < 0.3
        allowances = [Allowance(project="main", gpus=quota)]
        Playground([host()], [*first, large, *small], allowances).play(check)
        assert large.starts[0] <= max(job.takes for job in first) + 1, f"seed {seed}"  # and a victim's grace
        passers += sum(job.starts[0] < large.starts[0] for job in small)
    assert passers > 40


def test_no_smaller_or_lower_set_of_victims_would_have_done():
    for seed in range(150):
        rng, playground = random.Random(seed), Playground([host("a"), host("b")])
        for number in range(12):
            size, priority, preemptible = rng.randint(1, 4), rng.randint(0, 3), rng.random() < 0.8
            playground.add(job := Job(f"j{number}", size, priority=priority, preemptible=preemptible))
            if playground.plan().victims or not playground.step()[0]:
                del playground.jobs[job.name]
        playground.add(urgent := Job("urgent", rng.randint(2, 8), priority=9))
        costs = []
        for each in playground.hosts.values():
            own = [job for job in playground.running if job.seats[0][0] is each]
            free, willing = 8 - sum(job.gpus for job in own), [job for job in own if job.preemptible]
            sets = (some for size in range(len(willing) + 1) for some in itertools.combinations(willing, size))
            enough = (some for some in sets if free + sum(job.gpus for job in some) >= urgent.gpus)
            costs += [(len(some), max((job.priority for job in some), default=0)) for some in enough]
        victims = [playground.jobs[name] for name in playground.step()[1]]
        cost = len(victims), max((job.priority for job in victims), default=0)
        assert cost == min(costs, default=(0, 0)), f"seed {seed}"
