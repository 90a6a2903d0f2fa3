"""Loopback HTTP servers: a base for mocks, and a proxy that counts requests and spoils some."""

import enum
import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Fault(enum.Enum):
    UNAVAILABLE = enum.auto()
    FORBIDDEN = enum.auto()
    # The server did what was asked, and the client never hears of it.
    LOST_ANSWER = enum.auto()
    HALF_AN_ANSWER = enum.auto()


PASSING_FAULTS = [Fault.UNAVAILABLE, Fault.LOST_ANSWER, Fault.HALF_AN_ANSWER]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle_any(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        self.server.answer(self)

    do_GET = do_HEAD = do_PUT = do_POST = do_PATCH = do_DELETE = handle_any

    def reply(self, status, body=b"", headers=None):
        self.send_response_only(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Proxy(Server):
    def __init__(self, port):
        super().__init__()
        self.port = port
        self.choose_fault = lambda method, path: None
        self.faults = []

    def spoil_next(self, fault, count=1):
        waiting = [fault] * count
        self.choose_fault = lambda method, path: waiting.pop() if waiting else None

    def answer(self, request):
        if fault := self.choose_fault(request.command, request.path):
            self.faults.append(fault)
        if fault in (Fault.UNAVAILABLE, Fault.FORBIDDEN):
            request.reply(503 if fault is Fault.UNAVAILABLE else 403)
            return
        status, headers, body = self._forward(request)
        if fault is Fault.HALF_AN_ANSWER and body:
            request.reply(status, body[: len(body) // 2], headers)
        elif fault is None:
            request.reply(status, body, headers)
        request.close_connection = fault is not None

    def _forward(self, request):
        upstream = http.client.HTTPConnection("127.0.0.1", self.port)
        try:
            upstream.request(request.command, request.path, request.body, dict(request.headers))
            response = upstream.getresponse()
            body = response.read()
        finally:
            upstream.close()
        headers = {name.title(): value for name, value in response.getheaders()}
        headers.pop("Transfer-Encoding", None)
        headers.setdefault("Content-Length", len(body))
        return response.status, headers, body
