"""What every part of a spec is made of: a model that refuses what it does not know."""

from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from ..errors import InputError, suggest

T = TypeVar("T")


def _not_bool(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int | dict | type) else value


Count = Annotated[int, BeforeValidator(_not_bool), Field(ge=1, lt=2**31)]
OneOrMany = Annotated[tuple[T, ...], BeforeValidator(_listed)]


class Checked(BaseModel):
    """A frozen model that refuses a misspelt key with a suggestion."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, str_strip_whitespace=True
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, value: Any) -> Any:
        value = cls.from_text(value) if isinstance(value, str) else value
        for key in value if isinstance(value, dict) else ():
            if key not in cls.model_fields:
                known = f" Known keys: {', '.join(cls.model_fields) or 'none'}."
                hint = suggest(str(key), cls.model_fields) or known
                raise ValueError(f'unknown key "{key}".{hint}')
        return value

    @classmethod
    def from_text(cls, text: str) -> object:
        """The fields that a bare string stands for."""
        return text

    @classmethod
    def parse(cls, value: object, where: str) -> Self:
        try:
            return cls.model_validate(value)
        except ValidationError as error:
            first = error.errors()[0]
            path = ".".join(str(part) for part in first["loc"] if isinstance(part, str))
            message = first["msg"].removeprefix("Value error, ").rstrip(".")
            place = ": ".join(filter(None, (where, path, message)))
            raise InputError(place if place.endswith("?") else f"{place}.") from None
