"""JSON reads the same at any size, wherever the pieces that it is read in end."""

import json
import math

import pytest

from memtrial.core.errors import InputError
from memtrial.data.io import jsonfile
from memtrial.data.io.jsonfile import read_json
from tests.data.samples import save

COMMENTED = r"""// A "list
[ /* of [two],
  records */ {"a": "http://x /* y */ \"\\", "b": NaN, "c": -1.50e+3}, // {"a": 0}
  {"a": "\ud83d\ude00\u00e9", /**/ "b": null, "c": true}
] // The end"""


@pytest.mark.parametrize("records", [10, 20_000])
def test_nan_is_null_at_any_size_of_line(records):
    text = json.dumps([{"text": "NaN", "score": math.nan}] * records)
    found = [row.fields for row in read_json(save("a.json", text))]
    assert found == [{"text": "NaN", "score": None}] * records


def test_a_piece_may_end_anywhere(monkeypatch):
    path = save("a.json", COMMENTED)
    for piece in range(1, len(COMMENTED) + 1):
        monkeypatch.setattr(jsonfile, "_PIECE", piece)
        assert [(row.place, *map(row.text, "abc")) for row in read_json(path)] == [
            ("a.json, line 3, record 1", 'http://x /* y */ "\\', "", "-1.50E+3"),
            ("a.json, line 4, record 2", "😀é", "", "True"),
        ]


def test_a_list_that_is_cut_anywhere_is_called_truncated():
    for end in range(COMMENTED.index("[") + 1, COMMENTED.rindex("]")):
        with pytest.raises(InputError, match="truncated"):
            list(read_json(save("a.json", COMMENTED[:end])))


def test_a_nested_object_knows_the_way_to_it():
    [record] = read_json(save("a.json", '\n{"sessions": [{"turns": [{}, {}]}]}'))
    assert (
        record.rows("sessions")[0].rows("turns")[1].place == "a.json, line 2, sessions #1, turns #2"
    )


def test_the_limit_on_values_does_not_count_commas_in_text():
    assert list(read_json(save("text.json", {"a": "," * 2_100_000})))
    with pytest.raises(InputError, match="2,000,000 values"):
        list(read_json(save("values.json", '{"a": [' + "0," * 2_100_000 + "0]}")))
