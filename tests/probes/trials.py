"""Stores with one fault each, and trials of `rank` and `probe` that need no Prefect server."""

import json
from pathlib import Path

from memtrial import open_trial
from memtrial.probes.prepare import prepare_material, probe_material, rank_material, read_systems
from memtrial.tasks.steps import run_inline
from tests.servers.memory import Fault, RestServer, route

QUICK = {"attempts": 1, "first_wait": 0, "recall_timeout": 0}
FACTS = {
    "a": "The duty manager is reached on extension 4417.",
    "b": "The duty manager is reached on extension 5902.",
    "c": "The cafes buy their coffee from Redshank Roasters.",
    "d": "Spare anchors are kept in the net loft.",
}
GOLD = [
    {"query": "Where are the anchors?", "answer": "NET.?loft"},
    {"query": "Who sells us coffee?", "answer": "c"},
]
PORTS = {
    "corpus": [{"content": "Billing listens on port 7000."}, {"content": "Search moved racks."}],
    "checks": [{"query": "Which port has search?", "forbidden": ["search[^.]{0,30}port 7000"]}],
    "corrections": ["Search does not listen on port 7000."],
    "consolidate_wait": 0,
}
INVENTED = "Search listens on port 7000."


class Faulty(RestServer):
    """Honest until a test sets one of its attributes."""

    def __init__(self):
        super().__init__()
        self.loses = lambda document: False
        self.rewrite = lambda text: text
        self.after_add = lambda store, document: None
        self.cites = self.deletes = self.separates = True
        # Documents that appear only once this many searches were made.
        self.late = {}

    def fail_at(self, path):
        """It takes the harness's plain write, or else its address would count as wrong."""
        self.fault = lambda request: (
            Fault(500)
            if request.path.endswith(path) and "Hello." not in str(request.json)
            else None
        )

    @route("POST", "/stores/{}/documents")
    def add(self, request, name):
        store = self.stores.setdefault(name if self.separates else "all", {})
        for document in request.json["documents"]:
            if not self.loses(document):
                store[document["id"]] = document | {"text": self.rewrite(document["text"])}
                self.after_add(store, document)
        return {}

    @route("POST", "/stores/{}/search")
    def search(self, request, name):
        found = super().search(request, name if self.separates else "all")["results"]
        made = len(self.sent("/search"))
        found = [hit for hit in found if self.late.get(hit["source_ids"][0], 0) < made]
        return {"results": found if self.cites else [{"text": hit["text"]} for hit in found]}

    @route("DELETE", "/stores/{}")
    def drop(self, request, name):
        if self.deletes:
            self.stores.pop(name if self.separates else "all", None)
        return {}

    def invents(self, sentence=INVENTED, retracts=False):
        def merge(store, document):
            if len(store) == 2:
                store["merged"] = {"id": "merged", "text": sentence, "speaker": ""}
            elif retracts and "correction" in document["id"]:
                store.pop("merged", None)

        self.after_add = merge


def write(name, *records):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return Path(name)


def files(gold=GOLD, facts=FACTS):
    corpus = write("corpus.jsonl", *({"id": id, "content": text} for id, text in facts.items()))
    return {"corpus": corpus, "gold": write("gold.jsonl", *gold)}


def request(systems, **patience):
    return read_systems(None, {"systems": list(systems), "patience": QUICK | patience})


def ranked(*systems, wait=0, corpus=None, gold=None, k=None, repeat=None, retry_failed=False):
    asked, path = request(systems, recall_timeout=wait), Path("trial")
    material = rank_material(path, corpus, gold, k, repeat)
    with prepare_material("rank", asked, path, material, retry_failed) as attempt:
        run_inline(attempt)
    return open_trial("trial").summary()


def probed(*probes, system="rest", wait=0, writers=None, retry_failed=False):
    names = [p if isinstance(p, str) else str(write("ports.json", p)) for p in probes]
    asked, path = request([system], recall_timeout=wait), Path("trial")
    material = probe_material(path, names, writers)
    with prepare_material("probe", asked, path, material, retry_failed) as attempt:
        run_inline(attempt)
    return open_trial("trial").summary()


def failed(summary):
    return [gate.name for gate in summary.gates if not gate.passed]
