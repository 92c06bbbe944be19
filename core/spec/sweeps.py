"""A `sweep` in a system's entry, as the entries that it stands for."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any

from ..errors import suggest

KNOBS = ("top_k", "rerank", "roles", "unit", "stores", "own_reader")
OPTION = "options."
MOST_ENTRIES = 100


def expand(
    entry: Mapping[str, Any], sweep: Mapping[str, Sequence[Any]]
) -> Iterator[dict[str, Any]]:
    """An entry's fields for each combination of the values, with a label that names them."""
    for key, values in sweep.items():
        if key not in KNOBS and not (key.startswith(OPTION) and all(key.split("."))):
            hint = suggest(key, KNOBS) or f' For an option of the adapter, write "{OPTION}{key}".'
            raise ValueError(f'sweep: "{key}" can\'t be swept.{hint}')
        if not values:
            raise ValueError(f"sweep: {key} has no values")
    if (size := prod(map(len, sweep.values()))) > MOST_ENTRIES:
        raise ValueError(f"sweep: {size:,} combinations are more than the limit of {MOST_ENTRIES}")
    for values in product(*sweep.values()):
        swept, fields = dict(zip(sweep, values, strict=True)), dict(entry)
        for key, value in swept.items():
            fields = _with(fields, key.split("."), value)
        label = f"{entry['label']} {setting_names(swept)}"
        yield fields | {"label": label, "sweep_of": entry["label"], "swept": swept}


def setting_names(swept: Mapping[str, object]) -> str:
    return " ".join(f"{key_name(key)}={value_name(value)}" for key, value in swept.items())


def key_name(key: str) -> str:
    """An option goes by its own name, unless a knob has that too."""
    return key if (name := key.removeprefix(OPTION)) in KNOBS else name


def value_name(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _with(fields: object, path: Sequence[str], value: object) -> dict[str, Any]:
    known, (name, *rest) = fields if isinstance(fields, dict) else {}, path
    return known | {name: _with(known.get(name), rest, value) if rest else value}
