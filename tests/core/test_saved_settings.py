"""Specs, `.env` files and verdicts, as people save them."""

from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memtrial.core.errors import InputError
from memtrial.core.settings import dotenv
from memtrial.data.corrections import read_verdicts
from memtrial.trial.setup.request import read_request
from tests.data.samples import save

SPEC = "runs: 3\nsystems:\n  - name: bm25\n    label: Café\n"


@pytest.mark.parametrize(
    "content",
    [
        *(SPEC.encode(encoding) for encoding in ("utf-8-sig", "utf-16")),
        *(SPEC.replace("\n", "\r\n"), SPEC.replace(" ", "\xa0")),
    ],
    ids=["bom", "utf-16", "crlf", "no-break spaces"],
)
def test_a_spec_reads_the_same_however_it_was_saved(content):
    spec = read_request(str(save("trial.yaml", content)), {}).spec
    assert (spec.runs, spec.systems[0].label) == (3, "Café")


def test_a_spec_too_short_to_show_its_code_page_asks_for_utf8():
    with pytest.raises(InputError, match=r"trial.yaml is not UTF-8.*Save it as UTF-8"):
        read_request(str(save("trial.yaml", SPEC.encode("cp1252"))), {})


def test_a_key_with_nothing_after_it_is_empty():
    text = "categories:\n# - temporal\nprices:\nsystems:\n- name: bm25\n  label:\n  options:\n"
    spec = read_request(str(save("trial.yaml", text)), {}).spec
    assert spec == read_request(None, {"systems": "bm25"}).spec


def test_a_verdicts_budget_and_run_may_have_a_decimal_point():
    table = "system,question_id,score,budget,run\nbm25,q,1,2000.0,10.00\nbm25,q,1,Vendor,10"
    found = [(each.budget, each.run) for each in read_verdicts(save("own.csv", table))]
    assert found == [("2000", "10"), ("vendor", "10")]


def test_a_code_fence_around_a_spec_is_named():
    with pytest.raises(InputError, match=r"line 1: .*Remove the lines with ```"):
        read_request(str(save("trial.yaml", f"```yaml\n{SPEC}```\n")), {})


def test_tabs_in_a_spec_are_named():
    with pytest.raises(InputError, match=r"line 3: .*Indent with spaces"):
        read_request(str(save("trial.yaml", SPEC.replace("  ", "\t"))), {})


@pytest.mark.parametrize(
    "line",
    [
        "A_KEY=x",
        "export A_KEY='x'",
        "set A_KEY=x",
        '$env:A_KEY = "x"',
        "a_key = “x”",
        "?! ?\nA_KEY=x",
    ],
)
def test_a_variable_as_people_write_it(line):
    save(".env", f"# Keys\r\n{line}\r\n".encode("utf-16"))
    assert dotenv() == {"A_KEY": "x"}


@pytest.mark.parametrize(
    "line",
    ["A_URL: hidden", "A_KEY='hidden", "A_URL:hidden"],
)
def test_an_unreadable_setting_is_refused_without_being_shown(line):
    save(".env", f"B=1\n\n{line}\n")
    with pytest.raises(
        InputError, match=r"^\.env, line 3: write NAME=value, and close any quote.$"
    ):
        dotenv()


SCRAPS = [*":-[]{}&*!|>'\"#=$\\\t\n\0 ", "!!int ", "!!bool ", "!!binary ", "? ", "<<: ", "0x", "é"]


@given(st.integers(0, len(SPEC)), st.lists(st.sampled_from(SCRAPS), max_size=3).map("".join))
def test_damaged_settings_give_a_result_or_a_message(place, scrap):
    save(".env", text := SPEC[:place] + scrap + SPEC[place:])
    with suppress(InputError):
        assert all(isinstance(value, str) for value in dotenv().values())
    with suppress(InputError):
        assert read_request(str(save("trial.yaml", text)), {}).spec.systems
