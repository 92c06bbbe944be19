"""`memtrial rescore`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from .. import options as o


@o.takes("judge", "protocol", "reader", "concurrency", "max_cost", "panel", "batch", *o.RATE_LIMITS)
def rescore(
    folder: o.Folder,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="NEW", help="A new folder to replay into.")
    ] = None,
    json: o.Json = False,
    fallback_judge: Annotated[
        str | None, Option(metavar="PROVIDER:MODEL", help="Judges only the rows without a verdict.")
    ] = None,
    verdicts: Annotated[
        Path | None,
        Option(metavar="FILE", help="Your own verdicts: rows of system, question_id and score."),
    ] = None,
    set_aside: Annotated[
        list[str] | None,
        Option(metavar="QUESTION_ID", help="Leave a question out for every system. Repeatable."),
    ] = None,
    put_back: Annotated[
        list[str] | None,
        Option(metavar="QUESTION_ID", help="Count a question that was set aside. Repeatable."),
    ] = None,
    **options: object,
) -> None:
    """Judge what is unjudged, or replay a trial with other models.

    With a new judge or protocol, the stored answers are replayed into NEW; with a new reader, the
    stored contexts. No memory system is needed, and DIR is left as it is.
    """
    from ...trial.commands.finishing import Finishing
    from ...trial.commands.rescore import prepare_rescore
    from ..progress import run_and_report

    finishing = Finishing(fallback_judge, verdicts, set_aside or (), put_back or ())
    parameters = options | vars(finishing) | {"folder": folder, "output": output}
    run_and_report("rescore", parameters, prepare_rescore(folder, options, output, finishing), json)
