"""Searches files on disk, leaving out what is ignored, secret or hidden by the user's rules.

The work is done by a child process: ripgrep if it is installed, otherwise `python_search`. A search first lists the
matching files, which ripgrep does in parallel and in any order. It then sorts them, and fetches matching lines only
until the page is full. So pages are repeatable, at the speed of an unsorted search.

ripgrep reads only Unicode, so files in a legacy encoding go to `python_search`, which decodes them as `read` does.
"""

import json
import os
import re
import subprocess
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import TypeVar

import anyio
from anyio.abc import Process

from acp_agent.workspace.files.disk import open_regular
from acp_agent.workspace.process.children import Children
from acp_agent.workspace.process.environment import Environment
from acp_agent.workspace.process.programs import find_program
from acp_agent.workspace.roots import Roots, as_it_looks, file_uri_paths, real_path
from acp_agent.workspace.search.globs import Glob, expand_braces
from acp_agent.workspace.search.ignores import Ignores
from acp_agent.workspace.search.python_search import (
    BAD_PATTERN,
    MAX_COLUMNS,
    MAX_DETECTED_BYTES,
    SNIFFED_BYTES,
    is_binary,
)
from acp_agent.workspace.search.similar import does_not_exist
from acp_agent.workspace.secrets import is_secret

MAX_LISTED_BYTES = 32 << 20
_FILES_AT_ONCE = 128  # their names must fit on a Windows command line
_RECORD = re.compile(rb"\./([^\0]+)\0(\d+)(?::(\d+):|-)([^\n]*)\n")
_PLAIN_NAME = re.compile(r"[\w.-]*\*?[\w.-]*", re.ASCII)
_RUN_FALLBACK = (
    "import sys; sys.path.append(sys.argv.pop(1)); from acp_agent.workspace.search.python_search import main; main()"
)

T = TypeVar("T")


class SearchError(Exception):
    """A search cannot be done. The message says what to do instead."""


class _BadPattern(SearchError):
    pass


@dataclass(frozen=True, slots=True)
class Line:
    path: Path
    number: int
    text: str
    column: int | None  # where the match starts in `text`; None for a line of context


@dataclass(frozen=True, slots=True)
class Listing:
    names: list[str]  # folder names end in a slash
    left_out: int


@dataclass(frozen=True, slots=True)
class SearchQuery:
    pattern: str | None = None  # None matches every file
    ignore_case: bool = False
    context: int = 0
    multiline: bool = False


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

    def list_legacy_files(self, ignores: Ignores, globs: Sequence[Glob]) -> list[str]:
        """Like `list_files`, for the files with a line that is not valid UTF-8, which `.` does not match."""
        *argv, folder = self.list_files(SearchQuery("^.*$"), ignores, globs)
        return [*argv, "--no-crlf", "--invert-match", folder]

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
        if query.multiline:
            argv.append("--multiline")
        return argv


class PythonSearch:
    def list_files(self, query: SearchQuery, ignores: Ignores, globs: Sequence[Glob]) -> list[str]:
        return self.filter_files(query, ())

    def filter_files(self, query: SearchQuery, files: Sequence[str]) -> list[str]:
        return self._command(asdict(query) | {"lines": False}, files)

    def list_lines(self, query: SearchQuery, files: Sequence[str]) -> list[str]:
        return self._command(asdict(query) | {"lines": True}, files)

    def _command(self, options: Mapping[str, object], files: Sequence[str]) -> list[str]:
        # -I, so that nothing is imported from the searched folder.
        package_home = str(Path(__file__).parents[3])
        return [sys.executable, "-I", "-c", _RUN_FALLBACK, package_home, json.dumps(options), *files]


Engine = Ripgrep | PythonSearch


class FileSearch:
    """`hidden` is called on worker threads."""

    def __init__(
        self, roots: Roots, environment: Environment, children: Children, hidden: Callable[[Path], bool] | None = None
    ) -> None:
        self.roots = roots
        self._environment = environment
        self._children = children
        self._hidden = hidden

    async def files(self, path: Path, query: SearchQuery, glob: str | None) -> AsyncGenerator[Path, None]:
        """The files at or under `path` that match, sorted."""
        folder, names, _ = await self._find(path, query, glob)
        while batch := await _next_batch(names):
            for name in batch:
                yield folder / name

    async def lines(self, path: Path, query: SearchQuery, glob: str | None) -> AsyncGenerator[Line, None]:
        folder, names, engine = await self._find(path, query, glob)
        while batch := await _next_batch(names):
            async with aclosing(self._read_lines(engine, query, folder, batch)) as lines:
                async for line in lines:
                    yield line

    async def list_folder(self, folder: Path) -> Listing:
        return await _in_thread(lambda: self._list_folder(folder))

    async def _find(self, path: Path, query: SearchQuery, glob: str | None) -> tuple[Path, Iterator[str], Engine]:
        environ = await self._environment.get()
        program, ignores = await _in_thread(lambda: (find_program("rg", environ, self.roots), self._check_path(path)))
        globs = _parse_globs(glob, path)

        async def find_with(engine: Engine) -> tuple[Path, Iterator[str], Engine]:
            if ignores is None:
                is_wanted = not globs or any(glob.matches_name(as_it_looks(path.name)) for glob in globs)
                is_found = is_wanted and await self._file_matches(engine, query, path)
                return path.parent, iter([path.name] if is_found else []), engine
            listed = await self._read_all(engine.list_files(query, ignores, globs), path)
            if isinstance(engine, Ripgrep) and query.pattern and not query.pattern.isascii():
                legacy = self._visible(
                    path, await self._read_all(engine.list_legacy_files(ignores, globs), path), globs
                )
                with suppress(_BadPattern):  # the pattern is valid only for ripgrep
                    while batch := [f"./{name}" for name in await _next_batch(legacy)]:
                        listed += await self._read_all(PythonSearch().filter_files(query, batch), path)
            return path, self._visible(path, listed, globs), engine

        if program:
            with suppress(_BadPattern):  # retry in Python, which also has look-around and back-references
                return await find_with(Ripgrep(str(program)))
        return await find_with(PythonSearch())

    def _check_path(self, path: Path) -> Ignores | None:
        """Raise if the path cannot be searched. Returns the ignore rules for a folder, and None for a file."""
        name = self.roots.display(path)
        try:
            if path.is_dir():
                os.scandir(path).close()
                return Ignores.at(real_path(path))
            if not path.exists():
                raise SearchError(does_not_exist(self.roots, path, self._skips))
            if self._skips(path) or self._skips(real_path(path)):
                raise SearchError(f"Searches skip {name}: it may contain secrets, or the user's rules hide it.")
            if not path.is_file():
                raise SearchError(f"{name} is neither a file nor a folder.")
            with path.open("rb") as file:
                if is_binary(file.read(SNIFFED_BYTES)):
                    raise SearchError(f"{name} is a binary file.")
        except OSError as error:
            raise SearchError(f"{name} cannot be read: {error.strerror}.") from error
        return None

    def _skips(self, path: Path) -> bool:
        return is_secret(path) or bool(self._hidden and self._hidden(path))

    def _skip_filter(self, folder: Path) -> Callable[[str], bool]:
        """A folder reached through a link has two names, and either may be the one that is hidden."""
        bases = {folder, real_path(folder)}
        return lambda name: any(self._skips(base / name) for base in bases)

    def _visible(self, folder: Path, listed: bytes, globs: Sequence[Glob]) -> Iterator[str]:
        skips = self._skip_filter(folder)
        for entry in sorted(set(os.fsdecode(listed).split("\0")[:-1])):
            name = entry.removeprefix("./")
            if (not globs or any(glob.matches(as_it_looks(name)) for glob in globs)) and not skips(name):
                yield name

    def _list_folder(self, folder: Path) -> Listing:
        if (ignores := self._check_path(folder)) is None:
            raise SearchError(f"{self.roots.display(folder)} is a file. Use `read`.")
        real, skips = real_path(folder), self._skip_filter(folder)
        with os.scandir(folder) as scan:
            entries = [(entry.name, os.path.isdir(entry)) for entry in scan]
        names = [
            name + "/" * is_folder
            for name, is_folder in sorted(entries, key=lambda entry: (not entry[1], entry[0]))
            if not ignores.covers((real / name).as_posix(), is_folder=is_folder) and not skips(name)
        ]
        return Listing(names, len(entries) - len(names))

    async def _file_matches(self, engine: Engine, query: SearchQuery, path: Path) -> bool:
        if query.pattern is None:
            return True
        async with aclosing(self._read_lines(engine, query, path.parent, [path.name])) as lines:
            return await anext(lines, None) is not None

    async def _read_all(self, argv: list[str], folder: Path) -> bytes:
        listed = bytearray()
        async with self._running(argv, folder) as process:
            assert process.stdout
            async for chunk in process.stdout:
                listed += chunk
                if len(listed) > MAX_LISTED_BYTES:
                    raise SearchError("Too many files match. Give a narrower `path`.")
            await _check_exit(process)
        return bytes(listed)

    async def _read_lines(
        self, engine: Engine, query: SearchQuery, folder: Path, names: list[str]
    ) -> AsyncGenerator[Line, None]:
        files = [f"./{name}" for name in names]
        if isinstance(engine, Ripgrep) and await _in_thread(lambda: any(_is_legacy(folder / name) for name in names)):
            with suppress(_BadPattern):  # the pattern is valid only for ripgrep
                async with aclosing(self._parse_lines(PythonSearch().list_lines(query, files), folder)) as lines:
                    async for line in lines:
                        yield line
                return
        async with aclosing(self._parse_lines(engine.list_lines(query, files), folder)) as lines:
            async for line in lines:
                yield line

    async def _parse_lines(self, argv: list[str], folder: Path) -> AsyncGenerator[Line, None]:
        pending = b""
        async with self._running(argv, folder) as process:
            assert process.stdout
            async for chunk in process.stdout:
                pending, position = pending + chunk, 0
                while record := _RECORD.match(pending, position):
                    position = record.end()
                    yield _parse_line(folder, record)
                pending = pending[position:]
            await _check_exit(process)

    @asynccontextmanager
    async def _running(self, argv: list[str], folder: Path) -> AsyncIterator[Process]:
        try:
            environ = await self._environment.get()
            process = await self._children.spawn(argv, cwd=folder, env=environ, stderr=subprocess.PIPE)
        except (OSError, ValueError) as error:
            raise SearchError(f"The search could not be started: {error}") from error
        try:
            yield process
        finally:
            await self._children.stop(process)


async def _in_thread(function: Callable[[], T]) -> T:
    return await anyio.to_thread.run_sync(function, abandon_on_cancel=True)


async def _next_batch(names: Iterator[str]) -> list[str]:
    return await _in_thread(lambda: list(islice(names, _FILES_AT_ONCE)))


def _is_legacy(path: Path) -> bool:
    with suppress(OSError), open_regular(path) as file:
        try:
            if os.fstat(file.fileno()).st_size <= MAX_DETECTED_BYTES:
                file.read().decode()
        except UnicodeDecodeError:
            return True
    return False


def _parse_globs(glob: str | None, folder: Path) -> list[Glob]:
    if not glob:
        return []
    if glob.startswith("!") or ".." in glob.split("/"):
        raise SearchError("A glob cannot start with `!` or contain `..`. Give the folder as `path`.")
    glob = file_uri_paths(glob)[0] if glob.startswith("file:/") else glob
    glob = re.sub(rf"^(\.|{re.escape(folder.as_posix())})/", "/", glob)
    try:
        return [
            Glob(each + "**" * each.endswith("/"), literal_brackets=True) for each in expand_braces(as_it_looks(glob))
        ]
    except ValueError as error:
        raise SearchError(str(error)) from error


def _parse_line(folder: Path, record: re.Match[bytes]) -> Line:
    name, number, column, text = record.groups()
    start = len(text[: int(column) - 1].decode(errors="replace")) if column else None
    return Line(folder / os.fsdecode(name), int(number), text.decode(errors="replace").removesuffix("\r"), start)


async def _check_exit(process: Process) -> None:
    assert process.stderr
    stderr = b"".join([chunk async for chunk in process.stderr]).decode(errors="replace").strip()
    code = await process.wait()
    # 1 means no match. 2 with an empty stderr means that some file was unreadable, and the other results are valid.
    if code == 0 or (code in (1, 2) and not stderr):
        return
    if BAD_PATTERN in stderr:
        reason = stderr.partition(BAD_PATTERN)[2].strip(": \n")
        raise _BadPattern(
            f"Not a valid regular expression: {reason}. Set `literal`, or put a backslash before ( [ {{ * + ?"
        )
    raise SearchError(f"The search failed: {stderr[-500:] or f'exit code {code}'}")
