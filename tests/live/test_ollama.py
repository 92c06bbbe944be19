"""A real Ollama server with a toy model, so only what must hold for any model is asserted."""

import sys
from contextlib import closing

import pytest

from memtrial.adapters.models.look_up import check_model
from memtrial.adapters.models.pool import ModelPool
from memtrial.core.errors import OperatorError
from memtrial.core.records import Prompt
from memtrial.core.spec import ModelSpec, Spec
from tests.live.conftest import service
from tests.live.trials import journalled

pytestmark = pytest.mark.live
both_sdks = pytest.mark.parametrize("provider", ["ollama", "anthropic"])


@pytest.fixture(scope="module")
def ollama_url(tmp_path_factory):
    with service("ollama", tmp_path_factory, PYTHON=sys.executable) as port:
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(autouse=True)
def ollama(ollama_url, monkeypatch):
    monkeypatch.setenv("OLLAMA_HOST", ollama_url)
    monkeypatch.setenv("ANTHROPIC_BASE_URL", ollama_url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", "unused")


def ask(model, prompt):
    spec = ModelSpec(model=model, max_tokens=12, temperature=0)
    with closing(ModelPool(Spec(concurrency=1))) as pool:
        return pool.ask(spec, prompt, lambda reply: None)


@both_sdks
def test_a_question_is_answered_within_the_token_cap(provider):
    assert "model found" in check_model(ModelSpec(model=f"{provider}:smollm2"))
    # The second time, most of the prompt is in Ollama's cache and must still be counted.
    for _ in range(2):
        prompt = Prompt("What is the capital of France?", "Answer the user's questions. " * 50)
        reply = ask(f"{provider}:smollm2", prompt)
        assert "Paris" in reply.text and not (reply.error or reply.prompt_cut)
        assert reply.usage.input_tokens > 250 and 0 < reply.usage.output_tokens <= 12


@both_sdks
def test_a_model_that_was_not_pulled_is_the_operators_mistake(provider):
    with pytest.raises(OperatorError, match="not found"):
        check_model(ModelSpec(model=f"{provider}:absent"))
    with pytest.raises(OperatorError, match="not found"):
        ask(f"{provider}:absent", Prompt("Hello"))


def test_a_prompt_that_ollama_cuts_is_noticed():
    reply = ask("ollama:smollm2", Prompt("The garden was quiet that day. " * 1000))
    assert reply.prompt_cut and reply.usage.input_tokens <= 1024


def test_a_trial_goes_through_on_default_settings(memtrial, public_data, tmp_path):
    selection = ("--dataset", public_data / "locomo10.json", "--limit", 1, "--questions", 3)
    models = ("--reader", "ollama:smollm2", "--judge", "ollama:smollm2")
    result = memtrial("run", *selection, "-s", "bm25", "--budget", 128, *models, "-o", "trial")
    assert result.status in (0, 1), result.err

    rows = memtrial("export", "trial", "--format", "jsonl").rows
    assert len(rows) == 3 and all(row["prediction"] and not row["error_type"] for row in rows)
    calls = journalled(tmp_path / "trial")
    assert [call["stage"] for call in calls].count("answer") == 3
    assert [call["stage"] for call in calls].count("judge") >= 3
    assert all(call["input_tokens"] and call["output_tokens"] for call in calls)
    # An unreadable verdict is never a zero, and blocks the ranking.
    unjudged = [row["metric"] == "judge_failed" for row in rows]
    assert [row["score"] is None for row in rows] == unjudged
    result.ok(int(any(unjudged)))
