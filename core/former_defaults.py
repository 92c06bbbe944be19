"""The defaults of format 1 that have changed since. A trial keeps those that it began with."""

from typing import Any

from .metadata import Metadata
from .spec import Spec, SystemSpec

PRESETS_JUDGE = "openai:gpt-4o-2024-08-06"
SYSTEM_OPTIONS: dict[str, dict[str, Any]] = {
    "mem0": {"model": "openai:gpt-5-mini", "force_settings": False, "vendor_limit": None},
    "mem0-cloud": {"vendor_limit": None},
    "mem0-server": {"vendor_limit": None},
    "zep": {"search": "context", "documents": False},
    "statewave": {"search": "context", "version_of": "sdk", "grace_seconds": 5},
    "mirix": {"search": "conversation", "chaining": True},
    "memos": {
        "relativity": 0.45,
        "name_owner": False,
        "vendor_limit": None,
        "turns_per_write": None,
    },
    "memobase": {"vendor_tokens": None, "order": "profile-first", "name_owner": False},
    "memorybear": {"name_owner": False},
    "supermemory": {"threshold": None, "vendor_limit": None},
    "hindsight": {"effort": "mid", "chunks": False, "event_dates": False},
}
_NOW_PER_SPEAKER = ("memos", "memobase", "memorybear")


def as_begun(metadata: Metadata) -> Spec:
    """The spec to run, with those defaults written out."""

    def entry(system: SystemSpec) -> SystemSpec:
        if system.label not in metadata.format_1_systems:
            return system
        options = SYSTEM_OPTIONS.get(system.name, {}) | system.options
        return system.model_copy(update={"options": options})

    return metadata.spec.model_copy(update={"systems": tuple(map(entry, metadata.spec.systems))})


def as_chosen(metadata: Metadata) -> Spec:
    """The spec to show. Format 1 wrote `stores: one` into entries that had not chosen it."""

    def entry(system: SystemSpec) -> SystemSpec:
        is_plain = system.stores == "one" and system.name not in _NOW_PER_SPEAKER
        was_unset = is_plain and system.label in metadata.format_1_systems
        return system.model_copy(update={"stores": None}) if was_unset else system

    return metadata.spec.model_copy(update={"systems": tuple(map(entry, metadata.spec.systems))})
