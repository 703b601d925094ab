"""Finds the programs that the agent runs unasked, such as bash, git, rg and MCP servers.

Windows and `shutil.which` look in the working directory first, and that may be an untrusted project.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from acp_agent.git.repository import project_root
from acp_agent.workspace.roots import WINDOWS, Roots, real_path

_BATCH = (".cmd", ".bat")
_BATCH_LINE = "ACP_AGENT_BATCH_LINE"


def executables(command: str, folders: Sequence[str], cwd: Path) -> Iterator[Path]:
    """The files that a path or a bare name may mean, in order. A relative one of the folders does not count."""
    is_complete = not WINDOWS or command.lower().endswith((".exe", ".com", *_BATCH))
    for folder in [str(cwd)] if os.path.dirname(command) else filter(os.path.isabs, folders):
        for suffix in ("",) if is_complete else (".exe", *_BATCH):
            if os.path.isfile(file := os.path.join(folder, command + suffix)) and os.access(file, os.X_OK):
                yield Path(file)


def which(command: str, environ: Mapping[str, str], cwd: Path) -> Path | None:
    return next(executables(command, os.get_exec_path(_normalized(environ)), cwd), None)


def startable(argv: Sequence[str], environ: Mapping[str, str], cwd: Path) -> tuple[list[str], dict[str, str]]:
    """The arguments and variables with which Windows, too, runs the program on PATH as it is told. Raises OSError."""
    if not WINDOWS:
        return list(argv), dict(environ)
    if (program := which(argv[0], environ, cwd)) is None:
        raise FileNotFoundError(f"`{argv[0]}` was not found")
    # This keeps cmd.exe out of the working directory, as when npx.cmd calls `node`.
    argv, environ = [str(program), *argv[1:]], _normalized(environ) | {"NODEFAULTCURRENTDIRECTORYINEXEPATH": "1"}
    if program.suffix.lower() not in _BATCH:
        return argv, environ
    # cmd.exe expands a variable only once, so a `%` in its value stays.
    line = " ".join(map(_batch_word, argv))
    return [str(_system(environ, "cmd.exe")), "/d", "/v:off", "/c", f"%{_BATCH_LINE}%"], environ | {_BATCH_LINE: line}


def _batch_word(word: str) -> str:
    if re.search(r"[\r\n]", word):
        raise OSError("a batch file cannot be given an argument with a line break")
    if re.fullmatch(r"[\w@:./\\+-]+", word):
        return word
    return '"' + re.sub(r'(\\+)(?="|$)', r"\1\1", word).replace('"', '""') + '"'


def _normalized(environ: Mapping[str, str]) -> dict[str, str]:
    """On Windows, a server's own `Path` replaces `PATH`."""
    return {name.upper() if WINDOWS else name: value for name, value in environ.items()}


def _system(environ: Mapping[str, str], name: str) -> Path:
    return Path(environ.get("SYSTEMROOT", "C:/Windows"), "System32", name)


def find_program(name: str, environ: Mapping[str, str], roots: Roots) -> Path | None:
    """Search PATH and then the system's folders, but never the project.

    A trusted project is skipped too, since a sandboxed command may have written the program.
    """
    system = [] if WINDOWS else os.defpath.split(os.pathsep)
    folders = [*environ.get("PATH", "").split(os.pathsep), *system]
    found = executables(f"{name}.exe" if WINDOWS else name, folders, roots.cwd)
    return next((each for each in found if str(each.parent) in system or not is_in_project(each, roots)), None)


def is_in_project(path: Path, roots: Roots) -> bool:
    """Also counts the rest of a root's repository."""
    return is_reached_from([real_path(project_root(root)) for root in roots.all], path)


def is_reached_from(real_folders: Collection[Path], path: Path) -> bool:
    """Whether the path is in one of the folders, or behind a link there, which could be pointed anywhere."""
    real = real_path(path)
    places = [real] if real == path else [real, *map(real_path, path.parents)]
    return any(place.is_relative_to(folder) for place in places for folder in real_folders)


def without_project_on_path(environ: Mapping[str, str], roots: Roots) -> dict[str, str]:
    """For a process that runs `python` or `node` from PATH, which must not lead into an untrusted project."""
    folders = filter(os.path.isabs, os.get_exec_path(environ))
    outside = (folder for folder in folders if not is_in_project(Path(folder), roots))
    return {**environ, "PATH": os.pathsep.join(outside) or os.defpath}


def find_shell(environ: Mapping[str, str], roots: Roots) -> Path:
    """Prefer bash to the user's own shell, because models write bash and the permission policy parses it."""
    if not WINDOWS:
        return find_program("bash", environ, roots) or Path("/bin/sh")
    # The `bash` on a Windows PATH is usually WSL's, which sees other paths. Git brings one that sees ours.
    git = find_program("git", environ, roots)
    homes = [*(git.parents[:3] if git else ()), Path(environ.get("PROGRAMFILES", "C:/Program Files"), "Git")]
    bash = next(filter(Path.is_file, (home / "bin/bash.exe" for home in homes)), None)
    return bash or find_program("pwsh", environ, roots) or _system(environ, "WindowsPowerShell/v1.0/powershell.exe")


def is_powershell(shell: Path) -> bool:
    return shell.stem.lower() in ("pwsh", "powershell")
