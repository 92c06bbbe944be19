"""Replies that let mem0 and Hindsight run on the loopback model server.

    server.reply = extract

Each line of a conversation becomes one "fact", so their scores say nothing about either system.
"""

import json
import re

from tests.servers.models import default_reply


def extract(call):
    asked = call.prompt.rpartition("## New Messages\n")
    if asked[1] and "response_format" in call.body:
        messages = asked[2].partition("\n\n## Observation Date")[0]
        said = re.findall(r"^(?:user|assistant): (?:\[.*?\] )?(.+)", messages, re.M)
        return json.dumps({"memory": [{"id": str(i), "text": t} for i, t in enumerate(said)]})
    if "Extract facts from the following chunk" in call.prompt:
        said = call.prompt.rpartition("\nContent:\n")[2].splitlines()
        return json.dumps({"facts": [_fact(line) for line in said if line.strip()]})
    if '"fact_id"' in call.prompt and '"deletes"' in call.prompt:
        return json.dumps({"facts": _consolidate(call), "deletes": []})
    return default_reply(call)


def _fact(text):
    unknown = dict.fromkeys(("when", "where", "who", "why"), "N/A")
    return unknown | {"what": text, "fact_type": "world", "fact_kind": "conversation"}


def _consolidate(call):
    """One observation for each batch of facts, which repeats the first of them."""
    facts = re.findall(r"^\W*(F\d+)\W+(.+)", call.body["messages"][-1]["content"], re.M)
    return [
        {"fact_id": id, "kind": "lasting", "adds": "yes", "new": [f"Observed: {text}"]}
        if not position
        else {"fact_id": id, "kind": "momentary"}
        for position, (id, text) in enumerate(facts)
    ]
