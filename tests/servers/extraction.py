"""Replies that let memory systems run on the loopback model server.

    server.reply = extract

Each line of a conversation becomes one "fact", so their scores say nothing about any system.
"""

import json
import re

from tests.servers.models import ToolCalls, default_reply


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
    return _graphiti(call) or _langmem(call) or _memu(call) or default_reply(call)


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


def _between(call, tag):
    """The text within the prompt's last pair of these tags."""
    return "".join(re.findall(rf"<{tag}>\n(.*?)\n</{tag}>", call.prompt, re.S)[-1:])


def _graphiti(call):
    """A message is a fact that links its speaker to its longest word."""
    schema = call.body.get("response_format", {}).get("json_schema", {}).get("name")
    said = _between(call, "CURRENT.MESSAGE")
    speaker, _, text = said.partition(": ")
    topic = max(re.findall(r"\w+", text), key=len, default="nothing")
    names = [{"name": name, "entity_type_id": 0} for name in (speaker, f"topic {topic}")]
    ends = {"source_entity_name": speaker, "target_entity_name": f"topic {topic}"}
    replies = {
        "ExtractedEntities": {"extracted_entities": names},
        "ExtractedEdges": {"edges": [ends | {"relation_type": "MENTIONS", "fact": said}]},
        "NodeResolutions": {"entity_resolutions": []},
        "EdgeDuplicate": {"duplicate_facts": [], "contradicted_facts": []},
        "EdgeTimestamps": {"valid_at": None, "invalid_at": None},
        "SummarizedEntities": {"summaries": []},
    }
    return json.dumps(replies[schema]) if schema in replies else None


def _langmem(call):
    if not any(tool["function"]["name"] == "Memory" for tool in call.body.get("tools", ())):
        return None
    lines = _between(call, "session_[0-9a-f-]+").splitlines()
    said = [re.sub(r"^\[.*?\] ", "", line) for line in lines if line and line[:4] != "===="]
    return ToolCalls(("Memory", {"content": text}) for text in said)


def _memu(call):
    """Every message is an event, whoever said it, and the conversation is one segment."""
    if '"segments"' in call.prompt:
        return json.dumps({"segments": [{"start": 0, "end": 10**6}]})
    if not call.prompt.rstrip().endswith("</resource>"):
        return None
    said = re.findall(r"^\[\d+\].*?\[\w+\]: (.+)", _between(call, "resource"), re.M)
    category = "<categories><category>experiences</category></categories>"
    memories = [
        f"<memory><content>{text.replace('<', '')}</content>{category}</memory>"
        for text in said
        if "Event Information" in call.prompt
    ]
    return f"<item>{''.join(memories)}</item>"
