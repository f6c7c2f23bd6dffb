"""Patience, and threads whose failures count."""

import threading
import time
import traceback

from moorage.errors import Unavailable

# Outages add up, and the machine may be busy. This only keeps a broken run from hanging.
PATIENCE = 420

_START = time.monotonic()


def now():
    return time.monotonic() - _START


def tell(text):
    print(f"{time.strftime('%H:%M:%S', time.gmtime())} {now():5.0f}s  {text}", flush=True)


def holds_within(seconds, condition):
    """Returns the condition's first true value, or None. It does not hold while the server is out of reach."""
    deadline = now() + seconds
    while now() < deadline:
        try:
            if value := condition():
                return value
        except Unavailable:
            pass
        time.sleep(1)
    return None


def eventually(condition, what):
    value = holds_within(PATIENCE, condition)
    assert value, f"{what} did not come in {PATIENCE} s"
    return value


class Crew:
    def __init__(self, failures):
        self._failures = failures
        self._threads = []
        self.is_over = threading.Event()

    def start(self, work, *arguments):
        def run():
            try:
                work(*arguments)
            except Exception:
                self._failures.append(f"{work.__name__}: {traceback.format_exc(limit=-2)}")
                tell(self._failures[-1])

        thread = threading.Thread(target=run, daemon=True)
        thread.start()
        self._threads.append(thread)

    def finish(self):
        self.is_over.set()
        deadline = now() + 2 * PATIENCE
        for thread in self._threads:  # which may grow meanwhile
            thread.join(max(0, deadline - now()))
            assert not thread.is_alive(), "a call has never returned"
