"""Errors that a test has the cloud answer with."""

import threading
from collections.abc import Callable
from dataclasses import dataclass


class Fault(Exception):
    """An error reply. With the code `HANG_UP`, the connection is closed in place of one."""

    def __init__(self, code, status=400, message=""):
        super().__init__(code)
        self.code, self.status, self.message = code, status, message or f"The test cloud answers {code}."


HANG_UP = "hang up"


@dataclass
class Rule:
    action: str
    code: str
    status: int
    times: int | None
    after: bool
    when: Callable[[dict], bool]


class Rules:
    def __init__(self):
        self._lock = threading.Lock()
        self._rules = []

    def add(self, rule):
        self._rules.append(rule)

    def apply(self, action, params, *, after):
        with self._lock:
            for rule in self._rules:
                if rule.action in (action, "*") and rule.after == after and rule.times != 0 and rule.when(params):
                    rule.times = rule.times and rule.times - 1
                    raise Fault(rule.code, rule.status)
