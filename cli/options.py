"""Options that several commands share."""

import inspect
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_origin

from typer import Argument, Option

from ..core.spec.options import OPTIONS, with_options

RATE_LIMITS = ("tokens_per_minute", "requests_per_minute")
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

        @wraps(command)
        def with_one_judge(**values: Any) -> None:
            if "judge" in names and "judge" in values:
                *earlier, values["judge"] = values["judge"]
                if earlier:
                    notice = (
                        f"Only the last --judge counts: {values['judge']}. Add more with --panel."
                    )
                    print(notice, file=sys.stderr)
            command(**values)

        return with_options(with_one_judge, (*own, *names), _annotation)

    return decorate


def _annotation(name: str) -> object:
    each = OPTIONS[name]
    repeatable = get_origin(each.type) is list
    option = Option(
        *each.flags, metavar=each.metavar or None, help=each.help + " Repeatable." * repeatable
    )
    # A repeated --judge is collected, so that the command can say that only the last one counts.
    kind = list[str] if repeatable or name == "judge" else each.type
    return Annotated[kind | None, option]
