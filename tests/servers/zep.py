"""Zep's API v4, written from the types of zep-cloud. Each episode becomes one fact.

The queue moves on by `speed` tasks whenever a status is asked for, once `lag` such requests are
past. A task in `fates` ends with that status.
"""

from uuid import uuid4

from tests.servers.memory import MemoryServer, keyword_search, route


class ZepServer(MemoryServer):
    credentials = ("Authorization", "Api-Key {}")

    def __init__(self, lag=0):
        super().__init__(lag)
        self.outcome = "succeeded"
        self.tasks, self.threads, self.replies = {}, {}, {}
        self.speed, self.fates, self.statuses = None, {}, {}

    @property
    def env(self):
        return {"ZEP_BASE_URL": f"{self.url}/api/v4", "ZEP_API_KEY": self.key}

    def answer(self, request):
        key = request.headers.get("Idempotency-Key") or uuid4()
        if key not in self.replies:
            self.replies[key] = super().answer(request)
        return self.replies[key]

    @route("POST", "/api/v4/graphs")
    def create_graph(self, request):
        self.stores[graph := str(uuid4())] = []
        return {"uuid": graph}

    @route("POST", "/api/v4/users")
    def create_user(self, request):
        graph = self.create_graph(request)["uuid"]
        return {"uuid": f"user-{graph}", "graph_uuid": graph}

    @route("POST", "/api/v4/threads")
    def create_thread(self, request):
        self.threads[thread := str(uuid4())] = request.json["user_uuid"].removeprefix("user-")
        return {"uuid": thread}

    @route("POST", "/api/v4/graphs/{}/episodes")
    def add_episode(self, request, graph):
        assert len(request.json["data"]) <= 10_000
        [episode], task = self.queue(graph, [(request.json["data"], request.json)])
        return {"episode": episode, "task": task}

    @route("POST", "/api/v4/threads/{}/messages")
    def add_messages(self, request, thread):
        sent = request.json["messages"]
        assert len(sent) <= 30 and all(len(message["content"]) <= 4096 for message in sent)
        texts = [(f"{message['name']}: {message['content']}", message) for message in sent]
        messages, task = self.queue(self.threads[thread], texts)
        return {"messages": messages, "task": task}

    def queue(self, graph, texts):
        self.store(graph)
        edges = [
            {
                "fact": text,
                "valid_at": sent.get("reference_time", "2099-01-01T00:00:00Z"),
                "episode_uuids": [str(uuid4())],
            }
            for text, sent in texts
        ]
        self.tasks[task := str(uuid4())] = (graph, edges)
        self.statuses[task] = "pending"
        return [{"uuid": edge["episode_uuids"][0]} for edge in edges], {"uuid": task}

    def work(self):
        pending = [task for task, status in self.statuses.items() if status == "pending"]
        for task in pending[: self.speed] if self.indexed("queue") else ():
            self.finish(task, self.fates.get(task, self.outcome))

    def finish(self, task, status):
        self.statuses[task] = status
        graph, edges = self.tasks[task]
        if status in ("succeeded", "partial"):
            self.stores.get(graph, []).extend(edges)

    def described(self, task):
        error = {"message": "extraction broke"} if self.statuses[task] == "failed" else None
        return {"uuid": task, "status": self.statuses[task], "error": error}

    @route("GET", "/api/v4/tasks/{}")
    def task(self, request, task):
        self.work()
        return self.described(task)

    @route("GET", "/api/v4/tasks")
    def list_tasks(self, request):
        """Those of the whole project, whatever their graph."""
        self.work()
        wanted = request.params["status"]
        return page(request, [self.described(t) for t, s in self.statuses.items() if s == wanted])

    @route("POST", "/api/v4/graphs/{}/context")
    def context(self, request, graph):
        size = request.json.get("max_characters", 2500)
        assert size <= 50_000
        edges, lines = [], ["<FACTS>", "</FACTS>"]
        for edge in self.found(request, graph):
            line = f"  - {edge['fact']} (from {edge['valid_at']})"
            if len("\n".join([*lines, line])) <= size:
                edges.append(edge)
                lines.insert(-1, line)
        return {"context": "\n".join(lines), "results": {"edges": edges}, "truncated": False}

    @route("POST", "/api/v4/graphs/{}/search/edges")
    def search_edges(self, request, graph):
        return page(request, self.found(request, graph))

    @route("POST", "/api/v4/graphs/{}/search/nodes")
    def search_nodes(self, request, graph):
        """An entity for each speaker of a matching fact. It cites all that the speaker said."""
        said = {}
        for edge in self.found(request, graph):
            said.setdefault(edge["fact"].partition(":")[0][:20], []).extend(edge["episode_uuids"])
        rest = {"summary": "Talks.", "episode_uuids_truncated": False}
        return page(request, [{"name": n, "episode_uuids": e} | rest for n, e in said.items()])

    @route("POST", "/api/v4/graphs/{}/edges/list")
    def list_edges(self, request, graph):
        return page(request, self.store(graph))

    @route("DELETE", "/api/v4/(?:graphs|users)/{}")
    def delete(self, request, owner):
        self.store(graph := owner.removeprefix("user-"))
        del self.stores[graph]
        return {}

    def found(self, request, graph):
        assert len(request.json["query"]) <= 400
        return keyword_search(request.json["query"], self.store(graph), text=lambda e: e["fact"])


def page(request, items):
    start, size = int(request.params.get("cursor", 0)), int(request.params.get("page_size", 50))
    assert size <= 100
    more = start + size < len(items)
    return {
        "items": items[start : start + size],
        "next_cursor": str(start + size) if more else None,
    }
