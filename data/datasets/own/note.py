"""The note by which a generated dataset says who wrote it."""

from collections.abc import Iterable

_GENERATED = "Questions and answers are model-written and model-labelled"
_CREDITS = " Histories: "


def generated_note(writer: str, checker: str, notes: Iterable[str]) -> str:
    """`notes` are those of the datasets that gave the histories. Their credit is kept."""
    credits = (note.partition(_CREDITS)[2] if generated_label(note) else note for note in notes)
    kept = " ".join(filter(None, credits))
    own = f"{_GENERATED}: written by {writer} and checked by {checker}."
    return own + _CREDITS + kept if kept else own


def generated_label(note: str) -> str | None:
    """What a report must say about the dataset with this note, if it was generated."""
    return note.partition(_CREDITS)[0].removesuffix(".") if note.startswith(_GENERATED) else None
