"""`memtrial check`."""

import json
import sys
from dataclasses import asdict

import typer

from .. import options as o
from ..streams import printing_result, write_data


@o.takes("systems", "reader", "judge")
def check(
    source: o.Source = None,
    as_json: o.Json = False,
    **options: object,
) -> None:
    """Test keys and reachability, and try each system on what a trial will ask of it."""
    from ...adapters.memory.conformance import worst
    from ...core.text import for_terminal
    from ...trial.commands.check import check as run_checks
    from ...trial.setup.request import read_request

    spec = read_request(source, options).spec
    checks = []
    for done in run_checks(spec, lambda notice: print(for_terminal(notice), file=sys.stderr)):
        checks.append(done)
        if not as_json:
            lines = [f"{done.status:<8} {done.kind} {done.name}"]
            for finding in done.findings:
                mark = "" if finding.status == "PASS" else f"{finding.status.lower()}: "
                lines.append(f"{'':<9}{finding.name:<10} {mark}{finding.detail}")
            with printing_result():
                print(*map(for_terminal, lines), sep="\n")
    status = worst([finding for done in checks for finding in done.findings])
    if as_json:
        write_data(
            json.dumps({"status": status, "checks": list(map(asdict, checks))}, indent=2) + "\n"
        )
    raise typer.Exit(0 if status == "PASS" else 1)
