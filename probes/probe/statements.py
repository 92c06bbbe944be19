"""What a memory affirms, sentence by sentence. The words that negate are English."""

import re
from collections.abc import Iterator, Sequence

from ...core.language.context import one_line
from ..patterns import matches

# Not after an initial or a title. Some stores join a memory's fields with a bar.
_SENTENCE_END = re.compile(
    r"(?<=[.!?;])(?<!\b[A-Z]\.)(?<!\b(?:Dr|Mr|Ms|St|vs)\.)(?<!\bMrs\.)(?<![ei]\.[ge]\.)"
    r"(?!(?<=\bNo\.) \d)[\"'”)]*\s+|(?<=[。！？])|\n| \| "
)
_CONTRAST = re.compile(r"\b(?:but|whereas|while|however|although|though|yet|instead,)", re.I)
_CLAUSE_END = re.compile(r"[,(—–]|\b(?:and|but|so|because|which|when|while|whereas|with)\b", re.I)
_NOT = (
    r"not(?! only)|never|cannot|no longer|\w+n['’]t"
    r"|(?:is|are|was|were|do|does|did|has|have|had|ca|wo|could|should|would)nt"
)
_DENIAL = r"false(?:ly)?|untrue|incorrect(?:ly)?|wrong(?:ly)?|mistaken(?:ly)?|retracted"
_NEGATION = re.compile(
    rf"\b(?:{_NOT}|{_DENIAL}|no(?!\. ?\d)|none|nobody|nothing|neither|nor|without|lacks?"
    r"|den(?:y|ies|ied)|rather than|instead of)\b",
    re.I,
)
_NEGATED_VERB = re.compile(rf"\b(?:{_NOT})\b", re.I)
_DENIED = re.compile(
    rf"\b(?:{_DENIAL}|(?:a mistake|an error)|(?:{_NOT}) (?:true|correct|right|the case))\b", re.I
)


def sentences(text: str) -> list[str]:
    return [line for part in _SENTENCE_END.split(text) if (line := one_line(part))]


def affirmed(patterns: Sequence[str], text: str, sources: Sequence[str] = ()) -> Iterator[str]:
    """The sentences of `text` that state what a pattern finds, unless one of `sources` did."""
    said = [sentence for source in sources for sentence in sentences(source)]
    for sentence in sentences(text):
        rest = sentence
        for quote in said:
            if quote in rest and _affirms(patterns, quote):
                rest = rest.replace(quote, " ")
        if _affirms(patterns, rest):
            yield sentence


def _affirms(patterns: Sequence[str], sentence: str) -> bool:
    spans = [span for pattern in patterns for span in matches(pattern, sentence)]
    return not sentence.endswith("?") and any(not _negated(sentence, *span) for span in spans)


def _negated(sentence: str, start: int, end: int) -> bool:
    """A negation reaches forward to the next "but", and back only within its own clause.

    So "X is on 80, not 90" affirms that X is on 80, and so does "Y is not on 80, but X is on 80".
    """
    before, after = _CONTRAST.split(sentence[:start])[-1], sentence[end:]
    return bool(
        _NEGATION.search(before + sentence[start:end])
        or _NEGATED_VERB.search(_CLAUSE_END.split(after)[0])
        or _DENIED.search(after)
    )
