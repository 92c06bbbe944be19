"""The metadata of a trial: what it ran, and with what software."""

import json
import platform
import subprocess
import uuid
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata as installed
from pathlib import Path

from ... import __version__
from ...adapters.models.providers import settings_sent
from ...core.metadata import DatasetInfo, Metadata
from ...core.spec import Spec
from ...scoring.protocols.protocol import Protocol

PACKAGES = (
    *("prefect", "duckdb", "pyarrow", "openai", "anthropic", "bm25s", "nltk", "onnxruntime"),
    *("mem0ai", "zep-cloud", "statewave", "hindsight-client", "letta-client", "supermemory"),
)


def describe(
    spec: Spec, dataset: DatasetInfo, protocol: Protocol, earlier: Metadata | None = None
) -> Metadata:
    """With `earlier`, the same trial under a spec that extends it."""
    models = {"reader": protocol.reader, "judge": protocol.judge}
    trial = earlier or Metadata(
        id=uuid.uuid4().hex[:12],
        spec=spec,
        dataset=dataset,
        protocol=protocol.info(),
        packages=_packages(),
        git_commit=_git_commit(),
        created=datetime.now(UTC),
    )
    sent = {role: settings_sent(model) for role, model in models.items() if model}
    if trial.replay_of and all(system.given in ("answers", "scores") for system in spec.systems):
        # The reader answered in the original trial, perhaps under another protocol's settings.
        sent |= {role: settings for role, settings in trial.models.items() if role == "reader"}
    same_models = sent == trial.models
    return trial.model_copy(
        update={
            "spec": spec,
            "models": sent,
            "protocol": trial.protocol if same_models else protocol.info(),
        }
    )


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
