"""Replacing a conversation's contact details, account numbers and keys with stand-ins.

A stand-in, such as `[PHONE_3f9a61c07b]`, is a keyed hash of the value. So one value always gets the
same one, and nobody can work back from it without the key, which stays in the output's folder.
"""

import hmac
import ipaddress
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial

import phonenumbers
import regex

from ..core.records import Conversation
from ..core.words import UNSPACED

# A shorter value, such as a PIN, is masked only where it is named: elsewhere it may be a year.
SHORTEST_REPEATED = 6
# How many characters before a number may say what it is.
LEAD_IN = 60
# The countries whose mobile numbers are known without any spacing or leading zero.
UNSPACED_MOBILES = ("US", "CN", "IN")

_compile = partial(regex.compile, flags=regex.V1 | regex.VERBOSE)
_LETTER = rf"[\w--[{UNSPACED}]]"
_START, _END = r"(?<![A-Za-z0-9])", r"(?![A-Za-z0-9])"
# A number that is not part of a word, a decimal, a date or a time. An x may begin an extension.
_number = r"(?<![A-Za-z\d_]|\d[-./:])(?:{})(?![A-Za-wyz\d_]|[-./:]\d)".format

_NAME = r"""(?<![A-Za-z])(?i:pass(?:word|wd|code|phrase)|pwd|passwort|contraseña|mot\ de\ passe
    |hasło|пароль|密码|(?:api|access|secret|private|licen[cs]e|auth|client)[ -]?(?:key|token|secret)
    |(?<=_)(?:key|token|secret)|(?:token|secret)(?="?[:=]))["'*]*"""
_IS = r"(?:\ (?:for|to|of|on)(?:\ [\w.-]+){1,3}?)??\ ?(?:\b(?:is|was|to|ist|es|est)\b|是)(?:\ now)?"
_VALUE = r"""[^\s"'`“‘\[，。](?:[^\s"'`，。]*[^\s"'`，。.,;)?*])?"""
# What stands before \K only shows that a secret follows.
_SECRET = _compile(
    rf"""-----BEGIN\ [A-Z ]*PRIVATE\ KEY[A-Z ]*-----(?s:.*?-----END[A-Z ]*-----|[\w\s+/=\\]*)
    | {_START}(?:  # Keys with a vendor's prefix, and then any that look random.
        (?:[spr]k|gh[pousr]|github_pat|glpat|xox[a-z]|hf|gsk|xai|npm|whsec)[-_]
            (?=[a-z_-]{{0,20}}(?:[A-Z0-9]|[a-z]{{20}}))[\w-]{{10,}}
        | A[KS]IA[A-Z0-9]{{16}} | AIza[\w-]{{30,}} | (?:eyJ|SG\.)[\w-]{{8,}}(?:\.[\w-]+){{1,4}}
        | (?<![/.])(?=[a-z0-9+/]*[A-Z])(?=[A-Za-z+/]*[0-9])[A-Za-z0-9+/]{{40}}(?![\w+/=-])
        | (?=[0-9]*[A-Za-z])(?=(?:[A-Za-z]*[0-9]){{2}})[A-Za-z0-9]{{24,}}=*)
    | ://[^\s/:@]*:\K[^\s/]+(?=@)
    | (?:Bearer|:\ Basic)\ \K(?=[A-Za-z]*[0-9=]|\w{{20}})[\w.~+/=-]{{8,}}(?<!\.)
    | {_NAME}(?:{_IS}:?|\ ?[:=：])[ *]*(?:  # In quotes, or unlike a plain word.
        ["'`“‘]\K[^\n"'`”’\[]+(?=["'`”’])
        | \K(?=\S{{4}})(?=[^\s\d]*\d|\pL*[!@\#$%^&*_]\S|\pL*\p{{Ll}}\p{{Lu}}){_VALUE})
    | {_NAME}\ \K(?=[^\s\d]*\d)(?=\S*\pL)(?=\S{{6}}){_VALUE}
    | (?i:pass(?:word|phrase))(?:\ is\ |\ ?[:=]\ ?)\K  # A plain word that ends its sentence.
        (?!(?i:wrong|right|(?:in)?(?:correct|valid)|strong|secure|\w+ed|\w+ing)\b)
        \pL{{5,}}(?=[.,!\n]|$)
    | (?<![A-Za-z])(?i:pin|cvv|cvc)(?:\ code|\ number)?(?:{_IS})?[ :=]+\K\d{{3,8}}\b"""
)
_EMAIL = _compile(
    rf"(?<!{_LETTER}){_LETTER}[{_LETTER}.+%'-]{{0,63}}(?:@|%40)(?:[{_LETTER}-]+\.)+"
    rf"(?!png|jpe?g)[\pL--[{UNSPACED}]]{{2,}}"
)
_IBAN = _compile(
    rf"{_START}[A-Z]{{2}}\d\d\ ?[A-Z0-9]{{4}}(?:\ ?(?![A-Z]{{4}})[A-Z0-9]{{4}}){{2,6}}"
    rf"(?:\ ?\d[A-Z0-9]{{0,2}})?{_END}"
)
_CARD = _compile(_number(r"[2-6]\d{3}([ -]?)(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{5})"))
_SSN = _compile(_number(r"\d{3}-\d\d-\d{4}"))
_IP = _compile(
    r"""(?<![\w.:]|(?i:version)\ )
    (?:(?:\d{1,3}\.){3}\d{1,3} | [23]\w{3}(?::[0-9a-fA-F]{0,4}){2,7})(?!\w|\.\d)"""
)

_YEAR = r"(?:19|20)\d\d"
_DATE = rf"{_YEAR}(?:[-./]\d\d?){{2}} | (?:\d\d?[-./]){{2}}{_YEAR}"
_ORDINARY = _number(
    rf"""{_DATE} | (?:
        [0-3]\d\ [01]\d\ {_YEAR} | {_YEAR}[01]\d[0-3]\d
        | {_YEAR}(?:[\ \p{{Pd}}]+{_YEAR})+
        | \d+\.\d+(?:\ ?\p{{Pd}}\ ?\d+\.\d+)? | \d+00\ ?\p{{Pd}}\ ?\d+00
        | [1-9](?:\d?|\d\d\ \d{{3}}(?=\ \d{{3}}\ \d{{3}}))(?:[\p{{Zs}}.]\d{{3}})+
        | \+?[1-9][\d\p{{Zs}}.]{{0,5}}00[\p{{Zs}}.]?000
    )(?!\ \d)"""
)
_DIGITS = _compile(
    rf"{_ORDINARY}(*SKIP)(*FAIL) |"
    + _number(
        rf"(?:\((?=\+?\d+\)))?[+＋]?\d(?:(?:[\p{{Zs}}\p{{Pd}}./()]{{1,3}}(?!{_DATE}))?\d){{6,}}"
    )
)
_PHONE_WORD = _compile(
    r"""(?i)\b(?:phone|tel|t[eé]l[eé][fp]\w*|mobil\w*|cell|call|ring|dial|(?:text|reach)\ (?:me|us)
    |contact|whatsapp|fax|sms|landline|handy\w*|(?:my|her|his|your|their|our|new)\ number)\b
    |电话|手机|電話|전화|телефон"""
)
_BEFORE_AMOUNT_OR_ID = _compile(
    r"""(?i)(?:\p{Sc}|(?<!(?:phone|cell)\ ?)[\#№]|\b(?:usd|eur|gbp|order|invoice|ticket|id|ref
    |reference|tracking|isbn|serial|sku|booking)(?:\ (?:number|no\.?))?(?:\ is|\ was|:)?)\ ?\Z"""
)
_AFTER_AMOUNT = _compile(r"(?i)\ ?(?:\p{Sc}(?!\d)|(?:usd|euros?|eur|gbp|dollars?|zł|kr|km)\b)")
_MOBILE = (phonenumbers.PhoneNumberType.MOBILE, phonenumbers.PhoneNumberType.FIXED_LINE_OR_MOBILE)


@dataclass
class Masking:
    """`found` has the kind of each stand-in that has been given out."""

    key: bytes
    is_on: bool = True
    found: dict[str, str] = field(default_factory=dict)

    def __call__(self, conversation: Conversation) -> Conversation:
        """A value that is recognised once, as after "my password is", is masked throughout."""
        if not self.is_on:
            return conversation
        known: dict[str, str] = {}
        texts, before = {}, ""
        for turn in (turn for session in conversation.sessions for turn in session.turns):
            texts[turn.id], before = self._masked(turn.text, before, known), turn.text
        values = [value for value in known if len(value) >= SHORTEST_REPEATED]
        again = regex.compile(rf"{_START}\L<values>{_END}", values=values, cache_pattern=False)
        if values:
            texts = {id: again.sub(lambda found: known[found[0]], t) for id, t in texts.items()}
        speakers = {turn.speaker for session in conversation.sessions for turn in session.turns}
        names = {name: self._masked(name, "phone", known) for name in speakers}
        sessions = []
        for session in conversation.sessions:
            turns = (replace(t, speaker=names[t.speaker], text=texts[t.id]) for t in session.turns)
            sessions.append(replace(session, turns=tuple(turns)))
        if self._masked(id := conversation.id, "phone", {}) != id:
            id = f"user-{self._hash(id)}"
        return replace(conversation, id=id, sessions=tuple(sessions))

    def _masked(self, text: str, before: str, known: dict[str, str]) -> str:
        """`before` is the turn before, which may have asked for a number. Adds to `known`."""

        def swap(kind: str, identity: Callable[[str], str | None], found: regex.Match[str]) -> str:
            same = identity(found[0])
            return self._stand_in(kind, found[0], same, known) if same else found[0]

        def swap_phones(found: regex.Match[str]) -> str:
            start = found.start()
            lead_in = f"{before[-LEAD_IN:]}\n{text[max(start - LEAD_IN, 0) : start]}"[-LEAD_IN:]
            if _BEFORE_AMOUNT_OR_ID.search(lead_in) or _AFTER_AMOUNT.match(text, found.end()):
                return found[0]
            return self._with_phones_masked(found[0], bool(_PHONE_WORD.search(lead_in)), known)

        for kind, pattern, identity in _KINDS:
            text = pattern.sub(partial(swap, kind, identity), text)
        return _DIGITS.sub(swap_phones, text)

    def _with_phones_masked(self, run: str, is_named: bool, known: dict[str, str]) -> str:
        """A run of digits may hold more than a phone number, as in "415 555 0132 2 times"."""
        words, masked, at, misses = list(regex.finditer(r"\S+", run)), "", 0, 0
        for first, word in enumerate(words):
            # Somewhere in a long row of figures, some would always look like one.
            if word.start() < at or misses > 1:
                continue
            numbers = (run[word.start() : last.end()] for last in words[first : first + 7][::-1])
            if number := next(filter(_is_phone, numbers), None):
                masked += run[at : word.start()] + self._phone(number, known)
                at = word.start() + len(number)
            misses = 0 if number else misses + 1
        if is_named and not masked and len(_digits(run)) <= 15:
            return self._phone(run, known)
        return masked + run[at:]

    def _phone(self, number: str, known: dict[str, str]) -> str:
        """The last digits are the same with and without the country's code."""
        return self._stand_in("PHONE", number, _digits(number)[-8:], known)

    def _stand_in(self, kind: str, value: str, identity: str, known: dict[str, str]) -> str:
        known[value] = stand_in = f"[{kind}_{self._hash(identity)}]"
        self.found[stand_in] = kind
        return stand_in

    def _hash(self, text: str) -> str:
        return hmac.new(self.key, text.encode(errors="replace"), "sha256").hexdigest()[:10]


def _is_phone(text: str) -> bool:
    """Whether it has a country's code, or is a number as some country writes its own."""
    digits, grouping = _digits(text), _grouping(text)
    if text.lstrip("(").startswith(("+", "＋", "00")):
        return phonenumbers.is_possible_number_string(f"+{digits.removeprefix('00')}", "ZZ")
    if not 9 <= len(digits) <= 12:
        return False
    if grouping in ((3, 3, 4), (1, 3, 3, 4)) or (digits[0] == "0" and grouping[0] > 1):
        return True
    countries = _countries_by_grouping().get(grouping, ()) if grouping[1:] else UNSPACED_MOBILES
    numbers = (phonenumbers.parse(digits, country) for country in countries)
    with suppress(phonenumbers.NumberParseException):
        return any(phonenumbers.number_type(number) in _MOBILE for number in numbers)
    return False


@cache
def _countries_by_grouping() -> dict[tuple[int, ...], list[str]]:
    """Those that write a mobile number in groups of these lengths, without a leading zero."""
    countries: dict[tuple[int, ...], list[str]] = defaultdict(list, {(5, 5): ["IN"]})
    for country in sorted(phonenumbers.SUPPORTED_REGIONS):
        if example := phonenumbers.example_number_for_type(country, _MOBILE[0]):
            usual = phonenumbers.format_number(example, phonenumbers.PhoneNumberFormat.NATIONAL)
            countries[_grouping(usual)] += [country] * (_digits(usual)[0] != "0")
    return countries


def _digits(text: str) -> str:
    return phonenumbers.normalize_digits_only(text)


def _grouping(number: str) -> tuple[int, ...]:
    return tuple(map(len, regex.findall(r"\d+", number)))


def _card(text: str) -> str | None:
    """Its digits, if they pass Luhn's check."""
    digits = _digits(text)
    total = sum(sum(divmod(int(d) * (1 + at % 2), 10)) for at, d in enumerate(digits[::-1]))
    return None if total % 10 else digits


def _ip_address(text: str) -> str | None:
    with suppress(ValueError):
        return None if (address := ipaddress.ip_address(text)).is_loopback else str(address)
    return None


# Each kind's pattern, and what all spellings of one value share. That is None for a false match.
_KINDS: tuple[tuple[str, regex.Pattern[str], Callable[[str], str | None]], ...] = (
    ("SECRET", _SECRET, str),
    ("EMAIL", _EMAIL, str.casefold),
    ("IBAN", _IBAN, lambda text: text.replace(" ", "")),
    ("CARD", _CARD, _card),
    ("SSN", _SSN, str),
    ("IP", _IP, _ip_address),
)
