"""Runs one command, and turns its failure into a message and an exit code.

The short commands are here. Each of the others has a module of its name, which is loaded only to run it.
"""

import gc
import json
import logging
import os
import sys
import sysconfig
from argparse import Namespace
from contextlib import closing, suppress
from importlib import import_module
from io import TextIOWrapper
from pathlib import Path
from typing import NoReturn

from acp_agent.cli.arguments import SNIPPETS
from acp_agent.cli.exit_status import Exit, ending_of_error
from acp_agent.cli.screen import Screen
from acp_agent.config.home import Home, SetupError
from acp_agent.config.logs import start_logging
from acp_agent.store.sessions import SessionInfo
from acp_agent.store.store import Store
from acp_agent.workspace.process.programs import executables
from acp_agent.workspace.roots import WINDOWS

_COMMAND = "acp-agent"


def perform_and_exit(arguments: Namespace) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, TextIOWrapper):
            # Windows would give a pipe or a file its old code page.
            stream.reconfigure(encoding="utf-8" if WINDOWS else None, errors="backslashreplace")
    try:
        if arguments.command in ("run", "setup", "doctor", "mcp"):
            start_logging(Home(os.environ), os.environ)
        short = {"sessions": _list_sessions, "trust": _set_trust, "config": _print_snippet}
        perform = short.get(arguments.command) or import_module(f"acp_agent.cli.{arguments.command}").perform
        gc.freeze()
        gc.enable()  # `main` turned it off
        code = perform(arguments)
    except KeyboardInterrupt:
        print(file=sys.stderr, flush=True)
        code = Exit.INTERRUPTED
    except BrokenPipeError:
        code = Exit.OUTPUT_CLOSED
    except Exception as error:
        code, message = ending_of_error(error)
        with suppress(OSError):
            Screen(sys.stderr).line(message, "red")
    logging.shutdown()
    os._exit(code)  # a thread may be blocked on the keyboard or inside an import


def _list_sessions(arguments: Namespace) -> Exit:
    file = Home(os.environ).sessions_file
    found: list[SessionInfo] = []
    if file.exists():
        with closing(Store(file)) as store:
            found, cursor = store.list(arguments.folder)
            while cursor:
                more, cursor = store.list(arguments.folder, cursor)
                found += more
    screen = Screen(sys.stdout)
    for info in found:
        screen.line(f"{info.id}  {info.updated_at.astimezone():%Y-%m-%d %H:%M}  {info.title or 'Untitled'}")
    how = "Go on with one in your editor, or in its folder with `acp-agent run --resume ID PROMPT`."
    Screen(sys.stderr).line(how if found else f"There are no sessions in {arguments.folder}.")
    return Exit.DONE


def _set_trust(arguments: Namespace) -> Exit:
    root = Home(os.environ).set_trust(arguments.folder, not arguments.revoke)
    screen = Screen(sys.stdout)
    if arguments.revoke:
        screen.line(f"{root} is not trusted. Sessions that are open keep what they have loaded.")
    else:
        screen.line(f"{root} is trusted.")
        screen.line("In new sessions, its settings may widen permissions, redirect a provider and start programs.")
    return Exit.DONE


def _print_snippet(arguments: Namespace) -> Exit:
    """An editor's settings, with the path of this install."""
    name, advice = SNIPPETS[arguments.editor]
    folder = Path(__file__).parents[1] / "editor_configs"  # in a wheel
    if not folder.is_dir():
        folder = Path(__file__).parents[2] / "editor-configs"  # in a clone
    snippet = (folder / name).read_text(encoding="utf-8")
    quoted = json.dumps(_own_path(), ensure_ascii=False)  # a string in Lua and in Emacs Lisp too
    sys.stdout.buffer.write(snippet.replace(f'"{_COMMAND}"', quoted).encode(errors="surrogateescape"))
    sys.stdout.flush()
    Screen(sys.stderr).line(advice, "cyan")
    return Exit.DONE


def _own_path() -> str:
    """Links are kept: an installer's link outlives the version that it points to."""
    started_as = Path(os.path.abspath(sys.argv[0]))
    folders = [str(started_as.parent)] if started_as.stem == _COMMAND else []
    folders.append(sysconfig.get_path("scripts"))
    if found := next(executables(_COMMAND, folders, started_as.parent), None):
        return str(found)
    raise SetupError(f"This Python has no {_COMMAND} command in {folders[-1]}. Run the installed command instead.")
