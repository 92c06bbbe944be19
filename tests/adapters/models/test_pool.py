import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from memtrial.adapters.models import pool as pool_module
from memtrial.adapters.models.pacing import CallSlots
from memtrial.adapters.models.pool import Calls, ModelPool
from memtrial.core.errors import OperatorError, Overflow, Rejected, Stopped, TimedOut
from memtrial.core.records import Prompt, Reply
from memtrial.core.retry import GivenUp
from memtrial.core.spec import ModelSpec, Patience, Spec
from tests.servers.models import KEY, Fault, ModelServer

both_sdks = pytest.mark.parametrize("model", ["openai:reader", "anthropic:reader"])


class Asker:
    def __init__(self, concurrency=4, **patience):
        patience = Patience(attempts=3, first_wait=0.001, **patience)
        self.pool = ModelPool(
            Spec(concurrency=concurrency, patience=patience), check=lambda model: self.before()
        )
        self.paid, self.before = [], lambda: None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.pool.close()

    def ask(self, model="openai:reader", count=1, text="question", before=None, billed=None):
        self.before = before or (lambda: None)
        billed = billed or (lambda id, reply: self.paid.append(reply))
        calls = Calls(self.pool, ModelSpec.parse(model, "model"), billed)
        return calls.exchange({str(n): Prompt(f"{text} {n}") for n in range(count)})


@pytest.fixture
def asker(model_server):
    with Asker() as asker:
        yield asker


def once(fault):
    faults = [fault]
    return lambda call: faults.pop() if faults else None


def until(condition):
    while not condition():
        time.sleep(0.005)


@both_sdks
def test_each_prompt_gets_its_own_reply_and_usage(model_server, asker, model):
    model_server.reply = lambda call: call.prompt.upper()
    replies = asker.ask(model, 9)
    assert [replies[str(n)].text for n in range(9)] == [f"QUESTION {n}" for n in range(9)]
    usage = replies["0"].usage
    assert (usage.model, usage.input_tokens, usage.output_tokens) == (model, 3, 3)
    assert len(asker.paid) == len(model_server.calls) == 9


@pytest.mark.parametrize(
    ("model", "sent"),
    [
        ("openai:gpt-4o-mini", {"max_tokens": 2048, "temperature": 0}),
        ("openai:gpt-5-mini", {"max_completion_tokens": 16384}),
        ("anthropic:claude-haiku-4-5", {"max_tokens": 2048}),
        ({"model": "anthropic:m", "temperature": 0}, {"max_tokens": 2048, "temperature": 0}),
        (
            {"model": "anthropic:m", "reasoning_effort": "low"},
            {"max_tokens": 16384, "output_config": {"effort": "low"}},
        ),
        (
            {"model": "ollama:llama3:8b", "max_tokens": 9, "seed": 1},
            {"max_tokens": 9, "temperature": 0, "seed": 1},
        ),
        ("openrouter:openai/gpt-5", {"max_tokens": 16384}),
    ],
)
def test_settings_are_sent_as_the_provider_takes_them(
    model_server, monkeypatch, asker, model, sent
):
    for provider in ("OLLAMA", "OPENROUTER"):
        monkeypatch.setenv(f"{provider}_BASE_URL", f"{model_server.url}/v1")
        monkeypatch.setenv(f"{provider}_API_KEY", KEY)
    assert isinstance(asker.ask(model)["0"], Reply)
    (call,) = model_server.calls
    name = ModelSpec.parse(model, "model").name
    assert call.body == {"model": name, "messages": call.body["messages"], **sent}


@both_sdks
def test_a_system_prompt_and_json_mode_reach_the_model(model_server, asker, model):
    prompt = Prompt("Reply in JSON \ud800", "Be brief", json=True)
    asker.pool.ask(ModelSpec(model=model), prompt, asker.paid.append)
    (call,) = model_server.calls
    assert (call.status, call.prompt) == (200, "Be brief\nReply in JSON \ud800")
    assert ("response_format" in call.body) == model.startswith("openai")


def test_models_of_a_provider_share_one_limit_across_threads(model_server, asker):
    model_server.latency = 0.05
    with ThreadPoolExecutor() as threads:
        list(threads.map(lambda name: asker.ask(f"openai:{name}", 6), "abcd"))
    assert (model_server.peak, len(model_server.calls)) == (4, 24)


def test_a_provider_that_hangs_holds_up_no_other(model_server, asker):
    model_server.fault = lambda call: Fault.hang() if call.kind == "chat" else None
    with ThreadPoolExecutor() as threads:
        stuck = threads.submit(asker.ask, count=20)
        until(lambda: len(model_server.calls) == 4)
        assert isinstance(asker.ask("anthropic:reader")["0"], Reply)
        asker.pool.close()
        assert isinstance(stuck.exception(), Stopped)
    with pytest.raises(Stopped):
        asker.ask()
    assert len(model_server.calls) == 5


@both_sdks
@pytest.mark.parametrize(
    "fault",
    [Fault.status(500), Fault.status(429), Fault.drop(), Fault.malformed(), Fault.error_in_200()],
)
def test_a_passing_fault_is_retried_and_billed_once(model_server, asker, model, fault):
    model_server.fault, attempts = once(fault), []
    reply = asker.ask(model, before=lambda: attempts.append(1))["0"]
    assert asker.paid == [reply]
    assert len(model_server.calls) == 2 <= len(attempts)


def test_retry_after_is_honoured(model_server, asker):
    model_server.fault = once(Fault.retry_after(0.2))
    asker.ask()
    first, second = model_server.calls
    assert second.time - first.time >= 0.2


@both_sdks
def test_a_reply_that_the_users_cap_emptied_is_billed_and_not_retried(model_server, asker, model):
    model_server.fault = once(Fault.capped())
    reply = asker.ask({"model": model, "max_tokens": 2048})["0"]
    assert "token cap" in reply.error and reply.usage.output_tokens == 2048
    assert asker.paid == [reply] and len(model_server.calls) == 1


@both_sdks
def test_a_cut_prompt_is_noticed(model_server, asker, model):
    model_server.fault = once(Fault.cut_prompt())
    cut = [asker.ask(model, text="many words " * 500)["0"].prompt_cut for _ in range(2)]
    assert cut == [True, False]


@both_sdks
@pytest.mark.parametrize(
    ("fault", "kind"), [(Fault.overflow(), Overflow), (Fault.status(400), Rejected)]
)
def test_refused_prompts_fail_alone_however_many(model_server, asker, model, fault, kind):
    model_server.fault = lambda call: None if call.prompt == "question 49" else fault
    results = asker.ask(model, 50)
    assert [type(results[str(n)]) for n in range(50)] == [kind] * 49 + [Reply]
    assert len(model_server.calls) == 50


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (Fault.status(401, f"Wrong key {KEY}"), "key was refused"),
        (Fault.unknown_model(), "not found"),
        (Fault.empty_account(), "out of credit"),
        (Fault.error_in_200(402), "out of credit"),
        (Fault.status(400, "reasoning_effort: not supported"), "setting was refused"),
        (Fault.status(400, "library/m:latest does not support tools"), "takes no tools"),
    ],
)
def test_an_operators_mistake_stops_the_pool(model_server, asker, fault, cause):
    model_server.fault = once(fault)
    with pytest.raises(OperatorError, match=cause) as raised:
        asker.ask(count=100)
    assert KEY not in str(raised.value)
    with pytest.raises(OperatorError):
        asker.ask("openai:judge")
    assert len(asker.paid) == len(model_server.calls) - 1 < 99


def test_a_stop_waits_for_the_calls_in_flight(model_server, asker):
    model_server.latency, allowed = 0.05, [1] * 6

    def before():
        if not allowed:
            raise Stopped("the cap was reached")
        allowed.pop()

    with pytest.raises(Stopped, match="cap"):
        asker.ask(count=30, before=before)
    assert len(asker.paid) == len(model_server.calls) == 6


def test_a_stop_does_not_sit_out_a_long_retry_after(model_server, asker):
    model_server.fault = lambda call: Fault.retry_after(100)
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(asker.ask)
        until(lambda: model_server.calls and model_server.calls[0].status)
        model_server.fault = lambda call: Fault.empty_account()
        with pytest.raises(OperatorError):
            asker.ask("anthropic:judge")
        assert isinstance(waiting.exception(timeout=50), OperatorError)


def test_a_reply_that_cannot_be_saved_stops_all_spending(model_server, asker):
    offered = []

    def billed(id, reply):
        offered.append(id)
        raise OSError("No space left on device")

    for callback in (billed, None):
        with pytest.raises(OSError, match="No space"):
            asker.ask(count=30, billed=callback)
    assert 1 <= len(offered) == len(model_server.calls) <= 4


def test_a_reply_is_billed_before_its_slot_is_reused(model_server):
    events = []
    with Asker(1) as asker:
        asker.ask(
            count=3, before=lambda: events.append("-"), billed=lambda id, _: events.append(id)
        )
    assert "".join(events) == "-0-1-2"


def test_a_dead_service_is_given_up_and_its_neighbour_is_not(model_server, asker):
    model_server.fault = lambda call: Fault.status(503) if call.model == "reader" else None
    results = asker.ask(count=300)
    assert isinstance(results["299"], GivenUp) and "503" in str(results["299"])
    assert len(model_server.calls) < 70
    assert isinstance(asker.ask("openai:judge")["0"], Reply)


def test_a_silent_model_is_waited_for_in_full_only_once(model_server, monkeypatch):
    monkeypatch.setattr(pool_module, "SECONDS_FOR_A_SILENT_MODEL", 0.02)
    model_server.fault = lambda call: Fault.hang()
    with Asker(1, model_timeout=0.3) as asker:
        results = asker.ask(count=45)
    assert isinstance(results["1"], TimedOut) and "0.02 s" in str(results["1"])
    assert isinstance(results["44"], GivenUp)


@pytest.mark.parametrize(("patience", "waits"), [({}, 900), ({"model_timeout": 90}, 90)])
def test_a_timeout_that_equals_the_default_is_kept(monkeypatch, model_server, patience, waits):
    monkeypatch.setenv("OLLAMA_HOST", model_server.url)
    monkeypatch.setenv("OLLAMA_API_KEY", KEY)
    asked, timeout = [], CallSlots.timeout
    monkeypatch.setattr(
        CallSlots, "timeout", lambda s, t, slow: asked.append(t) or timeout(s, t, slow)
    )
    with Asker(**patience) as asker:
        asker.ask("ollama:m")
    assert asked == [waits]


def test_a_lost_connection_is_a_failure_that_names_the_address(model_server, asker):
    model_server.fault = lambda call: Fault.drop()
    assert model_server.url in str(asker.ask()["0"])


@both_sdks
def test_the_environments_proxy_is_used(model_server, monkeypatch, model):
    with ModelServer() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        with Asker() as asker:
            asker.ask(model)
    assert (len(proxy.calls), len(model_server.calls)) == (1, 0)
