"""What is said on stderr while a run is followed."""

from collections.abc import Iterator
from contextlib import suppress

from moorage.api.jobs.v1.runs_pb2 import Run
from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.cli.output import progress, say
from moorage.cli.progress_bar import ProgressBar
from moorage.errors import MoorageError
from moorage.sdk.client import Client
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


def announce_attempt(client: Client, run_id: str, number: int) -> None:
    """The run shows only its latest attempt, so its history must tell what became of the one before."""
    history = client.explain(run_id).history
    returns = (
        change.message for change in reversed(history) if change.status in (RunStatus.pending, RunStatus.submitted)
    )
    say(f"Attempt {number} follows. {next(returns, 'It was queued again')}.", "yellow")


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
