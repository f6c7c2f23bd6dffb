"""The only way from this process's loopback into a cluster's network. Nothing leads back."""

import ctypes
import selectors
import socket
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

_CLONE_NEWNET = 0x4000_0000


class Relay:
    """With `tls` it is reached in plain HTTP, and `meddle(data, client)` may change or swallow what a client sends."""

    def __init__(self, network, address, tls=None, meddle=None):
        self._address, self._tls, self._meddle = address, tls, meddle
        self._inside = ThreadPoolExecutor(1, initializer=_enter, initargs=[network])
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._open = set()
        self.is_cut = False
        self.deaf = set()
        """The clients that get no further reply."""
        self.url = f"{'http' if tls else 'https'}://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self.is_cut = True
        _hang_up(*self._open)

    def close(self):
        self.cut()
        _hang_up(self._listener)
        self._listener.close()
        self._inside.shutdown()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client):
        self._open.add(client)
        with client, suppress(OSError, RuntimeError):
            if not self.is_cut:
                server = self._inside.submit(socket.create_connection, self._address).result()
                for each in (client, server):
                    each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                with self._tls.wrap_socket(server, server_hostname="127.0.0.1") if self._tls else server as server:
                    self._converse(client, server)
        self._open.discard(client)

    def _converse(self, client, server):
        """In one thread, since a TLS socket cannot be read and written at once."""
        with selectors.DefaultSelector() as selector:
            for each in (client, server):
                selector.register(each, selectors.EVENT_READ)
            while True:
                for key, _ in selector.select():
                    if (data := _read(key.fileobj)) is None:
                        continue
                    if not data or (key.fileobj is server and client in self.deaf):
                        return
                    if key.fileobj is server:
                        client.sendall(data)
                    else:
                        server.sendall(self._meddle(data, client) if self._meddle else data)


def _read(sock):
    """None if TLS had something to say that was not data."""
    sock.setblocking(False)
    try:
        return sock.recv(1 << 16)
    except ssl.SSLWantReadError:
        return None
    finally:
        sock.setblocking(True)


def _hang_up(*sockets):
    for each in sockets:
        with suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)


def _enter(network):
    with open(f"/proc/{network.pid}/ns/net") as namespace:
        if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "setns failed")
