"""The benchmark flow, as deployments run it."""

from pathlib import Path
from typing import Any, Literal

from prefect import State, flow
from prefect.runtime import flow_run

from ..trial.setup.prepare import new_folder, prepare
from ..trial.setup.request import given, read_request
from .engine.running import run_prepared


def own_folder() -> Path:
    """The same for every retry of this flow run, whenever it comes."""
    return new_folder(flow_run.get_scheduled_start_time(), str(flow_run.get_id())[-6:])


def _title() -> str:
    parameters = flow_run.get_parameters()
    return f"benchmark {parameters.get('output') or own_folder()}"


@flow(name="benchmark", flow_run_name=_title, persist_result=False)
def benchmark(
    spec: str | None = None,
    dataset: str | None = None,
    systems: list[str] | None = None,
    budgets: list[int | Literal["vendor"]] | None = None,
    runs: int | None = None,
    limit: int | None = None,
    offset: int | None = None,
    questions: int | None = None,
    categories: list[str] | None = None,
    reader: str | None = None,
    judge: str | None = None,
    protocol: str | None = None,
    concurrency: int | None = None,
    max_cost: float | None = None,
    dask: str | None = None,
    output: str | None = None,
    retry_failed: bool = False,
) -> State[Any]:
    """Run a trial, or resume the one in the output folder.

    Args:
        spec: A preset's name or a YAML spec on the worker. The other fields override it.
        dataset: demo (the default), locomo, longmemeval-s, or a file on the worker.
        systems: Systems to compare, such as bm25 or mem0. Default: the baselines.
        budgets: Context sizes in tokens, or "vendor" for as shipped. Default: 2048.
        runs: Independent passes: 1 is directional, 5 shows stability, 10 is for publication.
        limit: Use only this many conversations.
        offset: Skip this many conversations.
        questions: Questions per conversation, stratified by category.
        categories: Use only these categories of questions.
        reader: PROVIDER:MODEL that answers. Default: the free extractive reader.
        judge: PROVIDER:MODEL that grades. Default: the official F1.
        protocol: How answers are asked for and graded. Default: strict.
        concurrency: Calls in flight per provider. Default: 16.
        max_cost: Stop once this many US dollars are spent.
        dask: A Dask scheduler's address, or "local".
        output: The results folder. Default: a new one under results/.
        retry_failed: Ask again where a system itself failed.
    """
    options = given(
        dataset=dataset,
        systems=systems,
        budgets=budgets,
        runs=runs,
        limit=limit,
        offset=offset,
        questions=questions,
        categories=categories,
        reader=reader,
        judge=judge,
        protocol=protocol,
        concurrency=concurrency,
        max_cost=max_cost,
        dask=dask,
    )
    folder = Path(output) if output else own_folder()
    return run_prepared(lambda: prepare(read_request(spec or None, options), folder, retry_failed))
