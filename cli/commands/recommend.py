"""`memtrial recommend`."""

import sys
from typing import Annotated

from typer import Exit, Option

from ..options import Folder, Json
from ..streams import printing_result, write_data


def recommend(
    folder: Folder,
    conversations: Annotated[int | None, Option(metavar="N", help="How many a month.")] = None,
    questions: Annotated[
        float | None, Option(metavar="N", help="How many about each conversation.")
    ] = None,
    max_latency: Annotated[
        float | None, Option(metavar="SECONDS", help="The most that 19 searches in 20 may take.")
    ] = None,
    max_monthly: Annotated[
        float | None, Option(metavar="USD", help="The most that it may cost a month.")
    ] = None,
    json: Json = False,
) -> None:
    """Say which system to take for a workload. What you leave out comes from the trial's spec."""
    from ...report.formats.terminal import print_recommendation
    from ...trial.read.trial import Trial

    trial = Trial(folder)
    advice = trial.recommend(conversations, questions, max_latency, max_monthly)
    if json:
        write_data(advice.model_dump_json(indent=2) + "\n")
    else:
        with printing_result():
            print_recommendation(trial.summary(), advice)
    try:
        saved = f"One page to print: {trial.write_recommendation(advice)}"
    except OSError as error:
        saved = f"The page was not saved in {folder}: {error.strerror}."
    print(f"\n{saved}", file=sys.stderr)
    raise Exit(0 if advice.choice else 1)
