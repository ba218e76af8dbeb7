"""moto's S3 behind a keep-alive front that counts bytes and injects faults. It prints its port, and ends with stdin.

moto's own server closes every connection, which would hide sockets shared across a fork.
"""

import itertools
import json
import os
import re
import socket
import ssl
import sys
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.test import Client

app, lock, tickets = create_backend_app("s3"), threading.Lock(), itertools.count()
state = {"sent": Counter(), "requests": 0, "connections": 0, "fault": None, "every": 1, "faults": 0, "stalled": ""}
state |= {"match": "", "ignores_conditions": False}


class Front(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        state["connections"] += 1

    def answer(self, status, body, headers=None, cut=False):
        self.send_response(status)
        headers = {k: v for k, v in (headers or {}).items() if k.lower() not in ("server", "date", "connection")}
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body[: len(body) // 2] if cut else body)
        if cut:
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)

    def read_body(self):
        """Newer releases of Arrow upload in chunks."""
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        del self.headers["Transfer-Encoding"]
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)

    def serve(self):
        body = self.read_body()
        if self.path == "/control":
            with lock:
                report = json.dumps(state).encode()
                state.update({"sent": Counter(), "requests": 0, "connections": 0, "faults": 0}, **json.loads(body))
            return self.answer(200, report)
        while state["fault"] == "stall" and state["stalled"] in f"{self.command} {self.path}":
            state["faults"] += 1
            time.sleep(0.05)
        is_data = "/data-" in self.path
        with lock:
            state["requests"] += is_data
            fault = state["fault"] if next(tickets) % state["every"] == 0 and state["fault"] != "stall" else None
            fault = fault if re.search(state["match"], f"{self.command} {self.path}") else None
            state["faults"] += bool(fault)
            if fault == "403":
                return self.answer(403, b"<Error><Code>AccessDenied</Code><Message>No</Message></Error>")
            ignored = ["if-none-match"] * state["ignores_conditions"]
            headers = [(name, value) for name, value in self.headers.items() if name.lower() not in ignored]
            reply = Client(app).open(self.path, method=self.command, headers=headers, data=body)
            if is_data and self.command == "GET" and not fault:
                state["sent"][self.path.rpartition(".")[2]] += len(reply.data)
        if fault == "503":
            return self.answer(503, b"<Error><Code>SlowDown</Code><Message>Slow down</Message></Error>".ljust(400))
        if fault == "drop":
            self.close_connection = True
            return self.connection.shutdown(socket.SHUT_RDWR)
        self.answer(reply.status_code, reply.data, dict(reply.headers), cut=fault == "cut")

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def log_message(self, *arguments):
        pass


if __name__ == "__main__":
    ThreadingHTTPServer.request_queue_size = 128
    server = ThreadingHTTPServer(("127.0.0.1", 0), Front)
    if sys.argv[1:]:  # a certificate and its key
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(*sys.argv[1:])
        secure = ThreadingHTTPServer(("127.0.0.1", 0), Front)
        secure.socket = context.wrap_socket(secure.socket, server_side=True)
        threading.Thread(target=secure.serve_forever, daemon=True).start()
        print(secure.server_port, end=" ")
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()
    os._exit(0)
