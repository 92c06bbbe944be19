"""The speed benchmark's work in Inspect: one reader call and one judge call for each question.

Run by speed.py, in an environment of its own.
"""

import json
import sys
from pathlib import Path

from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.model import get_model
from inspect_ai.scorer import Score, Scorer, Target, accuracy, scorer
from inspect_ai.solver import TaskState, generate


@scorer(metrics=[accuracy()])
def judged() -> Scorer:
    async def score(state: TaskState, target: Target) -> Score:
        verdict = await get_model().generate(state.metadata["judge"] + state.output.completion)
        return Score(value=float(verdict.completion in ("CORRECT", "REFUSAL")))

    return score


def main(prompts: str, model: str, concurrency: str, logs: str) -> None:
    samples = [
        Sample(input=row["reader"], metadata={"judge": row["judge"]})
        for row in json.loads(Path(prompts).read_text())
    ]
    (log,) = eval(
        Task(dataset=samples, solver=generate(), scorer=judged()),
        model=f"openai/{model}",
        model_args={"responses_api": False},
        max_connections=int(concurrency),
        log_dir=logs,
        display="none",
    )
    sys.exit(log.status != "success")


if __name__ == "__main__":
    main(*sys.argv[1:])
