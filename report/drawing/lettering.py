"""The room that text takes in a picture, where no browser lays it out."""

import regex
from rich.cells import cell_len

_BROAD = "mwMW@%"


def width(text: str) -> float:
    """In average letters. Capitals are wider than that, and Chinese characters twice as wide."""
    return cell_len(text) + sum(0.7 if c in _BROAD else 0.3 * c.isupper() for c in text)


def wrap(text: str, most: float) -> list[str]:
    """Lines of at most that width, with nothing left out. Only a word that fits none is split."""
    lines = [""]
    for word in regex.findall(r"\s*\S+", text):
        for piece in [word] if width(word.lstrip()) <= most else regex.findall(r"\X", word):
            if width(longer := (lines[-1] + piece).lstrip()) <= most:
                lines[-1] = longer
            else:
                lines.append(piece.lstrip())
    return list(filter(None, lines))
