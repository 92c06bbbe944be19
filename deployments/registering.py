"""Putting the deployments on a server, without undoing what its operator has set there.

A Prefect variable holds a digest of each setting as it was last shipped. A setting that still has
that value follows the definition. One that differs is the operator's, and stays.
"""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any, cast
from uuid import UUID

from prefect import State
from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas.actions import DeploymentUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.responses import DeploymentResponse
from prefect.deployments.runner import RunnerDeployment
from prefect.events import DeploymentTriggerTypes
from prefect.events.actions import RunDeployment
from prefect.events.filters import EventFilter
from prefect.events.schemas.automations import Automation, AutomationCore
from prefect.exceptions import ObjectNotFound
from prefect.states import Cancelled
from prefect.variables import Variable

from ..core.digest import digest
from .definitions import FIRST_RELEASE, deployments

RECORD = "memtrial_shipped_settings"
POLL_RECORDED_WITHIN = timedelta(seconds=1)
log = logging.getLogger("memtrial")
# A digest of each setting that has a value, by the setting's name.
Digests = dict[str, str]


class Registered(RunnerDeployment):
    """A deployment that is on the server. A runner would write over it, unless told its id."""

    id: UUID

    async def aapply(self, *_: Any, **__: Any) -> UUID:
        return self.id


def register(shipped: Sequence[RunnerDeployment]) -> list[Registered]:
    with get_client(sync_client=True) as client:
        record: Any = Variable.get(RECORD)
        if record is None:
            held = {each.full_name: _read(client, each) for each in shipped}
            record = _adopt_first_release(client, held) if any(held.values()) else {}
            Variable.set(RECORD, record)
        registered = []
        for new in shipped:
            last, old = record.get(new.full_name), _read(client, new)
            if old and old.paused and any(each.active for each in old.schedules):
                log.warning("%s is paused, so its schedule starts nothing.", new.full_name)
            id = _update(client, old, new, last or {}) if old else _create(new, last is not None)
            if last != (now := _shipped(new, new._parameter_openapi_schema.properties)):
                record[new.full_name] = now
                Variable.set(RECORD, record, overwrite=True)
            registered.append(Registered(id=id, name=new.name))
        _skip_missed_runs(client, [each.id for each in registered])
    return registered


def _read(client: SyncPrefectClient, deployment: RunnerDeployment) -> DeploymentResponse | None:
    with suppress(ObjectNotFound):
        return client.read_deployment_by_name(deployment.full_name)
    return None


def _adopt_first_release(
    client: SyncPrefectClient, held: Mapping[str, DeploymentResponse | None]
) -> dict[str, Digests]:
    """The record that 0.1.0 would have left. Resumes the deployments that it paused as it ended."""
    for old in filter(None, held.values()):
        if old.paused and _was_paused_by_shutdown(client, old):
            client.resume_deployment(old.id)
    return {
        each.full_name: _shipped(each, _form(held.get(each.full_name)))
        for each in deployments(FIRST_RELEASE)
    }


def _was_paused_by_shutdown(client: SyncPrefectClient, old: DeploymentResponse) -> bool:
    """One that the operator paused was polled again afterwards. Prefect keeps events for a week."""
    if old.work_pool_name or not old.last_polled:
        return False
    since_last_poll = EventFilter.model_validate(
        {
            "occurred": {"since": old.last_polled - POLL_RECORDED_WITHIN},
            "event": {"name": ["prefect.deployment.updated"]},
            "resource": {"id": [f"prefect.deployment.{old.id}"]},
        }
    )
    events = client.read_events(since_last_poll, limit=50).events
    return any("paused" in event.payload.get("updated_fields", ()) for event in events)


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
    triggers = {each.name: _parameters_of(each) for each in automations}
    held = _digests(old, _form(old), limit, triggers)
    now = _shipped(new, new._parameter_openapi_schema.properties)

    def arrives(setting: str) -> bool:
        return held.get(setting) == last.get(setting) != now.get(setting)

    parameters = {k: v for k, v in old.parameters.items() if not arrives(f"parameter {k}")}
    parameters |= {k: v for k, v in (new.parameters or {}).items() if arrives(f"parameter {k}")}
    changes: dict[str, Any] = {
        name: getattr(new, name)
        for name in ("description", "concurrency_limit", "concurrency_options")
        if arrives(name)
    }
    if arrives("schedules"):
        # Without `active`, a schedule stays switched on or off as it is.
        schedules: list[Any] = list(new.schedules or ())
        changes["schedules"] = [each.model_dump(exclude={"active"}) for each in schedules]
    update = DeploymentUpdate(
        entrypoint=new.entrypoint,
        version=new.version,
        parameter_openapi_schema=new._parameter_openapi_schema.model_dump(exclude_unset=True),
        parameters=parameters,
        work_pool_name=None,
        **changes,
    )
    client.update_deployment(old.id, update)
    for trigger in _triggers(new):
        if arrives(f"trigger {trigger.name}"):
            trigger.set_deployment_id(old.id)
            _update_trigger(client, trigger.as_automation(), automations)
    return old.id


def _update_trigger(
    client: SyncPrefectClient, new: AutomationCore, held: Sequence[Automation]
) -> None:
    """Only the parameters that it passes on change. All else is as the operator left it."""
    if old := next((each for each in held if each.name == new.name), None):
        kept = AutomationCore.model_validate(old.model_dump(exclude={"owner_resource"}))
        for action in kept.actions:
            if isinstance(action, RunDeployment):
                action.parameters = _parameters_of(new)[0]
        client.update_automation(old.id, kept)
    else:
        client.create_automation(new)


def _triggers(deployment: RunnerDeployment) -> list[DeploymentTriggerTypes]:
    return cast(list[DeploymentTriggerTypes], deployment.triggers)


def _parameters_of(automation: AutomationCore) -> list[dict[str, Any] | None]:
    return [each.parameters for each in automation.actions if isinstance(each, RunDeployment)]


def _form(deployment: DeploymentResponse | None) -> dict[str, Any]:
    schema = deployment.parameter_openapi_schema if deployment else None
    return dict((schema or {}).get("properties", {}))


def _shipped(deployment: RunnerDeployment, form: Mapping[str, Any]) -> Digests:
    triggers = {each.name: [each.parameters] for each in _triggers(deployment)}
    return _digests(deployment, form, deployment.concurrency_limit, triggers)


def _digests(
    deployment: RunnerDeployment | DeploymentResponse,
    form: Mapping[str, Any],
    concurrency_limit: object,
    triggers: Mapping[Any, object],
) -> Digests:
    """Saving a form in the UI stores its defaults too, so a default counts as the value."""
    defaults = {name: field.get("default") for name, field in form.items()}
    schedules: list[Any] = list(deployment.schedules or ())
    options = deployment.concurrency_options
    settings = {
        "description": deployment.description,
        "concurrency_limit": concurrency_limit,
        "concurrency_options": options and options.model_dump(mode="json"),
        "schedules": {
            str(each.slug): [each.schedule.model_dump(mode="json"), each.parameters or None]
            for each in schedules
        }
        or None,
        **{f"parameter {k}": v for k, v in (defaults | (deployment.parameters or {})).items()},
        **{f"trigger {name}": parameters for name, parameters in triggers.items()},
    }
    return {name: digest(value)[:8] for name, value in settings.items() if value is not None}


def _skip_missed_runs(client: SyncPrefectClient, ids: Sequence[UUID]) -> None:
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
    while runs := client.read_flow_runs(flow_run_filter=overdue):
        for run in runs:
            client.set_flow_run_state(run.id, missed, force=True)
