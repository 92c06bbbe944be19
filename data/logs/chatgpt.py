"""ChatGPT's `conversations.json`, in which a chat is a tree of edits and regenerated replies."""

import re

from ..io.fields import Row, field_name, quoted
from .chats import Message, inner
from .messages import TOOLS, MessageReader

BRANCHES = "messages on abandoned branches"
HIDDEN = "hidden messages"
# A reference to a search result, between two characters of a private range.
_CITATION = re.compile("\ue200[^\ue201]{0,500}\ue201")


def kept_branch(record: Row, reader: MessageReader) -> list[Message]:
    """The messages from the root to `current_node`, or without one, to the last node."""
    mapping = record.get("mapping")
    assert isinstance(mapping, Row)
    nodes = {name: node for name, node in mapping.fields.items() if isinstance(node, Row)}
    branch: dict[str, Row] = {}
    holder, field = record, "current_node"
    name = record.text(field) or next(reversed(nodes), "")
    while name:
        if (key := field_name(name)) not in nodes or key in branch:
            problem = "leads in a circle" if key in branch else 'names no node of "mapping"'
            raise holder.error(f'"{field}" is {quoted(name)}, which {problem}. Export it again.')
        holder = branch[key] = nodes[key]
        name = holder.text(field := "parent")
    abandoned = (nodes[key] for key in nodes.keys() - branch.keys())
    reader.left_out[BRANCHES] += sum(not node.is_blank("message") for node in abandoned)
    rows = (row for node in reversed(branch.values()) if (row := inner(node, "message")))
    return [message for row in rows if (message := _shown(row, reader))]


def _shown(row: Row, reader: MessageReader) -> Message | None:
    metadata = inner(row, "metadata")
    if metadata and metadata.flag("is_visually_hidden_from_conversation"):
        reader.left_out[HIDDEN] += 1
        return None
    if row.text("recipient") not in ("", "all"):
        reader.left_out[TOOLS] += 1
        return None
    message = reader.one(row)
    text = _CITATION.sub("", message.text).strip() if message else ""
    return message._replace(text=text) if message and text else None
