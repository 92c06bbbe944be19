"""A system behind an address, which the environment or `.env` gives along with its key."""

from dataclasses import dataclass
from typing import Any, ClassVar
from urllib.parse import urlsplit

from ....core.errors import OperatorError
from ....core.settings import variable
from ..contract import System


@dataclass(frozen=True)
class Access:
    """The variables that hold a service's address and key. `system` names it in messages."""

    system: str
    url_variable: str
    key_variable: str
    needs_key: bool = False
    default_url: str | None = None

    @property
    def url(self) -> str:
        """The base URL, without a final slash."""
        value = variable(self.url_variable) or self.default_url or self._missing(self.url_variable)
        try:
            url = urlsplit(value)
            valid = url.scheme in ("http", "https") and url.hostname and url.port != 0
        except ValueError:
            valid = False
        if not valid or not value.isprintable() or set(value) & set(" ?#"):
            raise OperatorError(
                f"{self.url_variable} must be an address such as http://localhost:8000."
            )
        return value.rstrip("/")

    @property
    def key(self) -> str | None:
        """A key that no header can carry is a mistake."""
        if (value := variable(self.key_variable)) is None:
            return self._missing(self.key_variable) if self.needs_key else None
        if not (value and value.isascii() and value.isprintable()):
            raise OperatorError(
                f"{self.key_variable} is blank or holds a stray character. Copy it again."
            )
        return value

    def header(self, name: str | None = None) -> dict[str, str]:
        """The key under this name, or else as a bearer token. Empty if there is no key."""
        if (key := self.key) is None:
            return {}
        return {name: key} if name else {"Authorization": f"Bearer {key}"}

    def _missing(self, name: str) -> str:
        raise OperatorError(f"{self.system} needs {name}. Set it in the environment or .env.")


class Service(System):
    """Checks its `access` before a trial, and closes its `client` after use."""

    access: ClassVar[Access]
    client: Any

    @classmethod
    def check_setup(cls, options: Any) -> None:
        _ = cls.access.url, cls.access.key

    def close(self) -> Any:
        self.client.close()
