"""What a trial does when a server refuses its token cap or its schema, or cuts a verdict."""

import json
import shutil
from pathlib import Path

import pytest

from memtrial.core.errors import OperatorError
from memtrial.trial.folder.journal import journalled
from tests.adapters.models.test_pool import Asker
from tests.running import MODELS, errors, paid, resume, rows, work
from tests.servers.models import Fault, schema_of, tokens

pytestmark = pytest.mark.slow

THINKER = "openai:qwen3"
WINDOW = Fault.status(400, "This model's maximum context length is 8192 tokens.")
TOO_LARGE = [
    Fault.status(413, "Request too large on tokens per minute.", code="rate_limit_exceeded"),
    Fault.status(429, "Request too large for qwen3 on tokens per min (TPM): Limit 8000."),
    Fault.status(400, "'max_tokens' is too large. The maximum context length is 8192."),
    Fault.status(400, "Invalid max_tokens value, the valid range is [1, 8000]"),
    Fault.status(422, "`inputs` tokens + `max_new_tokens` must be <= 8192."),
    WINDOW,
    Fault.overflow(),
]


def refuses_over(limit, fault):
    return lambda call: fault if tokens(call.prompt) + call.body["max_tokens"] > limit else None


def calls():
    return list(journalled(Path("t/calls").rglob("*.jsonl")))


def lose_verdicts():
    shutil.rmtree("t/judge")


@pytest.mark.parametrize("fault", TOO_LARGE)
def test_our_own_cap_is_lowered_however_it_is_refused(model_server, fault):
    model_server.fault = refuses_over(8000, fault)
    with Asker(1) as asker:
        assert asker.ask(THINKER)["0"].adjusted == "max_tokens 4096"
        with pytest.raises(OperatorError, match="max_tokens"):
            asker.ask({"model": THINKER, "max_tokens": 9000})


def test_a_lowered_cap_is_recorded_and_remembered(model_server):
    model_server.fault = refuses_over(8000, WINDOW)
    work(reader=THINKER, concurrency=1)
    assert errors() == {None: 6}
    assert [call.adjusted for call in calls()] == ["max_tokens 4096"] * 6
    assert len(model_server.calls) < 6 * 3


def test_a_cap_that_the_user_set_stops_the_trial(model_server):
    model_server.fault = refuses_over(8000, WINDOW)
    with pytest.raises(OperatorError, match="max_tokens"):
        work(systems=["full"], reader={"model": THINKER, "max_tokens": 9000})
    billed = [call for call in model_server.calls if call.status == 200]
    assert [bool(call.error) for call in calls()] == [True] * len(billed)


def test_a_rate_limit_below_the_prompt_is_no_overflow(model_server):
    model_server.fault = refuses_over(50, TOO_LARGE[0])
    with pytest.raises(OperatorError, match="rate limit"):
        work(systems=["full"], reader=THINKER)


@pytest.mark.parametrize(
    ("system", "message"), [("bm25", "budget of 512 .* 8192"), ("none", "no context .* 8192")]
)
def test_an_overflow_that_the_system_did_not_choose_stops_the_trial(model_server, system, message):
    model_server.fault = lambda call: WINDOW
    with pytest.raises(OperatorError, match=message):
        work(systems=[system], budgets=[512], reader=THINKER)
    model_server.fault = lambda call: None
    resume()
    assert errors() == {None: 6}


@pytest.mark.parametrize("cap", [None, 500])
def test_an_unbudgeted_overflow_is_the_systems_and_lowers_no_others_cap(model_server, cap):
    model_server.fault = lambda call: WINDOW if "lovely" in call.prompt else None
    work(systems=["full", "none"], reader={"model": THINKER, "max_tokens": cap})
    assert (errors(system="full"), errors(system="none")) == ({"system_error": 6}, {None: 6})
    assert {call.adjusted for call in calls()} == {None}


def test_an_answer_that_a_lowered_cap_cut_is_not_scored(model_server):
    refuses = refuses_over(400, WINDOW)
    model_server.fault = lambda call: refuses(call) or Fault.cut_reply()
    work(systems=["full"], reader=THINKER)
    assert errors() == {"answer_failed": 6}


@pytest.mark.parametrize("judge", ["openai:judge", "anthropic:judge"])
def test_our_own_prompts_ask_for_a_structured_verdict(model_server, judge):
    assert work(judge={"model": judge, "reasoning_effort": "low"}).summary().verified
    asked = {tuple(schema_of(call)["properties"]["verdict"]["enum"]) for call in model_server.calls}
    assert asked == {("CORRECT", "INCORRECT"), ("REFUSAL", "FABRICATION")}
    assert all("effort" in json.dumps(call.body) for call in model_server.calls)


@pytest.mark.parametrize(
    "fault", [Fault.status(400, "Bad request."), Fault.status(500, "response_format is unknown")]
)
def test_a_refused_schema_is_dropped_once_and_its_replies_are_kept(model_server, fault):
    model_server.fault = lambda call: fault if schema_of(call) else None
    assert work(judge="openai:judge", concurrency=1).summary().verified
    assert paid(model_server) == {"judge": 7}
    assert {call.adjusted for call in calls()} == {"no schema"}
    lose_verdicts()
    assert resume().summary().verified and not paid(model_server)


def test_one_refused_prompt_does_not_cost_the_others_their_schema(model_server):
    model_server.fault = lambda call: Fault.status(400) if "trip0 of c1?" in call.prompt else None
    work(judge="openai:judge", concurrency=1)
    assert all(schema_of(call) for call in model_server.calls if call.status == 200)


def test_a_verdict_that_the_cap_cut_is_none_and_is_asked_again(model_server):
    model_server.reply = lambda call: "It is correct. It is a refusal. Let me check the"
    model_server.fault = lambda call: Fault.cut_reply()
    work(judge="openai:judge")
    assert {row["score"] for row in rows()} == {None}
    assert all("token cap" in call.error for call in calls())


@pytest.mark.parametrize(
    ("stage", "reply"), [("judge", 'It says "CORRECT"'), ("answer", "[THINK]Perhaps")]
)
def test_a_journalled_reply_that_is_no_longer_of_use_is_asked_again(model_server, stage, reply):
    work(**MODELS)
    for path in Path("t/calls").rglob("*.jsonl"):
        lines = [json.loads(line) for line in path.read_text().splitlines()]
        lines = [line | {"reply": reply} if line["stage"] == stage else line for line in lines]
        path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    shutil.rmtree(f"t/{stage}")
    paid(model_server)
    assert resume().summary().verified
    assert paid(model_server) == {"judge" if stage == "judge" else "reader": 6}


def test_a_model_that_turns_out_to_reason_gets_the_higher_cap(model_server):
    model_server.fault = lambda call: Fault.capped() if call.body["max_tokens"] < 4000 else None
    trial = work(reader="openai:kimi-k2.6", concurrency=1)
    assert errors() == {None: 6} and trial.summary().waste.calls == 1
    assert "6 calls had the higher reasoning cap 16384" in " ".join(trial.summary().departures)


def test_a_temperature_of_0_is_sent_where_it_is_taken_and_else_listed(model_server):
    trial = work(reader="openai:gpt-5.4-mini", judge="openai:gpt-5.5-judge")
    served = {(c.model, c.body.get("temperature")) for c in model_server.calls if c.status == 200}
    assert served == {("gpt-5.4-mini", 0), ("gpt-5.5-judge", None)}
    assert "gpt-5.5-judge refused a temperature" in " ".join(trial.summary().departures)


def test_the_caps_newer_name_is_sent_only_to_a_server_that_wants_it(model_server):
    wants = Fault.status(400, "'max_tokens' is not supported. Use 'max_completion_tokens'.")
    model_server.fault = lambda call: "max_tokens" in call.body and call.model == "judge" and wants
    work(reader={"model": "openai:glm-5", "reasoning_effort": "low"}, judge="openai:judge")
    served = {(c.model, "max_tokens" in c.body) for c in model_server.calls if c.status == 200}
    assert served == {("glm-5", True), ("judge", False)} and errors() == {None: 6}
