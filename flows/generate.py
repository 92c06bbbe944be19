"""The generate flow: a task for each conversation, and then the dataset."""

from itertools import count
from pathlib import Path
from typing import Any

from prefect import State, task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, Failed

from ..core.errors import MemtrialError
from ..core.remedy import Command
from ..core.spec.options import GENERATE
from ..data.datasets import open_dataset
from ..generating.generation import Generation, begin_generation, plan_only, read_options
from ..generating.summary import NOTHING_KEPT, describe_plan, describe_summary
from ..report.html import render
from ..tasks.scheduler import Executor, Lane, Node, Scheduler
from ..trial.folder.shards import write_atomically
from .executors import error_of_task, stopping_all, thread_runner
from .form import flow_with_form, load_secret_blocks
from .progress import OnProgress
from .run_page import page
from .server_watch import Watch
from .trial_flow import own_work

CONVERSATIONS_AT_ONCE = 8


@flow_with_form(GENERATE)
def generate(**fields: Any) -> State[Any]:
    """Write a dataset of checked questions from chat logs."""
    only_plans = fields.pop("plan")
    request, settings = read_options(fields)
    if only_plans:
        with load_secret_blocks():
            planned = describe_plan(plan_only(request, settings))
        return Completed(name="Planned", message=page().advise(planned))
    with own_work(lambda: begin_generation(request, settings)) as begun:
        return run_begun(*begun)


def run_begun(generation: Generation, on_progress: OnProgress, watch: Watch) -> State[Any]:
    """The first task to fail ends the others, once their calls in flight are in the journal."""

    # A task is known by a number, because a user's id is not for Prefect's server.
    @task(name="write", task_run_name="write {number}", cache_policy=NO_CACHE, persist_result=False)
    def write(number: int) -> State[Any]:
        try:
            return Completed(message=generation.write(number))
        except (MemtrialError, OSError) as error:
            return stopping_all(error)

    page().log.info("%s", page().advise(describe_plan(generation.plan)))
    total, done = len(generation.logs.users), count(1)
    with watch.following(page().id), thread_runner() as runner:
        Scheduler[int](
            Executor(lambda number, _: runner.submit(write, {"number": number}), error_of_task),
            generation.models.guard,
            on_end=lambda _: on_progress("write", next(done), total),
            check=watch.check,
        ).run(Node(number, Lane("write", CONVERSATIONS_AT_ONCE)) for number in range(total))
    summary = generation.finish()
    link = _link_questions(summary.output, summary.folder) if summary.output else ""
    text = "\n".join(f"    {line}" for line in describe_summary(summary).splitlines())
    page().publish({"yield": text}, link)
    if not summary.kept:
        return Failed(message=NOTHING_KEPT)
    trial = page().advise(Command.to_try(summary.output))
    return Completed(message=f"Kept {summary.kept} of {summary.drafted} drafts. Next, run {trial}.")


def _link_questions(output: Path, folder: Path) -> str:
    """Only a link, because users' words are not for Prefect's server."""
    shown = render("questions.html", name=output.name, dataset=open_dataset(str(output.absolute())))
    write_atomically(folder / "questions.html", shown.encode())
    return page().link("questions", folder / "questions.html")
