"""Threads that keep neither their process alive nor Ctrl-C waiting."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, Queue, SimpleQueue
from typing import TypeVar

T = TypeVar("T")

SIGNAL_CHECK_INTERVAL = 0.25


def in_thread(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def take(queue: Queue[T] | SimpleQueue[T]) -> T:
    """A signal that comes just before a wait, or to another thread, does not end it. So it waits in short spells."""
    while True:
        with suppress(Empty):
            return queue.get(timeout=SIGNAL_CHECK_INTERVAL)
