"""Memobase's API v1, written from its server's routes. A flush makes an event of each message."""

import json
from uuid import UUID

from tests.servers.memory import MemoryServer, keyword_search, route


class MemobaseServer(MemoryServer):
    credentials = ("Authorization", "Bearer {}")

    def __init__(self, lag=0):
        super().__init__(lag)
        self.outcome = "done"

    @property
    def env(self):
        return {"MEMOBASE_URL": self.url, "MEMOBASE_API_KEY": self.key}

    def answer(self, request):
        status, reply = super().answer(request)
        if status == 404:
            return 200, {"data": None, "errno": 404, "errmsg": reply["detail"]}
        return status, {"data": reply, "errno": 0, "errmsg": ""}

    @route("POST", "/api/v1/users")
    def create(self, request):
        user = str(UUID(request.json["id"]))
        assert user not in self.stores
        self.stores[user] = {"idle": [], "processing": [], "failed": [], "done": []}
        return {"id": user}

    @route("GET", "/api/v1/users/{}")
    def user(self, request, user):
        self.store(user)
        return {"data": {}}

    @route("POST", "/api/v1/blobs/insert/{}")
    def insert(self, request, user):
        messages = request.json["blob_data"]["messages"]
        assert all(message["role"] in ("user", "assistant") for message in messages)
        self.store(user)["idle"] += [
            f"- {m['alias']}: {m['content']} [mention {m.get('created_at', '2099/01/01')}]"
            for m in messages
        ]
        return {"id": "blob"}

    @route("POST", "/api/v1/users/buffer/{}/chat")
    def flush(self, request, user):
        self.move(user, "idle", "processing")
        return []

    @route("GET", "/api/v1/users/buffer/capacity/{}/chat")
    def buffers(self, request, user):
        if self.indexed(user):
            self.move(user, "processing", self.outcome)
        return {"ids": self.store(user)[request.params["status"]]}

    @route("GET", "/api/v1/users/context/{}")
    def context(self, request, user):
        question = json.loads(request.params["chats_str"])[-1]["content"]
        events = "\n".join(keyword_search(question, self.store(user)["done"], 60, str))
        frame = request.params["customize_context_prompt"]
        return {"context": frame.format(profile_section="- ", event_section=events)}

    @route("DELETE", "/api/v1/users/{}")
    def delete(self, request, user):
        self.store(user)
        del self.stores[user]

    def move(self, user, old, new):
        buffers = self.store(user)
        buffers[old], buffers[new] = [], buffers[new] + buffers[old]
