import socket
import time

PATIENCE = 60


def until(condition, what="the condition"):
    """Returns the condition's first true value. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{what} never held"
        time.sleep(0.02)
    return value


def free_port():
    """One below the kernel's range for outgoing connections, so that none takes it first. The next is free too."""
    while True:
        port = 20_000 + time.perf_counter_ns() % 6_000 * 2
        try:
            for each in (port, port + 1):
                socket.create_server(("127.0.0.1", each)).close()
        except OSError:
            continue
        return port
