"""The MIRIX server of June 2026, written from its routes. A message becomes an episodic memory.

Its conversation route draws no topics from content in parts; later servers have `reads_parts`.
With the `outcome` "failed" the agent of a kind of memory fails, and the write answers success.
So does a write while the embedder is down, though a search then answers 500.
"""

from tests.servers.memory import MemoryServer, Refusal, keyword_search, route, sdk_error


class MirixServer(MemoryServer):
    credentials = ("X-API-Key", "{}")

    def __init__(self, lag=0):
        super().__init__(lag)
        self.agents = [{"id": "agent-1", "llm_config": {"model": "loopback", "api_key": "hidden"}}]
        self.outcome = "processed"
        self.reads_parts = self.search_breaks = False
        self.semantic = []

    @property
    def env(self):
        return {"MIRIX_URL": self.url, "MIRIX_API_KEY": self.key}

    @route("GET", "/agents")
    def list_agents(self, request):
        return self.agents

    @route("POST", "/users/create_or_get")
    def create(self, request):
        self.stores.setdefault(request.json["user_id"], [])
        return {"id": request.json["user_id"]}

    @route("POST", "/memory/add_sync")
    def add(self, request):
        assert request.json["meta_agent_id"] == self.agents[0]["id"]
        if self.outcome == "failed" or self.embedder_fails():
            return {"success": True, "status": "processed"}
        date = request.json.get("occurred_at", "2099-01-01T00:00:00+00:00")
        self.store(request.json["user_id"]).extend(
            {"timestamp": date, "summary": message["content"][:20], "details": message["content"]}
            for message in request.json["messages"]
        )
        return {"success": True}

    @route("POST", "/memory/retrieve/conversation")
    def retrieve(self, request):
        held, limit = self.stores.get(request.json["user_id"], []), request.json.get("limit", 10)
        topics = request.json["messages"][0]["content"][0]["text"]
        topics = topics if self.reads_parts else None
        relevant = keyword_search(topics or "", held, limit, lambda item: item["details"])
        memories = {
            "episodic": {"recent": held[::-1][:limit], "relevant": relevant},
            "semantic": {"items": []},
            "core": {"scopes": {"default": {"items": [{"label": "human", "value": ""}]}}},
        }
        return {"success": True, "topics": topics, "memories": memories}

    @route("GET", "/memory/search")
    def search(self, request):
        """Kind after kind, `limit` of each. An error in a kind's search leaves it out."""
        held, query = self.stores.get(request.params["user_id"], []), request.params.get("query")
        if query and self.embedder_fails():
            raise Refusal(500, {"detail": sdk_error(429), "type": "RateLimitError"})
        limit = int(request.params.get("limit", 10))
        near = keyword_search(query or "", held, None, lambda item: item["details"])
        ranked = near + [item for item in held if item not in near]
        results = [
            {"memory_type": "episodic", "occurred_at": item["timestamp"]}
            | {field: item[field] for field in ("summary", "details")}
            for item in ranked[:limit]
        ] + [{"memory_type": "semantic", "summary": text} for text in self.semantic[:limit]]
        results = [] if query and self.search_breaks else results
        if request.params.get("include_core_memory") == "true":
            results.append({"memory_type": "core", "label": "human", "value": "Likes tea."})
        return {"success": True, "results": results, "count": len(results)}

    @route("DELETE", "/users/{}/memories")
    def purge(self, request, user):
        self.store(user).clear()

    @route("DELETE", "/users/{}")
    def delete(self, request, user):
        if not self.store(user):
            del self.stores[user]
