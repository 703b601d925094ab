"""Sets the model and its URL in config.toml, and keeps the rest of the file as it is."""

import codecs
import tomllib
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from acp_agent.config.home import SetupError
from acp_agent.providers.configuration import provider_of
from acp_agent.workspace.files.disk import write_atomically

_MARKS = {codecs.BOM_UTF8: "utf-8", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be", b"": "utf-8"}


def save_choice(path: Path, model: str, url: str | None) -> None:
    try:
        is_new = not path.exists()
        data = b"" if is_new else path.read_bytes()
        mark = next(filter(data.startswith, _MARKS))
        text = data.removeprefix(mark).decode(_MARKS[mark])
        amended = _amend(text.replace("\r\n", "\n"), model, url).replace("\n", "\r\n" if "\r\n" in text else "\n")
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, mark + amended.encode(_MARKS[mark]), 0o600 if is_new else None)
    except (OSError, ValueError, TypeError, AttributeError, TOMLKitError) as error:
        more = f', and base_url = "{url}" under [providers.{provider_of(model)}]' if url else ""
        raise SetupError(f'Cannot change {path} ({error}). Set model = "{model}" in it yourself{more}.') from error


def _amend(text: str, model: str, url: str | None) -> str:
    amended = _set(text, ["model"], model)
    return _set(amended, ["providers", provider_of(model), "base_url"], url) if url else amended


def _set(text: str, keys: list[str], value: str) -> str:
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
