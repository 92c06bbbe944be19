"""The MemOS server's /product routes, as MemoryOS 2.0.33 answers them.

A delete removes the rows and then answers "failure". A listing has each memory twice. A failed
search is an empty 200. A memory that shares no word with the query has a relativity of 0.1.
A memory's sources are all the messages of its write.
Its extraction takes the user's side, and keeps only what the user takes up of the assistant's
words. Here the user takes up nothing.
While its model is down, a write keeps the turns as they are. While its embedder is down, a write
succeeds and keeps nothing. On PostgreSQL a search fails unless `dedup` is "no".
"""

from uuid import uuid4

from tests.servers.memory import MemoryServer, Refusal, keyword_search, route, sdk_error


class MemOSServer(MemoryServer):
    credentials = ("Authorization", "Bearer {}")

    def __init__(self, lag=0):
        super().__init__(lag)
        self.outcome = "completed"
        self.ready = set()
        self.search_breaks = self.delete_breaks = self.on_postgres = False
        self.model_failures = 0

    @property
    def env(self):
        return {"MEMOS_URL": self.url, "MEMOS_TOKEN": self.key}

    @route("GET", "/health")
    def health(self, request):
        return {"status": "healthy", "version": "1.0.1"}

    @route("POST", "/product/add")
    def add(self, request):
        [cube] = request.json["writable_cube_ids"]
        if self.embedder_fails():
            return {"data": []}
        today = {"chat_time": "09:00 AM on 01 January, 2099"}
        sources = [today | message for message in request.json["messages"]]
        metadata = {"sources": sources, "session_id": request.json["session_id"]}
        texts = [s["content"] for s in sources if self.outcome != "empty" and s["role"] == "user"]
        if self.model_failures:
            self.model_failures -= 1
            texts = ["".join("{role}: [{chat_time}]: {content}\n".format(**s) for s in sources)]
        made = [{"id": str(uuid4()), "memory": text, "metadata": metadata} for text in texts]
        self.stores.setdefault(cube, []).extend(made)
        return {"data": [{"memory": item["memory"], "memory_id": item["id"]} for item in made]}

    @route("GET", "/product/scheduler/status")
    def status(self, request):
        if not self.indexed(user := request.params["user_id"]):
            return {"data": [{"task_id": "1", "status": "in_progress"}]}
        self.ready.add(user)
        return {"data": [{"task_id": "1", "status": self.outcome}]}

    @route("POST", "/product/search")
    def search(self, request):
        [cube] = request.json["readable_cube_ids"]
        held = self.stores.get(cube, []) if cube in self.ready else []
        query, limit = request.json["query"], request.json.get("top_k", 10)
        found = keyword_search(query, held, None, lambda item: item["memory"])
        if request.json.get("relativity", 0.45) <= 0.1:
            found += [item for item in held if item not in found]
        fails = self.search_breaks or (self.on_postgres and request.json.get("dedup") != "no")
        return cubes([] if fails or self.embedder_fails() else found[:limit])

    @route("POST", "/product/get_all")
    def subgraph(self, request):
        assert request.json["search_query"] and request.json["search_type"] == "embedding"
        if self.embedder_fails():
            message = f"Embeddings request ended with error: {sdk_error(500)}"
            raise Refusal(400, {"code": 400, "message": message, "data": None})
        return {"data": [{"cube_id": request.json["user_id"], "memories": [{"nodes": []}]}]}

    @route("POST", "/product/get_memory")
    def get_memory(self, request):
        return cubes(self.stores.get(request.json["mem_cube_id"], []) * 2)

    @route("POST", "/product/delete_memory")
    def delete(self, request):
        if ids := request.json.get("memory_ids"):
            for held in self.stores.values() if "user_id" not in request.json else ():
                held[:] = [item for item in held if item["id"] not in ids]
        elif not self.delete_breaks:
            self.stores.pop(request.json["user_id"], None)
        return {"message": "Failed to delete memories", "data": {"status": "failure"}}


def cubes(memories):
    return {"data": {"text_mem": [{"memories": memories}], "pref_mem": [{"memories": []}]}}
