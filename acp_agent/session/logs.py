"""The log file: rotating, private, and free of keys."""

import logging
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from io import TextIOWrapper
from logging.handlers import RotatingFileHandler
from pathlib import Path

from acp_agent.session.config import load_config
from acp_agent.session.home import Home, SetupError
from acp_agent.session.settings import Settings

_FILE_BYTES = 5 * 1024 * 1024
_OLD_FILES = 3
_LONGEST_RECORD = 64 * 1024
_SHORTEST_KEY = 6
_SECRET_NAME = r"(?i)key|token|secret|password|credential"
# How an editor passes the headers and the environment of an MCP server.
_NAMED_VALUE = r"""('name': '[^']*', 'value': )('[^']*'|"[^"]*")"""


def start_logging(home: Home, environ: Mapping[str, str]) -> None:
    try:
        settings = load_config(home, None, environ).settings
    except SetupError:  # the first session reports it
        settings = Settings()
    key_names = {provider.key_env for provider in settings.providers.values() if provider.key_env}
    handler = _PrivateFile(home.log_file, maxBytes=_FILE_BYTES, backupCount=_OLD_FILES, encoding="utf-8", delay=True)
    handler.setFormatter(_WithoutKeys(home, environ, key_names))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.raiseExceptions = False  # a full disk must not fill stderr too
    logging.captureWarnings(True)
    logging.getLogger("acp_agent").setLevel(settings.log_level.upper())
    logging.getLogger("acp_agent.wire").setLevel(logging.DEBUG if settings.wire_trace else logging.INFO)


class _PrivateFile(RotatingFileHandler):
    def _open(self) -> TextIOWrapper:
        Path(self.baseFilename).parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        Path(self.baseFilename).parent.mkdir(mode=0o700, exist_ok=True)
        descriptor = os.open(self.baseFilename, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        return open(descriptor, "a", encoding="utf-8", errors="replace")


class _WithoutKeys(logging.Formatter):
    def __init__(self, home: Home, environ: Mapping[str, str], key_names: set[str]) -> None:
        super().__init__("%(asctime)s %(process)d %(levelname)s %(name)s: %(message)s")
        self._home = home
        self._environ = environ
        self._key_names = key_names

    def format(self, record: logging.LogRecord) -> str:
        keys = [
            value for name, value in self._environ.items() if name in self._key_names or re.search(_SECRET_NAME, name)
        ]
        with suppress(SetupError):
            keys += self._home.stored_keys().values()  # read each time: a key may be stored while we run
        text = re.sub(_NAMED_VALUE, r"\1'[hidden]'", super().format(record))
        for key in keys:
            if len(key) >= _SHORTEST_KEY:
                text = text.replace(key, "[hidden]")
        return text[:_LONGEST_RECORD]
