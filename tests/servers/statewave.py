"""Statewave, written from its server's routes. Compiling makes one memory of each message.

Vectors come `vector_lag` searches after the compile job has ended. An episode that says "garbled"
is lost without a sign. With `version` 0.7.1 the timeline has no paging.
"""

from hashlib import sha256
from uuid import uuid4

from tests.servers.memory import MemoryServer, keyword_search, route

TODAY = "2099-01-01T00:00:00Z"


class StatewaveServer(MemoryServer):
    credentials = ("X-API-Key", "{}")

    def __init__(self, lag=0):
        super().__init__(lag)
        self.outcome = "completed"
        self.metadata = {"compiler": "llm", "model": "loopback"}
        self.hash_embeddings = False
        self.version, self.vector_lag, self.embeds = "1.4.0", 0, True
        self.episodes, self.compiled = {}, set()
        # How many compile jobs find its model down.
        self.model_failures = 0

    @property
    def env(self):
        return {"STATEWAVE_URL": self.url, "STATEWAVE_API_KEY": self.key}

    @route("GET", "/openapi.json")
    def openapi(self, request):
        return {"info": {"title": "Statewave", "version": self.version}}

    @route("POST", "/v1/episodes/batch")
    def add(self, request):
        assert 1 <= len(request.json["episodes"]) <= 100
        created = [
            self.episodes.setdefault(
                sent["idempotency_key"], sent | {"id": str(uuid4()), "created_at": TODAY}
            )
            for sent in request.json["episodes"]
        ]
        return {"episodes_created": len(created), "episodes": created}

    @route("POST", "/v1/memories/compile")
    def compile(self, request):
        subject = request.json["subject_id"]
        self.model_failures -= 1
        return {"job_id": subject, "status": "pending", "subject_id": subject}

    @route("GET", "/v1/memories/compile/{}")
    def job(self, request, subject):
        job = {"job_id": subject, "subject_id": subject}
        if not self.indexed(subject):
            return job | {"status": "running"}
        if self.model_failures >= 0:
            return job | {"status": "failed", "error": "The compiler or provider is unavailable."}
        if self.outcome == "failed":
            return job | {"status": "failed", "error": "An internal error."}
        for episode in self.episodes.values() if self.outcome == "completed" else ():
            if episode["subject_id"] == subject and episode["id"] not in self.compiled:
                self.compiled.add(episode["id"])
                self.stores.setdefault(subject, []).extend(self.memories_of(episode))
        return job | {"status": "completed", "memories_created": len(self.stores.get(subject, []))}

    def memories_of(self, episode):
        text = "\n".join(f"{m['role']}: {m['content']}" for m in episode["payload"]["messages"])
        for line in text[:4000].splitlines() if "garbled" not in text else ():
            yield {
                "id": str(uuid4()),
                "subject_id": episode["subject_id"],
                "kind": "profile_fact",
                "content": line,
                "valid_from": episode["payload"].get("event_time", TODAY),
                "source_episode_ids": [episode["id"]],
                "metadata": self.metadata,
                "created_at": TODAY,
                "updated_at": TODAY,
            }

    @route("POST", "/v1/context")
    def context(self, request):
        subject, task = request.json["subject_id"], request.json["task"]
        assert len(task) <= 4000 and 1 <= request.json.get("max_tokens", 4000) <= 128_000
        facts = self.found(subject, task)
        lines = [f"## Task\n{task}\n", "## About this user", *(f"- {f['content']}" for f in facts)]
        block = "\n".join(lines)
        return {"subject_id": subject, "task": task, "facts": facts, "assembled_context": block}

    @route("GET", "/v1/memories/search")
    def search(self, request):
        subject, query, limit = (request.params[name] for name in ("subject_id", "q", "limit"))
        assert 1 <= int(limit) <= 500
        held = self.stores.get(subject, [])
        if not (self.embeds and request.params.get("semantic") == "true"):
            found = [memory for memory in held if query in memory["content"]]
            return {"memories": found[: int(limit)], "search_mode": "text_fallback"}
        self.vector_lag -= bool(held)
        found = self.found(subject, query) if self.vector_lag < 0 else []
        return {"memories": found[: int(limit)], "search_mode": "semantic"}

    @route("GET", "/v1/timeline")
    def timeline(self, request):
        subject, start = request.params["subject_id"], int(request.params["offset"])
        held, end = self.stores.get(subject, []), start + int(request.params["limit"])
        page = {"memories": held[start:end], "memories_has_more": end < len(held)}
        page = {"memories": held[:100]} if self.version == "0.7.1" else page
        return {"subject_id": subject, "episodes": [], **page}

    @route("DELETE", "/v1/subjects/{}")
    def delete(self, request, subject):
        deleted = len(self.stores.pop(subject, []))
        return {"subject_id": subject, "episodes_deleted": 0, "memories_deleted": deleted}

    def found(self, subject, query):
        held = self.stores.get(subject, [])
        if self.hash_embeddings:
            ranked = sorted(held, key=lambda m: sha256((query + m["content"]).encode()).digest())
            return sorted(ranked, key=lambda memory: memory["content"] != query)
        return keyword_search(query, held, text=lambda memory: memory["content"])
