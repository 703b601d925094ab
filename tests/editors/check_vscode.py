"""Build our extension and use it in a real VS Code, with the real agent and a scripted model."""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path

from tests.editors import (
    check_acp_client,
    vscode_benchmark,
    vscode_chat_steps,
    vscode_editor_steps,
    vscode_review_steps,
    vscode_steps,
)
from tests.editors.benchmark import files_of
from tests.editors.stage import Stage, isolate, require, step
from tests.editors.vscode import Extension

ROOT = Path(__file__).parents[2]
PARTS = {
    "basics": vscode_steps,
    "chat": vscode_chat_steps,
    "review": vscode_review_steps,
    "editor": vscode_editor_steps,
}


def arguments():
    parser = argparse.ArgumentParser(prog="check-vscode", description=__doc__)
    parser.add_argument("code_server", help="the program")
    parser.add_argument("acp_client", nargs="?", type=Path, help="check ACP Client instead: its unpacked folder")
    parser.add_argument("--chromium", default="chromium", help="the browser (default: %(default)s)")
    parser.add_argument("--vsix", type=Path, help="take this build of the extension, and make none")
    parser.add_argument(
        "--screenshots", type=Path, metavar="FOLDER", help="save each state there, in three themes and narrow"
    )
    parser.add_argument("--only", choices=PARTS, help="run one part of the check")
    parser.add_argument("--benchmark", type=files_of, metavar="REPOSITORY", help="time each feature there instead")
    given = parser.parse_args()
    if given.acp_client and not (given.acp_client / "package.json").is_file():
        parser.error(f"{given.acp_client} holds no package.json")
    require(given.code_server, given.chromium, "bash")
    return given


def build():
    built = subprocess.run([ROOT / "scripts" / "build-vscode"], stdout=subprocess.PIPE, text=True)
    return built.stdout.strip() if built.returncode == 0 else sys.exit(built.returncode)


def main():
    given = arguments()
    try:
        from playwright.sync_api import sync_playwright
    except ImportError:
        sys.exit("This check needs playwright: install it in .venv, or name a folder that has it in PYTHONPATH.")
    if not (given.vsix or given.acp_client):
        sys.orig_argv += ["--vsix", build()]  # now, since there is no network once `isolate` has started us again
    check = check_acp_client if given.acp_client else vscode_benchmark if given.benchmark else PARTS.get(given.only)
    if check is None:  # each part gets an editor and a network of its own
        sys.exit(any(subprocess.call([sys.executable, *sys.orig_argv[1:], "--only", part]) for part in PARTS))
    isolate()
    stage = Stage(given.benchmark or check.FILES, has_model=check is not vscode_chat_steps)
    with stage, sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which(given.chromium))
        if given.acp_client:
            editor = check_acp_client.AcpClient(stage, given.code_server, browser, given.acp_client.absolute())
        else:
            editor = Extension(stage, given.code_server, browser, given.vsix.absolute(), given.screenshots)
        try:
            for name, action in check.steps(stage, editor).items():
                with step(name):
                    action()
        finally:
            editor.page.screenshot(path=stage.folder / "logs" / "screen.png")


if __name__ == "__main__":
    main()
