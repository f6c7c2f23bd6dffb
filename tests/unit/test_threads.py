import _thread
import threading
from queue import SimpleQueue

import pytest

from moorage.threads import take


def test_ctrl_c_ends_a_wait_that_its_signal_did_not_wake():
    def wait():
        threading.Timer(0.05, _thread.interrupt_main).start()
        take(SimpleQueue())

    with pytest.raises(KeyboardInterrupt):
        wait()
