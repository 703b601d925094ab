"""Searches files, leaving out what is ignored, secret or hidden by the user's rules.

The work is done by a child process: ripgrep if it is installed, otherwise `fallback`. A search first lists the files
that match, which ripgrep does in parallel and in any order. It then sorts them, and fetches matching lines only
until the page is full. So pages are repeatable, at the speed of an unsorted search.

A file with unsaved text or in a legacy encoding is searched in a UTF-8 copy, so that a pattern means the same there.
The listing is unsure of such a file, so even a search for names alone fetches its first matching line.
"""

import os
import re
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple, TypeAlias

from anyio.abc import ByteReceiveStream

from acp_agent.git.repository import repository_root
from acp_agent.workspace.files.disk import FileError, as_file_error, open_regular
from acp_agent.workspace.files.reader import MAX_FILE_BYTES, in_thread
from acp_agent.workspace.process.children import Children
from acp_agent.workspace.process.environment import Environment
from acp_agent.workspace.process.programs import find_program
from acp_agent.workspace.roots import Roots, as_it_looks, file_uri_paths, real_path
from acp_agent.workspace.search import fallback
from acp_agent.workspace.search.ignores import Glob, UnreadableRules, expand_braces, first_entries, is_ignored, walk
from acp_agent.workspace.secrets import is_secret, leads_to_secret
from acp_agent.workspace.text.charsets import decode

MAX_LISTED_BYTES = 32 << 20
_FILES_AT_ONCE = 128  # their names must fit on a Windows command line
_RECORD = re.compile(rb"([^\0]+)\0(\d+)(?::(\d+):|-)([^\n]*)\n")
_PLAIN_NAME = re.compile(r"[\w.-]*\*?[\w.-]*", re.ASCII)
MAX_SUGGESTIONS = 3  # for a path that does not exist
MAX_CANDIDATES = 20_000
WALK_SECONDS = 0.5


class _BadPattern(FileError):
    pass


class Line(NamedTuple):
    path: Path
    unsaved: str | None = None  # the file's whole text, if the disk does not have it
    number: int = 0
    text: str = ""
    column: int | None = None  # where the match starts in `text`; None for a line of context


OnLine: TypeAlias = Callable[[Line], Awaitable[None]]


class SearchQuery(NamedTuple):
    pattern: str | None = None  # None matches every file
    ignore_case: bool = False
    context: int = 0
    multiline: bool = False
    files_only: bool = False  # each file gives one Line, without text
    glob: str | None = None  # None searches every file
    ripgrep: Path | None = None  # which runs it, or else the fallback does

    def ripgrep_command(self) -> list[str]:
        argv = [str(self.ripgrep), "--no-config", "--no-messages", "--null", "--color=never", "--path-separator=/"]
        if self.pattern is not None:
            argv += ["--crlf", "--ignore-case" if self.ignore_case else "--case-sensitive", "-e", self.pattern]
        return argv + ["--multiline"] * self.multiline + ["--max-count=1"] * self.files_only

    def lines_command(self, files: Iterable[str]) -> list[str]:
        """Prints, in the order of the files, `PATH`, a NUL, and `LINE:COLUMN:TEXT` or, for context, `LINE-TEXT`."""
        if self.ripgrep is None:
            return fallback.command(self._asdict(), files)
        options = ["--threads=1", "--text", "--with-filename", "--no-heading", "--line-number", "--column"]
        options += [f"--context={self.context}", "--no-context-separator", f"--max-columns={fallback.MAX_COLUMNS}"]
        return [*self.ripgrep_command(), *options, "--max-columns-preview", "--", *files]


@dataclass(eq=False)
class FileSearch:
    roots: Roots
    environment: Environment
    children: Children
    hidden: Callable[[Path], bool]  # is called on worker threads
    unsaved: Callable[[Callable[[Path], bool]], Awaitable[dict[Path, str]]] | None = None  # by real path, if wanted

    async def run(self, path: Path, query: SearchQuery, found: OnLine) -> None:
        """Give the results to `found` in order, which may end the search by raising. Its own errors are FileError."""
        unsaved = {} if query.pattern is None else await self._unsaved_in(path)
        with as_file_error("search", self.roots.display(path)):
            if ripgrep := await in_thread(find_program, "rg", await self.environment.get(), self.roots):
                with suppress(_BadPattern):  # retry in Python, which also has look-around and back-references
                    await self._run(path, query._replace(ripgrep=ripgrep), unsaved, found)
                    return
            await self._run(path, query, unsaved, found)

    def list_folder(self, folder: Path) -> tuple[list[str], int]:
        """The names, with a slash after each folder's, and how many are left out. Blocks."""
        if not self._check_path(folder):
            raise FileError(f"{self.roots.display(folder)} is a file. Use `read`.")
        kept = every = os.listdir(folder)
        with suppress(UnreadableRules):
            kept = [path.name for path in walk(real_path(folder), max_depth=1)]
        names = [name + "/" * os.path.isdir(folder / name) for name in self._visible(folder, kept, ())]
        return sorted(names, key=lambda name: name[-1] != "/"), len(every) - len(names)

    async def _run(self, path: Path, query: SearchQuery, unsaved: dict[str, str], found: OnLine) -> None:
        async def confirm(line: Line) -> None:
            confirmed.add(line.path)

        folder, names, unsure = await self._listing(path, query, set(unsaved))
        confirmed = set[Path]()
        while batch := await in_thread(lambda: list(islice(names, _FILES_AT_ONCE))):
            if to_read := [name for name in batch if name in unsure or not query.files_only]:
                with TemporaryDirectory(dir=self.children.folder(), ignore_cleanup_errors=True) as copies:
                    files = await in_thread(_as_utf8, folder, to_read, unsaved, Path(copies))
                    async with self._output_of(query.lines_command(files), folder) as output:
                        await _read_lines(output, files, confirm if query.files_only else found)
            for name in batch if query.files_only else ():
                if name not in unsure or folder / name in confirmed:
                    await found(Line(folder / name))

    async def _unsaved_in(self, path: Path) -> dict[str, str]:
        """The unsaved texts at or under `path`, by the names that a search gives their files."""
        top = real_path(path)

        def is_wanted(real: Path) -> bool:
            is_reached = real == top or (top in real.parents and (not is_ignored(real) or is_ignored(top)))
            return is_reached and not self._skips(real)

        texts = await self.unsaved(is_wanted) if self.unsaved else {}
        return {path.name if real == top else real.relative_to(top).as_posix(): text for real, text in texts.items()}

    async def _listing(self, path: Path, query: SearchQuery, unsure: set[str]) -> tuple[Path, Iterator[str], set[str]]:
        """A folder, the sorted names in it that may match, and those that may not. Going through the names blocks."""
        is_folder = await in_thread(self._check_path, path)
        globs = await in_thread(_parse_globs, query.glob, path) if query.glob else []
        if not is_folder:
            is_wanted = not globs or any(Glob(each.last).matches(as_it_looks(path.name)) for each in globs)
            return path.parent, iter([path.name] * is_wanted), set() if query.pattern is None else {path.name}
        names = set(unsure)
        for argv in await in_thread(_listing_commands, query, real_path(path), globs):
            printed = bytearray()
            async with self._output_of(argv, path) as output:
                async for chunk in output:
                    printed += chunk
                    if len(printed) > MAX_LISTED_BYTES:
                        raise FileError("Too many files match. Give a narrower `path`.")
            listed = {entry.removeprefix("./") for entry in os.fsdecode(bytes(printed)).split("\0")[:-1]}
            names |= listed
        return path, self._visible(path, names, globs), unsure if (query.pattern or "").isascii() else unsure | listed

    def _check_path(self, path: Path) -> bool:
        """Raise if the path cannot be searched. Returns whether it is a folder."""
        name = self.roots.display(path)
        with as_file_error("search", name):
            if path.is_dir():
                os.scandir(path).close()
                return True
            if not path.exists():
                raise FileError(does_not_exist(self.roots, path, self._skips))
            if self._skips(path) or self._skips(real_path(path)):
                raise FileError(f"Searches skip {name}: it may contain secrets, or the user's rules hide it.")
            with open_regular(path) as file:
                if not fallback.encoding_of(file):
                    raise FileError(f"{name} is a binary file.")
        return False

    def _skips(self, path: Path) -> bool:
        return is_secret(path) or self.hidden(path)

    def _visible(self, folder: Path, names: Iterable[str], globs: Sequence[Glob]) -> Iterator[str]:
        bases = {folder, real_path(folder)}  # a folder reached through a link has two names, and either may be hidden
        for name in sorted(names):
            is_wanted = not globs or any(glob.matches(as_it_looks(name)) for glob in globs)
            if is_wanted and not any(self._skips(base / name) for base in bases):
                yield name

    @asynccontextmanager
    async def _output_of(self, argv: list[str], folder: Path) -> AsyncIterator[ByteReceiveStream]:
        try:
            environ = await self.environment.get()
            process = await self.children.spawn(argv, cwd=folder, env=environ, stderr=subprocess.PIPE)
        except (OSError, ValueError) as error:
            raise FileError(f"The search could not be started: {error}") from error
        try:
            assert process.stdout and process.stderr
            yield process.stdout
            stderr = b"".join([chunk async for chunk in process.stderr]).decode(errors="replace").strip()
            code = await process.wait()
        finally:
            await self.children.stop(process, spare_leftovers=True)  # it has none, and looking for them is slow
        if code and fallback.BAD_PATTERN in stderr:
            reason = stderr.partition(fallback.BAD_PATTERN)[2].strip(": \n")
            advice = "Set `literal`, or put a backslash before ( [ { * + ?"
            raise _BadPattern(f"Not a valid regular expression: {reason}. {advice}")
        # 1 means no match. 2 with an empty stderr means that some file was unreadable, and the other results are valid.
        if code and (stderr or code not in (1, 2)):
            raise FileError(f"The search failed: {stderr[-500:] or f'exit code {code}'}")


def _listing_commands(query: SearchQuery, real: Path, globs: Sequence[Glob]) -> list[list[str]]:
    """Each prints `./PATH` and a NUL for files that match, and may leave out those that no glob matches.

    For a pattern that is not ASCII, the last one prints every file in a legacy encoding.
    """
    if query.ripgrep is None:
        return [fallback.command(query._asdict())]
    options = ["--files" if query.pattern is None else "--files-with-matches"]
    options += ["--hidden", "--glob=!.git", "--no-ignore-dot", "--no-ignore-messages"]
    if repository_root(real, git_only=True) is None:
        options.append("--no-require-git")
    if is_ignored(real):
        options += ["--no-ignore-parent", "--no-ignore-global"]
    if globs and all(_PLAIN_NAME.fullmatch(glob.last) for glob in globs):
        # As a file type, because `--glob` would override .gitignore.
        options += [*(f"--type-add=wanted:{glob.last}" for glob in globs), "--type=wanted"]
    commands = [query.ripgrep_command()]
    if query.pattern and not query.pattern.isascii():
        # A legacy file has a line that is not valid UTF-8, which `.` does not match.
        any_line = SearchQuery("^.*$", ripgrep=query.ripgrep)
        commands.append([*any_line.ripgrep_command(), "--no-crlf", "--invert-match"])
    return [[*command, *options, "./"] for command in commands]


def _as_utf8(folder: Path, names: list[str], unsaved: dict[str, str], copies: Path) -> dict[str, Line]:
    """What the lines of each file share, by the path at which it is to be searched."""
    files = {}
    for number, name in enumerate(names):
        source, line = f"./{name}", Line(folder / name, unsaved.get(name))
        if (text := unsaved[name] if name in unsaved else _legacy_text(line.path)) is not None:
            source = (copies / str(number)).as_posix()
            Path(source).write_bytes(text.encode(errors="replace"))
        files[source] = line
    return files


def _legacy_text(path: Path) -> str | None:
    with suppress(OSError), open_regular(path) as file:
        try:
            if os.fstat(file.fileno()).st_size <= MAX_FILE_BYTES:
                file.read().decode()
        except UnicodeDecodeError as error:
            return decoded.text if (decoded := decode(error.object)) else None
    return None


async def _read_lines(output: ByteReceiveStream, files: dict[str, Line], found: OnLine) -> None:
    pending = b""
    async for chunk in output:
        pending, position = pending + chunk, 0
        while record := _RECORD.match(pending, position):
            (source, number, column, text), position = record.groups(), record.end()
            start = len(text[: int(column) - 1].decode(errors="replace")) if column else None
            line = text.decode(errors="replace").removesuffix("\r")
            await found(files[os.fsdecode(source)]._replace(number=int(number), text=line, column=start))
        pending = pending[position:]


def _parse_globs(glob: str, folder: Path) -> list[Glob]:
    if glob.startswith("!") or ".." in glob.split("/"):
        raise FileError("A glob cannot start with `!` or contain `..`. Give the folder as `path`.")
    glob = file_uri_paths(glob)[0] if glob.startswith("file:/") else glob
    glob = re.sub(rf"^(\.|{re.escape(folder.as_posix())})/", "/", glob)
    try:
        return [Glob(each) for each in expand_braces(as_it_looks(glob))]
    except ValueError as error:
        raise FileError(str(error)) from error


def does_not_exist(roots: Roots, path: Path, hidden: Callable[[Path], bool]) -> str:
    """The message for a missing path. Blocks. It names only what a search of the project could find, unasked."""
    from rapidfuzz.fuzz import ratio  # slow to import

    message = f"{roots.display(path)} does not exist."
    if not roots.contains(path):
        return message
    candidates = list(first_entries(roots.cwd, MAX_CANDIDATES, WALK_SECONDS))
    with suppress(OSError, ValueError):  # the siblings count in an ignored folder too
        candidates += islice(path.parent.iterdir(), MAX_CANDIDATES)
    name, stem, ranked = _key(path.name), _key(path.stem), []
    for each in candidates:
        key = _key(each.name)
        if ratio(key, name) >= 80 or stem in (key, key.rpartition(".")[0]):
            ranked.append((key != name, -ratio(roots.relative(path), roots.relative(each)), each))
    nearest = (each for *_, each in sorted(ranked) if os.path.exists(each) and roots.contains(each))
    visible = (each for each in nearest if not leads_to_secret(each) and not hidden(each))
    similar = list(dict.fromkeys(map(roots.display, islice(visible, 2 * MAX_SUGGESTIONS))))  # a sibling comes twice
    return f"{message} Similar: {', '.join(similar[:MAX_SUGGESTIONS])}" if similar else message


def _key(name: str) -> str:
    return as_it_looks(name).casefold().replace("-", "_")
