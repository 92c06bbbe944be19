"""Bytes become the text that was saved."""

import logging
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from memtrial.core.errors import InputError
from memtrial.core.text import read_text
from tests.data.samples import save

POLISH = "Przeprowadziłam się do miasta Łódź."
SAVED = [
    ("cp1250", POLISH),
    ("cp1251", "Я переехала в Москву в прошлом году."),
    ("cp1252", "Inês moved to Zürich – it’s “fine”, at 900 € a month."),
    *((encoding, f"{POLISH} 🙂") for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le")),
]


@pytest.mark.parametrize("plain_rows", [0, 100_000])
@pytest.mark.parametrize(("encoding", "said"), SAVED)
def test_text_is_read_as_saved_however_late_its_first_accent(encoding, said, plain_rows):
    text = "speaker,text\n" + "Ann,We called the kitten Miso.\n" * plain_rows + f"Bo,{said}\n"
    assert read_text(save("turns.csv", text.encode(encoding))).split("\n") == text.split("\n")


@pytest.mark.parametrize("text", ["é", "café", "🙂", "BMé", "ID3,ü", "+AGE-", "~{ab~}", ""])
def test_short_utf8_is_not_taken_for_anything_else(text):
    assert read_text(save("prompt.txt", text)) == text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
def test_any_utf8_is_read_as_written(tmp_path_factory, text):
    assert read_text(save(tmp_path_factory.mktemp("text") / "prompt.txt", text)) == text


def test_only_a_guessed_encoding_is_named_and_only_once(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("memtrial"), "handlers", [caplog.handler])
    monkeypatch.setattr(logging.getLogger("memtrial"), "propagate", False)
    for path in [save(name, POLISH.encode(name)) for name in ("utf-8", "utf-16", "cp1250")] * 2:
        read_text(path)
    assert caplog.messages == [
        'cp1250: read as Windows-1250, with characters such as "łęŁóź". '
        "If they are wrong, save it as UTF-8."
    ]


def test_binary_data_is_refused():
    with pytest.raises(InputError, match="not text in a known encoding"):
        read_text(save("noise", random.Random(0).randbytes(5000)))
