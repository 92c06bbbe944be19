"""From a flow's fields to its attempt. A command begins it the same way, without Prefect."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from ..core.remedy import Argument
from ..core.spec.options import OPTIONS
from ..core.text import at_home
from ..probes.prepare import prepare_material, probe_material, rank_material, read_systems
from ..trial.attempt.attempt import Attempt
from ..trial.commands.rescore import Finishing, prepare_rescore
from ..trial.setup.request import Request, read_request

# The values of one of the tables in `core/spec/options.py`.
Fields = Mapping[str, Any]
Begun = AbstractContextManager[Attempt]


def benchmark_request(fields: Fields) -> Request:
    earlier = {"from": fields["from_folders"], "redo": fields["redo"]}
    return read_request(fields["spec"], _spec_keys(fields) | earlier)


def begin_rescore(fields: Fields) -> Begun:
    aside, back = fields["set_aside"] or (), fields["put_back"] or ()
    finishing = Finishing(fields["fallback_judge"], _path(fields["verdicts"]), aside, back)
    folder, new = at_home(fields["folder"]), _path(fields["output"])
    return prepare_rescore(folder, _spec_keys(fields), new, finishing)


def begin_rank(fields: Fields) -> Begun:
    request = read_systems(fields["spec"], _spec_keys(fields), fields["wait"])
    files = _path(fields["corpus"]), _path(fields["gold"])
    asked = rank_material(fields["output"], *files, fields["k"], fields["repeat"])
    return prepare_material("rank", request, fields["output"], asked, fields["retry_failed"])


def begin_probe(fields: Fields) -> Begun:
    request = read_systems(fields["spec"], _spec_keys(fields), fields["wait"])
    asked = probe_material(fields["output"], fields["probes"] or (), fields["writers"])
    return prepare_material("probe", request, fields["output"], asked, fields["retry_failed"])


def note_own_code(attempt: Attempt, fields: Fields) -> None:
    """Record the arguments that named the user's own code, since a resume must name it again."""
    if not attempt.loader.named:
        return
    arguments: list[Argument] = [("-s", name) for name in attempt.loader.named]
    if not fields.get("systems"):
        # The spec file names it, and holds only together with the options that overrode it.
        arguments = [("", str(Path(fields["spec"]).absolute()))]
        for name, value in _spec_keys(fields).items():
            # A folder never says which cluster to use.
            if name != "dask" and value is not None:
                arguments += _as_typed(name, attempt.spec.dataset if name == "dataset" else value)
    attempt.metadata.named_by = tuple(arguments)
    attempt.folder.save_metadata(attempt.metadata)


def _as_typed(name: str, value: object) -> list[Argument]:
    flag = (*OPTIONS[name].flags, f"--{name.replace('_', '-')}")[0]
    if isinstance(value, bool):
        return [(flag if value else f"--no{flag[1:]}", None)]
    return [(flag, str(each)) for each in (value if isinstance(value, list) else [value])]


def _spec_keys(fields: Fields) -> dict[str, object]:
    return {name: value for name, value in fields.items() if name in OPTIONS}


def _path(value: str | Path | None) -> Path | None:
    return at_home(value) if value else None
