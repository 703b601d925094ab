"""An editor's terminals, which really run their commands."""

import itertools
import subprocess
from collections.abc import Callable, Mapping
from typing import Any

Json = dict[str, Any]


class Terminals:
    def __init__(self, environ: Mapping[str, str]) -> None:
        self.open: dict[str, subprocess.Popen[bytes]] = {}
        self._environ = environ
        self._numbers = itertools.count(1)

    def answers(self) -> dict[str, Callable[[Json], Json]]:
        return {
            "terminal/create": self._create,
            "terminal/wait_for_exit": self._wait,
            "terminal/kill": self._kill,
            "terminal/release": self._release,
        }

    def close(self) -> None:
        for name in list(self.open):
            self._release({"terminalId": name})

    def _create(self, params: Json) -> Json:
        name, nothing = f"terminal-{next(self._numbers)}", subprocess.DEVNULL
        argv = [params["command"], *params["args"]]
        streams = {"stdin": nothing, "stdout": nothing, "stderr": nothing}
        self.open[name] = subprocess.Popen(argv, cwd=params["cwd"], env=self._environ, **streams)
        return {"terminalId": name}

    def _wait(self, params: Json) -> Json:
        code = self.open[params["terminalId"]].wait()
        return {"exitCode": code} if code >= 0 else {"signal": "SIGKILL"}

    def _kill(self, params: Json) -> Json:
        self.open[params["terminalId"]].kill()
        return {}

    def _release(self, params: Json) -> Json:
        if process := self.open.pop(params["terminalId"], None):
            process.kill()
            process.wait()
        return {}
