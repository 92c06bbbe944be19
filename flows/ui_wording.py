"""Remedies as they are worded for a run that a deployment started, in Prefect's UI."""

from dataclasses import dataclass

from ..core import remedy as remedies
from ..core.remedy import Command, Message
from ..core.spec.options import RUN

# The fields that are not named as their flag is. A spec is given without one.
_FIELDS = {"": "spec"} | {flag: name for name, field in RUN.items() for flag in field.flags}
_RETRY = "Retry in the ⋮ menu"
_COPY = '"Copy to new run" in the ⋮ menu'
_WAYS_ON = (Command, remedies.Resume, remedies.RaiseCap, remedies.BeginFrom)


@dataclass
class UiWording:
    """Words a remedy with the UI's menu, deployments and fields, for one run of `flow`."""

    flow: str
    # The command that goes on in the run's folder, once the run has one.
    resume: Command | None = None
    # Whether the same parameters could get further in that folder.
    retry_helps: bool = False

    def __call__(self, remedy: remedies.Remedy) -> str:
        match remedy:
            case remedies.Option(flag):
                return _field(flag)
            case remedies.Finish() if self._retry_does(remedy):
                return f"Choose {_RETRY} to ask only for what is missing."
            case remedies.Finish():
                return f"Run {_deployment(remedy)}."
            case Command():
                return _deployment(remedy)
            case remedies.Resume(words):
                return f"{'Choose' if words[0].isupper() else 'choose'} {_RETRY}"
            case remedies.AskAgain() if self.flow == "nightly":
                return f"Choose {_RETRY} to ask again."
            case remedies.AskAgain():
                how = self._again(in_a_copy=self.flow not in ("aggregate", "rescore"))
                return f"To ask again, {how} `retry_failed` on."
            case remedies.RaiseCap() if self.flow == "nightly":
                return (
                    f"To finish this night, {self._again(in_a_copy=False)} a higher `max_cost`, "
                    f"and then choose {_RETRY} here. For later nights, raise it in the deployment."
                )
            case remedies.RaiseCap():
                return f"To go on without paying again, choose {_COPY}, with a higher `max_cost`."
            case remedies.BeginFrom(folder) if self.flow == "benchmark":
                return f"choose {_COPY}, with {_setting('--from', folder)} and `output` empty"
            case remedies.BeginFrom():
                return f"choose {_COPY}"
            case remedies.SetKey(variable) if variable.endswith(("_KEY", "_TOKEN")):
                block = variable.lower().replace("_", "-")
                return (
                    f"Save it under Blocks, as a Secret named {block}. "
                    "A value in the worker's environment or .env wins over that."
                )
            case remedies.SetKey():
                return "Set it in the worker's environment or .env."
            case remedies.ChooseFrom(_, names):
                return f"Choose from: {', '.join(names)}."
        return str(remedy)

    def _retry_does(self, step: remedies.Finish) -> bool:
        is_own = self.resume is not None and step.folder == self.resume.folder
        is_this_job = self.flow != "rescore" or step.name == "rescore"
        asks_again = "--retry-failed" in dict(step.arguments)
        return self.retry_helps and is_own and is_this_job and not asks_again

    def _again(self, in_a_copy: bool) -> str:
        """How to go on in the same folder with a field changed, up to that field."""
        if in_a_copy or self.resume is None:
            return f"choose {_COPY}, with"
        return f"run {_deployment(self.resume)} with"


def with_a_way_on(message: Message) -> Message:
    """The message that a run fails with, which always says how to submit it again."""
    if any(isinstance(each, _WAYS_ON) for each in message.parts):
        return message
    return message + f'\nThen choose {_RETRY} or, to change a field, "Copy to new run".'


def _field(flag: str) -> str:
    return f"`{_FIELDS.get(flag) or flag.lstrip('-').replace('-', '_')}`"


def _setting(flag: str, value: str | None) -> str:
    if value is not None:
        return f"{_field(flag)} set to “{value}”"
    return f"{_field(flag[4:])} off" if flag.startswith("--no-") else f"{_field(flag)} on"


def _deployment(command: Command) -> str:
    name = "benchmark/adhoc" if command.name == "run" else f"{command.name}/{command.name}"
    place = ("--folder" if command.name == "rescore" else "-o", command.folder)
    settings = (_setting(*each) for each in (place, *command.arguments) if each[1] != "")
    return f"{name} ({', '.join(settings)})"
