"""The queue, kept as one line for each shape so that a wake-up looks only at the heads of lines."""

from collections.abc import Iterator
from datetime import datetime
from typing import NamedTuple

from sortedcontainers import SortedList


class Waiter(NamedTuple):
    """Waiters sort in the order in which they start."""

    rank: int
    """The priority, negated."""
    sequence: int
    replica_num: int
    """A service's replicas share its place."""
    attempt_ids: tuple[str, ...]
    """One for each node, by rank."""
    shape: bytes
    give_up_at: datetime
    order_id: str = ""
    """Of its present or next order for machines."""
    rent_round: int = 0
    rent_after: datetime | None = None
    rent_problem: str = ""


class Queue:
    def __init__(self) -> None:
        self._waiters: dict[str, Waiter] = {}
        self._lines: dict[bytes, SortedList[Waiter]] = {}

    def add(self, waiter: Waiter) -> None:
        self.discard(waiter.attempt_ids[0])
        self._waiters.update(dict.fromkeys(waiter.attempt_ids, waiter))
        self._lines.setdefault(waiter.shape, SortedList()).add(waiter)

    def discard(self, attempt_id: str) -> None:
        if waiter := self._waiters.get(attempt_id):
            for member in waiter.attempt_ids:
                del self._waiters[member]
            self._lines[waiter.shape].remove(waiter)
            if not self._lines[waiter.shape]:
                del self._lines[waiter.shape]

    def get(self, attempt_id: str) -> Waiter | None:
        return self._waiters.get(attempt_id)

    def lines(self) -> dict[bytes, Iterator[Waiter]]:
        return {shape: iter(line) for shape, line in self._lines.items()}
