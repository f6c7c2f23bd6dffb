"""How soon a job starts, beside Nomad, Slurm and Docker, and how many start in a second."""

import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from itertools import pairwise
from pathlib import Path
from shutil import which
from statistics import median

from bench import peers
from bench.figures import Figure, Figures, at_least, at_most, number, skipped, spread, timed_ms
from bench.peers import nomad, slurm
from bench.rig import Rig
from moorage import Client
from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.api.jobs.v1.states_pb2 import RunStatus
from tests.support.docker_engine import DockerEngine, with_libraries
from tests.support.needs import MISSING, program
from tests.support.waiting import until

ROUNDS = 60
CONTAINER_ROUNDS = 15
WARM_UP = 3
HANDOVERS = 50
EMPTY_JOBS = 500
RACES = 5
CLOCK = "echo $EPOCHREALTIME"

Starter = Callable[[str], object]
"""Has a script run by bash."""


def start(rig: Rig) -> Figures:
    measure = "Submit to first instruction, idle host"
    with rig.installation() as moorage, ExitStack() as stack:
        starters: dict[str, Starter] = {
            "Moorage": lambda script: moorage.client.apply(RunSpec(commands=[script])),
            "its command": lambda script: moorage.cli("apply", "-y", "--detach", "-f", moorage.task(script)),
        }
        if not peers.missing(*nomad.PROGRAMS):
            starters["Nomad"] = stack.enter_context(nomad.running()).submit
        if not peers.missing(*slurm.PROGRAMS):
            starters["srun"] = stack.enter_context(slurm.running()).run
        delays = _in_turns(starters, moorage.work, ROUNDS, rest=0.3)
    yield from (Figure(f"{measure}: {name}", spread(own)) for name, own in delays.items())
    ratios = {name: median(delays["Moorage"]) / median(own) for name, own in delays.items()}
    if "Nomad" in ratios:
        yield at_most("A job's start, against Nomad's", ratios["Nomad"], 0.5, "times")
    else:
        yield skipped("A job's start, against Nomad's", peers.missing(*nomad.PROGRAMS))
    yield (
        Figure("The same against srun's", f"{number(ratios['srun'])} times")
        if "srun" in ratios
        else skipped("The same against srun's", peers.missing(*slurm.PROGRAMS))
    )


def container(rig: Rig) -> Figures:
    measure = "A container's start"
    if missing := MISSING["docker"]() + peers.missing("docker"):
        yield skipped(measure, missing)
        return
    with closing(DockerEngine()) as engine, rig.installation(docker_host=engine.host) as moorage:
        bash, shared = which("bash"), str(moorage.work)
        image = engine.make_image("bench:latest", files={"bin/bash": Path(bash)}, host_paths=with_libraries(bash))
        run = program("docker"), "-H", engine.host, "run", "--rm", "--network=host", "-v", f"{shared}:{shared}", image
        keys = {"image": image, "shell": "bash", "mounts": [{"instance_path": shared, "path": shared}]}
        moorage.write("train.py", "pass")
        with_file = {"image": image, "shell": "bash", "volumes": [f"{shared}:{shared}"], "files": ["train.py"]}
        starters: dict[str, Starter] = {
            measure: lambda script: moorage.client.apply(RunSpec(commands=[script], **keys)),
            f"{measure}, with a file": lambda script: moorage.submit(script, **with_file),
            "Docker": lambda script: subprocess.run([*run, "bash", "-c", script], check=True),
        }
        delays = {name: median(own) for name, own in _in_turns(starters, moorage.work, CONTAINER_ROUNDS, 0.7).items()}
    docker = delays.pop("Docker")
    yield from (at_most(name, own, docker + 100, "ms", f"docker run {number(docker)}") for name, own in delays.items())


def handover(rig: Rig) -> Figures:
    with rig.installation(local_blocks=1) as moorage:
        gate, clocks = moorage.work / "gate", moorage.work / "clocks"
        moorage.client.apply(RunSpec(commands=[f"until [ -e {gate} ]; do sleep 0.05; done"]))
        for _ in range(HANDOVERS + 1):
            last = moorage.client.apply(RunSpec(commands=[f"b=$EPOCHREALTIME; sleep 0.2; {CLOCK} $b >> {clocks}"]))
        gate.touch()
        moorage.client.wait(last.id)
        spans = [tuple(map(float, line.split())) for line in clocks.read_text().splitlines()]
    gaps = [(began - ended) * 1000 for (ended, _), (_, began) in pairwise(spans)]
    yield at_most("A job's exit to the next one's start", median(gaps), 50, "ms", spread(gaps))


def throughput(rig: Rig) -> Figures:
    measure = f"{EMPTY_JOBS} empty jobs on {slurm.CPUS} blocks"
    if peers.missing(*slurm.PROGRAMS):
        yield Figure(measure, f"{number(_own_rate(rig))} jobs/s. Slurm is skipped")
        return
    races = [(_own_rate(rig), _slurms_rate()) for _ in range(RACES)]
    own, theirs = map(median, zip(*races, strict=True))
    ratios = [ours / other for ours, other in races]
    note = f"{number(own)} and {number(theirs)} jobs/s; from {min(ratios):.2f} to {max(ratios):.2f} times"
    yield at_least(f"{measure}, against Slurm", median(ratios), 2, "times", note)


def start_delay_ms(starter: Starter, file: Path) -> float:
    """From before the call to the time that the job's first command reads."""
    submitted = time.time()
    starter(f"{CLOCK} > {file}")
    time.sleep(0.1)  # so that looking for the file does not compete with the start
    until(lambda: file.exists() and file.read_text())
    return (float(file.read_text()) - submitted) * 1000


def _in_turns(starters: Mapping[str, Starter], folder: Path, rounds: int, rest: float) -> dict[str, list[float]]:
    """So that a busy moment of the machine is shared by all."""
    delays: dict[str, list[float]] = {name: [] for name in starters}
    for turn in range(WARM_UP + rounds):
        for place, (name, starter) in enumerate(starters.items()):
            delays[name].append(start_delay_ms(starter, folder / f"clock-{turn}-{place}"))
            time.sleep(rest)
    return {name: own[WARM_UP:] for name, own in delays.items()}


def _own_rate(rig: Rig) -> float:
    with rig.installation(local_blocks=slurm.CPUS) as moorage:
        client = moorage.client
        rate = _rate(lambda script: client.apply(RunSpec(commands=[script])), lambda: _is_idle(client))
        assert [run.status for run in client.runs(page_size=1000)] == [RunStatus.done] * EMPTY_JOBS
    return rate


def _slurms_rate() -> float:
    with slurm.running() as peer:
        return _rate(peer.submit, peer.is_done)


def _rate(submit: Starter, is_done: Callable[[], bool]) -> float:
    def work() -> None:
        for _ in range(EMPTY_JOBS):
            submit("true")
        while not is_done():
            time.sleep(0.1)

    return EMPTY_JOBS / timed_ms(work) * 1000


def _is_idle(client: Client) -> bool:
    return next(client.runs(active_only=True, page_size=1), None) is None
