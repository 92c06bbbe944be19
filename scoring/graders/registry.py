"""The graders by name. A new one is a file, and a line in `GRADERS`."""

from pkgutil import resolve_name

from ..metrics import METRICS
from .grader import Grader, Judging

GRADERS = {
    **dict.fromkeys(METRICS, "memtrial.scoring.graders.formula:Formula"),
    "judge": "memtrial.scoring.graders.right_or_wrong:RightOrWrong",
    "refusal_judge": "memtrial.scoring.graders.right_or_wrong:RightOrWrong",
    "rubric": "memtrial.scoring.graders.rubric:Rubric",
    "tau_norm": "memtrial.scoring.graders.event_order:EventOrder",
    "choice": "memtrial.scoring.graders.choice:Choice",
    "three_way": "memtrial.scoring.graders.three_way:ThreeWay",
}


def load_grader(name: str, judging: Judging) -> Grader:
    grader: Grader = resolve_name(GRADERS[name])(name, judging)
    return grader
