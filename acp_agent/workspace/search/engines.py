"""The command lines of the two programs that can search: ripgrep, and our stand-in for it."""

import json
import re
import sys
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from acp_agent.workspace.search.globs import Glob
from acp_agent.workspace.search.ignores import Ignores
from acp_agent.workspace.search.python_search import MAX_COLUMNS

_PLAIN_NAME = re.compile(r"[\w.-]*\*?[\w.-]*")
_RUN_FALLBACK = (
    "import sys; sys.path.append(sys.argv.pop(1)); from acp_agent.workspace.search.python_search import main; main()"
)


@dataclass(frozen=True, slots=True)
class SearchQuery:
    pattern: str | None = None  # None matches every file
    ignore_case: bool = False
    context: int = 0


@dataclass(frozen=True, slots=True)
class Ripgrep:
    program: str

    def list_files(self, query: SearchQuery, ignores: Ignores, globs: Sequence[Glob]) -> list[str]:
        """Prints `./PATH` and a NUL for each file. It may leave out those that no glob matches."""
        argv = [*self._common(query), "--files" if query.pattern is None else "--files-with-matches"]
        argv += ["--hidden", "--glob=!.git", "--no-ignore-dot", "--no-ignore-global", "--no-ignore-messages"]
        if not ignores.in_repository:
            argv.append("--no-require-git")
        if not ignores.inherits:
            argv.append("--no-ignore-parent")
        if globs and all(glob.last and _PLAIN_NAME.fullmatch(glob.last) for glob in globs):
            # As a file type, because `--glob` would override .gitignore.
            argv += [*(f"--type-add=wanted:{glob.last}" for glob in globs), "--type=wanted"]
        return [*argv, "./"]

    def list_lines(self, query: SearchQuery, files: Sequence[str]) -> list[str]:
        """Prints, in the order of the files, `PATH`, a NUL, and `LINE:COLUMN:TEXT` or, for context, `LINE-TEXT`."""
        return [
            *self._common(query),
            *("--threads=1", "--text", "--with-filename", "--no-heading", "--line-number", "--column"),
            *(f"--context={query.context}", "--no-context-separator"),
            *(f"--max-columns={MAX_COLUMNS}", "--max-columns-preview", "--", *files),
        ]

    def _common(self, query: SearchQuery) -> list[str]:
        argv = [self.program, "--no-config", "--no-messages", "--null", "--color=never", "--path-separator=/"]
        if query.pattern is not None:
            argv += ["--crlf", "--ignore-case" if query.ignore_case else "--case-sensitive", "-e", query.pattern]
        return argv


class PythonSearch:
    def list_files(self, query: SearchQuery, ignores: Ignores, globs: Sequence[Glob]) -> list[str]:
        return self.list_lines(query, ())

    def list_lines(self, query: SearchQuery, files: Sequence[str]) -> list[str]:
        # -I, so that nothing is imported from the searched folder.
        package_home = str(Path(__file__).parents[3])
        return [sys.executable, "-I", "-c", _RUN_FALLBACK, package_home, json.dumps(asdict(query)), *files]


Engine = Ripgrep | PythonSearch
