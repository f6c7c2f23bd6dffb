from datetime import timedelta

import pytest

from moorage.api.common.v1.allowance_pb2 import Allowance
from moorage.api.jobs.v1.internal_pb2 import Shape
from moorage.api.jobs.v1.states_pb2 import Cause
from moorage.wire.times import timestamp
from moorage_jobs import placement
from moorage_jobs.estate import Estate
from moorage_jobs.queue import Queue
from moorage_jobs.sharing import curbs
from moorage_jobs.sharing.quotas import Meter
from moorage_jobs.sharing.shares import Load, Use
from moorage_jobs.sharing.tenants import Tenant, Tenants
from moorage_jobs.waits import Renting, Situation, Wait
from tests.support.playground import EPOCH, Job, Playground, at, host


def started(*jobs, hosts=None, allowances=()):
    playground = Playground(hosts or [host()], jobs, allowances)
    assert len(playground.step()[0]) == len(jobs)
    return playground


def test_equal_users_take_turns_and_a_heavy_one_comes_after_a_light_one():
    jobs = [Job(f"{user}{number}", user=user) for user in ("ada", "bob") for number in range(4)]
    assert Playground([host(gpus=4)], jobs).step()[0] == ["ada0", "bob0", "ada1", "bob1"]
    playground = started(Job("long", 8, takes=600))
    playground.add(Job("ada", 8), Job("bob", 8, user="bob"), Job("urgent", 8, priority=1)).play()
    assert [playground.jobs[name].starts for name in ("urgent", "bob", "ada")] == [[600], [610], [620]]


def test_use_fades_by_half_each_day_however_often_it_is_written_down():
    use = Use(Load(gpus=2), 0, EPOCH)
    in_steps = use.after(Load(), at(20)).after(Load(gpus=-2), at(60))
    assert in_steps.gpu_hours == pytest.approx(use.hours_at(at(60))) == pytest.approx(2, rel=0.02)
    assert in_steps.share_at(at(60) + timedelta(days=1)) == pytest.approx(in_steps.gpu_hours / 2)
    assert in_steps.share_at(at(60) + timedelta(days=30)) == 0


def test_only_what_ends_in_time_or_is_preemptible_passes_a_large_run():
    playground = started(Job("first", 4, takes=60, limit=60)).add(Job("large", 8))
    playground.add(
        Job("open"), Job("late", limit=61), Job("short", limit=60), Job("yields", preemptible=True, takes=99)
    )
    assert playground.step() == (["short", "yields"], [])
    playground.pass_to(60)
    assert playground.step() == ([], ["yields"])


def test_nothing_passes_by_time_while_a_running_job_has_no_limit():
    assert started(Job("first", 4)).add(Job("large", 8), Job("short", limit=1)).step() == ([], [])


def test_nothing_is_preempted_in_vain_or_for_an_equal_priority():
    playground = started(Job("firm", 4), Job("soft", 4, preemptible=True))
    assert playground.add(Job("equal", 4), Job("too-large", 8, priority=9)).step() == ([], [])


def test_the_victim_with_the_least_work_goes_once_and_keeps_its_place():
    playground = started(Job("old", 4, preemptible=True, takes=90))
    playground.pass_to(30)
    playground.add(Job("young", 4, preemptible=True, takes=90)).step()
    playground.add(Job("later", 4), Job("urgent", 4, priority=1))
    assert [playground.step(), playground.step()] == [([], ["young"]), ([], [])]
    jobs = playground.play().jobs
    assert (jobs["urgent"].starts, jobs["young"].starts, jobs["later"].starts) == ([31], [30, 41], [90])


def test_a_passer_yields_to_the_run_that_it_passed_and_not_to_one_that_was_behind_it():
    playground = started(Job("first", 4, user="heavy", takes=99)).add(Job("large", 8))
    playground.add(Job("behind", 4, user="heavy"), Job("passer", 4, user="bob", preemptible=True, takes=99))
    assert playground.step() == (["passer"], [])
    del playground.jobs["large"]
    assert playground.step() == ([], [])


def test_the_room_of_a_victim_goes_to_its_heir_although_a_lighter_user_has_come():
    playground = started(Job("firm", 4, takes=99), Job("soft", 4, user="cy", preemptible=True, takes=99))
    assert playground.add(Job("heir", 4, priority=1)).step() == ([], ["soft"])
    playground.add(Job("light", 4, user="bob", priority=1)).pass_to(1)
    assert playground.step() == (["heir"], [])


def test_a_passer_that_preempts_stays_a_passer_and_lets_no_other_run_pass():
    playground = started(Job("firm", 4, takes=20), Job("soft", 4, preemptible=True, takes=99))
    playground.add(Job("large", 8, user="bob", priority=1), Job("early", 4, priority=1))
    jobs = playground.add(Job("passer", 4, priority=1, preemptible=True, takes=99)).play().jobs
    assert (jobs["passer"].starts[0], jobs["large"].starts, jobs["early"].starts) == (1, [21], [31])


def test_a_passer_yields_to_each_run_of_a_line_that_it_passed():
    playground = started(Job("firm", 4, takes=20)).add(Job("high", 8, priority=1), Job("low", 8))
    assert playground.add(Job("passer", 4, preemptible=True, takes=99)).step() == (["passer"], [])
    del playground.jobs["high"]
    assert playground.play().jobs["low"].starts == [21]


def test_a_gang_yields_whole_and_one_gang_serves_another():
    hosts = [host(name) for name in "abc"]
    playground = started(Job("pair", nodes=2, preemptible=True), Job("single", 8, preemptible=True), hosts=hosts)
    assert playground.add(Job("urgent", nodes=2, priority=1)).step() == ([], ["pair"])


def test_a_run_is_preempted_for_a_quota_although_a_host_is_free():
    quota = Allowance(project="main", gpus=4)
    playground = started(Job("soft", 4, user="bob", preemptible=True), allowances=[quota])
    assert playground.add(Job("urgent", 2, priority=1)).step() == ([], ["soft"])


def test_a_user_over_a_quota_or_budget_holds_up_nobody_else():
    limits = [Allowance(project="main", user="ada", gpus=2), Allowance(project="main", user="bob", spent="Spent")]
    jobs = [Job("a1", 2), Job("a2", 2), Job("never", 4), Job("b", user="bob"), Job("c", 6, user="cy")]
    assert Playground([host(price=8)], jobs, limits).step()[0] == ["a1", "c"]


def test_a_user_whose_budget_is_spent_keeps_nothing_of_the_projects_quota():
    limits = [Allowance(project="main", gpus=4), Allowance(project="main", user="ada", spent="Spent")]
    stuck, queue = Job("stuck", 4).waiter(), Queue()
    shape = Shape.FromString(stuck.shape)
    shape.may_rent = True
    queue.add(stuck._replace(shape=shape.SerializeToString()))
    queue.add(Job("other", 4, user="bob", sequence=1).waiter())
    plan = placement.plan(
        queue, Estate.of([host(price=8)]), (), placement.Market(EPOCH, renting={"main"}, allowances=limits)
    )
    assert [claim.allocation.attempt_id for claim in plan.claims] == ["other:0"]


def test_a_spent_budget_leaves_free_hosts_open():
    playground = Playground([host("paid", price=1), host("own", 1)], [Job("a"), Job("b")])
    playground.allowances = [Allowance(project="main", spent="Spent")]
    assert [claim.instance_id for claim in playground.plan().claims] == ["own"]


def test_priced_work_is_warned_and_then_stopped():
    tenants, spent = Tenants(), Allowance(project="main", spent="Spent", stop_time=timestamp(at(5)))
    paid = Tenant("paid", "paid", ("main", "ada"), 0, 0, Load(price=1), EPOCH)
    for tenant in (paid, paid._replace(id="free", run_id="free", load=Load())):
        tenants.add(tenant)
    (warning,) = curbs.decide(tenants, [spent], EPOCH).warnings.items()
    assert warning == ("paid", "Spent. It is stopped at 00:05:00 UTC")
    tenants.add(paid._replace(warning=warning[1]))
    assert curbs.decide(tenants, [spent], EPOCH) == curbs.Curbs(next_at=at(5))
    assert curbs.decide(tenants, [spent], at(5)) == curbs.Curbs(over_budget={"paid": "Spent"})
    assert curbs.decide(tenants, [], at(5)) == curbs.Curbs(warnings={"paid": ""})


def causes(playground, *allowances, pending=None):
    shape = Shape.FromString(Job("asked", 4).waiter().shape)
    shape.venue.max_price = 10
    purse = Meter(allowances, playground.uses, EPOCH).purse(("main", "ada"))
    situation = Situation(shape, Estate.of(playground.hosts.values()), purse, False, Renting())
    fleets = {each.fleet: Cause.Enum.Name(each.cause) for each in situation.fleets(pending)}
    return Cause.Enum.Name(situation.wait.cause), fleets


def test_each_fleet_has_its_own_reason():
    dear = host("dear", fleet="dear")
    dear.rental.offer.price = 11
    playground = started(Job("first", 8), hosts=[host("full", fleet="full", price=8)])
    playground.hosts |= {"small": host("small", 2, fleet="small"), "dear": dear}
    never = {"small": "hardware", "dear": "price"}
    assert causes(playground) == ("busy", {"full": "busy", **never})
    assert causes(playground, Allowance(project="main", gpus=10)) == ("quota", {"full": "quota", **never})
    assert causes(playground, Allowance(project="main", spent="Spent")) == ("budget", {"full": "budget", **never})
    assert causes(playground, pending=Wait(Cause.dependency, ""))[1] == {"full": "dependency", **never}
