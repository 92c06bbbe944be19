"""Beginning a trial of `rank` or `probe`: from options to a folder that holds the material."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain
from pathlib import Path

from ..core.conditions import Condition, Difference
from ..core.errors import InputError
from ..core.metadata import DatasetInfo, KindName, ProtocolInfo
from ..core.remedy import Option
from ..core.rows import QuestionRow
from ..core.spec import FREE_FIELDS, Patience, Spec
from ..trial.attempt.attempt import Attempt, Terms
from ..trial.folder.folder import Folder
from ..trial.setup.prepare import begin
from ..trial.setup.provenance import new_metadata
from ..trial.setup.request import Request, read_request
from ..trial.setup.resolve import Resolved, extended, refuse, require_resumable
from ..trial.stage import stage_names
from .fact_files import read_corpus, read_probes, writers_probe
from .fact_records import Material, Probe, read_material, save_material

DEFAULT_SYSTEM = "bm25"
# The largest k, and the most repeats.
MOST = 1000


def read_systems(
    source: str | None, options: Mapping[str, object], wait: float | None = None
) -> Request:
    """Of a spec, only the systems and what moves no score apply."""
    spec = read_request(source, options).spec
    fields = spec.model_dump(include={"systems", *FREE_FIELDS}, exclude_unset=True)
    if wait is not None:
        Patience.parse({"recall_timeout": wait}, "--wait")
        fields["patience"] = fields.get("patience", {}) | {"recall_timeout": wait}
    return read_request(None, fields)


def prepare_material(
    kind: KindName, request: Request, path: Path, asked: Mapping[str, object], retry_failed: bool
) -> AbstractContextManager[Attempt]:
    """`asked` holds the fields of the material that the command gave. The folder has the rest."""
    folder, material = Folder(path), Material.model_validate(asked)

    def resolve() -> Resolved:
        nonlocal material
        if folder.is_trial():
            old = folder.metadata(kind)
            # Restore material.json from the command's files if it is missing.
            if material.sha256 != old.dataset.sha256:
                material = read_material(folder)
                refuse(folder, list(_differences(material, asked)))
            metadata = old.model_copy(update={"spec": extended(old.spec, request)})
            require_resumable(folder, old, metadata)
        else:
            folder.check_vacant()
            defaults = {"dataset": _info(material).name, "systems": DEFAULT_SYSTEM}
            typed = request.spec.model_dump(exclude_unset=True)
            spec = Spec.parse(defaults | typed | {"budgets": "vendor"}, "")
            # No reader or judge is asked, so the protocol is only a name.
            protocol = ProtocolInfo(name=kind, prompt_hashes={})
            metadata = new_metadata(kind, spec, _info(material), protocol)
        conversations = partial(chain, *material.groups().values())
        return Resolved(folder, metadata, _questions(material), request.loader, conversations)

    terms = Terms(stages=stage_names(kind), retry_failed=retry_failed)
    return begin(folder, request, resolve, terms, lambda _: save_material(folder, material))


def _differences(held: Material, asked: Mapping[str, object]) -> Iterator[Difference]:
    for name, value in asked.items():
        if (changed := held.model_copy(update={name: value})).sha256 != held.sha256:
            both = ((getattr(m, name), f"SHA-256 {m.sha256[:12]}") for m in (held, changed))
            sides = (Condition(v, "ingest", text="" if isinstance(v, int) else t) for v, t in both)
            yield Difference(name, *sides)


def _info(material: Material) -> DatasetInfo:
    corpus = material.corpus
    return DatasetInfo(
        name=corpus.name if corpus else ", ".join(probe.name for probe in material.probes),
        format="facts",
        sha256=material.sha256,
        conversations=sum(map(len, material.groups().values())),
        questions=len(corpus.gold) if corpus else sum(len(p.checks) for p in material.probes),
        note=corpus.note if corpus else "",
    )


def _questions(material: Material) -> list[QuestionRow]:
    groups = material.groups().items()
    asked = ((group, c.id, q) for group, own in groups for c in own for q in c.questions)
    return [
        QuestionRow.of(question, position=position, group_id=group, conversation_id=conversation)
        for position, (group, conversation, question) in enumerate(asked)
    ]


def rank_material(
    path: Path, corpus: Path | None, gold: Path | None, k: int | None, repeat: int | None
) -> Mapping[str, object]:
    """What is left out comes from the folder, if it holds a trial."""
    for name, value in (("-k", k), ("--repeat", repeat)):
        if value is not None and not 1 <= value <= MOST:
            raise InputError(Option(name), f" must be between 1 and {MOST}, not {value}.")
    asked: dict[str, object] = {name: n for name, n in (("k", k), ("repeat", repeat)) if n}
    if corpus or gold or not Folder(path).is_trial():
        asked["corpus"] = read_corpus(corpus, gold)
    return asked


def probe_material(path: Path, probes: Sequence[str], writers: int | None) -> Mapping[str, object]:
    """If no probe is asked for, a new folder gets the bundled ones."""
    chosen: tuple[Probe, ...] = () if writers is None else (writers_probe(writers),)
    if probes or not (chosen or Folder(path).is_trial()):
        chosen = read_probes(probes, beside=chosen)
    return {"probes": chosen} if chosen else {}
