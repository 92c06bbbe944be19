"""A server that cuts a prompt to its window without an error, as Ollama does."""

import json
from pathlib import Path

import pytest

from memtrial.adapters.models.replies import read_reply
from memtrial.core.errors import OperatorError
from memtrial.core.records import Prompt
from tests.running import MODELS, conversation, paid, resume, rows, work
from tests.servers.models import tokens

TRIAL = {"systems": ["window"], "concurrency": 1, **MODELS}


@pytest.fixture
def serve(model_server):
    """`count` gives the tokens that a model reports for a prompt of so many."""
    record = conversation("c1")
    record["sessions"][0]["turns"][0]["text"] = "We had dinner by the river at home. " * 600
    Path("data.json").write_text(json.dumps([record]))
    answer = model_server.answer

    def counting(count, model="reader"):
        def counted(call, fault=None):
            body, events = answer(call, fault)
            if call.model == model:
                body["usage"] = {
                    "prompt_tokens": count(tokens(call.prompt)),
                    "completion_tokens": 1,
                }
            return body, events

        model_server.answer = counted

    return counting


@pytest.mark.parametrize(
    ("count", "budgets"),
    [
        pytest.param(lambda size: min(size, 2048), [2048], id="a few tokens"),
        pytest.param(lambda size: size if size <= 4096 else 2050, [4200], id="to half"),
        pytest.param(lambda size: min(size * 5 // 4, 2500), [2048], id="a wasteful tokenizer"),
    ],
)
def test_a_cut_prompt_stops_the_trial_and_is_asked_again_with_a_longer_window(
    model_server, serve, count, budgets
):
    serve(count)
    with pytest.raises(OperatorError, match="OLLAMA_CONTEXT_LENGTH"):
        work(budgets=budgets, **TRIAL)
    assert paid(model_server)["reader"] <= 2 and not any(row["completed"] for row in rows())
    serve(lambda size: size)
    assert resume().summary().verified and paid(model_server)["reader"] == 3
    assert not any(row["prompt_cut"] for row in rows())


def test_a_window_of_any_size_shows_once_two_prompts_have_met_it(model_server, serve):
    record = json.loads(Path("data.json").read_text())[0]
    record["questions"][1]["question"] += " Say it once more." * 50
    Path("data.json").write_text(json.dumps([record]))
    serve(lambda size: min(size, 2111))
    with pytest.raises(OperatorError, match="read only 2,111 tokens"):
        work(**TRIAL)
    serve(lambda size: size), paid(model_server)
    assert resume().summary().verified and paid(model_server)["reader"] == 3


def test_a_judges_cut_prompt_is_no_verdict(model_server, serve):
    model_server.reply = lambda call: "It was in a town by the sea. " * 200
    serve(lambda size: min(size, 1024), "judge")
    with pytest.raises(OperatorError, match="judge read only 1,024 tokens"):
        work(**TRIAL)
    assert all(row["score"] is None for row in rows())


def test_a_thrifty_tokenizer_that_counts_a_round_number_by_chance_is_checked_once(
    model_server, serve
):
    first = []
    serve(lambda size: first.append(size) or 2048 + size - first[0])
    assert work(**TRIAL).summary().verified and paid(model_server)["reader"] == 3 + 1


@pytest.mark.parametrize(
    "usage",
    [
        {"input_tokens": 20, "cache_read_input_tokens": 980},
        {"prompt_tokens": 20, "cache_read_input_tokens": 980},
        {"prompt_tokens": 20, "cache_creation_input_tokens": 980},
        {"prompt_tokens": 20, "prompt_tokens_details": {"cached_tokens": 980}},
        {"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 980}},
        {"prompt_tokens": 1000, "cache_read_input_tokens": 980},
    ],
)
def test_cached_tokens_were_read_however_they_are_reported(usage):
    body = {"choices": [{"message": {"content": "Yes"}}], "usage": usage}
    reply = read_reply(body, Prompt("word " * 1000), "acme:m", 0)
    assert reply.usage.input_tokens == 1000 and not reply.prompt_cut
