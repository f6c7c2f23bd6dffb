import random
import uuid
from collections import Counter
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from moorage.api.common.v1.events_pb2 import Charge, Event, JournalEntry
from moorage.api.ledger.v1.costs_pb2 import CostKey, CostKind, GetCostReportRequest
from moorage.api.metrics.v1.internal_pb2 import Idleness
from moorage_ledger import collecting, spend
from moorage_ledger.tables import SCHEMA

START = datetime(2030, 1, 1, tzinfo=UTC)
STEP = timedelta(minutes=30)
STEPS = 120
KEYS = {name: CostKey.Value(f"COST_KEY_{name.upper()}") for name in ("run", "user", "fleet", "backend", "day")}


def entry(project, kind, name, within, time, **charge):
    target = {"kind": kind, "id": f"{project}/{name}", "name": name}
    event = Event(
        id=str(uuid.uuid4()), project=project, target=target, within={"id": f"{project}/{within}", "name": within}
    )
    return JournalEntry(event=event, charge=Charge(time=time, **charge))


def simulate(chance, project):
    """Returns the journal of some hosts, and what each block of each step has cost, counted apart from any interval."""
    journal, truth = [], []
    for host in (f"host-{number}" for number in range(chance.randint(1, 4))):
        fleet, backend, blocks = chance.choice("ab"), chance.choice(["aws", "remote"]), chance.choice([1, 3, 8])
        gpus, price, owners = blocks * chance.randint(0, 2), None, {}
        for step, time in ((step, START + step * STEP) for step in range(STEPS)):
            if chance.random() < 0.1:
                price = chance.choice([None, 0, 0.1, 2.5, 98.32])
                terms = {"ended": True} if price is None else {"price": price, "gpus": gpus, "backend": backend}
                journal.append(entry(project, "instance", host, fleet, time, **terms))
            for job in [job for job in owners if chance.random() < 0.15]:
                journal.append(entry(project, "job", job, owners.pop(job)[0], time, ended=True))
            if (free := blocks - sum(held for _, held in owners.values())) and chance.random() < 0.3:
                run, held = owners[f"{host}-{step}"] = f"run-{chance.randint(0, 5)}", chance.randint(1, free)
                terms = {"share": held / blocks, "gpus": held * gpus // blocks, "instance_id": f"{project}/{host}"}
                journal.append(entry(project, "job", f"{host}-{step}", run, time, user=run[-1], **terms))
            by_block = [run for run, held in owners.values() for _ in range(held)]
            for run in (by_block + [""] * blocks)[: blocks * (price is not None)]:
                whose = {"run": run, "user": run[-1:], "fleet": fleet, "backend": backend}
                truth.append((time, whose, price / blocks / 2, gpus / blocks / 2))
    return journal, truth


async def test_run_costs_and_idle_cost_add_up_to_the_fleets_cost_however_they_are_grouped(open_database):
    db = open_database("ledger", SCHEMA)
    for seed in range(25):
        chance, project = random.Random(seed), f"project-{seed}"
        journal, truth = simulate(chance, project)
        cut = chance.randint(0, len(journal))
        for part in (journal[:cut], journal[cut // 2 :]):  # some of it comes twice
            await db.write(partial(collecting.take_in, entries=part))
        for _ in range(6):
            keys, offset = chance.sample(list(KEYS), chance.randint(0, 3)), chance.choice([0, -480, 330])
            start, end = (START + step * STEP for step in sorted(chance.sample(range(STEPS + 20), 2)))
            request = GetCostReportRequest(
                project=project, group_by=map(KEYS.get, keys), start_time=start, end_time=end, utc_offset_minutes=offset
            )
            report = await db.read(partial(spend.report, request=request, now=START + STEPS * STEP))
            expected, found = Counter(), Counter()
            for time, whose, cost, gpu_hours in (each for each in truth if start <= each[0] < end):
                day = (time + timedelta(minutes=offset)).date().isoformat()
                key = bool(whose["run"]), *({**whose, "day": day}[name] for name in keys)
                expected.update({(*key, "cost"): cost, (*key, "hours"): gpu_hours})
            for line in report.lines:
                key = line.kind == CostKind.COST_KIND_RUNS, *(getattr(line, name) for name in keys)
                found.update({(*key, "cost"): line.cost, (*key, "hours"): line.gpu_hours})
            assert dict(+found) == pytest.approx(dict(+expected), abs=1e-6)
            whole = sum(cost for time, _, cost, _ in truth if start <= time < end)
            assert (report.total.cost, sum(line.cost for line in report.lines)) == pytest.approx(
                (whole, whole), abs=1e-5
            )


async def test_only_a_jobs_own_host_can_say_that_its_gpus_were_idle(open_database):
    db, hour = open_database("ledger", SCHEMA), timedelta(hours=1)
    journal = [
        entry("p", "instance", "host", "lab", START, price=8, gpus=8),
        entry("p", "volume", "data", "", START + hour, price=0.5, backend="aws"),
        entry("p", "job", "job", "train", START + hour / 2, instance_id="p/host", share=0.25, gpus=2),
    ]
    await db.write(partial(collecting.take_in, entries=journal))
    for host, time in (("p/host", START), ("p/host", START), ("p/host", START + hour), ("stranger", START + hour)):
        idle = Idleness(attempt_id="p/job", instance_id=host, hour=time, gpu_seconds=900)
        await db.write(partial(spend.add_idleness, items=[idle]))

    async def lines(**keys):
        request = GetCostReportRequest(project="p", group_by=[KEYS["run"]], **keys)
        report = await db.read(partial(spend.report, request=request, now=START + 2 * hour))
        return [(line.run or line.volume, line.cost, line.gpu_hours, line.idle_gpu_hours) for line in report.lines]

    assert await lines() == [("", 13, 13, 13), ("train", 3, 3, 0.75), ("data", 0.5, 0, 0)]
    assert await lines(run_ids=["p/train"], end_time=START + hour * 0.75) == [("train", 0.5, 0.5, 0.25)]
