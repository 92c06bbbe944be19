"""Bytes become the text that was saved."""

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
    ("cp1252", "René moved to Zürich – it’s “fine”, at 900 € a month."),
    *((encoding, f"{POLISH} 🙂") for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le")),
]


ENGLISH = "Ann,We took the kitten home on Friday and she has been hiding under the bed since.\n"


@pytest.mark.parametrize(("encoding", "said"), SAVED)
def test_text_is_read_as_saved(encoding, said):
    text = f"speaker,text\nBo,{said}\n"
    assert read_text(save("turns.csv", text.encode(encoding))) == text


@pytest.mark.parametrize("plain_rows", [0, 5000])
@pytest.mark.parametrize(
    ("encoding", "said"),
    [
        *SAVED,
        *(("cp1250", "Łódź"), ("cp1250", "I met Dvořák in Plzeň"), ("cp1254", "I met Ayşe")),
        *(("cp1251", "I live in Москва"), ("cp1257", "Off to Klaipėda"), ("gbk", "I saw 北京")),
        *(("cp1252", "It costs £5"), ("mac_roman", "A café in Zürich")),
    ],
)
def test_a_few_accents_in_english_are_read_rightly_or_not_at_all(encoding, said, plain_rows):
    text = f"speaker,text\n{ENGLISH * plain_rows}Bo,{said}\n"
    try:
        assert read_text(save("turns.csv", text.encode(encoding))).split("\n") == text.split("\n")
    except InputError as error:
        assert "Save it as UTF-8" in str(error) and not encoding.startswith("utf")


def test_utf8_with_a_line_in_another_encoding_is_refused():
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_text(save("turns.csv", f"{ENGLISH}Bo,{POLISH}\n".encode() + b"Ann,caf\xe9 noir\n"))


@pytest.mark.parametrize("text", ["é", "café", "🙂", "BMé", "ID3,ü", "+AGE-", "~{ab~}", ""])
def test_short_utf8_is_not_taken_for_anything_else(text):
    assert read_text(save("prompt.txt", text)) == text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff")))
def test_any_utf8_is_read_as_written(tmp_path_factory, text):
    assert read_text(save(tmp_path_factory.mktemp("text") / "prompt.txt", text)) == text


def test_binary_data_is_refused():
    with pytest.raises(InputError, match="Save it as UTF-8"):
        read_text(save("noise", random.Random(0).randbytes(5000)))
