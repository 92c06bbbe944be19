"""NeoAgent's API, written from its routes and its memory service.

With `keeps_chunks`, a document's chunks are memories, and each run of the agent draws a fact
from each line of five of them. Those come `lag` listings later, and a run before then extracts
nothing. Without it, a write keeps only facts about the account's owner, who is called "User".
"""

import re
import secrets
from collections import Counter
from itertools import pairwise

from tests.servers.memory import MemoryServer, Refusal, keyword_search, route

RUNS = ("abcdefghijklmnopqrstuvwxyz", "0123456789", "qwertyuiopasdfghjklzxcvbnm")
WEAK = [
    *("password", "letmein", "welcome", "admin", "neoagent"),
    *(
        run[at : at + 4]
        for each in RUNS
        for run in (each, each[::-1])
        for at in range(len(run) - 3)
    ),
]


class NeoAgentServer(MemoryServer):
    """`stores` has the accounts that hold memories. `allowance` is what is left of a rate limit."""

    def __init__(self, lag=0):
        super().__init__(lag)
        self.keeps_chunks = self.registration_open = True
        self.confirms_email = False
        self.outcome = "completed"
        self.allowance = Counter(auth=20, recall=60)
        self.passwords, self.sessions, self.pending, self.extracting = {}, {}, {}, {}

    @property
    def env(self):
        return {"NEOAGENT_URL": self.url, "NEOAGENT_SECRET": self.key}

    def spend(self, limit, seconds):
        self.allowance[limit] -= 1
        if self.allowance[limit] < 0:
            raise Refusal(429, {"error": "Too many attempts"}, {"Retry-After": str(seconds)})

    def signed_in(self, request, name):
        self.sessions[cookie := f"neoagent.sid=s%3A{secrets.token_hex(12)}"] = name
        request.reply_headers["Set-Cookie"] = f"{cookie}; Path=/; HttpOnly; SameSite=Lax"
        return {"success": True, "user": {"username": name}}

    def user(self, request):
        if (name := self.sessions.get(request.headers.get("Cookie"))) is None:
            raise Refusal(401, {"error": "Unauthorized"})
        return name

    @route("POST", "/api/auth/register")
    def register(self, request):
        self.spend("auth", 900)
        name, password = request.json["username"], request.json["password"]
        assert re.fullmatch(r"[^\s@]+@[^\s@]+\.[^\s@]+", request.json["email"])
        if name in self.passwords:
            raise Refusal(409, {"error": "Username is already taken"})
        if not 16 <= len(password) <= 72 or any(weak in password.lower() for weak in WEAK):
            raise Refusal(400, {"error": "Password is too weak."})
        if not self.registration_open:
            raise Refusal(403, {"error": "Registration is closed"})
        self.passwords[name] = password
        if self.confirms_email:
            raise Refusal(202, {"success": False, "requiresEmailConfirmation": True})
        return self.signed_in(request, name)

    @route("POST", "/api/auth/login")
    def login(self, request):
        self.spend("auth", 900)
        if self.passwords.get(name := request.json["username"]) != request.json["password"]:
            raise Refusal(401, {"error": "Invalid credentials"})
        return self.signed_in(request, name)

    @route("PUT", "/api/settings")
    def settings(self, request):
        return {"success": bool(self.user(request))}

    @route("GET", "/api/version")
    def version(self, request):
        self.user(request)
        return {"name": "neoagent", "version": "3.0.0-loopback"}

    @route("POST", "/api/memory/ingestion/documents")
    def ingest(self, request):
        name, made = self.user(request), []
        for document in request.json["documents"]:
            units = document["content"].encode("utf-16-le")[: 2 * 12_000]
            content = units.decode("utf-16-le", "ignore")
            if self.keeps_chunks:
                chunks = [content[at : at + 2200] for at in range(0, len(content), 2200)]
                windows = ["\n\n".join(pair) for pair in pairwise(chunks)]
                for index, text in enumerate(chunks + windows):
                    made.append(self.save(name, f"{document['title']}\n{text}", chunkIndex=index))
            elif self.outcome == "completed":
                owner = re.escape(request.json.get("sourceAccount", "user"))
                said = re.findall(rf"^{owner}: (.+)", content, re.MULTILINE)
                made += [self.save(name, f"User said: {text}") for text in said]
        if self.keeps_chunks:
            self.pending.setdefault(name, {}).update((item["id"], item) for item in made)
        return {"status": "completed", "memoryIds": [item["id"] for item in made]}

    def save(self, name, content, **metadata):
        """The same text is kept once."""
        item = {"id": secrets.token_hex(8), "content": content, "summary": content[:900]}
        item |= {"created_at": "2099-01-01 00:00:00", "metadata": metadata}
        return self.stores.setdefault(name, {}).setdefault(content, item)

    @route("POST", "/api/agents")
    def run(self, request):
        name = self.user(request)
        if self.outcome == "failed":
            raise Refusal(500, {"error": "No AI providers are currently available."})
        if name not in self.extracting:
            pending = self.pending.get(name, {})
            self.extracting[name] = [pending.pop(id) for id in list(pending)[:5]]
            self._polls[name] = 0
        return {"content": "done", "status": "completed"}

    @route("GET", "/api/memory/memories")
    def list(self, request):
        name = self.user(request)
        if name in self.extracting and self.indexed(name):
            for chunk in self.extracting.pop(name) if self.outcome == "completed" else ():
                for line in filter(None, chunk["content"].splitlines()[1:]):
                    self.save(name, line, sourceChunkMemoryId=chunk["id"])
        start, limit = int(request.params["offset"]), int(request.params["limit"])
        archived = request.params.get("archived") == "true"
        return [] if archived else [*self.stores.get(name, {}).values()][start : start + limit]

    @route("POST", "/api/memory/memories/recall")
    def recall(self, request):
        held = [*self.stores.get(self.user(request), {}).values()]
        self.spend("recall", 60)
        query, limit = request.json["query"], min(request.json.get("limit", 8), 50)
        return keyword_search(query, held, limit, lambda item: item["content"])

    @route("POST", "/api/memory/memories/bulk-delete")
    def delete(self, request):
        name, ids = self.user(request), request.json["ids"]
        if not ids:
            raise Refusal(400, {"error": "ids is required"})
        if left := {
            key: item for key, item in self.stores.pop(name).items() if item["id"] not in ids
        }:
            self.stores[name] = left
        return {"success": True, "deletedCount": len(ids)}
