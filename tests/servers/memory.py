"""Loopback stand-ins for memory services: a shared base, and the `rest` routes on it.

with RestServer() as server:
    server.export(monkeypatch)          # or pass `server.env` to a subprocess
    server.fault = lambda request: Fault(503) if request.path.endswith("/search") else None
"""

import json
import re
import socket
import threading
from collections import Counter
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import cycle
from math import log
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit


@dataclass
class Request:
    method: str
    path: str
    params: dict
    headers: Any
    json: Any
    reply_headers: dict = field(default_factory=dict)


@dataclass
class Fault:
    """What to do instead of answering. With `applied`, the request takes effect first."""

    status: int = 500
    retry_after: float | None = None
    body: Any = field(default_factory=lambda: {"error": "a fault made to order"})
    hang: bool = False
    drop: bool = False
    applied: bool = False


HANG = Fault(hang=True)
DROP = Fault(drop=True)
MALFORMED = Fault(200, body=b"<html>not JSON")


class Refusal(Exception):
    """Raised by a route to answer with an error status."""

    def __init__(self, status, body="refused", headers=()):
        self.status, self.headers = status, headers
        self.body = {"detail": body} if isinstance(body, str) else body


def route(method, pattern):
    """Marks a method as answering `pattern`, whose `{}` parts become its arguments."""

    def mark(function):
        function.route = (method, re.compile(pattern.replace("{}", "([^/]+)")))
        return function

    return mark


def sdk_error(status):
    """What OpenAI's SDK says of a reply, and what servers pass on of their provider's failure."""
    return f"Error code: {status} - {{'error': {{'message': 'Not now.', 'code': None}}}}"


def first(count, fault, path=""):
    """A `.fault` for the first `count` requests whose path contains `path`."""
    remaining = iter([fault] * count)
    return lambda request: next(remaining, None) if path in request.path else None


def rate_limit(requests=200):
    """A `.fault` that allows so many requests a minute. A minute passes in two refusals."""
    faults = cycle([None] * requests + [Fault(429, retry_after=0.001)] * 2)
    return lambda request: next(faults)


def keyword_search(query, items, limit=None, text=lambda item: item["text"]):
    """The items that share words with the query, rare words counting most."""
    wanted = _words(query)
    shared = [wanted & _words(text(item)) for item in items]
    seen = Counter(word for words in shared for word in words)
    scores = [sum(log(1 + len(items) / seen[word]) for word in sorted(words)) for words in shared]
    order = sorted((i for i, score in enumerate(scores) if score), key=lambda i: -scores[i])
    return [items[i] for i in order[:limit]]


def _words(text):
    return set(re.findall(r"\w+", text.lower()))


class MemoryServer:
    """Subclasses add `@route` methods, `env`, and `credentials` if they ask for a key.

    `stores` maps a store's id to whatever it holds. `lag` makes indexing slow without a clock:
    `indexed(job)` is false the first `lag` times that it is asked about a job.
    """

    key = "loopback-secret-key"
    credentials: tuple[str, str] | None = None

    def __init__(self, lag=0):
        self.lag, self.embedder_failures = lag, 0
        self.fault = lambda request: None
        self.requests = []
        self.stores = {}
        self._polls = Counter()
        self._lock = threading.Lock()
        self._closing = threading.Event()
        members = (getattr(type(self), name) for name in dir(type(self)))
        self._routes = [member for member in members if hasattr(member, "route")]

    @property
    def env(self):
        raise NotImplementedError

    def export(self, monkeypatch):
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)
        return self

    def sent(self, path, method=None):
        """The logged requests whose path ends in `path`."""
        return [r for r in self.requests if r.path.endswith(path) and method in (None, r.method)]

    def embedder_fails(self):
        """Whether this call to its embedder is one of the next `embedder_failures`."""
        self.embedder_failures -= 1
        return self.embedder_failures >= 0

    def indexed(self, job):
        self._polls[job] += 1
        return self._polls[job] > self.lag

    def store(self, name):
        if name not in self.stores:
            raise Refusal(404, f"no store {name}")
        return self.stores[name]

    def __enter__(self):
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.fake = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._http.shutdown()
        self._http.server_close()

    def answer(self, request):
        if self.credentials:
            header, form = self.credentials
            if request.headers.get(header) != form.format(self.key):
                return 401, {"detail": "wrong key"}
        for function in self._routes:
            method, pattern = function.route
            if method == request.method and (match := pattern.fullmatch(request.path)):
                try:
                    with self._lock:
                        return 200, function(self, request, *map(unquote, match.groups()))
                except Refusal as refusal:
                    request.reply_headers.update(refusal.headers)
                    return refusal.status, refusal.body
                except (KeyError, TypeError, ValueError, AssertionError) as error:
                    return 422, {"detail": repr(error)}
        return 404, {"detail": "no such route"}


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        """Clients that time out or are killed hang up; that is no news."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def respond(self):
        fake = self.server.fake
        content = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        url = urlsplit(self.path)
        body = json.loads(content) if content else None
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers, body)
        fake.requests.append(request)
        fault = fake.fault(request)
        if not fault or fault.applied:
            status, reply = fake.answer(request)
        if fault:
            status, reply = fault.status, fault.body
            if fault.hang:
                fake._closing.wait()
        if fake._closing.is_set() or (fault and fault.drop):
            self.close_connection = True
            self.connection.shutdown(socket.SHUT_RDWR)
            return
        payload = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        if fault and fault.retry_after is not None:
            self.send_header("Retry-After", str(fault.retry_after))
        for name, value in request.reply_headers.items():
            self.send_header(name, value)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(payload)))
        self.end_headers()
        self.wfile.write(payload)

    do_GET = do_POST = do_PUT = do_PATCH = do_DELETE = respond

    def log_message(self, *_):
        pass


class RestServer(MemoryServer):
    """Keyword search behind the three `rest` routes. With `lag`, poll `/stores/{}/status`."""

    credentials = ("Authorization", "Bearer {}")

    def __init__(self, lag=0):
        super().__init__(lag)
        self.waiting = set()

    @property
    def env(self):
        return {"MEMTRIAL_REST_URL": self.url, "MEMTRIAL_REST_TOKEN": self.key}

    @route("POST", "/stores/{}/documents")
    def add(self, request, name):
        self.stores.setdefault(name, {}).update({d["id"]: d for d in request.json["documents"]})
        if self.lag:
            self.waiting.add(name)
        return {}

    @route("GET", "/stores/{}/status")
    def status(self, request, name):
        if self.indexed(name):
            self.waiting.discard(name)
        return {"ready": name not in self.waiting}

    @route("POST", "/stores/{}/search")
    def search(self, request, name):
        query, limit = request.json["query"], request.json["limit"]
        assert isinstance(limit, int)
        documents = [] if name in self.waiting else list(self.store(name).values())
        found = keyword_search(query, documents, limit, lambda d: f"{d['speaker']} {d['text']}")
        return {"results": [{"text": d["text"], "source_ids": [d["id"]]} for d in found]}

    @route("DELETE", "/stores/{}")
    def drop(self, request, name):
        self.store(name)
        del self.stores[name]
        return {}
