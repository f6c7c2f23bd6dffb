"""The application that services run in tests. It needs only the standard library."""

import base64
import hashlib
import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from socketserver import TCPServer
from urllib.parse import parse_qsl, urlsplit

WHO = {"replica": os.environ.get("MOORAGE_REPLICA_NUM", ""), "mark": os.environ.get("MARK", "")}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def answer(self):
        url, body = urlsplit(self.path), self.read_body()
        query = dict(parse_qsl(url.query))
        if url.path == "/health":
            sick = Path(os.environ.get("SICK", "/nowhere").format(**WHO)).exists()
            return self.reply({}, 500 if sick or self.headers.get("X-Key", "") != os.environ.get("KEY", "") else 200)
        if self.headers.get("Upgrade") == "websocket":
            return self.echo_frames()
        if url.path == "/crash":
            os._exit(3)
        if url.path == "/peer":
            return self.reply(self.client_address, 200)
        if url.path == "/unsized":
            self.start(200, {"Connection": "close"})
            return self.wfile.write(bytes(int(query["size"])))
        if url.path == "/events":
            return self.stream([WHO] * int(query.get("count", 3)), float(query.get("pause", 0)), query.get("gate"))
        if url.path.endswith("/completions") and json.loads(body).get("stream"):
            choices = [[{"index": 0, "delta": {"content": word}}] for word in ("Hello", " from ", WHO["mark"])]
            return self.stream([{"choices": each} for each in choices], 0, None)
        time.sleep(float(query.get("pause", 0)))
        wait_for(query.get("gate"))
        seen = {"path": self.path, "size": len(body), "headers": {k.lower(): v for k, v in self.headers.items()}}
        return self.reply({**WHO, **seen}, int(query.get("status", 200)))

    do_GET = do_POST = answer  # noqa: N815 - http.server's names

    def read_body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        pieces = []
        while size := int(self.rfile.readline() or b"0", 16):
            pieces.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(pieces)

    def reply(self, content, status):
        body = json.dumps(content).encode()
        self.start(status, {"Content-Type": "application/json", "Content-Length": len(body)})
        self.wfile.write(body)

    def stream(self, events, pause, gate):
        """All but the first event wait for the gate."""
        self.start(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for text in (*map(json.dumps, events), "[DONE]"):
            data = f"data: {text}\n\n".encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
            self.wfile.flush()
            time.sleep(pause)
            wait_for(gate)
        self.wfile.write(b"0\r\n\r\n")

    def echo_frames(self):
        """Only short ones."""
        digest = hashlib.sha1(f"{self.headers['Sec-WebSocket-Key']}258EAFA5-E914-47DA-95CA-C5AB0DC85B11".encode())
        accept = base64.b64encode(digest.digest()).decode()
        self.start(101, {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Accept": accept})
        self.wfile.flush()
        self.close_connection = True
        while len(head := self.rfile.read(6)) == 6:
            data = bytes(byte ^ head[2 + at % 4] for at, byte in enumerate(self.rfile.read(head[1] & 127)))
            self.wfile.write(bytes([head[0], len(data)]) + data)
            self.wfile.flush()
            if head[0] == 0x88:
                return

    def start(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


def wait_for(gate):
    while gate and not os.path.exists(gate):
        time.sleep(0.02)


class Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def server_bind(self):
        """Without looking up its own name."""
        TCPServer.server_bind(self)


if __name__ == "__main__":
    wait_for(os.environ.get("START_GATE"))
    port = int(sys.argv[1] if sys.argv[1:] else os.environ.get("FIXED") or os.environ["PORT"])
    server = Server((os.environ.get("BIND", "127.0.0.1"), port), Handler)
    print(f"replica {WHO['replica']} listens", flush=True)
    server.serve_forever()
