"""Reading a judge's reply: a bare word, JSON, Markdown or a sentence."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice


@dataclass(frozen=True)
class Labels:
    """The upper-case words with which a judge accepts and rejects."""

    accept: str
    reject: tuple[str, ...]


CORRECTNESS = Labels("CORRECT", ("INCORRECT", "WRONG"))
REFUSAL = Labels("REFUSAL", ("FABRICATION",))
YES_NO = Labels("YES", ("NO",))

LONGEST_REPLY = 20_000
_KEYS = ("label", "verdict", "grade", "judgment", "judgement", "classification", "result")
_THINKING = re.compile(r"<(?:think|thinking|judge_thinking)>", re.IGNORECASE)
_END_OF_THINKING = re.compile(r"</(?:think|thinking|judge_thinking)>", re.IGNORECASE)
_MARKUP = re.compile(r"</?\w+>|[*_`#>\"'“”‘’\[\](){}]")
_HEADING = rf"(?:(?:final|my|the) )?(?:{'|'.join(_KEYS)}|answer)(?: is:?| ?[:=-]) ?"
_SUBJECT = r"(?:the|this|that|it)(?: \w+){0,2} is "
_NEGATION = re.compile(r"\b(?:not|never|isnt|wasnt)[ -](?:an? )?$", re.IGNORECASE)
_DOUBT = re.compile(
    r"\b(?:not|never|neither|nor|non|\w+nt(?<=[sot]nt)|cannot|unable|unsure|unclear|whether|if"
    r"|either|maybe|perhaps|possibly|might|may|could|would|almost|nearly|half|mostly|partly"
    r"|partially|hardly|somewhat)\b",
    re.IGNORECASE,
)


def read_verdict(reply: str, labels: Labels) -> bool | None:
    """Whether the judge accepts. None if the reply is empty, hedged or says both.

    In order: a JSON field; a line that holds only a label; then prose, in which a label counts
    only if it opens the reply, is written in capitals, or ends "The answer is ...".
    """
    text = _END_OF_THINKING.split(reply)[-1]
    if _THINKING.search(text) or len(text) > LONGEST_REPLY:
        return None
    if fields := list(_json_fields(text)):
        return _agreed({_read_text(str(field), labels) for field in fields})
    return _read_text(text, labels)


def _json_fields(text: str) -> Iterator[object]:
    # Pairs rather than dicts, so that a key given twice is seen twice.
    decoder = json.JSONDecoder(strict=False, object_pairs_hook=list)
    end = 0
    for brace in islice(re.finditer(r"\{", text), 50):
        if brace.start() >= end:
            try:
                pairs, end = decoder.raw_decode(text, brace.start())
            except (ValueError, RecursionError):
                continue
            yield from (value for key, value in pairs if key.lower() in _KEYS)


def _read_text(text: str, labels: Labels) -> bool | None:
    word = rf"\b({'|'.join((labels.accept, *labels.reject))})\b"
    lines = [" ".join(line.split()).strip("-+ ") for line in _MARKUP.sub("", text).splitlines()]
    alone = re.compile(rf"\W*(?:{_HEADING})?{word}[^\w?]*", re.IGNORECASE)
    prose = "\n".join(filter(None, lines))
    found = [match[1] for line in lines if (match := alone.fullmatch(line))]
    opening = re.match(rf"(?:{_HEADING})?{word}(?:[.,;:!]| [-–—]| because|$)", prose, re.IGNORECASE)
    verdicts: set[bool | None] = {
        label.upper() == labels.accept for label in found + ([opening[1]] if opening else [])
    }
    if not found:
        stated = rf"(?:^|[.!,] )(?:{_HEADING}|{_SUBJECT})?(?:not (?:an? )?|an? )?{word}"
        stated += r"(?=[.,;:!]| because|$)"
        mentions = [*re.finditer(word, prose), *re.finditer(stated, prose, re.I | re.M)]
        verdicts |= {_in_prose(prose, mention, labels) for mention in mentions}
    return _agreed(verdicts)


def _in_prose(prose: str, mention: re.Match[str], labels: Labels) -> bool | None:
    clause = re.split(r"[.!?:;,\n]", prose[max(0, mention.start(1) - 200) : mention.start(1)])[-1]
    accepts = mention[1].upper() == labels.accept
    if negation := _NEGATION.search(clause):
        return False if accepts and not _DOUBT.search(clause[: negation.start()]) else None
    return None if _DOUBT.search(clause) or prose.startswith("?", mention.end(1)) else accepts


def _agreed(verdicts: set[bool | None]) -> bool | None:
    return verdicts.pop() if len(verdicts) == 1 else None
