"""`acp-agent run`: one prompt, with no editor."""

import logging
import os
import sys
from argparse import Namespace
from contextlib import closing, suppress

import anyio

from acp_agent.cli.exit_status import EXPECTED_ERRORS, Ending, ending_of, ending_of_error, paused_at
from acp_agent.cli.exits import Exit
from acp_agent.cli.frontend import TerminalFrontend
from acp_agent.cli.json_output import JsonOutput
from acp_agent.cli.keyboard import Keyboard, find_keyboard
from acp_agent.cli.opening import apply_choices, open_session
from acp_agent.cli.pending import check_decision, deny, find_pending
from acp_agent.cli.stopping import Stopper
from acp_agent.cli.text_output import TextOutput
from acp_agent.config.home import Home
from acp_agent.config.logs import start_logging
from acp_agent.loop.outcomes import Cancelled, Failed, Outcome, Success
from acp_agent.session.commands.housekeeping import set_goal
from acp_agent.session.plan.state import Plan
from acp_agent.session.runtime import Runtime
from acp_agent.session.session import BadInput, Host
from acp_agent.store.store import Store

log = logging.getLogger(__name__)

_MAX_STDIN = 64 * 1024 * 1024
_HOW_TO_ALLOW = (
    "To allow such calls, pass `--mode accept-edits` (edits), `--mode full-access` (commands too) or `--allow RULE`."
)


def perform(arguments: Namespace) -> Exit:
    teller = JsonOutput(arguments.cwd) if arguments.json else TextOutput(arguments.cwd)
    home, environ = Home(os.environ), dict(os.environ)
    start_logging(home, environ)
    try:
        text, stdin_is_spent = _read_prompt(arguments)
        text = _checked_prompt(arguments, text)
        keyboard = None if arguments.pause else find_keyboard(stdin_is_spent=stdin_is_spent)
        with closing(Store(home.sessions_file)) as store:
            ending = anyio.run(_run, Host(home, store, environ), arguments, text, keyboard, teller)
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
    data = sys.stdin.buffer.read(_MAX_STDIN + 1) if sys.stdin else b""
    if len(data) > _MAX_STDIN:
        raise BadInput("The prompt on stdin is over 64 MB. Name the file in the prompt instead.")
    at = words.index("-")
    parts = (" ".join(words[:at]), data.decode("utf-8-sig", "replace"), " ".join(words[at + 1 :]))
    return "\n\n".join(part for part in parts if part).strip(), True


def _checked_prompt(arguments: Namespace, text: str) -> str:
    """Empty only for a stored session, which may have paused."""
    decides = arguments.approve or arguments.deny
    if arguments.confirm and not arguments.plan:
        raise BadInput("--confirm goes with --plan.")
    if not text and not decides:
        text = arguments.goal or ""
    if not arguments.latest and arguments.resume is None:
        if decides:
            raise BadInput("Say which session paused, with --resume ID or --continue.")
        if not text:
            raise BadInput('There is no prompt. Give one: acp-agent run "Fix the failing test"')
    return text


async def _run(
    host: Host, arguments: Namespace, text: str, keyboard: Keyboard | None, teller: TextOutput | JsonOutput
) -> Ending:
    session, stopper = open_session(host, arguments), Stopper()
    frontend = TerminalFrontend(teller, arguments.cwd, keyboard, lambda: stopper.stop(Exit.OUTPUT_CLOSED))
    async with stopper.watching_signals(), anyio.create_task_group() as tasks:
        tasks.start_soon(session.serve, lambda: frontend)
        with stopper.scope:
            ending = await _answer(await session.runtime(), frontend, arguments, text)
            await session.close()
            return ending
        tasks.cancel_scope.cancel()
    return Ending(stopper.code, "Cancelled.")


async def _answer(runtime: Runtime, frontend: TerminalFrontend, arguments: Namespace, text: str) -> Ending:
    session, pending = runtime.session, find_pending(runtime)
    check_decision(arguments, text, pending)
    resumes_plan = isinstance(pending, Plan) and not text
    if (arguments.plan or resumes_plan) and not session.settings.plan.enabled:
        raise BadInput("Planning is turned off. Set `enabled = true` under [plan].")
    apply_choices(session, arguments)
    if arguments.goal and not set_goal(runtime, arguments.goal):
        raise BadInput("A goal needs a judge. Pass --critic-model PROVIDER/MODEL, or set `critic_model`.")
    frontend.pauses = arguments.pause or (pending is not None and (arguments.deny or not text))
    frontend.approved = pending if arguments.approve else None
    frontend.begin(session)
    runtime.announce()

    if pending and arguments.deny:
        if (onward := deny(runtime, pending, text)) is None:
            return ending_of(Success("rejected"), session.id)
        text = onward
    elif (arguments.plan and text) or resumes_plan:
        text = f"/plan {'--confirm ' if arguments.confirm else ''}{text}"
    outcome = await session.prompt([{"type": "text", "text": text}] if text else []) or Cancelled()
    await runtime.wait_for_reviews()
    ending = _conclude(runtime, frontend, outcome)
    if ending.code == Exit.DONE and (arguments.goal or pending) and (goal := runtime.thread.recall("goal")):
        return Ending(Exit.UNFINISHED, f"The goal was not found to be met: {goal}")
    return ending


def _conclude(runtime: Runtime, frontend: TerminalFrontend, outcome: Outcome) -> Ending:
    if isinstance(outcome, Failed):
        _log_failure(outcome.error)
    if outcome == Success("rejected") and not frontend.was_rejected and isinstance(find_pending(runtime), Plan):
        is_read_only = runtime.session.mode == "read-only"
        return paused_at(
            "the plan", runtime.session.id, "--approve --mode accept-edits" if is_read_only else "--approve"
        )
    ending = ending_of(outcome, runtime.session.id)
    if frontend.unanswered and ending.code in (Exit.DONE, Exit.DENIED, Exit.UNFINISHED):
        denied = "".join(f"  {title}\n" for title in dict.fromkeys(frontend.unanswered))
        later = "" if frontend.pauses else " To decide later, pass `--pause`."  # a fork's call cannot pause
        return Ending(Exit.DENIED, f"Denied, with no terminal to ask on:\n{denied}{_HOW_TO_ALLOW}{later}")
    return ending


def _log_failure(error: Exception) -> None:
    if not isinstance(error, EXPECTED_ERRORS):
        log.error("The run failed", exc_info=error)
