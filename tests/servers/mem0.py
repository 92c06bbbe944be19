"""Stand-ins for the Mem0 platform and Mem0's self-hosted server. A message becomes a memory."""

from datetime import UTC, datetime
from uuid import uuid4

from tests.servers.memory import MemoryServer, Refusal, keyword_search, route


def _extract(body, created_at):
    assert body["messages"] and body["user_id"]
    assert all(message["role"] in ("user", "assistant") for message in body["messages"])
    common = {"created_at": created_at, "metadata": body.get("metadata")}
    return [{"id": str(uuid4()), "memory": m["content"], **common} for m in body["messages"]]


def _search(memories, body, default):
    assert "user_id" not in body
    top_k = body.get("top_k", default)
    return {"results": keyword_search(body["query"], memories, top_k, lambda m: m["memory"])}


class Mem0Platform(MemoryServer):
    """Writes end once `lag` polls are past. They fail if `failing` is set or they say "broken".

    Nothing is extracted from "Hello".
    """

    credentials = ("Authorization", "Token {}")

    def __init__(self, lag=0):
        super().__init__(lag)
        self.events, self.ended = {}, {}
        self.failing = False

    @property
    def env(self):
        return {"MEM0_BASE_URL": self.url, "MEM0_API_KEY": self.key}

    @route("GET", "/v1/ping/")
    def ping(self, request):
        return {"status": "ok", "org_id": "org", "project_id": "project", "user_email": "a@b.test"}

    @route("POST", "/v3/memories/add/")
    def add(self, request):
        body, event = request.json, str(uuid4())
        assert isinstance(body.get("timestamp", 0), int)
        when = datetime.fromtimestamp(body["timestamp"], UTC) if "timestamp" in body else None
        self.events[event] = body["user_id"], _extract(body, str(when or datetime.now(UTC)))
        return {"status": "PENDING", "event_id": event}

    @route("GET", "/v1/event/{}/")
    def event(self, request, event):
        if self.indexed("queue"):
            for queued in [each for each in self.events if each not in self.ended]:
                self.finish(queued)
        status = self.ended.get(event, "RUNNING")
        error = "extraction failed" if status == "FAILED" else None
        return {"id": event, "status": status, "error": error}

    def finish(self, event):
        user, memories = self.events[event]
        failed = self.failing or any("broken" in memory["memory"] for memory in memories)
        self.ended[event] = "FAILED" if failed else "SUCCEEDED"
        if not failed:
            kept = (memory for memory in memories if "Hello" not in memory["memory"])
            self.stores.setdefault(user, []).extend(kept)

    @route("POST", "/v3/memories/search/")
    def search(self, request):
        assert 1 <= request.json.get("top_k", 10) <= 1000
        return _search(self.stores.get(request.json["filters"]["user_id"], []), request.json, 10)

    @route("POST", "/v3/memories/")
    def listing(self, request):
        memories = self.stores.get(request.json["filters"]["user_id"], [])
        page, size = int(request.params.get("page", 1)), int(request.params.get("page_size", 100))
        assert size <= 200
        more = page * size < len(memories)
        return {
            "count": len(memories),
            "next": f"{self.url}/v3/memories/?page={page + 1}" if more else None,
            "results": memories[(page - 1) * size : page * size],
        }

    @route("DELETE", "/v1/memories/")
    def drop(self, request):
        self.stores.pop(request.params["user_id"], None)
        return {"message": "Delete in progress.", "event_id": str(uuid4())}


class Mem0SelfHosted(MemoryServer):
    """While `failing` is set it stores nothing and reports nothing, as after a garbled reply."""

    credentials = ("X-API-Key", "{}")
    failing = False
    model = "gpt-5.4-mini"

    @property
    def env(self):
        return {"MEM0_SERVER_URL": self.url, "MEM0_SERVER_API_KEY": self.key}

    @route("GET", "/configure")
    def configure(self, request):
        models = {"llm": self.model, "embedder": "text-embedding-3-small"}
        access = {"api_key": "[redacted]", "openai_base_url": None}
        return {
            part: {"provider": "openai", "config": {"model": model} | access}
            for part, model in models.items()
        }

    @route("POST", "/memories")
    def add(self, request):
        body = request.json
        if self.model == "gpt-5-mini":
            raise Refusal(502, {"detail": "Upstream provider error.", "code": "unknown"})
        created_at = body.get("metadata", {}).get("created_at", str(datetime.now(UTC)))
        memories = [] if self.failing else _extract(body, created_at)
        self.stores.setdefault(body["user_id"], []).extend(memories)
        return {
            "results": [{"id": m["id"], "memory": m["memory"], "event": "ADD"} for m in memories]
        }

    @route("POST", "/search")
    def search(self, request):
        return _search(self.stores.get(request.json["filters"]["user_id"], []), request.json, 20)

    @route("GET", "/memories")
    def listing(self, request):
        if (top_k := int(request.params.get("top_k", 20))) > 1000:
            raise Refusal(422, "top_k: Input should be less than or equal to 1000")
        return {"results": self.stores.get(request.params["user_id"], [])[:top_k]}

    @route("DELETE", "/memories")
    def drop(self, request):
        self.stores.pop(request.params["user_id"], None)
        return {"message": "All relevant memories deleted"}
