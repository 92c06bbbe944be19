"""Memobase's API v1, written from its server's routes.

It logs only what concerns the user: a flush makes an event of each of the user's messages. A
context gives the `profile`, whatever was asked, up to 60% of its tokens, and the events the rest.
Unless it `embeds`, it keeps the events without vectors, and says nothing.
"""

import json
from itertools import accumulate
from uuid import UUID

from tests.servers.memory import MemoryServer, keyword_search, route


class MemobaseServer(MemoryServer):
    credentials = ("Authorization", "Bearer {}")

    def __init__(self, lag=0):
        super().__init__(lag)
        self.outcome = "done"
        self.profile, self.embeds = [], True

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
            if m["role"] == "user"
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
        room = 4 * int(request.params.get("max_token_size", 1000))
        profile = within(0.6 * room, [f"- {entry}" for entry in self.profile]) or "- "
        filled = request.params.get("fill_window_with_events") == "true"
        found = keyword_search(question, self.store(user)["done"], 60, str)
        events = within(room - len(profile) if filled else 0.4 * room, found)
        frame = request.params["customize_context_prompt"]
        return {"context": frame.format(profile_section=profile, event_section=events)}

    @route("GET", "/api/v1/users/event/{}")
    def events(self, request, user):
        return {"events": [{"event_data": {"event_tip": "\n".join(self.logged(user))}}]}

    @route("GET", "/api/v1/users/event_gist/search/{}")
    def gists(self, request, user):
        held = self.logged(user)[: int(request.params["topk"])] if self.embeds else []
        return {"gists": [{"gist_data": {"content": text}} for text in held]}

    @route("DELETE", "/api/v1/users/{}")
    def delete(self, request, user):
        self.store(user)
        del self.stores[user]

    def logged(self, user):
        return self.store(user)["done"] + self.store(user)["processing"]

    def move(self, user, old, new):
        buffers = self.store(user)
        buffers[old], buffers[new] = [], buffers[new] + buffers[old]


def within(characters, lines):
    ends = accumulate(len(line) + 1 for line in lines)
    return "\n".join(line for line, end in zip(lines, ends, strict=True) if end <= characters)
