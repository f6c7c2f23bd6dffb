"""A spec's commands as one shell invocation."""

from __future__ import annotations

import posixpath
import shlex
from collections.abc import Sequence
from signal import SIGKILL, Signals

from moorage.api.jobs.v1.spec_pb2 import RunSpec
from moorage.wire.job_paths import WORKFLOW
from moorage.wire.shell_words import POSIX_SHELLS
from moorage.wire.variables import with_prefixes

# Unlike `set -e`, this leaves a command's own lines alone. The redirection hides it from `set -x`.
_STOP_IF_FAILED = "; { case $? in 0) ;; *) exit $?;; esac; } 2>/dev/null; "
# A container ends with its first process, so that must outstay the others. Process -1 is all the rest of the container.
_OUTSTAY = """\
trap stopping=1 {signal}; ({script}); code=$?; exec 2>/dev/null
outstay() {{ n=$1; while [ $n != 0 ] && kill -0 -1; do sleep 0.1 || sleep 1; n=$((n - 1)); done; }}
outstay {linger}; [ "$stopping" ] || kill -TERM -1; outstay {grace}; {last}; exit $code"""
LINGER_TENTHS = 20


def shell_argv(spec: RunSpec) -> list[str]:
    return [shell_of(spec), "-c", _script(spec, ()) if is_posix(spec) else " && ".join(spec.commands)]


def container_argv(spec: RunSpec, prelude: Sequence[str], last: str = ":") -> list[str]:
    """`last` runs once all of the job's processes have ended."""
    if not is_posix(spec):
        return shell_argv(spec)
    signal = "TERM" if spec.stop_signal == SIGKILL.name else spec.stop_signal.removeprefix("SIG")
    grace = spec.stop_grace.ToMilliseconds() // 100
    outer = _OUTSTAY.format(signal=signal, script=_script(spec, prelude), linger=LINGER_TENTHS, grace=grace, last=last)
    return [shell_of(spec), "-c", f"exec 2>&1; stopping=; {outer}"]  # Docker keeps no order between two streams


def shell_of(spec: RunSpec) -> str:
    name = spec.shell or ("sh" if spec.image else "bash")
    return name if name.startswith("/") else f"/bin/{name}"


def path_variables(working_dir: str, repo_dir: str = WORKFLOW, venv_dir: str = "") -> dict[str, str]:
    paths = {"WORKING_DIR": working_dir, "REPO_DIR": repo_dir, "VENV_DIR": venv_dir}
    return with_prefixes({name: path for name, path in paths.items() if path})


def is_posix(spec: RunSpec) -> bool:
    return posixpath.basename(shell_of(spec)) in POSIX_SHELLS


def _script(spec: RunSpec, prelude: Sequence[str]) -> str:
    """Through `eval`, a comment, a trailing `&` or an open quote cannot reach into the next command."""
    commands = _STOP_IF_FAILED.join(f"eval {shlex.quote(' ' + command)}" for command in spec.commands)
    return "; ".join([*_trap(spec), *prelude, commands])


def _trap(spec: RunSpec) -> list[str]:
    """Makes the shell wait for the running command to act on the stop signal, and then start no further one."""
    signal = Signals[spec.stop_signal]
    return [] if signal == SIGKILL else [f"trap 'exit {128 + signal}' {signal.name.removeprefix('SIG')}"]
