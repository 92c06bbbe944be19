from pkgutil import resolve_name

import pytest
import typer

from memtrial.cli.app import app
from memtrial.deployments.registering import deployments


@pytest.fixture(scope="module")
def shipped():
    return {each.name: each for each in deployments()}


def form(deployment):
    fields = deployment._parameter_openapi_schema.properties
    return {name: field["description"] for name, field in fields.items()}


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("run", name) for name in ("adhoc", "smoke", "tiers", "public")),
        *((name, name) for name in ("rescore", "rank", "probe", "generate")),
    ],
)
def test_every_option_of_a_command_is_a_field_of_its_form(shipped, command, name):
    options = {each.name for each in typer.main.get_command(app).commands[command].params}
    assert options - {"json", "chart"} <= form(shipped[name]).keys()


def test_a_form_states_the_defaults_of_its_own_deployment(shipped):
    adhoc, public, nightly = (form(shipped[name]) for name in ("adhoc", "public", "nightly"))
    assert "demo" in adhoc["dataset"] and "free" in adhoc["reader"]
    assert "locomo" in public["dataset"] and "claude-haiku-4-5" in public["reader"]
    assert public["budgets"].endswith("512, 1024, 2048, 4096.") and public["runs"].endswith("10.")
    assert nightly["systems"].endswith("window, bm25, bm25-context.")
    for name in ("smoke", "tiers", "public"):
        said = " ".join(form(shipped[name]).values())
        assert "demo" not in said and "free" not in said and f"preset {name}:" in said


def test_every_field_is_flat_and_described_and_none_is_a_key(shipped):
    for deployment in shipped.values():
        for name, field in deployment._parameter_openapi_schema.properties.items():
            assert field["description"] and "$ref" not in str(field)
            assert not name.endswith(("key", "token"))


def test_the_dear_deployments_have_a_cap(shipped):
    assert all(shipped[name].parameters["max_cost"] for name in ("tiers", "public"))


def test_a_night_is_never_begun_from_another_trial(shipped):
    fields = form(shipped["nightly"]).keys()
    assert {"until_settled", "margin"} <= fields and not {"from_folders", "redo"} & fields


def test_nothing_that_pays_starts_by_itself(shipped):
    starting = [n for n, d in shipped.items() if d.schedules or any(t.enabled for t in d.triggers)]
    assert starting == ["nightly", "aggregate"]


def test_every_text_of_every_form_is_trimmed_and_a_blank_one_is_left_out(shipped):
    for deployment in shipped.values():
        flow, schema = resolve_name(deployment.entrypoint), deployment._parameter_openapi_schema
        pasted, expected, defaults = {}, {}, {}
        for name, field in schema.properties.items():
            kind = field.get("anyOf", [field])[0]
            if kind.get("type") == "string":
                pasted[name], expected[name] = "\ufeff a b\u00a0\r\n", "a b"
                defaults[name] = field.get("default", "")
            elif "string" in str(kind.get("items")):
                pasted[name], expected[name] = ["\t1a\u200b "], ["1a"]
        if "budgets" in pasted:
            pasted["budgets"], expected["budgets"] = [" vendor\n"], ["vendor"]
        assert pasted and expected.items() <= flow.validate_parameters(pasted).items()
        blank = flow.validate_parameters(pasted | dict.fromkeys(defaults, " \n"))
        assert defaults.items() <= blank.items()
