"""Reading the folders of older formats. No other module knows what those were like.

Format 1 kept some of a trial's conditions in its code. `upgrade` states them as data, so that the
folder keeps its figures and goes on as it began. Its rows need no change: a column that they lack
is read as null, or as the default of its field. Formats 1 and 2 estimated tokens from characters.
"""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...core.metadata import Metadata, Unrecorded
from ...core.spec import SystemSpec
from ...core.spec.parts import ListPrice
from ...core.text import bundled
from ...scoring.prices import FREE, spellings

_MODEL_OF_A_CALL = re.compile(rb'"model": "([^"]*)"')


def format_1(part: str) -> Any:
    """What format 1 kept in its code."""
    return bundled("trial/folder/format_1.yaml")[part]


def upgrade(content: dict[str, Any], journals: Iterable[Path]) -> Metadata:
    """Turn the content of a `trial.json` of any format into today's metadata."""
    lacking = {"begun_in_format": 1, "token_count": "an estimate from characters"}
    metadata = Metadata.model_validate(lacking | content | {"unrecorded": Unrecorded()})
    if metadata.format_version < 3 and metadata.spec.patience.model_timeout == 90:
        # These formats wrote the default down, and took it as not set.
        patience = metadata.spec.patience.model_copy(update={"model_timeout": None})
        metadata.spec = metadata.spec.model_copy(update={"patience": patience})
    if "rules" not in content["protocol"]:
        metadata.protocol.rules = 1
    systems, unrecorded = metadata.spec.systems, metadata.unrecorded
    # Format 2 added systems to such folders, so it lists those that format 1 began.
    if metadata.format_version == 1:
        metadata = metadata.model_copy(update={"format_1_systems": [s.label for s in systems]})
    former = getattr(metadata, "format_1_systems", ())
    unrecorded.entries = {each.label: _as_run(each) for each in systems if each.label in former}
    if metadata.dataset.benchmark is None and metadata.dataset.format == "memtrial":
        # Format 1 scored every dataset in memtrial's own format by the demo's rules.
        metadata.dataset.benchmark = "demo"
    if metadata.begun_in_format == 1:
        unrecorded.reader_failures = format_1("reader_failures")
        unrecorded.prices_dated = format_1("prices_dated")
        # A user's own files are now read under more names, and without system prompts.
        is_own_format = metadata.dataset.format == "memtrial"
        unrecorded.other_reading = is_own_format and metadata.spec.dataset != "demo"
        models = {*(model.model for model in metadata.spec.models), *_models_called(journals)}
        metadata.prices = {model: _price(model) for model in sorted(models)} | metadata.prices
    return metadata


def _as_run(entry: SystemSpec) -> dict[str, Any]:
    """The fields that give today's adapter the behaviour that the entry had."""
    fields: dict[str, Any] = {"options": format_1("options").get(entry.name, {}) | entry.options}
    # Format 1 wrote `stores: one` into entries that had not chosen it.
    if entry.stores == "one" and entry.name not in format_1("now_per_speaker"):
        fields["stores"] = None
    return fields


def _models_called(journals: Iterable[Path]) -> set[str]:
    names = {name for path in journals for name in _MODEL_OF_A_CALL.findall(path.read_bytes())}
    return {name.decode(errors="replace") for name in names}


def _price(model: str) -> ListPrice | None:
    prices = format_1("prices")
    listed = (ListPrice(**prices[each]) for each in spellings(model) if each in prices)
    return next(listed, FREE if model.startswith("ollama:") else None)
