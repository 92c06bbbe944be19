"""MemoryBear's service API, written from its controllers. Only user messages are remembered.

Extraction calls whoever speaks "the user", whatever name the text gives.
With the `outcome` "empty" the extraction fails, and the write still answers success.
"""

import re
from uuid import NAMESPACE_URL, uuid5

from tests.servers.memory import MemoryServer, keyword_search, route

SAID = re.compile(r"(\[.*?\] )?(?:\w+: )?(.*)", re.DOTALL)


class MemoryBearServer(MemoryServer):
    credentials = ("Authorization", "Bearer {}")

    def __init__(self, lag=0):
        super().__init__(lag)
        self.outcome = "success"

    @property
    def env(self):
        return {"MEMORYBEAR_URL": self.url, "MEMORYBEAR_API_KEY": self.key}

    @route("POST", "/v1/end_user/create")
    def create(self, request):
        self.stores.setdefault(user := str(uuid5(NAMESPACE_URL, request.json["other_id"])), [])
        return {"code": 0, "data": {"id": user}}

    @route("POST", "/v1/memory/write/sync")
    def write(self, request):
        if self.outcome == "failed":
            return {"code": 10001, "msg": "写入失败", "error": "extraction broke", "data": {}}
        held = self.store(request.json["end_user_id"])
        for message in request.json["messages"] if self.outcome != "empty" else ():
            if message["role"] == "user":
                stamp, text = SAID.fullmatch(message["content"]).groups("")
                held.append(f"{stamp}The user said: {text}")
        return {"code": 0, "data": "success"}

    @route("POST", "/v1/memory/read/sync")
    def read(self, request):
        assert request.json["search_switch"] in ("0", "1", "2")
        held = self.store(request.json["end_user_id"])
        found = keyword_search(request.json["message"], held, 10, str)
        outputs = [{"content": f"<chunk><content>{text}</content>\n</chunk>\n"} for text in found]
        return {"code": 0, "data": {"answer": "Its own answer.", "intermediate_outputs": outputs}}
