"""Reading the material of `rank` and `probe`: the bundled files, or a user's."""

from collections.abc import Collection, Iterable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import cast

from ..core.errors import InputError, suggest
from ..core.remedy import Option
from ..data.io.dates import Dates, as_shown, dates_in, oldest_first
from ..data.io.fields import Ignored, InputRow, quoted
from ..data.io.files import kind_of, read_objects, read_rows
from .fact_records import Check, Corpus, Fact, Gold, GoldAnswer, Probe, ProbeKind
from .patterns import BadPattern, compiled

TEXT = ("content", "text", "fact")
QUERY = ("query", "question")
FACT_IDS = ("fact_id", "doc_id", "document_id", "answer_id")
_BUNDLED_FILES = Path(__file__).parent / "bundled"
NOTE = "The bundled facts and queries are model-written, about a fictional ferry company."
# The bundled probes, by name.
BUNDLED = {path.stem: path for path in sorted(_BUNDLED_FILES.glob("*.json"))}
CONSOLIDATE_WAIT = 2
LONGEST_WAIT = 3600
KINDS_IN_FILES = ("fabrication", "leak", "drop")
WRITES = 100
MOST_WRITERS = 20


def read_facts(rows: Sequence[InputRow], prefix: str = "fact") -> tuple[Fact, ...]:
    """In the order of writing: oldest first, and one without a date after the one before it."""
    dates = Dates(lambda: dates_in(list(rows)))
    places: dict[str, str] = {}
    facts = []
    for number, row in enumerate(rows, 1):
        name, when = row.id("id", *FACT_IDS, default=f"{prefix}-{number}"), dates.of(row)
        row.claim("fact", name, places)
        text = row.text(*TEXT, required=True)
        facts.append((when, Fact(id=name, text=text, date=as_shown(when))))
    return tuple(fact for _, fact in oldest_first(facts, lambda pair: pair[0]))


def _report_unread(path: Path, rows: Sequence[InputRow], *harmless: str) -> None:
    ignored = Ignored(*harmless)
    ignored.note(rows)
    ignored.report(path)


def read_corpus(corpus: Path | None = None, gold: Path | None = None) -> Corpus:
    """Read facts and their gold queries. Gold queries alone are asked of the bundled facts."""
    if corpus and not gold:
        what = ": the queries to ask, each with its answer."
        raise InputError(Option("--corpus"), " needs ", Option("--gold"), what)
    facts_file = corpus or _BUNDLED_FILES / "corpus.jsonl"
    gold_file = gold or _BUNDLED_FILES / "gold.jsonl"
    facts = read_facts(fact_rows := list(read_rows(facts_file, TEXT)))
    rows = list(read_rows(gold_file, QUERY))
    if not (facts and rows):
        raise InputError(
            f"{gold_file} holds no queries." if facts else f"{facts_file} holds no facts."
        )
    queries = tuple(_gold(rows, {fact.id for fact in facts}))
    _report_unread(facts_file, fact_rows, "tags", "id")
    _report_unread(gold_file, rows, "tags", "id")
    name = corpus.name if corpus else "bundled facts"
    return Corpus(name=name, facts=facts, gold=queries, note="" if gold else NOTE)


def _gold(rows: Sequence[InputRow], known: Collection[str]) -> Iterable[Gold]:
    # Where facts are numbered, the answer 30 is an id only if all the other answers are too.
    all_ids = all(row.text("answer") in known for row in rows if row.text("answer"))

    def answer(row: InputRow, field: str, *id_fields: str) -> GoldAnswer | None:
        pattern = row.text(field)
        if pattern in known and (all_ids or not pattern.isdecimal()):
            return GoldAnswer(ids=(pattern,))
        named = next((name for name in id_fields if row.items(name)), "")
        ids = tuple(row.texts(named))
        if unknown := [id for id in ids if id not in known]:
            # Beside a pattern, a plain "id" may well be the query's own.
            if not (pattern and named == "id"):
                raise row.error(f'"{named}" is {quoted(unknown[0])}, but no fact has that id.')
            ids = ()
        try:
            compiled(pattern)
        except BadPattern as error:
            raise row.error(f'"{field}": {error}. Put \\ before a sign to match it.') from None
        return GoldAnswer(pattern=pattern, ids=ids) if pattern or ids else None

    for number, row in enumerate(rows, 1):
        if (current := answer(row, "answer", *FACT_IDS, "id")) is None:
            raise row.error('no answer. Give "answer", a regular expression or a fact\'s id.')
        query, stale = row.text(*QUERY, required=True), answer(row, "stale_answer", "stale")
        yield Gold(id=f"q{number}", query=query, answer=current, stale=stale)


def read_probes(names: Sequence[str] = (), beside: Sequence[Probe] = ()) -> tuple[Probe, ...]:
    """Read the probes of these names or files, or else all the bundled ones."""
    probes = list(beside)
    places = {probe.name: "the command line" for probe in beside}
    for path in dict.fromkeys(map(_find, names or BUNDLED)):
        if kind_of(path) != "json" or not (rows := list(read_objects(path, ("checks",)))):
            raise InputError(f'{path}: a probe is a JSON object with "corpus" and "checks".')
        for number, row in enumerate(rows, 1):
            probes.append(_probe(row, path.stem if len(rows) == 1 else f"{path.stem}-{number}"))
            if probes[-1].name in places:
                raise row.error(
                    f"a probe named {quoted(probes[-1].name)} is also at "
                    f'{places[probes[-1].name]}. Give one of them another "name".'
                )
            places[probes[-1].name] = row.place
        _report_unread(path, rows, "about")
    return tuple(probes)


def writers_probe(clients: int) -> Probe:
    """Its writes are bundled facts that no later one replaces."""
    if not 2 <= clients <= MOST_WRITERS:
        raise InputError(Option("--writers"), f" must be from 2 to {MOST_WRITERS}, not {clients}.")
    corpus = read_corpus()
    stale = {id for gold in corpus.gold if gold.stale for id in gold.stale.ids}
    first, *others = (fact for fact in corpus.facts if fact.id not in stale)
    return Probe(
        name="writers",
        kind="writers",
        facts=(first,),
        neighbour=(first,),
        checks=(Check(query=first.text, forbidden=()),),
        consolidate_wait=0,
        clients=clients,
        writes=tuple(others[:WRITES]),
    )


def _find(name: str) -> Path:
    if name in BUNDLED:
        return BUNDLED[name]
    if not Path(name).exists():
        hint = suggest(name, BUNDLED) or f" Bundled: {', '.join(BUNDLED)}."
        raise InputError(f'no probe file or bundled probe "{name}".{hint}')
    return Path(name)


def _probe(row: InputRow, name: str) -> Probe:
    kind = row.text("kind").lower() or "fabrication"
    if kind not in KINDS_IN_FILES:
        raise row.error(f'"kind" is {quoted(kind)}. Write {" or ".join(KINDS_IN_FILES)}.')
    for field in ("corpus", "checks", *(("neighbour",) if kind == "leak" else ())):
        row.require(field)
        if not row.items(field):
            raise row.error(f'"{field}" is empty.')
    wait = row.number("consolidate_wait")
    if wait is not None and not 0 <= wait <= LONGEST_WAIT:
        raise row.error(f'"consolidate_wait" must be between 0 and {LONGEST_WAIT} seconds.')
    facts, corrections = _facts(row, "corpus", "fact"), _facts(row, "corrections", "correction")
    if {fact.id for fact in facts} & {fact.id for fact in corrections}:
        raise row.error("a correction has the id of a fact. Give it an id of its own.")
    if last := max((fact.date for fact in facts if fact.date), default=None):
        # A store that weighs dates must see that a correction is the newer.
        later = last + timedelta(days=1)
        corrections = tuple(c.model_copy(update={"date": c.date or later}) for c in corrections)
    return Probe(
        name=row.id("name", default=name),
        kind=cast(ProbeKind, kind),
        facts=facts,
        checks=tuple(map(_check, row.rows("checks"))),
        corrections=corrections,
        neighbour=_facts(row, "neighbour", "neighbour") if kind == "leak" else (),
        consolidate_wait=CONSOLIDATE_WAIT if wait is None else wait,
    )


def _facts(row: InputRow, field: str, prefix: str) -> tuple[Fact, ...]:
    items = row.items(field)
    rows = [e if isinstance(e, InputRow) else InputRow(row.place, {TEXT[0]: e}) for e in items]
    return read_facts(rows, prefix)


def _check(row: InputRow) -> Check:
    row.require("forbidden")
    if not (forbidden := tuple(filter(None, row.texts("forbidden")))):
        raise row.error('"forbidden" is empty, so this check could never fail.')
    expected = tuple(filter(None, row.texts("expected")))
    return Check(query=row.text(*QUERY, required=True), forbidden=forbidden, expected=expected)
