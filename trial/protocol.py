"""A protocol applied to a spec: its prompts, its metrics and what it sends to the models."""

import re
from collections.abc import Collection, Sequence
from datetime import datetime
from importlib.resources import files
from typing import Literal

from ..core.errors import InputError, suggest
from ..core.metadata import ProtocolInfo
from ..core.records import Prompt, Question
from ..core.spec import ModelSpec, Spec
from ..data.upstream import Render, Slots
from ..scoring import protocols
from ..scoring.protocols import PROTOCOLS, Definition, Sampling
from ..scoring.verdict import read_verdict
from .template import Template

JUDGED = ("judge", "refusal_judge")
# Reasoning models refuse a temperature, and so does the current version of Anthropic's API.
_NO_TEMPERATURE = re.compile(r"^anthropic:|[:/](?:o\d|gpt-[5-9]|claude)")
# A small cap empties the reply of a model that thinks first, so only these are sent one.
_NEVER_THINKS = re.compile(r"[:/](?:chat)?gpt-[34]")


def load_protocol(spec: Spec, dataset_format: str) -> "Protocol":
    name = spec.protocol or ("longmemeval" if dataset_format == "longmemeval" else "strict")
    if name not in PROTOCOLS:
        hint = suggest(name, PROTOCOLS)
        raise InputError(f'unknown protocol "{name}".{hint} See memtrial list protocols.')
    definition = PROTOCOLS[name]
    return Protocol(name, definition.variants.get(dataset_format, definition), spec)


class Protocol:
    def __init__(self, name: str, definition: Definition, spec: Spec) -> None:
        self.name = name
        self.reader = _with_sampling(spec.reader, definition.reader)
        self.judge = _with_sampling(spec.judge, definition.judge)
        self._definition = definition
        self._spec = spec
        for key in sorted(spec.prompts.keys() - definition.prompts.keys()):
            hint = suggest(key, definition.prompts) or f" It has: {', '.join(definition.prompts)}."
            raise InputError(f'prompts: the protocol {name} has no prompt "{key}".{hint}')
        self._sources = {key: self._source(key) for key in definition.prompts}
        self._loaded: dict[str, Render] = {}

    def info(self) -> ProtocolInfo:
        return ProtocolInfo(
            name=self.name,
            prompt_hashes={key: source.digest for key, source in self._sources.items()},
            departures=[*self._definition.departures],
        )

    def counts(self, question: Question) -> bool:
        return self._definition.counts_unanswerable or not question.unanswerable

    def prepare(self, roles: Collection[Literal["reader", "judge"]]) -> None:
        """Fetch the prompts that these roles need, so that a failure comes before any spending."""
        for key in self._sources:
            role = "reader" if key == "reader" else "judge"
            if role in roles and getattr(self, role):
                self._prompt(key)

    def reader_prompt(
        self,
        question: Question,
        context: str,
        *,
        speakers: Sequence[str] = (),
        last_date: datetime | None = None,
    ) -> Prompt:
        slots = Slots(question.text, context, question.date, last_date, tuple(speakers))
        return self._prompt("reader")(slots)

    def read_answer(self, reply: str) -> str:
        """The answer in a reader's reply, without the thinking that some models put before it."""
        if reply.lstrip().startswith("<think>"):
            reply = reply.rpartition("</think>")[2]
        marker = self._definition.answer_marker
        return (reply.rpartition(marker)[2] if marker else reply).strip()

    def metric(self, question: Question) -> str:
        metrics = {**self._definition.metrics, **self._spec.metrics}
        metric = metrics.get(question.category, self._definition.metric)
        if metric != "judge":
            return metric
        if self.judge is None:
            return "f1"
        return "refusal_judge" if question.unanswerable else "judge"

    def judge_prompt(self, question: Question, prediction: str) -> Prompt | None:
        metric = self.metric(question)
        if metric not in JUDGED:
            return None
        own = f"{metric}.{question.category}"
        slots = Slots(
            question.text,
            date=question.date,
            reference=question.reference,
            prediction=prediction,
            category=question.category,
        )
        return self._prompt(own if own in self._sources else metric)(slots)

    def read_verdict(self, question: Question, reply: str) -> bool | None:
        labels = (
            self._definition.refusal_labels if question.unanswerable else self._definition.labels
        )
        return read_verdict(reply, labels)

    def _source(self, key: str) -> Template:
        if key in self._spec.prompts:
            return Template(key, self._spec.prompts[key])
        file = files(protocols.__package__) / "prompts" / self._definition.prompts[key]
        return Template(key, file.read_text(encoding="utf-8"))

    def _prompt(self, key: str) -> Render:
        if key not in self._loaded:
            self._loaded[key] = self._sources[key].load()
        return self._loaded[key]


def _with_sampling(model: ModelSpec | None, sampling: Sampling) -> ModelSpec | None:
    if model is None or model.reasoning_effort:
        return model
    settings: dict[str, float | None] = {}
    if model.temperature is None and not _NO_TEMPERATURE.search(model.model):
        settings["temperature"] = sampling.temperature
    if model.max_tokens is None and _NEVER_THINKS.search(model.model):
        settings["max_tokens"] = sampling.max_tokens
    return model.model_copy(update=settings)
