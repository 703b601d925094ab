"""Finds plugins, without running any."""

import os
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from glob import glob
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from typing import Any, NamedTuple

from acp_agent.extensions.folders import ExtensionFolders, Unused

GROUP = "acp_agent.plugins"
MAX_PLUGINS = 50


class Source(NamedTuple):
    name: str
    load: Callable[[], Any]  # gives a module with a `setup`, or that function itself
    unload: Callable[[], None] = lambda: None


def find_plugins(folders: ExtensionFolders, disabled: Collection[str]) -> tuple[list[Source], list[str]]:
    """The project's, the user's and then the installed ones; the first to take a name keeps it."""
    problems = []
    own_folder = folders.config_dir / "plugins"
    of_project = [place.folder for place in folders.in_project(".acp-agent/plugins") if place.folder != own_folder]
    found = [source for folder in of_project for source in _in_folder(folder) if source.name not in disabled]
    if found and not folders.trusted:
        names = ", ".join(source.name for source in found[:MAX_PLUGINS])
        advice = "If it is, run `acp-agent trust` in it."
        problems.append(f"Ignored the project's plugins ({names}): it is not trusted. {advice}")
        found = []
    by_name: dict[str, Source] = {}
    for source in (*found, *_in_folder(own_folder), *_installed(folders)):
        if source.name not in disabled and by_name.setdefault(source.name, source) is not source:
            order = "A project's goes before yours, and yours before an installed one"
            problems.append(Unused(f"Only one of the plugins named {source.name} is used in {folders.cwd}. {order}."))
    if len(by_name) > MAX_PLUGINS:
        problems.append(f"There are {len(by_name)} plugins: only the first {MAX_PLUGINS} are used.")
    return list(by_name.values())[:MAX_PLUGINS], problems


def _in_folder(folder: Path) -> Iterator[Source]:
    for file in sorted([*glob("[!_]*.py", root_dir=folder), *glob("[!_]*/__init__.py", root_dir=folder)]):
        name, module = Path(file).parts[0].removesuffix(".py"), f"acp_agent_plugin_{os.urandom(6).hex()}"
        if os.path.isfile(folder / file):
            yield Source(name, partial(_run_file, folder / file, module), partial(_forget, module))


def _run_file(file: Path, name: str) -> Any:
    """A module of its own for each session, so that sessions share no state and a new one sees an edited file."""
    spec = spec_from_file_location(name, file)
    assert spec is not None
    sys.modules[name] = module = module_from_spec(spec)  # for dataclasses and relative imports
    # Not through the loader, whose cache litters the project and misses an edit made within the second.
    exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
    return module


def _forget(module: str) -> None:
    for name in list(sys.modules):
        if name.partition(".")[0] == module:
            del sys.modules[name]


def _installed(folders: ExtensionFolders) -> Iterator[Source]:
    """`importlib.metadata.entry_points` parses every distribution's files; this only looks for our group's name."""
    # `python -m` puts the working directory on the path, and lib64 may be a link to lib.
    untrusted = set() if folders.trusted else set(map(os.path.realpath, folders.project_folders))
    for folder in dict.fromkeys(map(os.path.realpath, sys.path)):
        for name in [] if folder in untrusted else sorted(glob("*-info", root_dir=folder)):
            with suppress(OSError), open(os.path.join(folder, name, "entry_points.txt"), "rb") as file:
                if GROUP.encode() in file.read():
                    from importlib.metadata import Distribution

                    points = Distribution.at(Path(folder, name)).entry_points.select(group=GROUP)
                    yield from (Source(point.name, point.load) for point in points)
