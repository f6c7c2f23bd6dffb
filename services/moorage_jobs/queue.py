"""The queue, kept as lines of runs that are alike, so that a wake-up looks only at the heads of lines."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from sortedcontainers import SortedList

Line = tuple[bytes, bool, float | None]


class Waiter(NamedTuple):
    """One user's waiters sort in the order in which they start."""

    rank: int
    """The priority, negated."""
    sequence: int
    replica_num: int
    """A service's replicas share its place, and so do a sweep's members."""
    attempt_ids: tuple[str, ...]
    """One for each node, by rank."""
    shape: bytes
    give_up_at: datetime
    order_id: str = ""
    """Of its present or next order for machines."""
    rent_round: int = 0
    rent_after: datetime | None = None
    rent_problem: str = ""
    scope: tuple[str, str] = ("", "")
    """Its project and its user."""
    preemptible: bool = False
    longest: float | None = None
    """For how many seconds it can hold a host."""

    @property
    def priority(self) -> int:
        return -self.rank

    @property
    def user(self) -> str:
        return self.scope[1]

    @property
    def line(self) -> Line:
        return self.shape, self.preemptible, self.longest

    def outranks(self, priority: int, sequence: int) -> bool:
        """Fair share is left out: it moves, and two runs could take a host from each other for ever."""
        return (self.rank, self.sequence) < (-priority, sequence)


class Queue:
    def __init__(self) -> None:
        self._waiters: dict[str, Waiter] = {}
        self._lines: dict[Line, SortedList[Waiter]] = {}

    def add(self, waiter: Waiter) -> None:
        self.discard(waiter.attempt_ids[0])
        self._waiters.update(dict.fromkeys(waiter.attempt_ids, waiter))
        self._lines.setdefault(waiter.line, SortedList()).add(waiter)

    def discard(self, attempt_id: str) -> None:
        if waiter := self._waiters.get(attempt_id):
            for member in waiter.attempt_ids:
                del self._waiters[member]
            self._lines[waiter.line].remove(waiter)
            if not self._lines[waiter.line]:
                del self._lines[waiter.line]

    def get(self, attempt_id: str) -> Waiter | None:
        return self._waiters.get(attempt_id)

    def lines(self) -> dict[Line, Iterator[Waiter]]:
        return {key: iter(line) for key, line in self._lines.items()}
