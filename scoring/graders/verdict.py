"""Reading a judge's reply: a bare word, JSON, Markdown or a sentence."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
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
_HEADING = re.compile(r":(?!\s?(?:true|yes|1)\b)", re.IGNORECASE)
_DOUBT = re.compile(
    r"\b(?:not|never|neither|nor|(?:is|was|do|does|ca|could|would|should)nt|cannot|unable|unsure"
    r"|unclear|whether|if|either|maybe|perhaps|possibly|might|may|could)\b",
    re.IGNORECASE,
)


def read_verdict(reply: str, labels: Labels) -> bool | None:
    """Whether the judge accepts. None if the reply is empty, hedged or says both.

    A JSON field decides alone. Otherwise every statement of a verdict must agree, and a label that
    is only mentioned, as in "the correct answer is Lyon", states nothing.
    """
    text = _END_OF_THINKING.split(reply)[-1]
    if _THINKING.search(text) or len(text) > LONGEST_REPLY:
        return None
    fields = [str(field) for field in _json_fields(text)]
    verdicts = {verdict for part in fields or [text] for verdict in _stated(part, labels) or [None]}
    return verdicts.pop() if len(verdicts) == 1 else None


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


def _stated(text: str, labels: Labels) -> set[bool | None]:
    lines = (" ".join(line.split()) for line in _MARKUP.sub("", text).splitlines())
    prose = "\n".join(filter(None, lines))
    statement, conclusion, rejection = _patterns(labels)
    verdicts: set[bool | None] = set()
    for found in statement.finditer(prose):
        accepts = found["label"].upper() == labels.accept
        if found["negated"] or found["denied"]:
            verdicts.add(False if accepts else None)
        elif accepts and not found["label"].isupper() and _HEADING.match(prose, found.end()):
            # "Correct: 7 May" may as well name the right answer.
            verdicts.add(None)
        else:
            verdicts.add(accepts)
    last_clause = re.split(r"[.!?;,\n]", prose.rstrip(".!"))[-1]
    if (last := conclusion.search(last_clause)) and not _DOUBT.search(last_clause):
        verdicts.add(last["label"] == labels.accept)
    if True in verdicts and rejection.search(prose):
        verdicts.add(False)
    return verdicts


@cache
def _patterns(labels: Labels) -> tuple[re.Pattern[str], re.Pattern[str], re.Pattern[str]]:
    """A statement; a reply's last words, such as "mark it as CORRECT"; a rejection in capitals."""
    label = f"(?P<label>{'|'.join((labels.accept, *labels.reject))})"
    statement = rf"""
        (?: ^\W{{0,4}} | (?<=[.!]\s) | (?<=[,;]\s)(?=so\s|label:) )
        (?: (?:so|therefore|thus|hence|overall),?\s )?
        (?: (?:(?:final|my|the)\s)? (?:{"|".join(_KEYS)}|answer) \s?[:=-]\s?
          | (?P<subject>it|this|that|(?:the|this)\s(?:(?!gold|reference|expected|true)\w+\s)?
                (?:answer|response|{"|".join(_KEYS)}))
            \s is :? \s?
        )?
        (?P<negated>not\s|nt\s)? (?:an?\s)? {label}
        (?: (?P<denied>\s?[:–—-]\s?(?:no|false|0|incorrect|wrong)(?=[.,]|$|\s[-–—]|\sbecause\b))
          | (?= [^\w?]*$ | [.!:;] | \s[-–—]\s | \s(?:because|the|it)\b | ,(?(subject)(?!\sbut\b)) )
        )
    """
    return (
        re.compile(statement, re.VERBOSE | re.IGNORECASE | re.MULTILINE),
        re.compile(rf"(?:\b(?:is|as|should be)|[:–—-]) {label}$"),
        re.compile(rf"(?<!not )\b(?:{'|'.join(labels.reject)})\b"),
    )
