"""Keys, addresses and certificates, from the environment and from `.env` in the working folder."""

import io
import os
import re
import ssl
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

from dotenv import dotenv_values
from dotenv.parser import parse_stream

from .errors import InputError, OperatorError
from .text import at_home, read_text, storable

DOTENV = Path(".env")
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD|AUTH_STRING", re.IGNORECASE)
_SETTING_NAME = re.compile(r"MEMTRIAL_|_(KEY|TOKEN|URL|HOST)\b", re.IGNORECASE)
# How Windows' shells set a variable.
_SHELL_SET = re.compile(r"^ *(set +|\$env:)(?=\w+ *=)", re.IGNORECASE | re.MULTILINE)
_URL_PASSWORD = re.compile(r"(?<=://)[^/\s@]+(?=@)")


def dotenv() -> dict[str, str]:
    """The variables in `.env`, however an editor or a shell has saved it."""
    if not DOTENV.is_file():
        return {}
    # Imported here, so that a command without a `.env` does not wait for it.
    from pydantic_settings import BaseSettings, DotEnvSettingsSource

    class SavedFile(DotEnvSettingsSource):
        def _read_env_file(self, file_path: Path) -> Mapping[str, str | None]:
            return dotenv_values(stream=io.StringIO(_assignments(read_text(file_path))))

    values = SavedFile(BaseSettings, env_file=DOTENV).env_vars
    return {name.upper(): value.strip().strip("“”‘’") for name, value in values.items() if value}


def _assignments(text: str) -> str:
    """The lines that set a variable. One that can't be read is an error if it looks like ours."""
    lines = []
    for entry in parse_stream(io.StringIO(_SHELL_SET.sub("", text))):
        line = entry.original.string
        if entry.value is not None and str(entry.key).isidentifier():
            lines.append(line)
        elif (entry.error or entry.key) and _SETTING_NAME.search(line):
            # Skipping an address would send the calls elsewhere. The line may hold a key.
            number = entry.original.line + line[: -len(line.lstrip())].count("\n")
            raise InputError(f".env, line {number}: write NAME=value, and close any quote.")
    return "".join(lines)


def variable(name: str) -> str | None:
    """One variable without outer space, or None if it is not set. The environment wins."""
    value = os.environ.get(name) or dotenv().get(name)
    return None if value is None else value.strip()


def is_address(url: str, schemes: Collection[str] = ("http", "https")) -> bool:
    try:
        parts = urlsplit(url)
        named = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return named and parts.scheme in schemes and url.isprintable() and " " not in url


def checked_key(name: str, key: str) -> str:
    """The value of the variable `name`, which must be fit for a header."""
    if not (key and key.isascii() and key.isprintable()):
        raise OperatorError(f"{name} is blank or holds a stray character. Copy it again.")
    return key


def cache_folder() -> Path:
    """Where downloads are kept."""
    import platformdirs

    named = variable("MEMTRIAL_CACHE_DIR")
    return at_home(named or platformdirs.user_cache_dir("memtrial")).absolute()


def environment() -> dict[str, str]:
    """A copy of `os.environ` that can be taken while another trial puts its variables back."""
    return {name: value for name in os.environ if (value := os.environ.get(name)) is not None}


def redact(text: str) -> str:
    """Remove keys from text that came from outside, such as a server's error message."""
    clean = text
    for name, value in (*dotenv().items(), *environment().items()):
        if len(secret := value.strip()) >= 8 and _SECRET_NAME.search(name):
            clean = clean.replace(secret, f"<{name}>")
    clean = storable(_URL_PASSWORD.sub("<password>", clean))
    # The text itself where nothing was removed, so that a `Message` keeps its remedies.
    return text if clean == text else clean


def ssl_context() -> ssl.SSLContext:
    """The certificates that every connection trusts.

    They are those in SSL_CERT_FILE or SSL_CERT_DIR if one is set, and otherwise the system's.
    """
    return _ssl_context_for(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _ssl_context_for(*_variables: str | None) -> ssl.SSLContext:
    import httpx2

    return httpx2.create_ssl_context()
