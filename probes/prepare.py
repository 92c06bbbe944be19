"""Beginning a trial of `rank` or `probe`: from options to a folder that holds the material."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from ..adapters.memory.registry import is_file
from ..core.errors import InputError
from ..core.metadata import DatasetInfo, Kind, ProtocolInfo
from ..core.rows import QuestionRow
from ..core.spec import FREE_FIELDS, Patience, Spec
from ..scoring.protocols.protocol import load_protocol
from ..trial.attempt.attempt import Attempt, Terms
from ..trial.folder.layout import Folder
from ..trial.setup.changes import difference, extend, refuse
from ..trial.setup.prepare import begin
from ..trial.setup.provenance import describe
from ..trial.setup.request import Request, given, read_request
from ..trial.setup.resolve import Resolved
from .corpus import read_corpus
from .probe.loading import read_probes
from .records import Material

DEFAULT_SYSTEM = "bm25"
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
    return Request(Spec.parse(fields, ""), whole=False)


@contextmanager
def prepare_rank(
    request: Request,
    path: Path,
    corpus: Path | None = None,
    gold: Path | None = None,
    k: int | None = None,
    repeat: int | None = None,
    retry_failed: bool = False,
) -> Iterator[Attempt]:
    """What is left out comes from the folder, if it holds a trial."""
    for name, value in (("-k", k), ("--repeat", repeat)):
        if value is not None and not 1 <= value <= MOST:
            raise InputError(f"{name} must be between 1 and {MOST}, not {value}.")
    asked = given(k=k, repeat=repeat)
    if corpus or gold or not Folder(path).is_trial():
        asked["corpus"] = read_corpus(corpus, gold)
    with _prepare("rank", request, Folder(path), asked, retry_failed) as attempt:
        yield attempt


@contextmanager
def prepare_probe(
    request: Request, path: Path, probes: Sequence[str] = (), retry_failed: bool = False
) -> Iterator[Attempt]:
    asked = {"probes": read_probes(probes)} if probes or not Folder(path).is_trial() else {}
    with _prepare("probe", request, Folder(path), asked, retry_failed) as attempt:
        yield attempt


@contextmanager
def _prepare(
    kind: Kind, request: Request, folder: Folder, asked: Mapping[str, object], retry_failed: bool
) -> Iterator[Attempt]:
    material = Material.model_validate(asked)

    def resolve() -> Resolved:
        nonlocal material
        if folder.is_trial():
            old = folder.metadata(kind)
            # Given in full once more, it replaces a copy that was lost.
            if material.sha256 != old.dataset.sha256:
                material = folder.material()
                refuse(folder, list(_differences(material, asked)))
            spec = extend(folder, old.spec, request)
        else:
            folder.check_vacant()
            defaults = {"dataset": _info(material).name, "systems": DEFAULT_SYSTEM}
            typed = request.spec.model_dump(exclude_unset=True)
            old, spec = None, Spec.parse(defaults | typed | {"budgets": "vendor"}, "")
        # No reader or judge is asked, so the protocol is only a name.
        protocol = load_protocol(spec, kind)
        metadata = describe(spec, _info(material), protocol, old).model_copy(
            update={"kind": kind, "protocol": ProtocolInfo(name=kind, prompt_hashes={})}
        )
        files = tuple(system.name for system in request.spec.systems if is_file(system.name))
        return Resolved(folder, metadata, protocol, _questions(material), files)

    stages = ("ingest", "visibility", "rank") if kind == "rank" else ("ingest", "probe")
    terms = Terms.model_validate({"stages": stages, "retry_failed": retry_failed})
    with begin(folder, resolve, terms, lambda _: folder.save_material(material)) as attempt:
        yield attempt


def _differences(held: Material, asked: Mapping[str, object]) -> Iterator[str]:
    for name, value in asked.items():
        if held.model_copy(update={name: value}).sha256 != held.sha256:
            plain = isinstance(value, int)
            yield difference(name, getattr(held, name), value) if plain else f"{name}: changed"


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
    asked = (
        (group, conversation, question)
        for group, conversations in material.groups().items()
        for conversation in conversations
        for question in conversation.questions
    )
    return [
        QuestionRow(
            position=position,
            group_id=group,
            conversation_id=conversation.id,
            question_id=question.id,
            category=question.category,
            question=question.text,
            reference=question.reference,
            evidence_ids=list(question.evidence),
        )
        for position, (group, conversation, question) in enumerate(asked)
    ]
