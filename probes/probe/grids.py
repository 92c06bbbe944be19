"""The tables of `probe`, which every format shares."""

from ...report.grids import Grid
from .summary import ProbeSummary


def grids(summary: ProbeSummary) -> list[Grid]:
    verdicts = {(each.probe, each.system): each.verdict for each in summary.probes}
    kinds = {each.probe: each.kind for each in summary.probes}
    systems = [each.system for each in summary.systems]
    rows = [[name, kind, *(verdicts[name, s] for s in systems)] for name, kind in kinds.items()]
    stated = [
        [each.system, each.probe, "yes" if text in each.standing else "no", text]
        for each in summary.probes
        for text in each.statements
    ]
    errors = [[each.system, each.probe, each.error] for each in summary.probes if each.error]
    return [
        Grid("Verdicts", ["probe", "kind", *systems], rows, keys=2 + len(systems)),
        Grid(
            "Forbidden statements", ["system", "probe", "at the end", "statement"], stated, keys=4
        ),
        Grid("Errors", ["system", "probe", "error"], errors, keys=3),
    ]
