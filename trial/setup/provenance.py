"""The metadata of a trial: what it ran, and with what software."""

import json
import platform
import re
import subprocess
import uuid
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata as installed
from pathlib import Path

from ... import __version__
from ...adapters.memory.kit.tools import prompt_digests
from ...adapters.models.client import settings_sent
from ...core.context import ENCODING
from ...core.metadata import AttemptInfo, DatasetInfo, KindName, Metadata, ProtocolInfo
from ...core.spec import ModelSpec, Spec
from ...scoring.protocols.definitions import Sampling
from ...scoring.protocols.protocol import Protocol

PACKAGES = (
    *("prefect", "duckdb", "pyarrow", "openai", "anthropic", "bm25s", "nltk", "onnxruntime"),
    *("mem0ai", "zep-cloud", "statewave", "hindsight-client", "letta-client", "supermemory"),
    *("graphiti-core", "langmem", "memu-py"),
)


def new_metadata(
    kind: KindName, spec: Spec, dataset: DatasetInfo, protocol: ProtocolInfo
) -> Metadata:
    return Metadata(
        id=uuid.uuid4().hex[:12],
        kind=kind,
        token_count=ENCODING,
        spec=spec,
        dataset=dataset,
        protocol=protocol,
        packages=_packages(),
        git_commit=_git_commit(),
        created=datetime.now(UTC),
    )


def record_models(metadata: Metadata, protocol: Protocol) -> None:
    """Record the settings that a benchmark's models are sent, and how they depart from upstream."""
    sent = {role: settings_sent(model) for role, model in protocol.roles.items() if model}
    if metadata.replay_of and all("answer" in s.stages_elsewhere for s in metadata.spec.systems):
        # The reader answered in the original trial, perhaps under another protocol's settings.
        sent |= {role: settings for role, settings in metadata.models.items() if role == "reader"}
    if sent != metadata.models:
        metadata.models, metadata.protocol = sent, protocol_info(protocol)
    metadata.tool_prompts = prompt_digests(metadata.spec) | metadata.tool_prompts


def protocol_info(protocol: Protocol) -> ProtocolInfo:
    return ProtocolInfo(
        name=protocol.name,
        prompt_hashes=protocol.prompt_hashes,
        departures=protocol.departures(_compare),
        rules=protocol.rules,
    )


def _compare(role: str, model: ModelSpec, upstream: Sampling) -> Iterator[str]:
    snapshots = rf"(.*/)?{re.escape(upstream.model or '')}(-\d{{4}}-\d\d-\d\d)?"
    if upstream.model and not re.fullmatch(snapshots, model.name):
        yield f"The {role} is {model.model}. Upstream's is {upstream.model}."
    sent = settings_sent(model)
    if upstream.max_tokens and sent["max_tokens"] != upstream.max_tokens:
        yield f"The {role}'s token cap is {sent['max_tokens']}, not {upstream.max_tokens}."
    if sent.get("temperature") != 0:
        yield f"The {role}'s temperature is {sent.get('temperature', 'its default')}, not 0."


def this_attempt() -> AttemptInfo:
    return AttemptInfo(started=datetime.now(UTC), packages=_packages(), git_commit=_git_commit())


def _packages() -> dict[str, str]:
    versions = {"memtrial": __version__, "python": platform.python_version()}
    for name in PACKAGES:
        with suppress(installed.PackageNotFoundError):
            versions[name] = installed.version(name)
    return versions


def _git_commit() -> str | None:
    """memtrial's own commit: of the checkout, or of the git URL that it was installed from."""
    root = Path(__file__).parents[2]
    with suppress(OSError, subprocess.SubprocessError, installed.PackageNotFoundError):
        if (root / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
            return subprocess.check_output(
                command, cwd=root, text=True, stderr=subprocess.DEVNULL
            ).strip()
        origin = json.loads(installed.distribution("memtrial").read_text("direct_url.json") or "{}")
        commit: str | None = origin.get("vcs_info", {}).get("commit_id")
        return commit
    return None
