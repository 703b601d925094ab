"""Writes the choices of `acp-agent setup` to config.toml, and keeps the rest of the file as it is."""

import codecs
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from acp_agent.config.home import SetupError
from acp_agent.providers.configuration import provider_of
from acp_agent.workspace.files.disk import write_atomically

_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be", b"": "utf-8"}


def save_choice(path: Path, model: str, provider: Mapping[str, str], mode: str | None = None) -> None:
    """`provider` holds the keys to set in the table of the model's provider."""
    values: dict[tuple[str, ...], str] = {("model",): model, **({("mode",): mode} if mode else {})}
    values |= {("providers", provider_of(model), name): value for name, value in provider.items()}
    try:
        is_new = not path.exists()
        data = b"" if is_new else path.read_bytes()
        mark = next(filter(data.startswith, _MARKS))
        text = data.removeprefix(mark).decode(_MARKS[mark])
        amended = text.replace("\r\n", "\n")
        for keys, value in values.items():
            amended = _set(amended, keys, value)
        amended = amended.replace("\n", "\r\n" if "\r\n" in text else "\n")
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, mark + amended.encode(_MARKS[mark]), 0o600 if is_new else None)
    except (OSError, ValueError, TypeError, AttributeError, TOMLKitError) as error:
        wanted = ", ".join(f'{".".join(keys)} = "{value}"' for keys, value in values.items())
        raise SetupError(f"Cannot change {path} ({error}). Set {wanted} in it yourself.") from error


def _set(text: str, keys: tuple[str, ...], value: str) -> str:
    """Checked against a second parser, since the file may hold deny rules."""
    for new_table in (dict, tomlkit.inline_table):  # among dotted keys, a header would capture the lines below it
        document, expected = tomlkit.parse(text), tomllib.loads(text)
        written: Any = document
        wanted = expected
        for key in keys[:-1]:
            written, wanted = written.setdefault(key, new_table()), wanted.setdefault(key, {})
        written[keys[-1]] = wanted[keys[-1]] = value
        if tomllib.loads(amended := tomlkit.dumps(document)) == expected:
            return amended
    raise ValueError("its layout would not survive the change")
