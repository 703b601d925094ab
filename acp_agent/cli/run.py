"""`acp-agent run`: one prompt, with no editor."""

import asyncio
import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import closing, suppress

import anyio

from acp_agent.cli.exit_status import STOP_SIGNALS, Ending, Exit, ending_of, ending_of_error, paused_at
from acp_agent.cli.frontend import TerminalFrontend
from acp_agent.cli.keyboard import find_keyboard
from acp_agent.cli.output import JsonOutput, TextOutput
from acp_agent.cli.screen import Screen
from acp_agent.config.home import Home
from acp_agent.config.loading import Config, load_config
from acp_agent.config.settings import Settings
from acp_agent.embedding.agent import serving
from acp_agent.loop.messages import Json
from acp_agent.loop.outcomes import AwaitingApproval, Cancelled, Outcome, Success
from acp_agent.session.base import BadInput, Services, SessionSpec
from acp_agent.session.session import Session, make_providers
from acp_agent.session.state import Plan
from acp_agent.settings_schema import field_types
from acp_agent.store.database import UnknownSession
from acp_agent.store.sessions import SessionInfo
from acp_agent.store.store import Store
from acp_agent.workspace.roots import Roots
from acp_agent.workspace.text.charsets import decode

_MAX_STDIN = 64 * 1024 * 1024
_WAYS_TO_ALLOW = "`--mode accept-edits` (edits), `--mode full-access` (commands too) or `--allow RULE`"
_MENTION = re.compile(r"""(?<![^\s(])@(?:"([^"\n]+)"|'([^'\n]+)'|(\S+))""")
_LINES = re.compile(r"(.+?)(?:(?:#L?|:)(\d{1,9}(?:-L?\d{1,9})?))?", re.DOTALL)
_LOOKS_LIKE_A_FILE = re.compile(r"[.~]*/.+|.+/.*\.\w+|[\w-]+\.\w{1,4}")  # not a decorator, a user or an npm scope


def perform(arguments: Namespace) -> Exit:
    output = JsonOutput(arguments.cwd) if arguments.json else TextOutput(arguments.cwd)
    try:
        text, stdin_is_spent = _read_prompt(arguments)
        ending = anyio.run(_run, arguments, _checked_prompt(arguments, text), stdin_is_spent, output)
    except BrokenPipeError:
        raise
    except Exception as error:
        ending = ending_of_error(error)
    with suppress(OSError):  # the terminal or the pipe may be gone
        output.end(ending)
    return ending.code


def _read_prompt(arguments: Namespace) -> tuple[str, bool]:
    """Stdin is read only if nothing else says what to do: under a script it may be a pipe that never ends."""
    words = arguments.prompt
    if not (words or arguments.goal or arguments.approve or arguments.deny or os.isatty(0)):
        words = ["-"]
    if "-" not in words:
        return " ".join(words).strip(), False
    data = sys.stdin.buffer.read(_MAX_STDIN + 1) if sys.stdin else b""
    if len(data) > _MAX_STDIN:
        raise BadInput("The prompt on stdin is over 64 MB. Name the file in the prompt instead.")
    at = words.index("-")
    parts = (" ".join(words[:at]), decode_stdin(data), " ".join(words[at + 1 :]))
    return "\n\n".join(part for part in parts if part).strip(), True


def _checked_prompt(arguments: Namespace, text: str) -> str:
    """Empty only for a stored session, which may have paused."""
    decides = arguments.approve or arguments.deny
    if arguments.confirm and not arguments.as_plan:
        raise BadInput("--confirm goes with --plan.")
    if not text and not decides:
        text = arguments.goal or ""
    if not arguments.latest and arguments.resume is None:
        if decides:
            raise BadInput("Say which session paused, with --resume ID or --continue.")
        if not text.strip():
            raise BadInput('There is no prompt. Give one: acp-agent run "Fix the failing test"')
    return text


async def _run(arguments: Namespace, text: str, stdin_is_spent: bool, output: TextOutput | JsonOutput) -> Ending:
    answering, stops = anyio.CancelScope(), []

    def stop(code: Exit) -> None:
        stops.append(code)
        answering.cancel()

    home = Home(os.environ)
    keyboard = None if arguments.pause else find_keyboard(stdin_is_spent=stdin_is_spent)
    frontend = TerminalFrontend(output, keyboard, lambda: stop(Exit.OUTPUT_CLOSED))
    with closing(Store(home.sessions_file)) as store:
        session = _open_session(Services(home, store, dict(os.environ)), arguments)
        if sys.platform != "win32":  # there, asyncio itself turns Ctrl-C into a cancel
            for number in STOP_SIGNALS:
                asyncio.get_running_loop().add_signal_handler(number, stop, Exit(128 + number))
        with answering:
            async with serving(session, frontend):
                return await _answer(session, frontend, arguments, text)
    return Ending(stops[0], "Cancelled.")


async def _answer(session: Session, frontend: TerminalFrontend, arguments: Namespace, text: str) -> Ending:
    pending = session.awaiting()
    resumes_plan = isinstance(pending, Plan) and not text
    if not pending and (arguments.approve or arguments.deny):
        raise BadInput("Nothing awaits approval in this session.")
    if arguments.approve and text:
        raise BadInput("--approve takes no prompt. Send it in the next run.")
    if not pending and not text:
        raise BadInput("There is no prompt. Say what to do next.")
    if (arguments.as_plan or resumes_plan) and not session.settings.plan.enabled:
        raise BadInput("Planning is turned off. Set `enabled = true` under [plan].")
    for option in ("model", "mode", "thinking"):  # only now, since a plugin may bring the model's provider
        session.choose(option, getattr(arguments, option) or getattr(session, option))
    if arguments.goal:
        session.set_goal(arguments.goal)
    pauses = arguments.pause or (pending is not None and (arguments.deny or not text))
    frontend.begin(session, pending if arguments.approve else None, pauses=pauses)
    session.announce()
    files = mentioned_files(arguments.prompt, Roots(arguments.cwd), Screen(sys.stderr).line)

    if arguments.deny and isinstance(pending, AwaitingApproval):
        outcome = await session.reject(pending, end_run=bool(text))
        if text and outcome == Success("rejected"):
            outcome = await session.prompt([{"type": "text", "text": text}, *files])
    else:
        if arguments.deny:
            session.edit_plan()
            text = text or "/plan --cancel"
        elif (arguments.as_plan and text) or resumes_plan:
            text = f"/plan {'--confirm ' if arguments.confirm else ''}{text}"
        outcome = await session.prompt([{"type": "text", "text": text}, *files] if text else [])
    await session.wait_for_reviews()
    ending = _conclude(session, frontend, outcome or Cancelled())
    if ending.code == Exit.DONE and (arguments.goal or pending) and session.goal:
        return Ending(Exit.UNFINISHED, f"The goal was not found to be met: {session.goal}")
    return ending


def _conclude(session: Session, frontend: TerminalFrontend, outcome: Outcome) -> Ending:
    if outcome == Success("rejected") and not frontend.was_rejected and isinstance(session.awaiting(), Plan):
        is_read_only = session.mode == "read-only"
        return paused_at("the plan", session.id, "--approve --mode accept-edits" if is_read_only else "--approve")
    ending = ending_of(outcome, session.id)
    if frontend.unanswered and ending.code in (Exit.DONE, Exit.DENIED, Exit.UNFINISHED):
        denied = "".join(f"  {title}\n" for title in dict.fromkeys(frontend.unanswered))
        later = "" if frontend.pauses else " To decide later, pass `--pause`."  # a sub-agent's call cannot pause
        advice = f"To allow such calls, pass {_WAYS_TO_ALLOW}.{later}"
        return Ending(Exit.DENIED, f"Denied, with no terminal to ask on:\n{denied}{advice}")
    return ending


def _open_session(services: Services, arguments: Namespace) -> Session:
    config, added = _config(services, arguments), tuple(arguments.add_dir)
    if arguments.resume is None and not arguments.latest:
        return Session.create(services, SessionSpec(arguments.cwd, added), config)
    info = _stored(services, arguments)
    if info.model and not make_providers(config, services.home, services.environ).starting_model:
        config = _config(services, arguments, model=info.model)  # so that ACP_AGENT_BASE_URL still has a provider
    return Session.open(services, SessionSpec(arguments.cwd, added or info.additional_directories), config, info)


def _config(services: Services, arguments: Namespace, **more: str) -> Config:
    """A flag that is stored under the name of a setting sets it."""
    flags = {name: value for name in field_types(Settings) if (value := getattr(arguments, name, None)) is not None}
    flags["permissions"] = {"allow": list(arguments.allow)}
    flags["generate_titles"] = False  # the process is gone before a title could arrive
    config = load_config(services.home, arguments.cwd, services.environ, flags | more)
    for problem in config.problems:
        if " in the command line: " in problem:
            raise BadInput(problem.replace("Ignored", "Cannot use", 1))
    return config


def _stored(services: Services, arguments: Namespace) -> SessionInfo:
    if arguments.resume is not None:
        try:
            return services.store.get(arguments.resume)
        except UnknownSession:
            advice = "`acp-agent sessions` lists this folder's."
            raise BadInput(f"There is no session {arguments.resume!r}. {advice}") from None
    if sessions := services.store.list(arguments.cwd).sessions:
        # One that has only answered a command such as /status has no title and no goal, and is not the one meant.
        return next((info for info in sessions if info.title or info.state), sessions[0])
    raise BadInput(f"There is no session to continue in {arguments.cwd}.")


def decode_stdin(data: bytes) -> str:
    """In any encoding that `read` knows, such as the UTF-16 of Windows PowerShell."""
    if decoded := decode(data):
        return decoded.text
    advice = "Give it as UTF-8, or name the file as @PATH."
    raise BadInput(f"The prompt on stdin is binary data, or UTF-16 without a BOM. {advice}")


def mentioned_files(words: Sequence[str], roots: Roots, warn: Callable[[str], None]) -> list[Json]:
    """A link for each `@path` that exists. Stdin is not searched: piped text must not be able to attach a file."""
    uris = []
    for word in words:
        if word.startswith("@") and (whole := _uri(word[1:], roots)):  # one argument, perhaps with spaces
            uris.append(whole)
            continue
        for mention in _MENTION.finditer(word):
            written = mention[1] or mention[2] or mention[3]
            name = written.rstrip(".,;:!?)") or written[0]  # any of that punctuation may belong to the name
            candidates = (_uri(written[:end], roots) for end in range(len(written), len(name) - 1, -1))
            if uri := next(filter(None, candidates), None):
                uris.append(uri)
            elif _LOOKS_LIKE_A_FILE.fullmatch(name):
                warn(f"@{name} does not exist, so it was not attached.")
    return [{"type": "resource_link", "uri": uri, "name": uri.rpartition("/")[2]} for uri in dict.fromkeys(uris)]


def _uri(written: str, roots: Roots) -> str | None:
    split = _LINES.fullmatch(written)
    for name, lines in [(written, None), *([(split[1], split[2])] if split else [])]:
        with suppress(ValueError):
            if os.path.exists(path := roots.locate(name)):
                return path.as_uri() + (f"#L{lines}" if lines else "")
    return None
