"""Use the agent in a Windows Python under Wine, with a scripted model.

MSYS2's bash cannot fork under Wine 8, so the commands here use only its built-ins.
"""

import argparse
import json
import os
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from fakes.editor import Editor
from fakes.provider import Reply, call
from tests.editors.stage import Stage, is_isolated, isolate, put, require, step, wait_until
from tests.editors.wine import COMPILER, ROOT, Wine

AGENT = ["python", "-m", "acp_agent"]
GREET = b'def greet(name):\r\n    return "Hello, " + name\r\n'
BATCH = b"@echo one\r\n"
FILES = {
    "greet.py": GREET,
    "build.cmd": BATCH,
    "private/plan.txt": "the hidden plan\n",
    "npx.cmd": "@echo ran> C:\\project\\planted-ran.txt\r\n",
    "bin/ls.exe": "",
}
SERVER = """\
import json, sys

about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "words", "version": "1"}}
results = {
    "initialize": {"protocolVersion": "2025-06-18", **about},
    "tools/list": {"tools": [{"name": "given", "inputSchema": {"type": "object"}}]},
    "tools/call": {"content": [{"type": "text", "text": "|".join(sys.argv[1:])}]},
}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = results.get(request["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""
SERVER_ARGUMENTS = ["db://host/a?b=1&c=2", "two words", "C:\\a b\\", "x^y", '{"a": "b|c"}']  # Wine's cmd spoils a `%`
GUARD = r"""read -r event; case $event in *forbidden*) echo 'no \\ way' >&2; exit 2;; esac"""
SETTINGS = f"""\
generate_titles = false
[lsp]
enabled = false
[permissions]
deny = ["Read(//c/project/private/**)", "Read(//**/*.hidden)"]
[mcp.words]
command = "npx"
args = {json.dumps(SERVER_ARGUMENTS)}
"""
PROXY = r"""
import anyio, winreg
with winreg.CreateKey(winreg.HKEY_CURRENT_USER, r"Software\Microsoft\Windows\CurrentVersion\Internet Settings") as key:
    winreg.SetValueEx(key, "ProxyEnable", 0, winreg.REG_DWORD, 1)
    winreg.SetValueEx(key, "ProxyServer", 0, winreg.REG_SZ, "{proxy}")
    winreg.SetValueEx(key, "ProxyOverride", 0, winreg.REG_SZ, "*.inside.test")
from acp_agent.http_client import httpx2, new_client
httpx2.AsyncHTTPTransport = lambda proxy, **_: httpx2.MockTransport(lambda _: httpx2.Response(200, json=bool(proxy)))
print([anyio.run(new_client().get, f"http://a.{{name}}.test").json() for name in ("inside", "outside")])
"""


class Check:
    def __init__(self, stage, wine):
        self.model, self.wine, self.project = stage.model, wine, wine.drive / "project"
        for name, content in FILES.items():
            put(self.project / name, content)
        put(wine.drive / "agent/config.toml", SETTINGS)
        put(wine.drive / "tools/server.py", SERVER)
        put(wine.drive / "tools/npx.cmd", "@C:\\python\\python.exe C:\\tools\\server.py %*\r\n")
        hooks = {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": GUARD}]}]}
        put(wine.drive / "claude/settings.json", json.dumps({"hooks": hooks}))
        wine.environ |= {"ACP_AGENT_HOME": r"C:\agent", "CLAUDE_CONFIG_DIR": r"C:\claude"}
        wine.environ["WINEPATH"] += r";C:\project\bin"
        os.chdir(self.project)  # as editors start it
        with_piped_errors = ["bash", "-c", 'exec wine "$@" 2> >(cat >&2)', "-", *AGENT]
        self.editor = Editor(r"C:\project", wine.environ, with_piped_errors)

    def close(self):
        self.editor.close()

    def use(self, tool, *, asks, **arguments):
        """The result that the model is given."""
        before = len(self.thread.permission_requests)
        self.model.script(call(tool, **arguments), "Done.")
        assert self.thread.prompt() == "end_turn"
        result = self.model.last.results[-1]
        assert len(self.thread.permission_requests) - before == asks, (arguments, result)
        return result

    def read(self, name):
        return (self.project / name).read_bytes()

    def prompt(self):
        self.editor.introduce("check", {})
        self.thread = self.editor.open()
        self.model.script("Grüße, 世界")
        assert "Grüße, 世界" in self.thread.answer_to("Greet me."), self.thread.said

    def mcp(self):
        wait_until(lambda: "tools: 1" in self.thread.answer_to("/mcp"), "the MCP server")
        assert "|".join(SERVER_ARGUMENTS) in (result := self.use("mcp__words__given", asks=1)), result
        assert not (self.project / "planted-ran.txt").exists()

    def edit_and_undo(self):
        for name, old, content in (("greet.py", "Hello", GREET), ("build.cmd", "one", BATCH)):
            self.use("edit", asks=1, path=f"/c/project/{name}", old_text=old, new_text="Hi")
            assert self.read(name) == content.replace(old.encode(), b"Hi")
            said = self.thread.answer_to("/undo")
            assert self.read(name) == content, said

    def command(self):
        result = self.use("bash", asks=1, command=r"""printf '%s|' 'a\\b' "é  $((1+2))" >out.txt; exit 3""")
        assert self.read("out.txt").decode() == r"a\\b|é  3|" and "3" in result, result
        assert "/c/project" in self.use("bash", asks=0, command="cd /c/project && pwd")
        self.editor.choice = "reject"
        self.model.script(call("bash", command="ls"))  # the project's ls.exe
        self.thread.prompt()
        assert self.thread.permission_requests[-1]["toolCall"]["title"].startswith("ls")
        self.editor.choice = "allow"

    def undo_command(self):
        self.use("bash", asks=1, command="echo lost >greet.py; echo lost >build.cmd; echo new >new.txt")
        assert self.read("greet.py") == b"lost\n"
        said = self.thread.answer_to("/undo")
        assert (self.read("greet.py"), self.read("build.cmd")) == (GREET, BATCH), said
        assert not (self.project / "new.txt").exists()

    def denied(self):
        folders = ("private", "C:\\PROJECT\\Private", "/c/project/private", "\\\\?\\C:\\project\\private")
        results = [self.use("read", asks=0, path=f"{folder}/plan.txt") for folder in folders]
        lines = ("cat /c/project/private/plan.txt", "cat /c/project/pr*/*.txt", "cd /c/project; cat private/plan.txt")
        results += [self.use("bash", asks=0, command=line) for line in lines]
        assert all("Read(//c/project/private/**)" in result for result in results), results
        assert "Read(//**/*.hidden)" in self.use("read", asks=0, path="/z/on-another-drive.hidden")
        assert "hidden plan" not in self.use("grep", asks=0, pattern="hidden")

    def hook(self):
        assert r"no \\ way" in (result := self.use("bash", asks=0, command="echo forbidden")), result

    def cancel(self):
        self.model.script(call("bash", command="while :; do echo >>ticks; done"))
        turn = self.thread.begin()
        wait_until((self.project / "ticks").exists, "the command")
        self.thread.cancel()
        assert turn.result(60)["stopReason"] == "cancelled"
        ticks = self.read("ticks")
        self.use("bash", asks=0, command="echo later")
        assert self.read("ticks") == ticks

    def run(self):
        self.model.script(Reply("Grüße, 世界"))
        assert "Grüße, 世界".encode() in self.wine.run(*AGENT, "run", "Greet me.")

    def proxy(self):
        script = PROXY.format(proxy=self.model.base_url().split("/")[2])
        assert self.wine.run("python", "-", stdin=script.encode()).strip() == b"[False, True]"


def install_packages(folder):
    platform = ["--python-platform", "x86_64-pc-windows-msvc", "--python-version", "3.12", "--only-binary", ":all:"]
    wanted = ["-c", "constraints.txt", "-r", "pyproject.toml"]
    argv = [sys.executable, "-m", "uv", "pip", "install", "-q", "--target", folder, *platform, *wanted]
    subprocess.run(argv, cwd=ROOT, check=True)


def main():
    parser = argparse.ArgumentParser(prog="check-windows", description=__doc__)
    parser.add_argument("python", type=Path, help="the folder of a Python 3.12 for Windows, with python.exe")
    parser.add_argument("msys", type=Path, help="the folder of MSYS2, with usr/bin/bash.exe")
    arguments = parser.parse_args()
    python, msys = arguments.python.resolve(), arguments.msys.resolve()
    for program in (python / "python.exe", msys / "usr/bin/bash.exe"):
        if not program.is_file():
            parser.error(f"there is no {program}")
    require("wine", COMPILER)
    packages = Path(sys.prefix, "windows-packages")
    if not is_isolated():
        install_packages(packages)
    isolate()
    with Stage({"unused": ""}) as stage:
        wine = Wine(stage.folder / "wine", stage.environ)
        with step("set up Wine"):
            wine.install(python, packages, msys)
        with closing(Check(stage, wine)) as check:
            for name, perform in {
                "a prompt": check.prompt,
                "an MCP server in a batch file gets its arguments; the project's npx.cmd does not run": check.mcp,
                "edit by Git Bash's path, and undo": check.edit_and_undo,
                "a command runs as it was approved": check.command,
                "undo a command": check.undo_command,
                "a denied path, however it is spelt": check.denied,
                "a hook blocks a command": check.hook,
                "cancel ends a command": check.cancel,
                "`run` prints UTF-8 into a pipe": check.run,
                "the system's proxy has exceptions": check.proxy,
            }.items():
                with step(name):
                    perform()


if __name__ == "__main__":
    main()
