"""A corpus of facts with its gold queries: the bundled one, or a user's two files."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from ...core.errors import InputError
from ...data.io.fields import Row, quoted
from ...data.io.ignored import Ignored
from ...data.io.reading import read_rows
from ..facts import FACT_IDS, QUERY, TEXT, read_facts
from ..records import Answer, Corpus, Gold

BUNDLED = Path(__file__).parent / "bundled"
NOTE = "The bundled facts and queries are model-written, about a fictional ferry company."


def read_corpus(corpus: Path | None = None, gold: Path | None = None) -> Corpus:
    """Gold queries alone are asked of the bundled facts."""
    if corpus and not gold:
        raise InputError("--corpus needs --gold: the queries to ask, each with its answer.")
    facts_file, gold_file = corpus or BUNDLED / "corpus.jsonl", gold or BUNDLED / "gold.jsonl"
    fact_rows = list(read_rows(facts_file, TEXT))
    facts = read_facts(fact_rows)
    rows = list(read_rows(gold_file, QUERY))
    for path, found, what in ((facts_file, facts, "facts"), (gold_file, rows, "queries")):
        if not found:
            raise InputError(f"{path} holds no {what}.")
    queries = tuple(_gold(rows, {fact.id for fact in facts}))
    for path, read in ((facts_file, fact_rows), (gold_file, rows)):
        ignored = Ignored("tags", "id")
        ignored.note(read)
        ignored.report(path)
    return Corpus(
        name=corpus.name if corpus else "bundled facts",
        facts=facts,
        gold=queries,
        note="" if gold else NOTE,
    )


def _gold(rows: Sequence[Row], known: Collection[str]) -> Iterable[Gold]:
    # Where facts are numbered, the answer 30 is an id only if all the other answers are too.
    all_ids = all(row.text("answer") in known for row in rows if row.text("answer"))

    def answer(row: Row, field: str, *id_fields: str) -> Answer | None:
        pattern = row.text(field)
        if pattern in known and (all_ids or not pattern.isdecimal()):
            return Answer(ids=(pattern,))
        named = next((name for name in id_fields if row.items(name)), "")
        ids = tuple(row.texts(named))
        if unknown := [id for id in ids if id not in known]:
            # Beside a pattern, a plain "id" may well be the query's own.
            if not (pattern and named == "id"):
                raise row.error(f'"{named}" is {quoted(unknown[0])}, but no fact has that id.')
            ids = ()
        return Answer(pattern=pattern, ids=ids) if pattern or ids else None

    for number, row in enumerate(rows, 1):
        if (current := answer(row, "answer", *FACT_IDS, "id")) is None:
            raise row.error('no answer. Give "answer", a regular expression or a fact\'s id.')
        yield Gold(
            id=f"q{number}",
            query=row.text(*QUERY, required=True),
            answer=current,
            stale=answer(row, "stale_answer", "stale"),
        )
