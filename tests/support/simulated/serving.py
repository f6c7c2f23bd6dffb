"""An HTTP server on the loopback of this process, or of a test's own namespace."""

import ctypes
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

_CLONE_NEWNET = 0x4000_0000


class Server:
    """`answer(method, path, headers, body)` returns a status and a text, or None to hang up."""

    def __init__(self, answer, network=None):
        self.answer = answer
        self._connections = set()
        # The thread that enters the namespace ends at once. The socket stays there.
        with ThreadPoolExecutor(1) as thread:
            self._listener = thread.submit(_listen, network).result()
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        with suppress(OSError):
            while True:
                connection, peer = self._listener.accept()
                self._connections.add(connection)
                threading.Thread(target=self._converse, args=(connection, peer), daemon=True).start()

    def _converse(self, connection, peer):
        with connection, suppress(OSError):  # tests kill clients in mid-call
            _Handler(connection, peer, self)
        self._connections.discard(connection)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        reply = self.server.answer(self.command, self.path, self.headers, body) if len(body) == length else None
        if reply is None:
            self.close_connection = True
            return
        status, content = reply[0], reply[1].encode()
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_DELETE = do_PATCH = do_POST = do_PUT = do_GET  # noqa: N815


def _listen(network):
    if network:
        with open(f"/proc/{network.pid}/ns/net") as namespace:
            if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), "setns failed")
    return socket.create_server(("127.0.0.1", 0))
