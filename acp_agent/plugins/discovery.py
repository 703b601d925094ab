"""Finds plugins, without running any."""

import os
import sys
from collections.abc import Callable, Collection, Iterator
from functools import partial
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
        problems.append(
            f"Ignored the project's plugins ({names}): it is not trusted. If it is, run `acp-agent trust` in it."
        )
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
    for name in _names_in(folder):
        file = folder / name if name.endswith(".py") else folder / name / "__init__.py"
        if not name.startswith((".", "_")) and os.path.isfile(file):
            module = f"acp_agent_plugin_{os.urandom(6).hex()}"
            yield Source(name.removesuffix(".py"), partial(_run_file, file, module), partial(_forget, module))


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
    seen = set()
    for entry in list(sys.path):
        folder = Path(os.path.abspath(entry))
        if folder in folders.project_folders and not folders.trusted:  # `python -m` puts the cwd on the path
            continue
        if (real := os.path.realpath(folder)) in seen:  # as where lib64 is a link to lib
            continue
        seen.add(real)
        for name in _names_in(folder):
            if name.endswith((".dist-info", ".egg-info")) and _names_group(os.path.join(folder, name)):
                from importlib.metadata import Distribution

                points = Distribution.at(folder / name).entry_points.select(group=GROUP)
                yield from (Source(point.name, point.load) for point in points)


def _names_group(distribution: str) -> bool:
    try:
        with open(os.path.join(distribution, "entry_points.txt"), "rb") as file:
            return GROUP.encode() in file.read()
    except OSError:
        return False


def _names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []
