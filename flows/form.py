"""What a flow run is given: the fields of its deployment's form, and keys from Secret blocks."""

import inspect
import re
from collections.abc import Callable
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import Any

from prefect import Flow, State
from prefect.blocks.system import Secret
from prefect.client.orchestration import get_client
from prefect.runtime import flow_run
from prefect.utilities.callables import get_parameter_defaults

from ..adapters.memory.registry import entries
from ..core.errors import InputError
from ..core.host import HostChanges
from ..core.settings import variable
from ..core.spec import Spec
from ..core.spec.options import OPTIONS, Parameter, Parameters, with_parameters
from ..core.spec.parts import PROVIDERS
from ..core.text import at_home
from ..trial.setup.prepare import new_folder
from ..trial.setup.request import PRESETS, read_request
from .run_page import on_a_page, page

Body = Callable[..., State[Any]]
_BLANK_ENDS = re.compile(r"\A[\s\u200b-\u200f\u2060\ufeff]+|[\s\u200b-\u200f\u2060\ufeff]+\Z")
# What it means that a spec has no value.
_UNSET = {
    **dict.fromkeys(("limit", "questions", "categories"), "all"),
    **dict.fromkeys(("max_cost", "tokens_per_minute", "requests_per_minute"), "no limit"),
    "reader": "a free stand-in that quotes the context",
    "protocol": "the dataset's own",
    "dask": "no Dask",
}


class _TrimmingFlow(Flow[..., State[Any]]):
    def validate_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Prefect calls this before the run is named or begun."""
        defaults = get_parameter_defaults(self.fn)
        values = {name: trimmed(each, defaults.get(name, "")) for name, each in parameters.items()}
        return super().validate_parameters(values)


def flow_with_form(
    fields: Parameters, defaults: Spec | str | None = None, **options: Any
) -> Callable[[Body], Flow[..., State[Any]]]:
    """Make a function a flow with a page, and with these fields besides its own.

    `defaults` is the spec, or the preset's name, whose values the form states. `options` are those
    of Prefect's `flow`.
    """
    options.setdefault("flow_run_name", lambda: f"{flow_run.get_flow_name()} {output_folder()}")

    def decorate(function: Body) -> Flow[..., State[Any]]:
        paged = wraps(function)(lambda **values: on_a_page(lambda: function(**values)))
        body = with_parameters(paged, fields, _annotation)
        body.__doc__ = _described(inspect.getdoc(function) or "", fields, defaults)
        return _TrimmingFlow(body, persist_result=False, **options)

    return decorate


def _described(text: str, fields: Parameters, defaults: Spec | str | None) -> str:
    """Prefect takes a field's description from the docstring, whose own wins over its help."""
    text += "" if "Args:" in text else "\n\nArgs:"
    spec = read_request(PRESETS[defaults], {}).spec if isinstance(defaults, str) else defaults
    whose = f"In the preset {defaults}" if isinstance(defaults, str) else "Without a spec"
    for name, field in fields.items():
        about = field.help
        if field is OPTIONS.get(name):
            about = about.partition(" Default: ")[0]
        if any(word in field.metavar for word in ("FILE", "DIR", "SPEC", "LOGS")):
            about += " Paths are on the worker."
        if spec and name in OPTIONS:
            about += f" If empty, the spec decides. {whose}: {_value(spec, name)}."
        text += "" if f" {name}: " in text else f"\n    {name}: {about}"
    return text


def trimmed(value: Any, if_blank: object = "") -> Any:
    """A field's value, without the blanks and invisible marks that come with pasted text."""
    if isinstance(value, list):
        return [trimmed(each) for each in value]
    return _BLANK_ENDS.sub("", value) or if_blank if isinstance(value, str) else value


def _annotation(_name: str, field: Parameter) -> object:
    """In a form, a path is text."""
    kind = {Path: str, list[Path]: list[str]}.get(field.type, field.type)
    return kind | None if field.default is None else kind


def _value(spec: Spec, name: str) -> str:
    value = getattr(spec, name)
    if isinstance(value, bool):
        return "on" if value else "off"
    if value in (None, ()):
        return _UNSET.get(name, "none")
    parts = value if isinstance(value, tuple) else [value]
    return ", ".join(str(getattr(x, "label", None) or getattr(x, "model", x)) for x in parts)


def require_filled(field: str, value: str, payload: str) -> None:
    """A trigger leaves a field empty when its event's payload lacks the value."""
    if not value:
        needs = f"An event that starts this run needs a payload such as {payload}."
        raise InputError(f"`{field}` has an empty value. {needs}")


def output_folder() -> Path:
    """The field `output`, or else a new folder that is the same for every retry of this run."""
    output = flow_run.get_parameters().get("output")
    return at_home(output) if output else own_folder()


def with_output(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields as a command has them, with a folder.

    The run keeps it as its `output`, so that a copy of the run goes on there and pays once.
    """
    if page().has_deployment and not fields["output"]:
        with get_client(sync_client=True) as client:
            given = client.read_flow_run(page().id).parameters
            client.update_flow_run(page().id, parameters=given | {"output": str(own_folder())})
    return fields | {"output": output_folder()}


def own_folder() -> Path:
    return folder_of(flow_run.get_id(), flow_run.get_scheduled_start_time())


def folder_of(run_id: object, scheduled: datetime | None) -> Path:
    return new_folder(scheduled, str(run_id)[-6:])


def load_secret_blocks() -> HostChanges:
    """Set keys from Prefect's Secret blocks, until the end of the result's `with` block.

    The block `openai-api-key` stands for OPENAI_API_KEY. The worker's own environment and `.env`
    win. Blocks of other projects are left alone.
    """
    owners = tuple(f"{name}-" for name in ("memtrial", "aws-bearer", *PROVIDERS, *entries()))
    with get_client(sync_client=True) as client:
        blocks = client.read_block_documents_by_type(Secret.get_block_type_slug())
    keys = {}
    for name, block in ((block.name or "", block) for block in blocks):
        if name.startswith(owners) and name.endswith(("-key", "-token", "-token-bedrock")):
            name = name.upper().replace("-", "_")
            keys[name] = variable(name) or str(block.data["value"])
    return HostChanges(keys)
