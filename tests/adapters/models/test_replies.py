import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memtrial.adapters.models.replies import Refusal, read_reply, read_usage, was_cut
from memtrial.core.errors import CallFailed, OperatorError, Overflow
from memtrial.core.records import Prompt

FIELDS = "choices message content usage error code type text finish_reason prompt_tokens"
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELDS.split()), inner)
    ),
    max_leaves=8,
)


@pytest.mark.parametrize(
    ("usage", "counts"),
    [
        ({"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 4}}, (9, None, 4)),
        ({"input_tokens": 9, "input_tokens_details": {"cached_tokens": 4}}, (9, None, 4)),
        (
            {"input_tokens": 1, "cache_read_input_tokens": 4, "cache_creation_input_tokens": 2},
            (7, None, 4),
        ),
        ({"input_tokens": 1, "cache_read_input_tokens": None, "output_tokens": 0}, (1, 0, 0)),
        ({"prompt_tokens": 0, "completion_tokens": 0}, (None, None, 0)),
        (None, (None, None, 0)),
    ],
)
def test_input_includes_cached_tokens_and_the_unknown_is_none(usage, counts):
    read = read_usage(usage, "openai:m", 0)
    assert (read.input_tokens, read.output_tokens, read.cached_tokens) == counts


@pytest.mark.parametrize(
    ("content", "ended", "text", "usable"),
    [
        ("<think>INCORRECT?</think>\nCORRECT", "stop", "CORRECT", True),
        ("<think>It may be CORRECT", "length", "", False),
        ("Yes, because the", "length", "Yes, because the", True),
        ("It was in", "content_filter", "It was in", False),
        (None, "stop", "", False),
        (
            [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "A"}],
            "stop",
            "A",
            True,
        ),
    ],
)
def test_thinking_and_broken_replies_are_no_answer(content, ended, text, usable):
    choice = {"message": {"content": content}, "finish_reason": ended}
    reply = read_reply({"choices": [choice], "usage": {"prompt_tokens": 1}}, Prompt("?"), "m", 0)
    assert (reply.text, reply.error is None) == (text, usable)
    assert reply.reply_cut == (ended == "length")


def test_text_that_packs_well_into_tokens_is_not_taken_for_cut():
    assert not was_cut(Prompt(("word" + " " * 30) * 200), 400)
    assert was_cut(Prompt("word " * 6000), 4096)


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (400, "Your credit balance is too low", OperatorError),
        (400, "x/y is not a valid model ID", OperatorError),
        (403, "Your input was flagged by moderation", CallFailed),
        (400, "input length and `max_tokens` exceed context limit", Overflow),
        (413, "Request too large", Overflow),
    ],
)
def test_an_error_is_blamed_on_whoever_caused_it(status, message, kind):
    refusal = Refusal(status, json.dumps({"error": {"message": message}}).encode())
    assert type(refusal.failure("openai:m")) is kind


@given(ANY_JSON, st.sampled_from([200, 400, 429, 500]))
def test_any_body_is_a_reply_or_a_failure(body, status):
    reply = read_reply(body, Prompt("?"), "openai:m", 0)
    assert reply is None or reply.text or reply.error
    failure = Refusal(status, json.dumps(body).encode()).failure("openai:m")
    assert isinstance(failure, CallFailed | OperatorError)
