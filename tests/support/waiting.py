import itertools
import os
import socket
import time

PATIENCE = 60

# Some ports are opened long after they were chosen, so each worker has a range of its own and goes round it.
_first = 20_000 + int(os.environ.get("PYTEST_XDIST_WORKER", "gw3")[2:]) % 4 * 3_000
_ports = itertools.islice(itertools.cycle(range(_first, _first + 3_000, 2)), os.getpid() % 1_500, None)


def until(condition, what="the condition"):
    """Returns the condition's first true value. The limit only keeps a broken test from hanging."""
    start = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - start
        assert waited < PATIENCE, f"{what} never held"
        time.sleep(min(0.02 + waited / 20, 0.15))  # asking a server without a break takes the core that it needs
    return value


def free_port():
    """One below the kernel's range for outgoing connections, so that none takes it first. The next is free too."""
    while True:
        port = next(_ports)
        try:
            for each in (port, port + 1):
                socket.create_server(("127.0.0.1", each)).close()
        except OSError:
            continue
        return port


def free_ports(count):
    """The first of so many in a row."""
    row = []
    while len(row) < count:
        port = free_port()
        row = [*(row if port - 1 in row else ()), port, port + 1]
    return row[0]


def is_open(port, host="127.0.0.1"):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0
