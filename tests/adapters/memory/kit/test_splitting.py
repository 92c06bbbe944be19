from hypothesis import given
from hypothesis import strategies as st

from memtrial import Turn
from memtrial.adapters.memory.kit.splitting import batches, line, split_text, turn_batches

texts = st.text("ab .\né", max_size=200)


@given(texts, st.integers(1, 40))
def test_pieces_fit_and_join_to_the_text(text, size):
    pieces = split_text(text, size)
    assert "".join(pieces) == text
    assert all(len(piece) <= size for piece in pieces)
    assert all(pieces) or not text


def test_a_piece_ends_with_a_sentence_if_one_ends_nearby():
    assert split_text("One two three. Four five six.", 22) == ["One two three. ", "Four five six."]


@given(st.lists(texts, max_size=8), st.integers(1, 5), st.integers(1, 300))
def test_batches_keep_order_and_limits(items, count, size):
    made = list(batches(items, count, size))
    assert [item for batch in made for item in batch] == items
    assert all(1 <= len(batch) <= count for batch in made)
    assert all(len(batch) == 1 or sum(map(len, batch)) <= size for batch in made)


@given(st.lists(texts, max_size=6), st.integers(20, 80), st.integers(0, 10))
def test_turn_batches_fit_and_keep_each_turns_text_under_its_id(said, size, overhead):
    turns = [Turn(str(number), "Ada", text) for number, text in enumerate(said)]
    made = list(turn_batches(turns, size, overhead))
    assert all(sum(len(line(part)) + overhead for part in batch) <= size for batch in made)
    for turn in turns:
        assert "".join(p.text for batch in made for p in batch if p.id == turn.id) == turn.text
