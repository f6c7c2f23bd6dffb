"""What every simulated cloud keeps, and the levers that a test has on it."""

import threading
from contextlib import contextmanager

from tests.support.simulated.faults import Rule, Rules


class SimulatedCloud:
    def __init__(self, lab):
        self.lab, self.boots, self.has_docker, self.before_user_data = lab, True, False, None
        self.vms, self.calls = [], []
        self.lock, self.closed = threading.RLock(), False
        self._servers, self._errors = [], []
        self.mend()

    def close(self):
        """Raises the first error of a hook, or of the cloud itself."""
        with self.lock:
            self.closed = True
        for server in self._servers:
            server.close()
        for vm in self.vms:
            if vm.guest:
                vm.guest.close()
        for disk in self._disks():
            disk.delete()
        if self._errors:
            raise self._errors[0]

    def fail(self, action, code, status=400, times=1, after=False, when=lambda params: True):
        self._rules.add(Rule(action, code, status, times, after, when))

    def fail_late(self, times=1):
        self._late_failures = times

    def mend(self):
        """Lifts every fault and hook. Quotas stay."""
        self.before = self.after = None
        self.lag, self.expired = 0, False
        self._rules, self._late_failures = Rules(), 0

    def take_late_failure(self):
        if self._late_failures == 0:
            return False
        self._late_failures = self._late_failures and self._late_failures - 1
        return True

    @contextmanager
    def noting_errors(self):
        """Nobody waits for the cloud's threads, so `close` raises what they met."""
        try:
            yield
        except Exception as error:
            self._errors.append(error)

    def _disks(self):
        raise NotImplementedError

    @contextmanager
    def _meeting_faults(self, action, params, expiry):
        """`expiry` is the fault that expired credentials get."""
        self.calls.append(action)
        if before := self.before:
            before(action, params)
        if self.expired:
            raise expiry
        self._rules.apply(action, params, after=False)
        try:
            yield
        finally:
            if after := self.after:
                after(action, params)
            self._rules.apply(action, params, after=True)
