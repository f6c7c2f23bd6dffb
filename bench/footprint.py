"""What Moorage costs when it does next to nothing: a command, a start, and an idle server."""

import sys
import time
from statistics import median

from bench.figures import MB, Figure, Figures, at_most, number, timed_ms
from bench.rig import PARTS, Rig, cpu_seconds, family_of, resident_mib
from moorage.api.jobs.v1.spec_pb2 import RunSpec

COMMANDS = 30
STARTS = 3
SETTLING = 5
IDLE = 30
FLOOR = sys.executable, "-c", "import grpc, google.protobuf.json_format"


def command(rig: Rig) -> Figures:
    with rig.installation() as moorage:
        for _ in range(10):
            moorage.client.apply(RunSpec(commands=["sleep 600"]))
        time.sleep(1)
        rounds = [(timed_ms(lambda: moorage.run(*FLOOR)), timed_ms(lambda: moorage.cli("ps"))) for _ in range(COMMANDS)]
    floor, own = map(median, zip(*rounds, strict=True))
    yield at_most("`moorage ps`", own, 1.5 * floor + 50, "ms", f"importing gRPC {number(floor)}")


def up(rig: Rig) -> Figures:
    firsts, laters = [], []
    for _ in range(STARTS):
        with rig.unstarted() as moorage:
            firsts.append(timed_ms(moorage.up) / 1000)
            moorage.cli("down")
            laters.append(timed_ms(moorage.up) / 1000)
    yield at_most("`moorage up` to ready", median(firsts), 4, "s", f"{number(median(laters))} the second time")


def idle(rig: Rig) -> Figures:
    with rig.installation() as moorage:
        time.sleep(SETTLING)
        processes = family_of(*map(moorage.pid, PARTS))
        before, database = cpu_seconds(processes), rig.database_seconds()
        time.sleep(IDLE)
        percent = (cpu_seconds(processes) - before) / IDLE * 100
        database = (rig.database_seconds() - database) / IDLE * 100
        sizes = {name: resident_mib(moorage.pid(name)) for name in PARTS}
        total = sum(resident_mib(process.pid) for process in processes)
        # A page that the agent and its fork server both map counts once.
        helpers = sum(
            each.memory_full_info().uss for each in family_of(moorage.pid("agent")) if each.pid != moorage.pid("agent")
        )
    parts = ", ".join(f"{name} {size:.0f}" for name, size in sizes.items())
    yield at_most("Idle memory, all processes", total, 300, "MiB", parts)
    yield at_most("Idle CPU, all processes", max(percent, 0.01), 1, "% of a core")
    if database:
        yield Figure("Idle CPU, PostgreSQL", f"{number(database)} % of a core")
    agent = sizes["agent"] + helpers / MB
    yield at_most("The idle agent, with its fork server", agent, 60, "MiB", f"{number(sizes['agent'])} without")
