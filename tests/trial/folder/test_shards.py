from datetime import datetime

import duckdb
from hypothesis import given
from hypothesis import strategies as st

from memtrial.core.digest import slug
from memtrial.core.rows import QuestionRow, RetrieveRow
from memtrial.trial.folder.shards import Stamp, read_shard, read_stamp, write_shard

ROW = QuestionRow(
    position=0,
    group_id="g",
    conversation_id="c",
    question_id="c:0",
    category="temporal",
    question="memtrial-stamp:00000000?",
    reference="r",
    date=datetime(2023, 5, 8),
    evidence=["a", "b"],
)


def test_a_shard_gives_back_its_rows_and_stamp_and_is_plain_parquet(tmp_path):
    path = tmp_path / "a.parquet"
    write_shard(path, QuestionRow, [ROW], Stamp("key", "up", "digest", 3))
    assert read_shard(path, QuestionRow) == [ROW]
    assert read_stamp(path) == Stamp("key", "up", "digest", 3)
    assert duckdb.read_parquet(str(path)).select("evidence").fetchall() == [(["a", "b"],)]


def test_any_changed_or_lost_byte_is_noticed(tmp_path):
    path = tmp_path / "a.parquet"
    write_shard(path, QuestionRow, [ROW], Stamp())
    whole = path.read_bytes()
    for at in range(0, len(whole), 7):
        for damaged in (whole[:at], whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]):
            path.write_bytes(damaged)
            assert read_stamp(path) is None


def test_a_shared_context_is_stored_once(tmp_path):
    context = "".join(slug(f"{n}!") for n in range(100_000))
    rows = [
        RetrieveRow(system="full", budget=None, run=1, question_id=str(n), context=context)
        for n in range(20)
    ]
    write_shard(tmp_path / "a.parquet", RetrieveRow, rows, Stamp())
    assert (tmp_path / "a.parquet").stat().st_size < len(context)


@given(st.text(), st.text())
def test_file_names_stay_in_the_folder_and_never_collide(a, b):
    assert slug(a)
    assert not set(slug(a)) & set("/\\._ ")
    assert (slug(a).lower() == slug(b).lower()) == (a == b)
    assert slug(slug(a + "!")) != slug(a + "!")
