"""Putting the deployments of `prefect.yaml` on a server, without undoing what its operator has set.

A Prefect variable holds a digest of each setting as it was last shipped. A setting that still has
that value follows the definition. One that differs is the operator's, and stays.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NoReturn, cast
from uuid import UUID

import yaml
from prefect import State
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import ConcurrencyLimitConfig
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import DeploymentApplyError, RunnerDeployment
from prefect.events import DeploymentTriggerTypes
from prefect.events.actions import RunDeployment
from prefect.events.schemas.automations import AutomationCore
from prefect.exceptions import ObjectLimitReached, ObjectNotFound
from prefect.schedules import Schedule
from prefect.states import Cancelled
from prefect.types.entrypoint import EntrypointType
from prefect.variables import Variable

from ..core.digest import digest
from ..core.errors import InputError, log
from ..core.settings import redact

DEFINITION = Path(__file__).parents[1] / "prefect.yaml"
RECORD = "memtrial_shipped_settings"
# A digest of each setting that has a value, by the setting's name.
Digests = dict[str, str]


def deployments(path: Path = DEFINITION, in_pool: bool = False) -> list[RunnerDeployment]:
    """The deployments that the file defines, for a runner or for the workers of their pool."""
    entries = yaml.safe_load(path.read_text(encoding="utf-8"))["deployments"]
    return [_deployment(**entry | ({} if in_pool else {"work_pool": {}})) for entry in entries]


def deploy(file: str) -> NoReturn:
    """A build step. It does the work of `prefect deploy`, and ends it before it overwrites."""
    for each in register(deployments(Path(file), in_pool=True)):
        print(f"Deployed {each.full_name}. What was set on the server stays.")
    raise SystemExit(0)


def _deployment(
    entrypoint: str,
    work_pool: dict[str, Any],
    schedules: list[dict[str, Any]] | None = None,
    concurrency_limit: dict[str, Any] | None = None,
    **rest: Any,
) -> RunnerDeployment:
    deployment: RunnerDeployment = resolve_name(entrypoint).to_deployment(
        entrypoint_type=EntrypointType.MODULE_PATH,
        schedules=[Schedule(**schedule) for schedule in schedules] if schedules else None,
        concurrency_limit=concurrency_limit and ConcurrencyLimitConfig(**concurrency_limit),
        **{"work_pool_name" if key == "name" else key: value for key, value in work_pool.items()},
        **rest,
    )
    # Prefect derives it from the function's name, which several flows share.
    deployment.entrypoint = entrypoint
    return deployment


class Registered(RunnerDeployment):
    """A deployment that is on the server. A runner would write over it, unless told its id."""

    id: UUID

    async def aapply(self, *_: Any, **__: Any) -> UUID:
        return self.id


def register(shipped: Sequence[RunnerDeployment]) -> list[Registered]:
    """Create or update each deployment for which the server has room."""
    with get_client(sync_client=True) as client:
        record: Any = Variable.get(RECORD) or {}
        registered, refused = [], []
        # One that was deleted to make room comes last.
        for new in sorted(shipped, key=lambda each: each.full_name in record):
            last, old = record.get(new.full_name), _read(client, new)
            try:
                id = _update(client, old, new, last or {}) if old else _create(new, bool(last))
            except DeploymentApplyError as error:
                if not isinstance(error.__cause__, ObjectLimitReached):
                    raise InputError(redact(f"Prefect refused {new.full_name}: {error}")) from None
                refused.append(new.full_name)
                continue
            if last != (now := _shipped(new, id)):
                record[new.full_name] = now
                Variable.set(RECORD, record, overwrite=True)
            registered.append(Registered(id=id, name=new.name, flow_name=new.flow_name))
    if refused:
        no_room = f"Prefect's limit on deployments leaves no room for {', '.join(refused)}."
        if not registered:
            raise InputError(f"{no_room} Delete a deployment, or raise the limit.")
        log.warning("%s To make room, delete one that you don't use and start again.", no_room)
    return registered


def _read(client: SyncPrefectClient, deployment: RunnerDeployment) -> DeploymentResponse | None:
    with suppress(ObjectNotFound):
        return client.read_deployment_by_name(deployment.full_name)
    return None


def _create(new: RunnerDeployment, was_deleted: bool) -> UUID:
    """One that the operator deleted comes back, but starts nothing by itself."""
    if was_deleted:
        schedules: list[Any] = list(new.schedules or ())
        switched_off = {
            "schedules": [each.model_copy(update={"active": False}) for each in schedules],
            "triggers": [each.model_copy(update={"enabled": False}) for each in new.triggers],
        }
        new = new.model_copy(update=switched_off)
    return UUID(str(new.apply()))


def _update(
    client: SyncPrefectClient, old: DeploymentResponse, new: RunnerDeployment, last: Digests
) -> UUID:
    automations = client.read_resource_related_automations(f"prefect.deployment.{old.id}")
    limit = old.global_concurrency_limit and old.global_concurrency_limit.limit
    form = (old.parameter_openapi_schema or {}).get("properties", {})
    held = _digests(old, form, limit, automations)
    now = _shipped(new, old.id)

    def follows_release(setting: str) -> bool:
        return held.get(setting) == last.get(setting) != now.get(setting)

    parameters = {k: v for k, v in old.parameters.items() if not follows_release(f"parameter {k}")}
    parameters |= {
        k: v for k, v in (new.parameters or {}).items() if follows_release(f"parameter {k}")
    }
    changes: dict[str, Any] = {
        name: getattr(new, name)
        for name in ("description", "concurrency_limit", "concurrency_options")
        if follows_release(name)
    }
    if last and follows_release("schedules"):
        # Without `active`, a schedule stays switched on or off as it is.
        schedules: list[Any] = list(new.schedules or ())
        changes["schedules"] = [each.model_dump(exclude={"active"}) for each in schedules]
    # Only workers run what is in a pool, and only `serve` what is in none.
    if follows_release("pool") or bool(old.work_pool_name) != bool(new.work_pool_name):
        changes["work_pool_name"] = new.work_pool_name
        changes["job_variables"] = new.job_variables | (old.job_variables or {})
    update = DeploymentUpdate(
        entrypoint=new.entrypoint,
        version=new.version,
        parameter_openapi_schema=new._parameter_openapi_schema.model_dump(exclude_unset=True),
        parameters=parameters,
        **changes,
    )
    client.update_deployment(old.id, update)
    for trigger in _automations(new, old.id):
        is_changed = follows_release(f"trigger {trigger.name}")
        held_one = next((each for each in automations if each.name == trigger.name), None)
        if held_one:
            kept = AutomationCore.model_validate(held_one.model_dump(exclude={"owner_resource"}))
            kept.enabled &= trigger.enabled or not follows_release(f"off {trigger.name}")
            for action in _runs(kept) if is_changed else ():
                action.parameters = _runs(trigger)[0].parameters
            if (kept.enabled, kept.actions) != (held_one.enabled, held_one.actions):
                client.update_automation(held_one.id, kept)
        elif is_changed:
            client.create_automation(trigger)
    return old.id


def _automations(deployment: RunnerDeployment, id: UUID) -> Iterator[AutomationCore]:
    for trigger in cast(list[DeploymentTriggerTypes], deployment.triggers):
        trigger.set_deployment_id(id)
        yield trigger.as_automation()


def _runs(automation: AutomationCore) -> list[RunDeployment]:
    return [each for each in automation.actions if isinstance(each, RunDeployment)]


def _shipped(deployment: RunnerDeployment, id: UUID) -> Digests:
    form, limit = deployment._parameter_openapi_schema.properties, deployment.concurrency_limit
    return _digests(deployment, form, limit, [*_automations(deployment, id)])


def _digests(
    deployment: RunnerDeployment | DeploymentResponse,
    form: Mapping[str, Any],
    concurrency_limit: object,
    triggers: Sequence[AutomationCore],
) -> Digests:
    """Saving a form in the UI stores its defaults too, so a default counts as the value."""
    defaults = {name: field.get("default") for name, field in form.items()}
    schedules: list[Any] = list(deployment.schedules or ())
    options = deployment.concurrency_options
    settings = {
        "description": deployment.description,
        "pool": deployment.work_pool_name,
        "concurrency_limit": concurrency_limit,
        "concurrency_options": options and options.model_dump(mode="json"),
        "schedules": {
            str(each.slug): [each.schedule.model_dump(mode="json"), each.parameters or None]
            for each in schedules
        }
        or None,
        **{f"parameter {k}": v for k, v in (defaults | (deployment.parameters or {})).items()},
        **{f"trigger {each.name}": [run.parameters for run in _runs(each)] for each in triggers},
        **{f"off {each.name}": True for each in triggers if not each.enabled},
    }
    return {name: digest(value)[:8] for name, value in settings.items() if value is not None}


def skip_missed_runs(ids: Sequence[UUID]) -> None:
    """Otherwise a start would at once run, and pay for, what was scheduled while nothing served."""
    overdue = FlowRunFilter.model_validate(
        {
            "deployment_id": {"any_": ids},
            "state": {"name": {"any_": ["Scheduled", "Late"]}},
            "tags": {"all_": ["auto-scheduled"]},
            "expected_start_time": {"before_": datetime.now(UTC)},
        }
    )
    missed: State[Any] = Cancelled(
        name="Missed", message="memtrial serve was not running at the time."
    )
    with get_client(sync_client=True) as client:
        while runs := client.read_flow_runs(flow_run_filter=overdue):
            for run in runs:
                client.set_flow_run_state(run.id, missed, force=True)
