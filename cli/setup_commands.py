"""The commands that look after a set-up: check, audit-judge, list, clean and serve."""
# ruff: noqa: B008

import json
import shlex
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit

from ..core.errors import InputError, suggest
from ..core.spec.options import SPEC, of_spec
from ..core.text import for_terminal
from . import options as o
from .options import option
from .process import interrupt_on_sigterm, printing_result, write_data, write_json

if TYPE_CHECKING:
    from ..trial.commands.audit import Audit


@o.takes({"spec": SPEC} | of_spec("systems", "reader", "judge"))
def check(*, as_json: o.Json = False, **options: Any) -> None:
    """Test keys and reachability, and try each system on what a trial will ask of it."""
    from ..trial.commands.check import check as run_checks
    from ..trial.commands.conformance import worst
    from ..trial.setup.request import read_request

    spec = read_request(options.pop("spec"), options).spec
    checks = []
    for done in run_checks(spec, lambda notice: print(for_terminal(notice), file=sys.stderr)):
        checks.append(done)
        if not as_json:
            lines = [f"{done.status:<8} {done.kind} {done.name}"]
            for finding in done.findings:
                mark = "" if finding.status == "PASS" else f"{finding.status.lower()}: "
                first, *rest = finding.detail.split("\n")
                lines.append(f"{'':<9}{finding.name:<10} {mark}{first}")
                lines += [f"{'':<20}{line}" for line in rest]
            with printing_result():
                print(*map(for_terminal, lines), sep="\n")
    status = worst([finding for done in checks for finding in done.findings])
    if as_json:
        write_data(
            json.dumps({"status": status, "checks": list(map(asdict, checks))}, indent=2) + "\n"
        )
    raise Exit(0 if status == "PASS" else 1)


_AUDIT_LABELS = {
    "vague": "False accepts, vague answers",
    "specific": "False accepts, specific answers",
    "right": "False rejects, right answers",
}


@o.takes(of_spec("protocol", "concurrency", "max_cost"))
def audit_judge(
    judge: str = option("PROVIDER:MODEL", "The judge to audit.", default=...),
    as_json: o.Json = False,
    output: o.Output = None,
    limit: int | None = option("N", "Only a fixed sample of N questions.", min=1),
    repeat: int = option("N", "How often each answer is judged.", default=3, min=1, max=100),
    data: str | None = option("DIR|bundled", "Holds wrong-vague.json and wrong-specific.json."),
    **options: object,
) -> None:
    """Measure how often a judge accepts wrong answers and rejects right ones."""
    from ..core.spec import Spec
    from ..trial.commands.audit import audit

    result = audit(
        Spec.parse(options | {"judge": judge}, ""),
        output or Path("results", f"audit-{datetime.now():%Y%m%d-%H%M%S}"),
        data=data,
        limit=limit,
        repeat=repeat,
        say=lambda message: print(message, file=sys.stderr),
    )
    if as_json:
        write_json(result)
    else:
        print(_audit_as_text(result))
    if result.failed:
        print(
            f"memtrial: {result.failed} verdicts failed and are in no rate. The first: "
            f"{result.first_failure}\nTo ask for them, repeat the command with: -o "
            + shlex.quote(str(result.folder)),
            file=sys.stderr,
        )
        raise Exit(1)


def _audit_as_text(result: "Audit") -> str:
    def percent(share: float | None) -> str:
        return "-" if share is None else f"{share:.2%}"

    layout = "{:<32}{:>8}{:>20}{:>9}{:>8}{:>16}".format
    lines = [
        f"Judge {result.judge['model']}, protocol {result.protocol.name}, "
        f"data {result.data}, passes {result.repeat}",
        "",
        layout("", "Rate", "95% interval", "Answers", "Failed", "Self-agreement"),
    ]
    for rate in result.rates:
        interval = f"{percent(rate.ci_low)} to {percent(rate.ci_high)}" if rate.n else "-"
        figures = (percent(rate.rate), interval, rate.n, rate.failed, percent(rate.self_agreement))
        lines.append(layout(_AUDIT_LABELS[rate.answers], *figures))
    return "\n".join([*lines, "", result.note, f"Every verdict: {result.folder}/verdicts.jsonl"])


LISTS = ("systems", "datasets", "published", "presets", "protocols", "trials")
Line = tuple[str, ...]


def _lists() -> dict[str, Iterator[Line]]:
    from ..adapters.memory.registry import entries
    from ..data.datasets.benchmark import named_datasets
    from ..data.published_answers import PUBLISHED
    from ..scoring.protocols.definitions import PROTOCOLS
    from ..trial.setup.request import PRESETS, describe_preset

    origin = "{0.system}; reader {0.reader}, judge {0.judge}; {0.repository} ({0.licence})"
    return {
        "systems": ((name, entry.tested, entry.summary) for name, entry in entries().items()),
        "datasets": ((name, source.summary) for name, source in named_datasets().items()),
        "published": ((name, origin.format(each)) for name, each in PUBLISHED.items()),
        "presets": ((name, describe_preset(name)) for name in PRESETS),
        "protocols": ((name, protocol.summary) for name, protocol in PROTOCOLS.items()),
        "trials": _trials(),
    }


def _trials() -> Iterator[Line]:
    from ..kinds import kind_of
    from ..trial.folder.folder import Folder

    found = (file for depth in ("*", "*/*") for file in Path("results").glob(f"{depth}/trial.json"))
    for folder in (Folder(file.parent) for file in sorted(found)):
        try:
            trial = folder.metadata(None)
        except InputError as error:
            yield str(folder.path), "unreadable", str(error)
        else:
            systems = ", ".join(system.label for system in trial.spec.systems)
            kind = kind_of(folder.path)
            status = {True: "verified", False: kind.unverified, None: "unfinished"}
            title = kind.title.format(dataset=trial.dataset.name)
            yield str(folder.path), status[folder.was_verified()], f"{title}: {systems}"


def listing(kind: Annotated[str | None, Argument(metavar=f"[{'|'.join(LISTS)}]")] = None) -> None:
    """List what exists. Trials are looked for under results/."""
    if kind and kind not in LISTS:
        hint = suggest(kind, LISTS) or f" Choose from: {', '.join(LISTS)}."
        raise InputError(f'There is no list of "{kind}".{hint}')
    for name in [kind] if kind else LISTS:
        lines = [[for_terminal(cell, "?") for cell in line] for line in _lists()[name]]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        if not kind and lines:
            print(f"{name}:")
        for line in lines:
            cells = (cell.ljust(width) for cell, width in zip(line, widths, strict=True))
            print(("" if kind else "  ") + "  ".join(cells).rstrip())


def clean(
    folder: o.Folder,
    systems: list[str] | None = option("FILE:CLASS", "An adapter or mcp to trust.", *o.SYSTEM),
) -> None:
    """Drop the stores that a trial kept or left behind. Its results stay."""
    from ..trial.commands.clean import clean

    outcomes = Counter(failure and str(failure) for _, failure in clean(folder, systems or ()))
    with printing_result():
        print(f"Dropped {outcomes.pop(None, 0)} stores.")
    for reason, count in outcomes.items():
        print(f"{count} could not be dropped: {reason}", file=sys.stderr)
    raise Exit(1 if outcomes else 0)


def serve(
    port: int = option("N", "The server's port.", default=4200),
    report_port: int | None = option("N", "The port for reports. Default: the last one."),
) -> None:
    """Start Prefect's server and UI on loopback, with every deployment and the runs' reports.

    If PREFECT_API_URL names a server, the deployments are served from that one.
    """
    from ..deployments.server import prepare_to_serve

    prepare_to_serve()
    interrupt_on_sigterm()
    from ..deployments.serve import serve

    ready = "memtrial is serving at {} (Ctrl-C stops it)\n"
    serve(port, lambda url: write_data(ready.format(url)), report_port)
