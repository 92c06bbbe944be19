"""Options that several commands share."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, get_origin

from typer import Argument, Option

from ..core.options import OPTIONS, with_options

Folder = Annotated[Path, Argument(metavar="DIR", help="A trial's results folder.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Source = Annotated[str | None, Argument(metavar="[SPEC|PRESET]", help="A YAML spec or a preset.")]
Output = Annotated[Path | None, Option("-o", "--output", metavar="DIR", help="The results folder.")]
RetryFailed = Annotated[
    bool, Option("--retry-failed", help="Ask again where a system itself failed.")
]
SystemsSpec = Annotated[
    str | None, Argument(metavar="[SPEC]", help="A YAML spec, for systems with options.")
]
Wait = Annotated[
    float | None,
    Option(
        metavar="SECONDS", help="How long a write or a deletion may take to show. [default: 30]"
    ),
]


def takes(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these options of a spec, after its own. It gets those that were typed."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        own = [name for name in inspect.signature(command).parameters if name != "options"]
        return with_options(command, (*own, *names), _annotation)

    return decorate


def _annotation(name: str) -> object:
    each = OPTIONS[name]
    repeatable = get_origin(each.type) is list
    option = Option(
        *each.flags, metavar=each.metavar or None, help=each.help + " Repeatable." * repeatable
    )
    return Annotated[(list[str] if repeatable else each.type) | None, option]
