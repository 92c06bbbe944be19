from contextlib import contextmanager
from pathlib import Path

import pytest

from memtrial import check_conformance
from memtrial.core.errors import CallFailed, InputError, OperatorError
from memtrial.core.records import Query
from tests.adapters.memory.driving import DATE, QUICK, OnePart, chat
from tests.running import load_system
from tests.servers.models import Fault

ENDPOINT = {"embedder": "openai:text-embedding-3-small"}
both = pytest.mark.parametrize("name", ["dense", "hybrid"])


@contextmanager
def store(name, *texts, used=None, **options):
    system = load_system(name)
    checked = system.Options.parse(options, name)
    system.check_setup(checked)
    with OnePart(system, checked, Path("s"), QUICK, used=used) as driver:
        driver.open()
        driver.add(chat(*texts))
        driver.close()
        yield driver


def best(driver, text):
    return driver.search(Query(text, budget=512))[0][0]


@both
def test_it_keeps_the_contract(model_server, name):
    assert check_conformance(name, ENDPOINT)


@both
def test_every_embedding_call_is_metered(model_server, name):
    used, filler = [], [f"Filler number {n}" for n in range(70)]
    with store(name, *filler, "My violin is red", used=used, **ENDPOINT) as driver:
        found = best(driver, "red violin")
    assert (found.text, found.source_ids, found.date) == ("My violin is red", ("D1:71",), DATE)
    assert len(used) == len(model_server.calls) == 3


def test_the_end_of_a_very_long_turn_is_found(model_server):
    long = "Nothing much here. " * 3000 + "violin teacher " * 60
    with store("dense", "A teacher came by to say hello", long, **ENDPOINT) as driver:
        assert best(driver, "violin teacher").text == long


def test_a_failed_batch_is_repeated_alone(model_server):
    model_server.fault = lambda call: Fault.status(500) if len(model_server.calls) == 2 else None
    with store("dense", *map(str, range(70)), **ENDPOINT):
        assert [len(call.body["input"]) for call in model_server.calls] == [64, 6, 6]


def test_prefixes_keep_their_space(model_server):
    with store(
        "dense", "Hi", query_prefix="query: ", turn_prefix="passage: ", **ENDPOINT
    ) as driver:
        best(driver, "Who?")
    prompts = [call.prompt for call in model_server.calls]
    assert prompts == ["passage: [8 May 2023 13:56] Ada: Hi", "query: Who?"]


@pytest.mark.parametrize(
    ("fault", "error"),
    [
        (Fault.malformed(), CallFailed),
        (Fault.status(200, body={"data": [{"embedding": [1.0]}]}), CallFailed),
        (Fault.unknown_model(), OperatorError),
    ],
)
def test_a_bad_reply_is_never_stored(model_server, fault, error):
    model_server.fault = lambda call: fault
    with pytest.raises(error), store("dense", "One", "Two", **ENDPOINT):
        pass
    assert not list(Path("s").iterdir())


@pytest.mark.parametrize(
    ("embedder", "cause"),
    [("openai:e", "OPENAI_API_KEY"), ("anthropic:e", "no embeddings"), (".", "tokenizer.json")],
)
def test_an_embedder_that_cannot_work_is_refused_at_once(embedder, cause):
    with pytest.raises(InputError, match=cause), store("dense", embedder=embedder):
        pass


@both
@pytest.mark.live
def test_the_local_model_finds_a_paraphrase(name):
    with store(name, "Taxes are due", "We adopted a puppy", "It rained all day") as driver:
        assert best(driver, "Who got a dog?").text == "We adopted a puppy"
        assert "all-MiniLM-L6-v2" in driver.about().mode
