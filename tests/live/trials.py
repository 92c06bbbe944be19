"""LoCoMo's first conversation through a real system, with `memtrial run`."""

import json
from collections import Counter

from tests.servers.models import tokens


def run_conv_26(memtrial, public_data, folder, system, *options):
    """The exported rows. Each must have a context within its budget, dated in 2023."""
    dataset = ("--dataset", public_data / "locomo10.json", "--limit", 1)
    memtrial("run", *dataset, "-s", system, *options, "-o", folder).ok()
    rows = memtrial("export", folder, "--format", "jsonl").ok().rows
    assert {(row["conversation_id"], row["error_type"]) for row in rows} == {("conv-26", None)}
    assert all(0 < row["context_tokens"] <= row["budget"] for row in rows)
    assert all(" 2023" in row["context"].partition("]")[0] for row in rows)
    return rows


def journalled(folder):
    journals = (path.read_text() for path in folder.glob("calls/**/*.jsonl"))
    return [json.loads(line) for text in journals for line in text.splitlines()]


def assert_metered_exactly(folder, server):
    """The trial's journal and the model server's log hold the same calls, of the same sizes."""
    counted = Counter((call["model"], call["input_tokens"]) for call in journalled(folder))
    served = Counter((f"openai:{call.model}", tokens(call.prompt)) for call in server.calls)
    assert served and counted == served
