"""A task is one TOML file: a `prompt`, the starting `files`, a hidden `check`, and a reference `solution`."""

import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

CHECK_SECONDS = 30

_FOLDER = Path(__file__).with_name("tasks")
_REACHED_THE_END = "The check reached its end."  # code that exits on import has not passed
_PRELUDE = """\
import sys
from unittest import TestCase
raises = TestCase().assertRaises
"""


@dataclass(frozen=True)
class Task:
    name: str
    prompt: str
    files: dict[str, str]
    check: str  # Python, run in the project
    solution: dict[str, str]  # the files that it changes

    def failure_in(self, project: Path) -> str | None:
        """Why the project fails the check, or None if it passes."""
        for cache in list(project.rglob("__pycache__")):  # an edit within the same second can leave it stale
            shutil.rmtree(cache, ignore_errors=True)
        program = f"{_PRELUDE}{self.check}\nprint('\\n{_REACHED_THE_END}')"
        with tempfile.TemporaryDirectory() as scratch, Path(scratch, "output").open("w+", errors="replace") as output:
            argv = [sys.executable, "-c", program]
            environ = {"PATH": os.defpath, "HOME": scratch, "TMPDIR": scratch, "PYTHONDONTWRITEBYTECODE": "1"}
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            try:
                subprocess.run(argv, cwd=project, env=environ, timeout=CHECK_SECONDS, check=False, **streams)
            except subprocess.TimeoutExpired:
                return f"the check took over {CHECK_SECONDS} s"
            except OSError as error:
                return f"the check could not start: {error}"
            output.seek(0)
            lines = output.read().splitlines() or ["the check was cut short"]
        return None if _REACHED_THE_END in lines else lines[-1]


def all_tasks() -> list[Task]:
    return [Task(path.stem, **tomllib.loads(path.read_text("utf-8"))) for path in sorted(_FOLDER.glob("*.toml"))]


def write_files(project: Path, files: Mapping[str, str]) -> None:
    for name, text in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_bytes(text.encode())
