"""The commands and their flags."""

import os
import shlex
from argparse import ArgumentError, ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from pathlib import Path
from typing import get_args

from acp_agent import __version__
from acp_agent.gates.settings import ReviewMode
from acp_agent.loop.thinking import THINKING_LEVELS
from acp_agent.permissions.settings import MODES

# For each editor, its file under editor-configs/ and where that goes.
SNIPPETS = {
    "zed": ("zed.json", "Merge this into Zed's settings.json, then pick ACP Agent in the panel's new-thread menu."),
    "neovim": ("codecompanion.lua", "This is for CodeCompanion. Its first lines say where it goes."),
    "avante": ("avante.lua", "This is for avante.nvim. Its first lines say where it goes."),
    "vscode": (
        "vscode.json",
        "This is for the third-party ACP Client extension. Merge it into VS Code's user settings.json.\n"
        "Our own extension needs none of it. If that cannot find the agent, set acpAgent.path to the command above.",
    ),
    "emacs": ("agent-shell.el", "This is for agent-shell. Add it to your init file."),
    "jetbrains": ("jetbrains.json", "This is untried. Merge it into ~/.jetbrains/acp.json."),
}
_EXIT_CODES = """exit codes:
  0 done                         4 a call was denied or rejected
  1 failed                       5 paused, awaiting approval
  2 bad flags or settings        6 stopped unfinished
  3 no key, or a refused one     130, 143 cancelled by Ctrl-C, SIGTERM"""


def parse_arguments(words: list[str]) -> Namespace:
    parser = make_parser()
    parser.exit_on_error = False
    try:
        return parser.parse_args(words)
    except ArgumentError as error:
        hint = f"\nTo send that as a prompt: acp-agent run {shlex.join(words)}"
        parser.error(f"{error}{hint if error.argument_name == 'COMMAND' else ''}")


def make_parser() -> ArgumentParser:
    parser = ArgumentParser(
        prog="acp-agent",
        description="A coding agent for editors that speak the Agent Client Protocol. "
        "With no arguments it serves ACP on stdin and stdout, which is how an editor starts it.",
        epilog="New here? Try `acp-agent demo`, then `acp-agent setup` and `acp-agent config zed`.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"acp-agent {__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)

    def command(name: str, what: str) -> ArgumentParser:
        return commands.add_parser(name, help=what, description=f"{what[0].upper()}{what[1:]}.", allow_abbrev=False)

    _run_flags(command("run", "answer one prompt in this folder, with no editor"))

    sessions = command("sessions", "list this folder's sessions with their ids, the latest first")

    demo = command("demo", "watch the agent fix a test in a scratch project, with no key")
    demo.add_argument("-y", "--yes", action="store_true", help="allow the edit unasked")

    setup = command("setup", "choose a model, try its key, and store both")
    setup.add_argument("-m", "--model", metavar="PROVIDER/MODEL", help="ask only for the key")
    setup.add_argument("--url", help="the server's base URL")
    setup.add_argument("--json", action="store_true", help="print each question as JSON, for an editor to ask")

    doctor = command("doctor", "check settings, key, model, git, shell and language servers")
    doctor.add_argument("--offline", action="store_true", help="send no request to the model")

    config = command("config", "print an editor's settings for this install")
    config.add_argument("editor", choices=list(SNIPPETS), help="the editor to set up")

    mcp = command("mcp", "sign in to a remote MCP server, or out of it")
    mcp.add_argument("action", choices=["login", "logout"], help="login opens a browser")
    mcp.add_argument("name", metavar="NAME", help="the server's name, or its URL")
    mcp.add_argument("-C", "--cwd", type=_folder, default=".", metavar="DIR", help="the project")

    trust = command("trust", "let a project's own settings take full effect")
    trust.add_argument("--revoke", action="store_true", help="stop trusting it")

    for each in (sessions, doctor, trust):
        each.add_argument("folder", type=_folder, nargs="?", default=".", metavar="DIR", help="the project")
    return parser


def _run_flags(run: ArgumentParser) -> None:
    run.epilog, run.formatter_class = _EXIT_CODES, RawDescriptionHelpFormatter
    prompt_help = "what to do; @PATH attaches a file; `-`, or none, reads it from stdin"
    run.add_argument("prompt", nargs="*", metavar="PROMPT", help=prompt_help)
    run.add_argument("--json", action="store_true", help="print events as lines of JSON")
    run.add_argument("--plan", dest="as_plan", action="store_true", help="explore, plan, implement, then review")
    run.add_argument("--confirm", action="store_true", help="with --plan, ask before implementing the plan")
    run.add_argument("--goal", metavar="TEXT", help="go on until a judge finds this true")
    run.add_argument("-C", "--cwd", type=_folder, default=".", metavar="DIR", help="work in this folder")
    run.add_argument("--add-dir", type=_folder, action="append", default=[], metavar="DIR", help="and in this one")

    settings = run.add_argument_group("settings")
    settings.add_argument("-m", "--model", metavar="PROVIDER/MODEL", help="such as ollama/qwen3")
    settings.add_argument("--mode", choices=list(MODES), help="what may be done without asking")
    settings.add_argument("--thinking", choices=THINKING_LEVELS, help="how much the model thinks")
    settings.add_argument("--max-turns", type=int, metavar="N", help="stop after this many replies")
    settings.add_argument("--max-cost", type=float, metavar="DOLLARS", help="ask, or stop, once this much is spent")
    settings.add_argument("--context-window", type=int, metavar="TOKENS", help="in place of the model's own")
    settings.add_argument("--tools", type=_names, metavar="NAME,...", help="offer only these tools")
    settings.add_argument("--critic-model", metavar="PROVIDER/MODEL", help="a second model, which checks the work")
    settings.add_argument("--code-review", choices=get_args(ReviewMode), help="how the critic reviews the changes")
    settings.add_argument("--allow", action="append", default=[], metavar="RULE", help="such as 'bash(pytest)'")

    sessions = run.add_argument_group("sessions")
    which = sessions.add_mutually_exclusive_group()
    which.add_argument("-c", "--continue", dest="latest", action="store_true", help="go on with this folder's latest")
    which.add_argument("-r", "--resume", metavar="ID", help="go on with this one")
    sessions.add_argument("--pause", action="store_true", help="exit with code 5 when a call needs approval")
    decision = sessions.add_mutually_exclusive_group()
    decision.add_argument("--approve", action="store_true", help="allow the call or plan at which it paused")
    decision.add_argument("--deny", action="store_true", help="reject it; a PROMPT says what to do instead")


def _folder(text: str) -> Path:
    try:
        folder = os.path.abspath(os.path.expanduser(text))
    except OSError:
        raise ArgumentTypeError("the current folder no longer exists") from None
    if not os.path.isdir(folder):
        raise ArgumentTypeError(f"{text} is not a folder")
    return Path(folder)


def _names(text: str) -> list[str]:
    return text.replace(",", " ").split()
