"""Supermemory's API v5, written from its SDK's types. Dreaming makes a memory of each line."""

from tests.servers.memory import MemoryServer, keyword_search, route

UPLOADED = {"createdAt": "2099-01-01T00:00:00Z", "updatedAt": "2099-01-01T00:00:00Z"}
FLAGS = {"isLatest": True, "isInference": False, "isForgotten": False, "isStatic": False}


class SupermemoryServer(MemoryServer):
    credentials = ("Authorization", "Bearer {}")

    def __init__(self, lag=0):
        super().__init__(lag)
        self.outcome = "done"

    @property
    def env(self):
        return {"SUPERMEMORY_BASE_URL": self.url, "SUPERMEMORY_API_KEY": self.key}

    @route("POST", "/ns/{}/document")
    def add(self, request, name):
        self.stores.setdefault(name, {}).setdefault(request.json["id"], dict(request.json))
        return {"id": request.json["id"], "status": "queued"}

    @route("GET", "/ns/{}/document/{}")
    def document(self, request, name, id):
        document = self.store(name)[id]
        document["dreamt"] = self.indexed(name)
        state = {"status": self.outcome, "dreamingStatus": ("dreaming", "done")[document["dreamt"]]}
        return {"id": id, "type": "text", "metadata": {}, "system": UPLOADED | state}

    @route("POST", "/ns/{}/search")
    def search(self, request, name):
        limit = request.json.get("limit", 10)
        assert limit <= 100
        found = keyword_search(request.json["query"], self.held(name), limit, lambda m: m["memory"])
        if request.json.get("searchMode") == "chunks":
            found = [memory | {"memory": None, "chunk": memory["memory"]} for memory in found]
        return {"results": found, "searchTime": 1}

    @route("POST", "/ns/{}/list/memories")
    def list(self, request, name):
        held, page, size = (
            self.held(name),
            int(request.params["page"]),
            int(request.params["limit"]),
        )
        pages = {"currentPage": page, "totalItems": len(held), "totalPages": -(-len(held) // size)}
        memories = held[(page - 1) * size : page * size]
        return {"documents": [], "chunks": [], "memories": memories, "pagination": pages}

    @route("DELETE", "/ns/{}")
    def delete(self, request, name):
        counts = {"deletedDocumentsCount": len(self.store(name)), "deletedMemoriesCount": 0}
        del self.stores[name]
        return {"status": "deleted", "namespace": name, **counts}

    def held(self, name):
        return [
            {
                "id": f"{id}-{number}",
                "memory": line,
                "metadata": {},
                "system": UPLOADED,
                "included": {"document": {"id": id, "metadata": document["metadata"]}},
                **FLAGS,
            }
            for id, document in self.store(name).items()
            if document.get("dreamt")
            for number, line in enumerate(document["content"].splitlines()[1:])
        ]
