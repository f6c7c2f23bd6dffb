"""Admin policies for tests, and the distribution that installs them."""

import os
import re
import shutil
from datetime import timedelta
from pathlib import Path

from moorage.policies import Policy, Refusal

ENTRY_POINTS = {"house": "House", "moody": "Moody", "misspelt": "Misspelt", "absent": "Absent"}
LONGEST = timedelta(hours=2)


def install(folder):
    """Returns what to add to the server's environment."""
    (info := folder / "house_rules-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: house-rules\nVersion: 1.0\n")
    lines = "".join(f"{name} = house_rules:{kind}\n" for name, kind in ENTRY_POINTS.items())
    (info / "entry_points.txt").write_text(f"[moorage.policies]\n{lines}")
    shutil.copy(__file__, folder)
    return {"PYTHONPATH": str(folder)}


def is_set(switch):
    return Path(__file__).with_name(switch).exists()


class House(Policy):
    """Much of what it does would show if it were done twice."""

    def on_run(self, spec, origin):
        if is_set("closed") or spec.priority == 13:
            raise Refusal(f"Not today, {origin.user}.")
        spec.env["TRAIL"] += f"{origin.user}@{origin.project};"
        if spec.priority:
            spec.priority += 1
        if spec.priority > 50:
            spec.max_cost = 5
        if spec.priority > 90:
            spec.preemptible = True
        longest = LONGEST / 2 if is_set("strict") else LONGEST
        if not spec.HasField("service") and (spec.max_duration.ToTimedelta() or longest) >= longest:
            spec.max_duration.FromTimedelta(longest)
        if spec.HasField("dev_environment"):
            idle = spec.dev_environment.inactivity_duration
            idle.FromTimedelta(min(idle.ToTimedelta() or LONGEST, LONGEST))

    def on_fleet(self, spec, origin):
        if is_set("closed"):
            raise Refusal("No fleets today.")
        spec.rules.forbid_privileged = True
        spec.env["SEEN"] += " ".join([*spec.secret_env.values(), *(host.login.private_key for host in spec.hosts)])

    def on_volume(self, spec, origin):
        if is_set("closed"):
            raise Refusal("No volumes today.")
        spec.auto_cleanup_duration.seconds += 3600

    def on_gateway(self, spec, origin):
        if is_set("closed"):
            raise Refusal("No gateways today.")
        spec.domain += ".corp.example"


class Moody(Policy):
    """It does what a run's `MOOD` says."""

    def on_run(self, spec, origin):
        print("What a policy prints must not garble its answer.")
        match spec.env.get("MOOD"):
            case "crash":
                raise KeyError("a detail for the admin")
            case "exit":
                os._exit(1)
            case "hang":
                Path(__file__).with_name("hanging").write_text(str(os.getpid()))
                re.fullmatch("(a*)*b", "a" * 100)  # it never lets go of the interpreter
            case "invalid":
                spec.priority = 101
            case "nul":
                spec.env["A"] = "\0"
            case "rename":
                spec.name = "another"
            case "copy":
                return type(spec)()
            case "pry":
                spec.env["SEEN"] = str(spec)
            case "inject":
                spec.secret_env["LICENCE"] = "from-the-policy"
                spec.env["INJECTED"] = "${{ secrets.injected }}"
        return spec


class Misspelt(Policy):
    def on_runs(self, spec, origin):
        raise Refusal
