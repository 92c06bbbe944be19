"""`memtrial audit-judge`."""

import sys
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from .. import options as o
from ..streams import write_data

if TYPE_CHECKING:
    from ...trial.commands.audit import Audit

LABELS = {
    "vague": "False accepts, vague answers",
    "specific": "False accepts, specific answers",
    "right": "False rejects, right answers",
}


@o.takes("protocol", "concurrency", "max_cost")
def audit_judge(
    judge: Annotated[str, Option(metavar="PROVIDER:MODEL", help="The judge to audit.")],
    as_json: o.Json = False,
    output: o.Output = None,
    limit: Annotated[
        int | None, Option(metavar="N", min=1, help="Only a fixed sample of N questions.")
    ] = None,
    repeat: Annotated[
        int, Option(metavar="N", min=1, max=100, help="How often each answer is judged.")
    ] = 3,
    data: Annotated[
        str | None,
        Option(metavar="DIR|bundled", help="Holds wrong-vague.json and wrong-specific.json."),
    ] = None,
    **options: object,
) -> None:
    """Measure how often a judge accepts wrong answers and rejects right ones."""
    from ...core.spec import Spec
    from ...trial.commands.audit import audit

    result = audit(
        Spec.parse(options | {"judge": judge}, ""),
        output or Path("results", f"audit-{datetime.now():%Y%m%d-%H%M%S}"),
        data=data,
        limit=limit,
        repeat=repeat,
        say=lambda message: print(message, file=sys.stderr),
    )
    if as_json:
        write_data(result.model_dump_json(indent=2) + "\n")
    else:
        print(_as_text(result))
    if result.failed:
        print(
            f"memtrial: {result.failed} verdicts failed and are in no rate. The first: "
            f"{result.first_failure}\nRepeat the command with -o {result.folder} to ask for them.",
            file=sys.stderr,
        )
        raise Exit(1)


def _as_text(result: "Audit") -> str:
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
        lines.append(layout(LABELS[rate.answers], *figures))
    return "\n".join([*lines, "", result.note, f"Every verdict: {result.folder}/verdicts.jsonl"])
