"""What memtrial itself tells a model that reads or writes a store: its tools and its prompts."""

from functools import cache
from pathlib import Path
from typing import Any, Self

from jinja2 import Template
from pydantic import BaseModel, Field, ValidationError

from ....core.digest import digest
from ....core.errors import BadCall
from ....core.records import Tool
from ....core.spec import Spec

PROMPTS = Path(__file__).parents[1] / "prompts"


class Arguments(BaseModel):
    """A subclass's name, in lower case, is that of its tool, and its docstring describes it."""

    @classmethod
    def tool(cls) -> Tool:
        schema = cls.model_json_schema()
        return Tool(schema.pop("title").lower(), schema.pop("description"), schema)

    @classmethod
    def of(cls, given: dict[str, Any]) -> Self:
        """Models often send null for an argument that they mean to leave out."""
        try:
            return cls.model_validate({k: v for k, v in given.items() if v is not None})
        except ValidationError as error:
            problem = error.errors()[0]
            raise BadCall(f"{problem['loc'][0]}: {problem['msg']}") from None


class Search(Arguments):
    """Search the memories of the earlier conversations. The best matches come first."""

    query: str = Field(pattern=r"\S")
    limit: int = Field(10, ge=1, description="The most memories to return.")


@cache
def template(name: str) -> Any:
    """The macros of a file in `prompts/`, as attributes."""
    return Template(_source(name)).module


def prompt_digests(spec: Spec) -> dict[str, dict[str, str]]:
    """By label and name, those of the templates with which a model searches or writes an entry."""
    found: dict[str, dict[str, str]] = {}
    for entry in (each for each in spec.systems if not each.given):
        is_used = {
            "reading": spec.tool_calls_of(entry),
            "steps": spec.tool_calls_of(entry) or entry.model_writes,
            "writing": entry.model_writes,
            "summary": entry.traits.is_summary,
        }
        for name in filter(is_used.get, is_used):
            tool = Search.tool() if name == "reading" else None
            found.setdefault(entry.label, {})[name] = digest(_source(name), tool)
    return found


def _source(name: str) -> str:
    return (PROMPTS / f"{name}.jinja").read_text(encoding="utf-8")
