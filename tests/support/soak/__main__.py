"""`python -m tests.support.soak SEED MINUTES FOLDER`, in namespaces of its own, as tests/soak/test_real_run.py has it.

It exits with 1 if a promise was broken. The replicas' and agents' logs are left in FOLDER.
"""

import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.logs import check_no_traceback
from tests.support.soak.farm import Farm
from tests.support.soak.faults import Faults
from tests.support.soak.tasks import Tasks
from tests.support.soak.timing import PATIENCE, Crew, holds_within, now, tell
from tests.support.soak.traffic import Traffic


def campaign(farm, seed, minutes):
    problems = []
    strikers, users = Crew(problems), Crew(problems)
    faults, tasks, traffic = Faults(farm, seed, strikers), Tasks(farm, seed, users), Traffic(farm, seed, users)
    traffic.deploy()
    tell(f"the faults start, for {minutes:g} minutes")
    for part in (tasks, traffic, faults):
        part.start()
    time.sleep(minutes * 60)
    strikers.finish()
    tell("the faults are lifted")
    lifted = now()
    users.finish()
    farm.await_ready()
    problems += traffic.stop_services()
    if not holds_within(PATIENCE, lambda: not any(leftovers(farm))):
        problems += leftovers(farm)
    tell(f"it is at rest, {now() - lifted:.0f} s later")
    problems += [*tasks.problems(), *traffic.problems(faults.spells)]
    problems += [f"{each.name} ended unasked: {each.own_endings}" for each in farm.all_replicas if each.own_endings]
    for counts in (faults.counts, tasks.counts, traffic.counts):
        print("", *(f"{count:10,}  {name}" for name, count in sorted(counts.items())), sep="\n")
    return problems


def leftovers(farm):
    for run in farm.client.runs(active_only=True):
        yield f"{run.name} is stuck: {run.status_message}"
    for host in farm.client.instances():
        yield from (f"{host.name} still holds blocks for {each.attempt_id}" for each in host.allocations)
    if not farm.has_all_hosts():
        yield "a host is not back"
    for process in psutil.process_iter():  # only this run's are in its namespace
        with suppress(psutil.Error):
            if job := process.environ().get("MOORAGE_JOB_ID"):
                yield f"the attempt {job} has left a process: {process.cmdline()[:2]}"


def keep_logs(farm, folder):
    shutil.copytree(farm.home / "logs", folder / "logs")
    for machine in farm.machines:
        with suppress(FileNotFoundError):
            shutil.copy(machine.file("var/lib/moorage/agent.log"), folder / "logs" / f"{machine.name}.log")


def main(seed, minutes, folder):
    farm = Farm(Path(tempfile.gettempdir()))
    try:
        problems = campaign(farm.up(), seed, minutes)
    finally:
        keep_logs(farm, folder)
        farm.close()
    try:
        check_no_traceback(folder)
    except AssertionError as traceback:
        problems.append(str(traceback))
    print(
        f"\nSeed {seed}, {minutes:g} minutes: {len(problems)} problems. The logs are in {folder}.", *problems, sep="\n"
    )
    return bool(problems)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), float(sys.argv[2]), Path(sys.argv[3])))
