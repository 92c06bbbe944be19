"""The metrics that need no model. A new one is a pure function, and a line in `METRICS`."""

import math
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import combinations, filterfalse

import regex

from ..core.records import Question
from ..core.words import UNSPACED, stem, terms

DECLINE = "No information available."
Metric = Callable[[Question, str], float]
Tokens = Callable[[str], tuple[str, ...]]
_COMMA = re.compile("[,，、،]")
_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLE = regex.compile(r"\b(?:a|an|the|and)\b")
_NOT_LATIN = regex.compile(r"(?V1)[[\p{L}--\p{Latin}]\u3001-\u303f\uff01-\uff65]")
_PIECE = regex.compile(rf"(?V1)[[{UNSPACED}]--\p{{P}}]\p{{M}}*|[^{UNSPACED}\p{{P}}]+")
_TOKEN = regex.compile(
    rf"""(?V1x)
    (?<![\p{{Latin}}\d%°])-(?=\p{{Sc}}?\d)      # a minus sign
    | \d+(?:[-.,:/]\d+)*\+*                     # a number, time, date or result
    | [[{UNSPACED}]--\p{{P}}]\p{{M}}*
    | [[\p{{L}}\p{{M}}]--[{UNSPACED}]]+(?:[-+#]+(?!\w))?  # a word, or one such as C++ or B-
    | [%‰<>≤≥±\p{{No}}\p{{Sc}}\p{{So}}]"""
)
# In order: what is written in several ways, and the one way that stands for them.
_SPELLINGS: list[tuple[regex.Pattern[str], str | Callable[[regex.Match[str]], str]]] = [
    # Fractions and powers are left out, or 10² would be 102.
    (regex.compile(r"\P{No}+"), lambda run: unicodedata.normalize("NFKC", run[0]).casefold()),
    (regex.compile(r"[‐‑‒–−]"), "-"),
    (regex.compile(r"(?<=\p{L})[-.'‘’ʼ`](?=\p{L})"), ""),
    # The A of "vitamin A" is no article.
    (regex.compile(r"\b(?:an?|the|and)\s+(?=\S)"), ""),
    (regex.compile(r"(?<![\w.])\.(?=\d)"), "0."),
    (regex.compile(r"(?<=(?<![\d.,])[1-9]\d{0,2}(?:,\d{3})*),(?=\d{3}(?!\d))"), ""),
    # Only a price loses its last zero: version 3.10 is not 3.1.
    (regex.compile(r"(?<=(?<![\d.])\d+)\.00?(?!\.?\d)|(?<=\p{Sc}\d+\.\d)0(?!\d)"), ""),
]
_CURRENCY = regex.compile(r"\p{Sc}")
_ERROR_MESSAGE = re.compile(
    r"\W*(([\w.]+ ){0,3}(?<!trial and )(error|exception|(?-i:[\w.]+(Error|Exception)))( code)?"
    r"\W{0,2}[:(]"
    r"|(error|exception)(\W*$|\W? *[-\]\d]| (in|from|[a-z]+ing|while)\b)"
    r"|(an? )?(\w+ )?(error|exception) (has )?occurred"
    r"|(sorry\W+)?(i (have )?encountered an error|something went wrong(?! (with|at|in|on)\b))"
    r"|traceback \(most recent call last\)"
    r"|(http\S* )?([45]\d\d\W+)?(internal server error|bad gateway|service unavailable"
    r"|gateway time-?out|too many requests)|http\S* [45]\d\d\b"
    r"|40\d\W+(bad request|unauthorized|forbidden|not found)"
    r"|(rate limit|quota|context length|max retries) (reached|exceeded)"
    r"|((the )?(request|read|connection) )?timed out(\W*$| after)"
    r"|(connection|api) (error|refused|reset)|(request|api call) failed"
    r"|failed to (generate|fetch|retrieve|connect|parse|get (an? )?(answer|response)))",
    re.IGNORECASE,
)


@lru_cache(maxsize=4096)
def answer_tokens(text: str) -> tuple[str, ...]:
    """An answer's words, numbers and symbols, without case, articles, "and" and punctuation.

    Punctuation that changes the meaning stays: that of -4, 1.5, 3:15, 5% and C++.
    """
    for pattern, spelling in _SPELLINGS:
        text = pattern.sub(spelling, text)
    return tuple(_TOKEN.findall(text))


def same_answer(first: str, second: str) -> bool:
    """Whether two answers have the same tokens in order. One may leave the currency out."""
    a, b = answer_tokens(first), answer_tokens(second)
    if not (_CURRENCY.search(first) and _CURRENCY.search(second)):
        a, b = (tuple(filterfalse(_CURRENCY.match, each)) for each in (a, b))
    # Nothing is left of a reference such as "?", and an empty answer is not that.
    return a == b and bool(a or "" != first.strip() == second.strip())


@lru_cache(maxsize=4096)
def locomo_tokens(text: str) -> tuple[str, ...]:
    """LoCoMo's tokens: lower-cased words, without ASCII punctuation, articles and "and".

    A word in another script than Latin also loses its other punctuation, and unspaced scripts
    give a token per character. Latin text is treated exactly as the official scorer treats it.
    """
    words = _ARTICLE.sub(" ", text.lower().translate(_NO_PUNCTUATION)).split()
    if text.isascii():
        return tuple(words)
    return tuple(
        piece
        for word in words
        for piece in (_PIECE.findall(word) if _NOT_LATIN.search(word) else [word])
    )


def f1(question: Question, prediction: str) -> float:
    """The harmonic mean of precision and recall, over multisets of stemmed tokens.

    An answer whose numbers are all others than the reference's scores 0, much as in DROP's F1 (Dua
    et al., 2019): "15 km" is not half of "1.5 km".
    """
    both = answer_tokens(prediction), answer_tokens(question.reference)
    given, wanted = (set(re.findall(r"(?:- )?\d\S*", " ".join(each))) for each in both)
    return 0.0 if given and wanted and given.isdisjoint(wanted) else _f1(*both)


def locomo_f1(question: Question, prediction: str) -> float:
    """The official LoCoMo F1 (Maharana et al., 2024).

    Where the reference is a list, both sides are split on commas, each part of the reference takes
    its best F1 against any part of the prediction, and those are averaged.
    """
    given, wanted = (
        list(map(locomo_tokens, _COMMA.split(text) if question.is_list else [text]))
        for text in (prediction, question.reference)
    )
    return sum(max(_f1(part, item) for part in given) for item in wanted) / len(wanted)


def _f1(given: Sequence[str], wanted: Sequence[str]) -> float:
    shared = (Counter(map(stem, given)) & Counter(map(stem, wanted))).total()
    return 2 * shared / (len(given) + len(wanted)) if shared else 0.0


def exact(question: Question, prediction: str) -> float:
    """1 if prediction and reference are the same tokens in the same order, without stemming."""
    return float(same_answer(prediction, question.reference))


def bleu1(question: Question, prediction: str, tokens: Tokens = answer_tokens) -> float:
    """BLEU-1 (Papineni et al., 2002), without stemming or smoothing.

    It is the clipped unigram precision times the brevity penalty.
    """
    given, wanted = tokens(prediction), tokens(question.reference)
    if not (shared := (Counter(given) & Counter(wanted)).total()):
        return 0.0
    return shared / len(given) * math.exp(min(0.0, 1 - len(wanted) / len(given)))


def pairs_in_order(wanted: Sequence[str], given: Sequence[str]) -> float:
    """The share of the pairs of `wanted` that `given` has in order. A lone item need only be there.

    It equals `tau_norm` where the two have the same items.
    """
    pairs = list(combinations(wanted, 2))
    if not pairs:
        return float(wanted[0] in given)
    return len(set(pairs) & set(combinations(given, 2))) / len(pairs)


def tau_norm(wanted: Sequence[str], given: Sequence[str]) -> float:
    """BEAM's (Kendall's tau-b + 1) / 2 between two lists (Tavakoli et al., 2025).

    It runs over the distinct items of both. An item's rank is its last position, and the items that
    a list lacks share one rank after all the others. Where one side has a single rank, tau is
    undefined: equal lists then get 1, and others 0.
    """
    from scipy.stats import kendalltau

    items = list(dict.fromkeys([*wanted, *given]))
    places = ({item: n for n, item in enumerate(each, 1)} for each in (wanted, given))
    ranks = [[each.get(item, len(items) + 1) for item in items] for each in places]
    tau = kendalltau(*ranks, variant="b").statistic if len(items) > 1 else math.nan
    if math.isnan(tau):
        return float(list(wanted) == list(given))
    return round((float(tau) + 1) / 2, 12)


def fama(presence: Sequence[float], forgetting: Sequence[float]) -> float:
    """Memora's forgetting-aware memory accuracy, from checks that were passed (1) or failed (0).

    It is max(0, MPA - λ(1 - FAA)). MPA and FAA are the shares of each kind that were passed, and λ
    is the forgetting checks' share of all.
    """
    recalled = sum(presence) / len(presence) if presence else 0.0
    if not forgetting:
        return recalled
    weight = len(forgetting) / (len(presence) + len(forgetting))
    return max(0.0, recalled - weight * (1 - sum(forgetting) / len(forgetting)))


def declines(prediction: str) -> bool:
    """LoCoMo's rule for adversarial questions: only its two official phrases count."""
    text = prediction.lower()
    return "no information available" in text or "not mentioned" in text


def is_error_message(question: Question, prediction: str) -> bool:
    """Whether an answer is a program's error message, and not an answer that is about an error."""
    if not _ERROR_MESSAGE.match(prediction[:200]):
        return False
    if re.search("error|exception", f"{question.text} {question.reference}", re.IGNORECASE):
        return False
    wanted = set(filter(str.isalpha, terms(question.reference)))
    return 2 * len(wanted.intersection(terms(prediction))) <= len(wanted)


METRICS: dict[str, Metric] = {"f1": f1, "exact": exact, "bleu1": bleu1}
# What takes their place where figures are to be set beside LoCoMo's published ones.
LOCOMO_METRICS: dict[str, Metric] = {"f1": locomo_f1, "bleu1": partial(bleu1, tokens=locomo_tokens)}


def measure(
    question: Question, prediction: str, instead: Mapping[str, Metric] | None = None
) -> dict[str, float]:
    """Every metric, or what stands `instead` of it, against the accepted answer that suits it best.

    An unanswerable question has no reference, so all of them follow the phrase rule.
    """
    if question.unanswerable:
        return dict.fromkeys(METRICS, float(declines(prediction)))
    accepted = [question, *(replace(question, reference=text) for text in question.alternatives)]
    metrics = {**METRICS, **(instead or {})}
    return {name: max(each(q, prediction) for q in accepted) for name, each in metrics.items()}


def locomo_exact(question: Question, prediction: str) -> float:
    """`exact` over LoCoMo's tokens. They leave nothing of a reference such as "A"."""
    if wanted := locomo_tokens(question.reference):
        return float(locomo_tokens(prediction) == wanted)
    return float("" != prediction.strip().lower() == question.reference.strip().lower())
