"""The systems of a trial that is begun from others, and whose rows still hold."""

import logging
import shlex
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...adapters.memory.kit.service import Service
from ...core.errors import InputError
from ...core.spec import Spec, SystemSpec
from ..attempt.adapter import Adapter, load_adapter
from ..setup.recommended import as_recorded
from ..setup.request import Request
from .source import Source

log = logging.getLogger("memtrial")


def chosen_entries(held: Sequence[SystemSpec], request: Request) -> list[SystemSpec]:
    """The request's systems, or else those `held` by the sources.

    A request that names only the user's own adapters among them does so to allow their code to
    run, and so keeps the others.
    """
    if not request.labels:
        return list(held)
    chosen = [each for asked in request.spec.systems for each in _meant(asked, held, request)]
    labels = [each.label for each in held]
    is_own = all(each.name in request.adapter_files and each.label in labels for each in chosen)
    return _once(*held, *chosen) if is_own and not request.whole else _once(*chosen)


def as_resume(request: Request, held: Sequence[SystemSpec]) -> Request:
    """The request for the new folder, which has these systems, once that is a trial."""
    spec, names = request.spec, {each.name for each in request.spec.systems}
    if request.labels and not request.whole:
        meant = (each for asked in spec.systems for each in _meant(asked, held, request))
        fields = {name: getattr(spec, name) for name in spec.model_fields_set - {"systems"}}
        named = _once(*(each for each in meant if each.name in names))
        spec = Spec.parse(fields | ({"systems": named} if named else {}), "")
    return replace(request, spec=spec, sources=(), redo=())


def _once(*entries: SystemSpec) -> list[SystemSpec]:
    """The last entry of each label. A bare name may stand for one that is also written out."""
    return list({each.label: each for each in entries}.values())


def _meant(asked: SystemSpec, held: Sequence[SystemSpec], request: Request) -> list[SystemSpec]:
    """A bare name stands for the entries that have that adapter, or else that label."""
    if request.whole or asked.model_dump() != SystemSpec(name=asked.name).model_dump():
        return [asked]
    adapters = [each for each in held if each.name == asked.name] or [
        each.model_copy(update={"name": asked.name})
        for each in held
        if Path(each.name).name == Path(asked.name).name
    ]
    return adapters or [each for each in held if each.label == asked.name] or [asked]


def holds(entry: SystemSpec, source: Source, request: Request, is_checked: bool) -> bool:
    """Whether the source's rows are this system's. Unless it `is_checked`, none of it is run."""
    label, known = entry.label, source.identities
    old = source.entries.get(label)
    if not old or label in request.redo or as_recorded(entry, old).identity != old.identity:
        return False
    if entry.given and (entry.traits.imported or not is_named(entry, request)):
        return True
    if known.is_mixed(label) or "filled" not in known.outcomes(label):
        return False
    if not is_checked:
        return True
    adapter = _adapter(entry, source, request)
    if change := known.change(entry, adapter):
        log.info("%s is measured anew: %s.", label, change)
        return False
    doubt = known.cannot_confirm(entry, adapter)
    if doubt and is_named(entry, request):
        log.warning("%s does not say what version it is now, so it is measured anew.", label)
        return False
    if doubt or (adapter and issubclass(adapter.system, Service) and not known.versions(label)):
        log.warning(
            "%s does not say what version it is now, and is carried over as it was. If it has "
            "changed, add --redo %s.",
            *(label, shlex.quote(label)),
        )
    return True


def to_measure(entry: SystemSpec) -> SystemSpec:
    """The entry of a system whose rows do not hold. One that was replayed is run again."""
    return entry if entry.traits.imported else entry.model_copy(update={"given": None})


def is_named(entry: SystemSpec, request: Request) -> bool:
    return bool(request.labels) and any(each.name == entry.name for each in request.spec.systems)


def _adapter(entry: SystemSpec, source: Source, request: Request) -> Adapter | None:
    """None if it can't be loaded. A system that is carried over needs no package."""
    as_run = source.as_run(entry.label).model_copy(update={"name": entry.name})
    try:
        return load_adapter(as_run, request.adapter_files, afresh=True)
    except InputError:
        is_hidden = source.identities.has_hidden_code(entry)
        if entry.name in request.adapter_files or is_hidden:
            raise
        return None
