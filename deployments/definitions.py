"""The deployments that `prefect.yaml` defines, as Prefect's objects for a runner."""

from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import yaml
from prefect.client.schemas.objects import ConcurrencyLimitConfig
from prefect.deployments.runner import RunnerDeployment
from prefect.schedules import Schedule
from prefect.types.entrypoint import EntrypointType

DEFINITION = Path(__file__).parents[1] / "prefect.yaml"
FIRST_RELEASE = Path(__file__).with_name("first_release.yaml")


def deployments(path: Path = DEFINITION) -> list[RunnerDeployment]:
    entries = yaml.safe_load(path.read_text(encoding="utf-8"))["deployments"]
    return [_deployment(**entry) for entry in entries]


def _deployment(
    entrypoint: str,
    work_pool: object = None,
    schedules: list[dict[str, Any]] | None = None,
    concurrency_limit: dict[str, Any] | None = None,
    **rest: Any,
) -> RunnerDeployment:
    deployment: RunnerDeployment = resolve_name(entrypoint).to_deployment(
        entrypoint_type=EntrypointType.MODULE_PATH,
        schedules=[Schedule(**schedule) for schedule in schedules] if schedules else None,
        concurrency_limit=concurrency_limit and ConcurrencyLimitConfig(**concurrency_limit),
        **rest,
    )
    # Prefect derives it from the function's name, which several flows share.
    deployment.entrypoint = entrypoint
    return deployment
