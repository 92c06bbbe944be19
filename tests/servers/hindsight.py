"""A stand-in for a Hindsight server. A line becomes a fact, and each step logs its model calls."""

from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from uuid import uuid4

from tests.servers.memory import MemoryServer, Refusal, keyword_search, route

BANK = "/v1/default/banks/{}"
FEATURES = (
    *("observations", "mcp", "worker", "bank_config_api", "bank_llm_health", "file_upload_api"),
    *("document_export_api", "document_import_api", "audit_log", "llm_trace"),
    "store_document_text",
)


@dataclass
class Bank:
    documents: dict = field(default_factory=dict)
    chunks: dict = field(default_factory=dict)
    observations: list = field(default_factory=list)
    log: list = field(default_factory=list)
    consolidating: bool = False

    @property
    def facts(self):
        return [fact for facts in self.documents.values() for fact in facts] + self.observations


def _page(items, request, most):
    limit, offset = int(request.params.get("limit", 50)), int(request.params.get("offset", 0))
    assert limit <= most
    page = items[offset : offset + limit]
    return {"items": page, "total": len(items), "limit": limit, "offset": offset}


def _occurred(text, when):
    if "yesterday" not in text or when == "unset":
        return {}
    day = (datetime.fromisoformat(when) - timedelta(days=1)).date()
    return {"occurred_start": f"{day}T00:00:00+00:00", "occurred_end": f"{day}T23:59:59+00:00"}


class HindsightServer(MemoryServer):
    """`billed` counts the model calls of all banks. Consolidation ends after `lag` polls."""

    credentials = ("Authorization", "Bearer {}")
    reranks = logs = True
    failed_consolidation = billed = 0
    # Server 1.2.0 cuts a query at 500 tokens. Earlier ones refuse it.
    refuses_long_queries = False

    @property
    def env(self):
        return {"HINDSIGHT_API_URL": self.url, "HINDSIGHT_API_KEY": self.key}

    def _log(self, bank, operation, *scopes):
        trace = str(uuid4())
        for scope in scopes:
            chat = scope in ("retain_extract_facts", "consolidation")
            model = "gpt-4o-mini" if chat else "text-embedding-3-small"
            self.billed += scope != "rerank"
            entry = {
                "id": str(uuid4()),
                "trace_id": trace,
                "operation": operation,
                "scope": scope,
                "provider": "local" if scope == "rerank" else "openai",
                "model": model,
                "status": "success",
                "duration_ms": 250,
                "llm_info": {},
                "metadata": {},
                "input_tokens": 100,
                "total_tokens": 100,
                **({"output_tokens": 20, "thoughts_tokens": 5} if chat else {}),
            }
            bank.log[:0] = [entry] * self.logs

    @route("GET", "/version")
    def version(self, request):
        return {"api_version": "1.2.0", "features": dict.fromkeys(FEATURES, True)}

    @route("PUT", BANK)
    def create(self, request, name):
        self.stores.setdefault(name, Bank())
        disposition = {"skepticism": 3, "literalism": 3, "empathy": 3}
        return {"bank_id": name, "name": name, "disposition": disposition, "mission": ""}

    @route("POST", f"{BANK}/memories")
    def retain(self, request, name):
        bank = self.store(name)
        for item in request.json["items"]:
            when = item.get("timestamp") or datetime.now(UTC).isoformat()
            origin = {"document_id": item["document_id"], "mentioned_at": when}
            origin |= {"mentioned_at": None} if when == "unset" else {}
            origin["chunk_id"] = f"{name}_{item['document_id']}_0"
            bank.chunks[origin["chunk_id"]] = item["content"]
            bank.documents[item["document_id"]] = [
                {"id": str(uuid4()), "text": text} | origin | _occurred(text, when)
                for text in item["content"].splitlines()
            ]
            self._log(bank, "retain", "retain_extract_facts", "embedding_document")
        bank.consolidating = True
        return {"success": True, "bank_id": name, "items_count": 1, "async": False}

    @route("POST", f"{BANK}/consolidate")
    def consolidate(self, request, name):
        self.store(name).consolidating = True
        return {"operation_id": str(uuid4())}

    @route("GET", f"{BANK}/stats")
    def stats(self, request, name):
        bank = self.store(name)
        if bank.consolidating and self.indexed(name):
            bank.consolidating = False
            dates = [fact["mentioned_at"] for fact in bank.facts if fact["mentioned_at"]]
            when = max(dates, default=datetime.now(UTC).isoformat())
            bank.observations = [{"id": str(uuid4()), "text": "Observed.", "mentioned_at": when}]
            self._log(bank, "consolidation", "consolidation")
        # Without `refresh` the real figures can be a minute old.
        busy = bank.consolidating and request.params.get("refresh") == "true"
        return {
            **dict.fromkeys(("total_nodes", "total_links", "total_documents"), 0),
            **{part: {} for part in ("nodes_by_fact_type", "links_by_link_type")},
            **{part: {} for part in ("links_by_fact_type", "links_breakdown")},
            "bank_id": name,
            "pending_operations": 0,
            "failed_operations": 0,
            "operations_by_status": {"processing": 1} if busy else {},
            "failed_consolidation": self.failed_consolidation,
        }

    @route("POST", f"{BANK}/memories/recall")
    def recall(self, request, name):
        bank, room, results = self.store(name), request.json["max_tokens"], []
        if self.refuses_long_queries and len(request.json["query"]) // 3 > 500:
            raise Refusal(400, "Query too long")
        self._log(bank, "recall", "embedding_query", *["rerank"] * self.reranks)
        for fact in keyword_search(request.json["query"], bank.facts):
            if (room := room - len(fact["text"]) // 4) < 0:
                break
            scores = {"final": 0.5, "reranker": 0.5 if self.reranks else None}
            results.append(fact | {"scores": scores})
        wanted, chunks = (request.json.get("include") or {}).get("chunks"), {}
        room = 4 * wanted["max_tokens"] if wanted else 0
        for id in dict.fromkeys(fact["chunk_id"] for fact in results if "chunk_id" in fact):
            if room > 0:
                chunks[id] = {"id": id, "text": bank.chunks[id][:room], "chunk_index": 0}
            room -= len(bank.chunks[id])
        return {"results": results, "chunks": chunks or None}

    @route("GET", f"{BANK}/memories/list")
    def listing(self, request, name):
        return _page(self.store(name).facts, request, 1000)

    @route("GET", f"{BANK}/llm-requests")
    def requests_log(self, request, name):
        operation = request.params.get("operation")
        entries = [e for e in self.store(name).log if operation in (None, e["operation"])]
        return {"bank_id": name} | _page(entries, request, 500)

    @route("DELETE", BANK)
    def drop(self, request, name):
        self.stores.pop(name, None)
        return {"success": True}
