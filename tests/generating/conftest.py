import json
from pathlib import Path

import pytest

from memtrial.generating.generation import begin_generation, read_options
from tests.generating import writer as scripted


@pytest.fixture
def writer(model_server):
    model_server.reply = scripted.reply
    return model_server


@pytest.fixture
def generate(writer):
    """Generate from the bundled log without Prefect, and give the summary."""

    def generate(prices=None, **options):
        spec = {"patience": {"attempts": 2, "first_wait": 0.001}, "prices": prices or {}}
        Path("spec.yaml").write_text(json.dumps(spec))
        usual = {"logs": [str(scripted.EXAMPLE)], "writer": "openai:writer", "spec": "spec.yaml"}
        usual |= {"output": "ours.jsonl", "questions": 5, "users": 2}
        with begin_generation(*read_options(usual | options)) as generation:
            for number in range(len(generation.logs.users)):
                generation.write(number)
            return generation.finish()

    return generate
