"""An HTTP server on loopback that records requests and answers from a script."""

import json
import socket
import threading
from collections import deque
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Request:
    method: str
    path: str
    headers: Message
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


@dataclass
class Reply:
    """A body that is not bytes is sent as JSON. A Content-Length above the body's cuts the reply short."""

    body: object = b""
    status: int = 200
    headers: dict = field(default_factory=dict)


DROP = object()  # take the request, then close the connection
HANG = object()  # take the request, and stay silent until the server stops


class ScriptedServer(ThreadingHTTPServer):
    """Use it in `with`. Each request takes the next scripted item, then `default`.

    An item is a Reply, DROP, HANG, a JSON body, or a function from the Request to one of those.
    """

    request_queue_size = 1024

    def __init__(self, *script, default=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = deque(script)
        self.default = Reply(b"The script has run out.", 418) if default is None else default
        self.requests = []
        self.stopping = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.stopping.set()
        self.shutdown()
        self.server_close()

    def then(self, *script):
        self.script.extend(script)

    def reply_to(self, request):
        self.requests.append(request)
        try:
            item = self.script.popleft()
        except IndexError:
            item = self.default
        item = item(request) if callable(item) else item
        return item if item is DROP or item is HANG or isinstance(item, Reply) else self.as_reply(item, request)

    def as_reply(self, item, request):
        return Reply(item)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):  # clients in these tests hang up, or are killed
            super().handle()

    def answer(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.reply_to(Request(self.command, self.path, self.headers, sent))
        if reply is HANG:
            self.server.stopping.wait()
        if not isinstance(reply, Reply):
            self.close_connection = True
            return
        raw = isinstance(reply.body, bytes)
        body = reply.body if raw else json.dumps(reply.body).encode()
        headers = {"Content-Type": "text/plain" if raw else "application/json", "Content-Length": len(body)}
        headers |= reply.headers
        self.send_response(reply.status)
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)
        self.close_connection |= headers["Content-Length"] != len(body)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *args):
        pass


@contextmanager
def refusing_url():
    """The URL of a port that this process has reserved and does not listen on."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}"
