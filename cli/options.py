"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Folder = Annotated[Path, Argument(metavar="DIR", help="A trial's results folder.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Source = Annotated[str | None, Argument(metavar="[SPEC|PRESET]", help="A YAML spec or a preset.")]
Output = Annotated[Path | None, Option("-o", "--output", metavar="DIR", help="The results folder.")]
Dataset = Annotated[str | None, Option(metavar="NAME|FILE", help="The dataset. [default: demo]")]
Systems = Annotated[
    list[str] | None,
    Option("-s", "--system", metavar="SYSTEM", help="A name or file.py:Class. Repeatable."),
]
Budgets = Annotated[
    list[str] | None,
    Option("--budget", metavar="N|vendor", help="Context in tokens. Repeatable. [default: 2048]"),
]
Runs = Annotated[int | None, Option(metavar="N", help="Independent passes. [default: 1]")]
Limit = Annotated[int | None, Option(metavar="N", help="Only this many conversations.")]
Offset = Annotated[int | None, Option(metavar="N", help="Skip this many conversations.")]
Questions = Annotated[
    int | None, Option(metavar="N", help="Questions per conversation, stratified by category.")
]
Categories = Annotated[
    list[str] | None, Option("--category", metavar="C", help="Only this category. Repeatable.")
]
Reader = Annotated[str | None, Option(metavar="PROVIDER:MODEL", help="The model that answers.")]
Judge = Annotated[str | None, Option(metavar="PROVIDER:MODEL", help="The model that grades.")]
Protocol = Annotated[str | None, Option(metavar="P", help="See memtrial list protocols.")]
Concurrency = Annotated[
    int | None, Option(metavar="N", help="Calls in flight per provider. [default: 16]")
]
MaxCost = Annotated[float | None, Option(metavar="USD", help="Stop when this much is spent.")]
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
