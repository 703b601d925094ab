"""The log file: rotating, private, and free of keys."""

import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from pathlib import Path

from acp_agent.config.home import Home, SetupError
from acp_agent.config.loading import load_config
from acp_agent.config.settings import Settings
from acp_agent.workspace.secrets import is_secret_name

_FORMAT = "%(asctime)s %(process)d %(levelname)s %(name)s: %(message)s"
_MAX_RECORD = 64 * 1024
_MIN_KEY = 6
# How an editor passes the headers and the environment of an MCP server.
_NAMED_VALUE = r"""('name': '[^']*', 'value': )('[^']*'|"[^"]*")"""


def start_logging(home: Home, environ: Mapping[str, str]) -> None:
    try:
        settings = load_config(home, None, environ).settings
    except SetupError:  # the first session reports it
        settings = Settings()
    secrets = [value for name, value in environ.items() if is_secret_name(name)]
    for provider in settings.providers.values():
        secrets.append(environ.get(provider.key_env or "", ""))
        headers = (value.strip() for name, value in provider.headers.items() if is_secret_name(name))
        secrets += [value.rpartition(" ")[2] for value in headers]  # without a scheme such as Bearer
    logging.basicConfig(format=_FORMAT, handlers=[_LogFile(home, secrets)], level=logging.WARNING, force=True)
    logging.raiseExceptions = False  # a full disk must not fill stderr too
    logging.captureWarnings(True)
    logging.getLogger("acp_agent").setLevel(settings.log_level.upper())
    logging.getLogger("acp_agent.wire").setLevel(logging.DEBUG if settings.wire_trace else logging.INFO)


def open_log(path: Path) -> TextIOWrapper:
    path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
    return open(descriptor, "a", encoding="utf-8", errors="replace")


class _LogFile(RotatingFileHandler):
    def __init__(self, home: Home, secrets: list[str]) -> None:
        super().__init__(home.log_file, maxBytes=5 * 1024 * 1024, backupCount=3, encoding="utf-8", delay=True)
        self._home, self._secrets = home, secrets

    def _open(self) -> TextIOWrapper:
        return open_log(self._home.log_file)

    def format(self, record: logging.LogRecord) -> str:
        keys = list(self._secrets)
        with suppress(SetupError):
            keys += self._home.stored_keys().values()  # read each time: a key may be stored while we run
        text = re.sub(_NAMED_VALUE, r"\1'[hidden]'", super().format(record))
        for key in map(str.strip, keys):
            if len(key) >= _MIN_KEY:
                text = text.replace(key, "[hidden]")
        return text[:_MAX_RECORD]
