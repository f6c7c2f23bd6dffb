"""What is said on stderr while a run is followed."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise

from moorage.api.jobs.v1.runs_pb2 import Run
from moorage.cli.output import progress, say
from moorage.cli.progress_bar import ProgressBar
from moorage.errors import MoorageError
from moorage.sdk.client import WAITING, Client
from moorage.threads import in_thread


def warning_of(run: Run) -> str:
    return f"Warning for `{run.name}`: {run.warning}." * bool(run.warning)


def relay_warnings(client: Client, run: Run) -> None:
    """From a thread, since the main one reads the log."""

    def relay() -> None:
        with suppress(MoorageError, ValueError):  # the main thread reports it, or has closed the channel
            for _, warning in _changes(client, run):
                if warning:
                    say(warning, "yellow")

    in_thread(relay)


def await_end(client: Client, run: Run) -> Run:
    if run.HasField("sweep"):
        return _await_sweep(client, run)
    if run.spec.HasField("schedule") and not run.termination_reason:
        say(f"`{run.name}` has a `schedule`, so it ends only when it is stopped.")
    with progress(quiet_without_terminal=True) as show:
        for latest, warning in _changes(client, run):
            if warning:
                show(warning, lasting=True)
            show(f"`{latest.name}`: {latest.status_message}")
    return latest


def announce_attempt(client: Client, run_id: str, number: int) -> str:
    """Returns what became of the attempt before. The run shows only its latest, so its history must tell."""
    explanation, ending = client.explain(run_id), ""
    if explanation.run.jobs[0].attempt.number == number:
        for before, change in pairwise(explanation.history):
            if change.status in WAITING and before.status not in WAITING:
                ending = change.message
    say(f"{ending or f'Attempt {number - 1} has ended'}. Following attempt {number}.", "yellow")
    return ending


def _await_sweep(client: Client, sweep: Run) -> Run:
    bar = ProgressBar()
    try:
        for latest, warning in _changes(client, sweep):
            if warning:
                with bar.lifted():
                    say(warning, "yellow")
            bar.show(latest)
    finally:
        bar.erase()
    return latest


def _changes(client: Client, run: Run) -> Iterator[tuple[Run, str]]:
    """Each with its warning, if that is new."""
    known = ""
    for latest in client.watch(run.id):
        yield latest, warning_of(latest) * (latest.warning != known)
        known = latest.warning
