"""The table of answers that were made elsewhere, and what their publishers state."""

from ...scoring.summary import Summary
from .. import wording as w
from .grids import Grid

_MEANINGS = {
    "stated": "Stated is the publisher's own figure.",
    "without errata": "Without errata leaves out the questions whose answer key is wrong.",
    "words": "Words is the mean length of an answer.",
}


def grid(summary: Summary) -> Grid:
    """Only columns that hold something."""
    category, claims = summary.headline.category, summary.metadata.claims
    lines = summary.imported
    stated = [claims.get(line.system) for line in lines]
    columns = {
        "score": [w.figure(summary, line, "score", category) for line in lines],
        "stated": [w.share(claim.score if claim else None) for claim in stated],
        "without errata": [w.share(line.without_errata) for line in lines],
        "F1": [w.figure(summary, line, "f1", category) for line in lines],
        "words": [f"{line.words:,.1f}" for line in lines],
    }
    columns = {name: cells for name, cells in columns.items() if set(cells) - {w.NOTHING}}
    rows = [[line.system, *cells] for line, *cells in zip(lines, *columns.values(), strict=True)]
    meanings = [text for name, text in _MEANINGS.items() if name in columns]
    return Grid("Imported answers", ["system", *columns], rows, keys=1, notes=[" ".join(meanings)])


def notes(summary: Summary) -> list[str]:
    metadata, found = summary.metadata, []
    claims = {
        e.system: metadata.claims[e.system] for e in summary.imported if e.system in metadata.claims
    }
    for label, claim in claims.items():
        models = f" Its reader was {claim.reader}, and its judge {claim.judge}." * bool(
            claim.reader
        )
        found.append(
            f"{label}: {claim.source} states {claim.score:.3f}.{models} {claim.note}".strip()
        )
    if len({claim.reader for claim in claims.values()} - {""}) > 1:
        found.append("Readers differ between the rows, so this compares more than memory systems.")
    if summary.judge == "imported" and len({c.judge for c in claims.values()} - {""}) > 1:
        found.append(
            "Judges differ too. To judge all the answers again with one, run: "
            "memtrial rescore FOLDER --judge MODEL -o NEW"
        )
    if summary.imported and (errata := metadata.errata):
        wrong = w.plural(len(errata.question_ids), "question")
        found.append(f"The errata are {wrong} with a wrong key, according to {errata.credit}.")
    return found
