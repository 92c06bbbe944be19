"""Declaring a command's options, and those that several commands share."""

import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, get_origin

from typer import Argument, Option

from ..core.spec.options import Parameter, Parameters, with_parameters

Folder = Annotated[Path, Argument(metavar="DIR", help="A trial's results folder.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Output = Annotated[Path | None, Option("-o", "--output", metavar="DIR", help="The results folder.")]
SYSTEM = ("-s", "--system")


def option(metavar: str, help: str, *flags: str, default: object = None, **limits: Any) -> Any:
    """`flags` are needed only where they are not the parameter's name."""
    return Option(default, *flags, metavar=metavar, help=help, **limits)


def switch(flag: str, help: str) -> Any:
    return Option(False, flag, help=help)


def takes(parameters: Parameters) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command these arguments and options, besides its own."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @wraps(command)
        def with_one_judge(**values: Any) -> None:
            if "judge" in parameters and "judge" in values:
                *earlier, last = values["judge"]
                values["judge"] = last
                if earlier:
                    notice = f"Only the last --judge counts: {last}. Add more with --panel."
                    print(notice, file=sys.stderr)
            command(**values)

        return with_parameters(with_one_judge, parameters, _annotation)

    return decorate


def _annotation(name: str, each: Parameter) -> object:
    if each.positional:
        return Annotated[each.type | None, Argument(metavar=each.metavar, help=each.help)]
    repeatable = get_origin(each.type) is list
    option = Option(
        *each.flags, metavar=each.metavar or None, help=each.help + " Repeatable." * repeatable
    )
    # The spec reads a budget. Each --judge is collected, to say that only the last one counts.
    kind = list[str] if name in ("budgets", "judge") else each.type
    return Annotated[kind | None, option]
