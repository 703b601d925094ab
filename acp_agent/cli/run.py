"""`acp-agent run`: one prompt, with no editor."""

import logging
import os
import sys
from argparse import Namespace
from contextlib import closing, suppress

import anyio

from acp_agent.cli.endings import EXPECTED_ERRORS, Ending, ending_of, ending_of_error
from acp_agent.cli.exits import Exit
from acp_agent.cli.frontend import TerminalFrontend
from acp_agent.cli.json_lines import JsonLines
from acp_agent.cli.keyboard import find_keyboard
from acp_agent.cli.narrator import Narrator
from acp_agent.cli.opening import open_session, reject_paused
from acp_agent.cli.stopping import Stopper
from acp_agent.loop.outcomes import AwaitingApproval, Cancelled, Failed, Success
from acp_agent.session.commands.housekeeping import set_goal
from acp_agent.session.home import Home
from acp_agent.session.logs import start_logging
from acp_agent.session.session import BadInput, Host, Session
from acp_agent.store.store import Store

log = logging.getLogger(__name__)

_LARGEST_STDIN = 64 * 1024 * 1024
_HOW_TO_ALLOW = (
    "To allow such calls, pass `--mode accept-edits` (edits), `--mode full-access` (commands too) or `--allow RULE`. "
    "To decide later, pass `--pause`."
)


def perform(arguments: Namespace) -> Exit:
    teller = JsonLines(arguments.cwd) if arguments.json else Narrator(arguments.cwd)
    home, environ = Home(os.environ), dict(os.environ)
    start_logging(home, environ)
    try:
        text, stdin_is_spent = _read_prompt(arguments)
        with closing(Store(home.sessions_file)) as store:
            ending = anyio.run(_run, Host(home, store, environ), arguments, text, stdin_is_spent, teller)
    except BrokenPipeError:
        raise
    except Exception as error:
        _log_failure(error)
        ending = ending_of_error(error)
    with suppress(OSError):  # the terminal or the pipe may be gone
        teller.end(ending)
    return ending.code


def _read_prompt(arguments: Namespace) -> tuple[str, bool]:
    """Stdin is read only if nothing else says what to do: under a script it may be a pipe that never ends."""
    words = arguments.prompt
    if not (words or arguments.goal or arguments.approve or arguments.deny or os.isatty(0)):
        words = ["-"]
    if "-" not in words:
        return " ".join(words).strip(), False
    data = sys.stdin.buffer.read(_LARGEST_STDIN + 1) if sys.stdin else b""
    if len(data) > _LARGEST_STDIN:
        raise BadInput("The prompt on stdin is over 64 MB. Name the file in the prompt instead.")
    at = words.index("-")
    parts = (" ".join(words[:at]), data.decode("utf-8-sig", "replace"), " ".join(words[at + 1 :]))
    return "\n\n".join(part for part in parts if part).strip(), True


async def _run(
    host: Host, arguments: Namespace, text: str, stdin_is_spent: bool, teller: Narrator | JsonLines
) -> Ending:
    is_stored = arguments.latest or arguments.resume is not None
    if (arguments.approve or arguments.deny) and not is_stored:
        raise BadInput("Say which session paused, with --resume ID or --continue.")
    text = text or ("" if arguments.approve or arguments.deny else arguments.goal or "")
    if not text and not is_stored:
        raise BadInput('There is no prompt. Give one: acp-agent run "Fix the failing test"')
    session, stopper = open_session(host, arguments), Stopper()
    paused = host.store.awaiting(session.id)
    _check_decision(arguments, text, paused)
    frontend = TerminalFrontend(
        teller,
        arguments.cwd,
        None if arguments.pause else find_keyboard(stdin_is_spent=stdin_is_spent),
        pauses=arguments.pause or paused is not None,
        approved=paused if arguments.approve else None,
        on_output_closed=lambda: stopper.stop(Exit.OUTPUT_CLOSED),
    )
    teller.begin(session)
    if paused and arguments.deny:
        reject_paused(session, paused)
        if not text and not session.settings.permissions.continue_after_rejection:
            return ending_of(Success("rejected"), session.id)
    async with stopper.watching_signals(), anyio.create_task_group() as tasks:
        tasks.start_soon(session.serve, lambda: frontend)
        try:
            with stopper.scope:
                return await _answer(session, frontend, arguments, text)
        except Exception as error:
            _log_failure(error)
            return ending_of_error(error)
        finally:
            with anyio.CancelScope(shield=True):
                await session.close()
    return Ending(stopper.code, "Cancelled.")


def _check_decision(arguments: Namespace, text: str, paused: AwaitingApproval | None) -> None:
    if not paused and (arguments.approve or arguments.deny):
        raise BadInput("No call awaits approval in this session.")
    if arguments.approve and text:
        raise BadInput("--approve takes no prompt. Send it in the next run.")
    if not text and (arguments.plan or not paused):
        raise BadInput("There is no prompt. Say what to do next.")


async def _answer(session: Session, frontend: TerminalFrontend, arguments: Namespace, text: str) -> Ending:
    runtime = await session.runtime()
    runtime.announce()
    if arguments.goal and not set_goal(runtime, arguments.goal):
        raise BadInput("A goal needs a judge. Pass --critic-model PROVIDER/MODEL, or set `critic_model`.")
    text = f"/plan {text}" if arguments.plan else text
    outcome = await session.prompt([{"type": "text", "text": text}] if text else []) or Cancelled()
    await runtime.wait_for_reviews()
    if isinstance(outcome, Failed):
        _log_failure(outcome.error)
    ending = ending_of(outcome, session.id)
    if frontend.denied and ending.code in (Exit.DONE, Exit.DENIED, Exit.UNFINISHED):
        denied = "".join(f"  {title}\n" for title in dict.fromkeys(frontend.denied))
        return Ending(Exit.DENIED, f"Denied, for want of a terminal to ask on:\n{denied}{_HOW_TO_ALLOW}")
    if ending.code == Exit.DONE and arguments.goal and runtime.thread.recall("goal"):
        return Ending(Exit.UNFINISHED, "The goal was not found to be met.")
    return ending


def _log_failure(error: Exception) -> None:
    if not isinstance(error, EXPECTED_ERRORS):
        log.error("The run failed", exc_info=error)
