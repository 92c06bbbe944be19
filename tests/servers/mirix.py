"""The MIRIX server, written from its routes. Each message becomes an episodic memory."""

from tests.servers.memory import MemoryServer, keyword_search, route


class MirixServer(MemoryServer):
    credentials = ("X-API-Key", "{}")

    def __init__(self, lag=0):
        super().__init__(lag)
        self.agents = [{"id": "agent-1", "llm_config": {"model": "loopback", "api_key": "hidden"}}]
        self.outcome = "processed"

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
        if self.outcome == "failed":
            return {"success": False, "error": "extraction broke"}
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
        relevant = keyword_search(topics, held, limit, lambda item: item["details"])
        memories = {
            "episodic": {"recent": held[::-1][:limit], "relevant": relevant},
            "semantic": {"items": []},
            "core": {"scopes": {"default": {"items": [{"label": "human", "value": ""}]}}},
        }
        return {"success": True, "topics": topics, "memories": memories}

    @route("DELETE", "/users/{}/memories")
    def purge(self, request, user):
        self.store(user).clear()

    @route("DELETE", "/users/{}")
    def delete(self, request, user):
        if not self.store(user):
            del self.stores[user]
