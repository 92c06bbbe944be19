"""Probes: the bundled ones by name, or a user's JSON files."""

from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import cast, get_args

from ...core.errors import InputError, suggest
from ...data.io.fields import Row, quoted
from ...data.io.files import kind_of
from ...data.io.ignored import Ignored
from ...data.io.reading import read_objects
from ..facts import QUERY, TEXT, read_facts
from ..records import Check, Fact, Probe, ProbeKind

BUNDLED = {path.stem: path for path in sorted((Path(__file__).parent / "bundled").glob("*.json"))}
CONSOLIDATE_WAIT = 2
LONGEST_WAIT = 3600


def read_probes(names: Sequence[str] = ()) -> tuple[Probe, ...]:
    """All the bundled probes, unless some are named."""
    probes = []
    places: dict[str, str] = {}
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
        ignored = Ignored("about")
        ignored.note(rows)
        ignored.report(path)
    return tuple(probes)


def _find(name: str) -> Path:
    if name in BUNDLED and not Path(name).is_file():
        return BUNDLED[name]
    if not Path(name).exists():
        hint = suggest(name, BUNDLED) or f" Bundled: {', '.join(BUNDLED)}."
        raise InputError(f'no probe file or bundled probe "{name}".{hint}')
    return Path(name)


def _probe(row: Row, name: str) -> Probe:
    kind = row.text("kind").lower() or "fabrication"
    if kind not in get_args(ProbeKind):
        raise row.error(f'"kind" is {quoted(kind)}. Write {" or ".join(get_args(ProbeKind))}.')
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


def _facts(row: Row, field: str, prefix: str) -> tuple[Fact, ...]:
    items = row.items(field)
    rows = [item if isinstance(item, Row) else Row(row.place, {TEXT[0]: item}) for item in items]
    return read_facts(rows, prefix)


def _check(row: Row) -> Check:
    row.require("forbidden")
    if not (forbidden := tuple(filter(None, row.texts("forbidden")))):
        raise row.error('"forbidden" is empty, so this check could never fail.')
    expected = tuple(filter(None, row.texts("expected")))
    return Check(query=row.text(*QUERY, required=True), forbidden=forbidden, expected=expected)
