"""A flow's parameters, which are the fields of its deployment's form."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from prefect.runtime import flow_run

from ...core.options import OPTIONS, with_options
from ...trial.setup.prepare import new_folder

T = TypeVar("T")


def form(*names: str) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """The fields in order. Those that the flow does not declare are spec options.

    Prefect takes a field's description from the docstring, whose own wins over the option's.
    """

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        text = inspect.getdoc(function) or ""
        described = [name for name in OPTIONS if name in names and f" {name}: " not in text]
        function.__doc__ = text + "".join(f"\n    {n}: {OPTIONS[n].help}" for n in described)
        return with_options(function, names, lambda name: OPTIONS[name].type | None)

    return decorate


def output_folder() -> Path:
    """The field `output`, or else a new folder that is the same for every retry of this run."""
    output = flow_run.get_parameters().get("output")
    return Path(output) if output else own_folder()


def own_folder() -> Path:
    return new_folder(flow_run.get_scheduled_start_time(), str(flow_run.get_id())[-6:])
