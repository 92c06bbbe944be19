"""Each provider through its SDK: as a reader, and inside a system."""

import json
import re
import ssl
import subprocess
from pathlib import Path

import openai
import pytest

from memtrial import InputError, OperatorError, open_trial
from memtrial.adapters.memory.systems.mem0_library import Mem0Options
from memtrial.adapters.meter import StoreMeter
from memtrial.adapters.models.look_up import check_model, shutdown_of
from memtrial.core.records import Reply
from memtrial.core.spec import ModelSpec
from memtrial.data.io.downloads import Pin, fetch
from memtrial.trial.setup.request import PRESETS, read_request
from tests.adapters.models.test_pool import Asker
from tests.running import dataset, errors, work
from tests.servers.clouds import AWS_ID, AWS_SECRET
from tests.servers.models import KEY, ModelServer

CLAUDE = "bedrock:us.anthropic.claude-haiku-4-5-20251001-v1:0"
AWS = {"AWS_REGION": "eu-west-1", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": "{url}"}
SIGNED = AWS | {"AWS_ACCESS_KEY_ID": AWS_ID, "AWS_SECRET_ACCESS_KEY": AWS_SECRET}
BEARER = AWS | {"AWS_BEARER_TOKEN_BEDROCK": KEY}
TARGET = "{url}/openai/deployments/mine"
ACCOUNTS = [
    *(
        ("azure:mine", {"AZURE_OPENAI_ENDPOINT": address, "AZURE_OPENAI_API_KEY": KEY})
        for address in ("{url}/", "{url}/openai/v1/", TARGET + "/chat/completions?api-version=1")
    ),
    ("gemini:gemini-3-flash", {"GEMINI_BASE_URL": "{url}/v1beta/openai/", "GEMINI_API_KEY": KEY}),
    *((model, keys) for model in (CLAUDE, "bedrock:openai.gpt-oss") for keys in (SIGNED, BEARER)),
    ("acme:m", {"MEMTRIAL_ENDPOINT_ACME_URL": "{url}/v1", "MEMTRIAL_ENDPOINT_ACME_KEY": KEY}),
    ("openai:mine", {"OPENAI_BASE_URL": TARGET + "?api-version=2024-10-21", "OPENAI_API_KEY": KEY}),
]


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


def write_env(server, variables):
    lines = (f"{name}={value.format(url=server.url)}\n" for name, value in variables.items())
    Path(".env").write_text("".join(lines))


def inside_a_system(model, used):
    meter = StoreMeter(used.append, lambda: None)
    return openai.OpenAI(base_url=meter.route(model), api_key="any", max_retries=0)


@pytest.mark.parametrize(("model", "variables"), ACCOUNTS)
def test_a_provider_serves_a_reader_and_a_system(server, model, variables):
    write_env(server, variables)
    server.reply, used = lambda call: call.prompt.upper(), []
    check_model(ModelSpec(model=model))
    with Asker() as asker:
        reply = asker.ask(model)["0"]
        assert getattr(reply, "text", reply) == "QUESTION 0"
    messages = [{"role": "system", "content": "be"}, {"role": "user", "content": "brief"}]
    reply = inside_a_system(model, used).chat.completions.create(
        model=model.partition(":")[2], messages=messages
    )
    assert reply.choices[0].message.content == "BE\nBRIEF"
    assert [(each.model, each.input_tokens, each.output_tokens) for each in used] == [(model, 2, 2)]
    assert [call.status for call in server.calls] == [200, 200]


@pytest.mark.parametrize(("model", "variables"), ACCOUNTS)
def test_a_wrong_key_is_the_operators_mistake(server, model, variables):
    write_env(
        server, {n: "wrong-key" if v in (KEY, AWS_SECRET) else v for n, v in variables.items()}
    )
    with Asker() as asker, pytest.raises(OperatorError, match="the key was refused"):
        asker.ask(model)


@pytest.mark.parametrize(
    ("model", "variables"),
    [ACCOUNTS[3], ("bedrock:amazon.titan-embed-text-v2:0", SIGNED)],
)
def test_a_provider_serves_as_an_embedder(server, model, variables):
    write_env(server, variables)
    trial = work(systems=[{"name": "dense", "options": {"embedder": model}}], limit=1)
    assert errors() == {None: 3} and set(trial.calls()["model"].to_pylist()) == {model}


def test_mem0_runs_on_claude_at_bedrock(server):
    write_env(server, SIGNED | ACCOUNTS[0][1])
    server.reply = lambda call: json.dumps({"memory": [{"id": "0", "text": "Tom is c1's cat."}]})
    options = {"model": CLAUDE, "embedder": "azure:vectors"}
    trial = work(systems=[{"name": "mem0", "options": options}], dataset=dataset(1, 1))
    assert trial.rows()["context"][0].as_py().endswith("Tom is c1's cat.")


def test_reader_and_judge_can_sit_on_two_servers(model_server, server):
    write_env(server, ACCOUNTS[-2][1])
    work(reader="openai:reader", judge="acme:judge")
    assert (len(model_server.calls), len(server.calls)) == (6, 6)
    Path(".env").unlink()
    assert open_trial("t").summary().verified


@pytest.mark.parametrize(
    ("model", "variables", "cause"),
    [
        ("acme:m", {"MEMTRIAL_ENDPOINT_ACME_URL": "{url}"}, "needs MEMTRIAL_ENDPOINT_ACME_KEY"),
        ("acme:m", {"MEMTRIAL_ENDPOINT_ACME_KEY": KEY}, "needs MEMTRIAL_ENDPOINT_ACME_URL"),
        ("opnai:m", {}, 'unknown provider "opnai". Did you mean "openai"'),
        ("azure:m", {"AZURE_OPENAI_API_KEY": KEY}, "needs AZURE_OPENAI_ENDPOINT"),
        (CLAUDE, {"AWS_BEARER_TOKEN_BEDROCK": KEY}, "needs AWS_REGION"),
        (CLAUDE, AWS, "needs AWS credentials"),
    ],
)
def test_a_half_named_provider_is_refused_before_anything_is_written(
    server, model, variables, cause
):
    write_env(server, variables)
    with pytest.raises(InputError, match=cause):
        work(reader=model)
    assert not Path("t").exists() and not server.calls


def test_a_systems_retired_model_is_found_before_anything_is_spent(model_server):
    model_server.models = ["reader", "text-embedding-3-small"]
    retired = {"name": "mem0", "options": {"model": "openai:gpt-5-mini"}}
    with pytest.raises(OperatorError, match="shut it down on 2026-12-11"):
        work(systems=["bm25", retired], reader="openai:reader")
    assert not model_server.calls


def test_the_shutdowns_of_text_models_are_those_that_the_sdk_announces():
    from openai.types.shared import chat_model

    text = " ".join(Path(chat_model.__file__).read_text().split())
    notices = re.findall(r'- ((?:"[^"]+",? ?)+): Announced shutdown date: ([\d-]{10})', text)
    days = {name: day for names, day in notices for name in re.findall(r'"([^"]+)"', names)}
    assert days["gpt-4o-2024-08-06"] == "2027-01-14"
    special = re.compile("audio|search|vision|codex")
    days = {name: day for name, day in days.items() if not special.search(name)}
    assert {name: str(shutdown_of(ModelSpec(model=f"openai:{name}"))) for name in days} == days


def test_no_default_model_has_an_announced_shutdown():
    from anthropic._data import DEPRECATED_MODELS
    from openai.types.shared import chat_model

    announced = Path(chat_model.__file__).read_text().partition("Deprecated values:")[2]
    assert '"gpt-4o"' in announced
    specs = [read_request(name, {}).spec for name in PRESETS]
    models = [Mem0Options().model, *(m for s in specs for m in (s.reader, s.judge) if m)]
    assert not [m for m in models if shutdown_of(m) or m.name in DEPRECATED_MODELS]
    assert not [m for m in models if f'"{m.name}"' in announced]


def test_readers_look_ups_the_meter_and_downloads_trust_the_same_certificates(monkeypatch):
    names = ("-subj", "/CN=loopback", "-addext", "subjectAltName=IP:127.0.0.1")
    files = ("-keyout", "key.pem", "-out", "cert.pem")
    command = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", *names, *files]
    subprocess.run(command, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("cert.pem", "key.pem")
    with ModelServer(tls=context) as server:
        write_env(server, server.env | {"MEMTRIAL_CACHE_DIR": "cache"})
        download = Pin(f"{server.url}/stats", "0" * 64, "stats")
        with pytest.raises(InputError, match="CERTIFICATE_VERIFY_FAILED"):
            fetch(download)
        monkeypatch.setenv("SSL_CERT_FILE", str(Path("cert.pem").resolve()))
        with pytest.raises(InputError, match="does not have the pinned SHA-256"):
            fetch(download)
        assert "model found" in check_model(ModelSpec(model="openai:m"))
        with Asker() as asker:
            assert isinstance(asker.ask()["0"], Reply)
        assert inside_a_system(f"{server.url}/v1", []).with_options(api_key=KEY).models.list().data
