"""A stand-in for a Letta server's archives."""

from datetime import UTC, datetime
from uuid import uuid4

from tests.servers.memory import MemoryServer, Refusal, keyword_search, route


class LettaServer(MemoryServer):
    credentials = ("Authorization", "Bearer {}")

    @property
    def env(self):
        return {"LETTA_BASE_URL": self.url, "LETTA_API_KEY": self.key}

    def embed(self):
        if self.embedder_fails():
            raise Refusal(500, "An unknown error occurred")

    @route("GET", "/v1/health/")
    def health(self, request):
        return {"status": "ok", "version": "0.16.8"}

    @route("POST", "/v1/archives/")
    def create(self, request):
        if request.json["embedding"] != "openai/text-embedding-3-small":
            raise Refusal(400, f"Embedding model {request.json['embedding']} not found")
        archive = {"id": f"archive-{uuid4()}", "name": request.json["name"]}
        self.stores[archive["id"]] = archive | {"passages": []}
        return archive

    @route("GET", "/v1/archives/")
    def listing(self, request):
        return [a for a in self.stores.values() if request.params.get("name") in (None, a["name"])]

    @route("POST", "/v1/archives/{}/passages/batch")
    def add(self, request, archive):
        assert all(len(passage["text"]) <= 4 * 8192 for passage in request.json["passages"])
        self.embed()
        passages = [
            passage | {"created_at": passage.get("created_at") or datetime.now(UTC).isoformat()}
            for passage in request.json["passages"]
        ]
        self.store(archive)["passages"] += passages
        return passages

    @route("POST", "/v1/passages/search")
    def search(self, request):
        body = request.json
        limit = body.get("limit", 50)
        assert 1 <= limit <= 100
        self.embed()
        found = keyword_search(body["query"], self.store(body["archive_id"])["passages"], limit)
        return [{"passage": passage, "score": 0.0, "metadata": {}} for passage in found]

    @route("DELETE", "/v1/archives/{}")
    def drop(self, request, archive):
        self.store(archive)
        del self.stores[archive]
