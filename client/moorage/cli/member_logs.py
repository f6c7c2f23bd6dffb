"""The output of a sweep's members as one stream, each line after its member's index."""

import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from queue import Queue

from moorage.api.jobs.v1.runs_pb2 import Run
from moorage.api.jobs.v1.states_pb2 import RunStatus
from moorage.cli import describe, describe_batch
from moorage.cli.following import warning_of
from moorage.cli.output import Styled, say, write_raw
from moorage.cli.printing import LinePrinter, ctrl_c_deferred
from moorage.cli.progress_bar import ProgressBar
from moorage.sdk.client import FINAL_STATUSES, Client
from moorage.threads import in_thread, take

MAX_STREAMS = 32


@dataclass(frozen=True)
class Selection:
    """What is shown of each member's log."""

    follow: bool = True
    job: int = 0
    since: datetime | None = None
    tail: int | None = None
    timestamps: bool = False


class MemberLogs:
    """Threads read, and only the caller's writes. So Ctrl-C pauses all output, and `copy` can be called again."""

    def __init__(self, client: Client, sweep: Run, selection: Selection) -> None:
        self._client = client
        self._sweep = sweep
        self._selection = selection
        self._is_live = selection.follow and sweep.status not in FINAL_STATUSES
        self._members = self._as_they_are_made() if self._is_live else client.queue.members(sweep.id)
        self._turn = threading.Lock()
        self._news: Queue[Run | bytes | Styled | Exception | None] = Queue(MAX_STREAMS)
        self._bar = ProgressBar()
        self._is_crowded = False
        streams = min(MAX_STREAMS, sweep.sweep.total)
        work = [self._watch, *[self._read_members] * streams] if self._is_live else [self._read_members]
        self._threads = len(work)
        for each in work:
            in_thread(partial(self._reporting, each))

    def copy(self) -> Run:
        """Returns the sweep as it was last seen."""
        try:
            while self._threads:
                news = take(self._news)
                with ctrl_c_deferred():
                    self._show(news)
        finally:
            self._bar.erase()
        return self._sweep

    def _show(self, news: Run | bytes | Styled | Exception | None) -> None:
        match news:
            case Run():
                if news.warning and news.warning != self._sweep.warning:
                    self._show(Styled(warning_of(news), "yellow"))
                if news.sweep.running > MAX_STREAMS and not self._is_crowded:
                    self._is_crowded = True
                    self._show(
                        Styled(
                            f"[{MAX_STREAMS} members are followed at once. The others' output comes later.]", "yellow"
                        )
                    )
                self._sweep = news
                self._bar.show(news)
            case bytes():
                with self._bar.lifted():
                    write_raw(sys.stdout, news)
            case Styled():
                with self._bar.lifted():
                    say(*news)
            case Exception():
                raise news
            case None:
                self._threads -= 1

    def _reporting(self, work: Callable[[], None]) -> None:
        try:
            work()
        except Exception as error:
            self._news.put(error)
        self._news.put(None)

    def _watch(self) -> None:
        for sweep in self._client.watch(self._sweep.id):
            self._news.put(sweep)

    def _as_they_are_made(self) -> Iterator[Run]:
        first, left = 0, self._sweep.sweep.total
        for _ in self._client.watch(self._sweep.id):
            for member in self._client.queue.members(self._sweep.id, first_index=first):
                first, left = member.member.index + 1, left - 1
                yield member
            if not left:
                return

    def _read_members(self) -> None:
        while True:
            with self._turn:
                member = next(self._members, None)
            if member is None:
                return
            self._read(member)

    def _read(self, member: Run) -> None:
        """Every attempt, since the member may have had several before its turn here came."""
        wanted, latest, number = self._selection, describe.attempt_of(member), 1
        is_live = self._is_live and member.status not in FINAL_STATUSES
        if wanted.tail is not None:
            number = latest.number
        while is_live or number < latest.number or latest.HasField("placement"):
            where = {"job": wanted.job, "attempt": number}
            replies = self._client.read_logs(member.id, follow=is_live, since=wanted.since, tail=wanted.tail, **where)
            LinePrinter(f"[{member.member.index}] ", self._news.put, self._news.put, wanted.timestamps).copy(replies)
            if not (self._client.has_next_attempt(member.id, number) if is_live else number < latest.number):
                break
            number += 1
        if self._is_live:
            self._tell_failure(self._client.get(member.id))

    def _tell_failure(self, member: Run) -> None:
        """Those that found no host all have one reason, which the sweep gives once."""
        if member.status == RunStatus.failed and describe.hosts(member):
            text, colour = describe.headline(member)
            self._news.put(Styled(f"{text} It had {describe_batch.values(member)}.", colour))
